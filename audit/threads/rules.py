"""The rules that find a turn's parent, strongest first. The prompt never makes a link: it is the thing under test."""

from collections.abc import Callable, Iterator

from ...core.harnesses import KEY_SIZE, general, profile_of
from ...core.records.call import COMPACTION, REFERENCE
from ...core.records.turn import TurnRecord
from . import keys
from .clues import DISTINCTIVE, Clues, voice_of
from .earlier import CLOCK_STEP, DAY, HOUR, QUOTED_WITHIN, Earlier
from .placement import ABOUT_IT, Placement

type Rule = Callable[[Clues, Earlier], Placement | None]

RETRIED_WITHIN = 120
"""Seconds. Clients back off for about a minute at most."""
_OPENING_MESSAGES = 4
"""A history up to a first reply that stands before this position may be one that many conversations share."""
_GREETING = 3 * DISTINCTIVE
_MOST_NEW_MESSAGES = 12
_WORTH_SUMMING_UP = 3
"""Messages."""
SUMMARY_SIZE = 40
"""The fewest bytes that a summary has."""


def could_follow(clues: Clues, earlier: Earlier, other: TurnRecord) -> bool:
    reading = clues.reading
    if other.role == "side" or (reading.role == "subagent" and other.role != "subagent"):
        return False
    if reading.agent and other.agent and reading.agent != other.agent:
        return False
    if not _is_same_harness(clues, other):
        return False
    if not other.session_key or not reading.session_key or clues.shares_id(other):
        return True
    # A new id may be a fork by the same program, but an id that has a thread of its own is not.
    return earlier.same_id is None and bool(other.version) == bool(reading.version)


def _is_same_harness(clues: Clues, other: TurnRecord) -> bool:
    reading = clues.reading
    if reading.general or other.harness == general.NAME:
        return True
    return other.harness in (reading.harness, reading.inside) or profile_of(other.harness).traits.nests


def explicit_link(clues: Clues, earlier: Earlier) -> Placement | None:
    """The request names a reply, one of its items, or a conversation that the server keeps."""
    call = clues.call
    reference = call.last_block(REFERENCE)
    key = keys.kept_by_server(call) or (reference and keys.item(reference.text))
    if not key:
        return None
    names_one_turn = not call.conversation or bool(call.previous_id)
    parent = earlier.last(key)
    if parent is None and names_one_turn:
        parent = earlier.last(key, ahead=CLOCK_STEP)
        earlier.orphaned += [] if parent else [key]
    if parent is None or not could_follow(clues, earlier, parent):
        return None
    return Placement(parent.role, parent, "explicit link", settled_by=key if names_one_turn else "")


def history(clues: Clues, earlier: Earlier) -> Placement | None:
    """The whole history before one of its replies; failing that its end, since harnesses drop and rewrite."""
    for at in clues.replies:
        whole_key = clues.history_key(at)
        parent = _with_whole_history(clues, earlier, at)
        is_settled = parent is not None and not _is_opening(clues, at)
        if parent is None and at == clues.replies[0]:
            earlier.orphaned.append(whole_key)
        for key in (clues.exchange_key(at), clues.tail_key(at)):
            parent = parent or _with_same_end(clues, earlier, at, key)
        if parent:
            placement = _by_history(clues, parent)
            placement.settled_by = whole_key if is_settled else ""
            if clues.skips_turns(at) and earlier.is_head(parent):
                placement.marks.insert(0, "gap")
            return placement
    return None


def _by_history(clues: Clues, parent: TurnRecord) -> Placement:
    # With no profile a new id may mean anything, such as a restart.
    has_new_id = clues.reading.session_key and parent.session_key and not clues.shares_id(parent)
    if has_new_id and parent.role == "main" and not clues.reading.general:
        return Placement("main", parent, "history", "forks", ["fork"])
    return Placement(parent.role, parent, "history")


def _is_opening(clues: Clues, at: int) -> bool:
    return at == clues.replies[-1] and at < _OPENING_MESSAGES


def _with_whole_history(clues: Clues, earlier: Earlier, at: int) -> TurnRecord | None:
    if at == 0:
        return None
    found = earlier.alike(clues.history_key(at), ahead=CLOCK_STEP)
    if not _is_opening(clues, at):
        return _likeliest(clues, earlier, at, found)
    if len(found) > 1:
        # Of all who opened alike, few got this reply.
        found += [other for other in earlier.alike(clues.exchange_key(at)) if len(other.sketch) == at * KEY_SIZE]
    fitting = [other for other in found if clues.shares_id(other) or _opened_alike(clues, earlier, at, other)]
    voices = {voice_of(other) for other in fitting}
    if len(voices) > 1 and clues.persona and clues.voice not in voices:
        return None  # Several agents open like this, and this is one more.
    return _likeliest(clues, earlier, at, fitting)


def _opened_alike(clues: Clues, earlier: Earlier, at: int, other: TurnRecord) -> bool:
    """An opening counts only with the same reply and no gap. A mere greeting also needs the same origin and day."""
    is_same_prompt = other.opening == clues.opening
    if not clues.repeats_reply(other, at) or (clues.skips_turns(at) and not is_same_prompt):
        return False
    if sum(len(said.text.encode()) for said in clues.said[: at + 1]) > _GREETING or is_same_prompt:
        return True
    return other.origin == clues.origin and abs(earlier.time - other.time) < DAY


def _with_same_end(clues: Clues, earlier: Earlier, at: int, key: str) -> TurnRecord | None:
    return _likeliest(clues, earlier, at, [o for o in earlier.alike(key) if _ends_alike(clues, earlier, at, o)])


def _ends_alike(clues: Clues, earlier: Earlier, at: int, other: TurnRecord) -> bool:
    """A few shared messages are weak evidence, and do not outweigh another id, or a gap and another prompt."""
    if not clues.shares_id(other):
        if other.session_key and clues.reading.session_key:
            return False
        if clues.skips_turns(at) and other.opening != clues.opening:
            return False
        if _is_opening(clues, at) and len(other.sketch) == at * KEY_SIZE:
            return False  # It is the whole history, which was weighed already.
    if at == 0:
        return bool(other.reply) and clues.repeats_reply(other, at) and earlier.is_head(other)
    return clues.overlap(other, at) > 0.5 and clues.repeats_reply(other, at)


def _likeliest(clues: Clues, earlier: Earlier, at: int, found: list[TurnRecord]) -> TurnRecord | None:
    """Among look-alike conversations the prompt may break the tie, since choosing the wrong one would cry wolf."""
    found = [other for other in {other.id: other for other in found}.values() if could_follow(clues, earlier, other)]
    if len(found) < 2:
        return next(iter(found), None)

    def rank(other: TurnRecord) -> tuple[float, ...]:
        return (
            other.time <= earlier.time,
            other.session_key == clues.reading.session_key,
            clues.repeats_reply(other, at),
            other.own_agent == clues.evident_agent,
            other.opening == clues.opening,
            clues.same_voice(other),
            earlier.is_head(other),
            other.time,
        )

    return max(found, key=rank)


def sibling(clues: Clues, earlier: Earlier) -> Placement | None:
    """The turn before was never seen, but another followed it too, such as a heartbeat that history drops."""
    if clues.is_fresh or (len(clues.replies) < 2 and not clues.reading.agent):
        return None
    last_reply = clues.replies[0]
    for other in earlier.find(keys.orphan(clues.history_key(last_reply))):
        is_alike = other.session_key == clues.reading.session_key and clues.said[last_reply].key in other.sketch
        if is_alike and could_follow(clues, earlier, other):
            return _by_history(clues, other)
    return None


def retry_after_error(clues: Clues, earlier: Earlier) -> Placement | None:
    """The same message, seconds after an error, though a fallback may have changed the host, prompt or history."""
    if not clues.is_fresh or not clues.said:
        return None
    for failed in earlier.find(keys.failed(clues.last_key), within=HOUR):
        is_soon = earlier.time - (failed.ended or failed.time) <= RETRIED_WITHIN
        is_fallback = failed.model != clues.call.model and failed.origin == clues.origin
        is_same_call = failed.opening == clues.opening and len(failed.sketch) == len(clues.sketch)
        is_telling = clues.shares_id(failed) or clues.is_distinctive or is_fallback
        if not (is_same_call or (is_soon and is_telling)) or failed.session_key != clues.reading.session_key:
            continue
        if could_follow(clues, earlier, failed) and earlier.is_head(failed):
            return Placement(failed.role, failed, "retry")
    return None


def retry_after_unusable_reply(clues: Clues, earlier: Earlier) -> Placement | None:
    if not clues.is_fresh:
        return None
    for other in earlier.find(keys.unusable(clues.history_key(), clues.opening), within=RETRIED_WITHIN):
        is_own = other.origin == clues.origin and other.session_key == clues.reading.session_key
        if is_own and could_follow(clues, earlier, other) and earlier.is_head(other):
            return Placement(other.role, other, "retry")
    return None


def session_id(clues: Clues, earlier: Earlier) -> Placement | None:
    last = earlier.same_id
    if last is None:
        return None
    was_talked_to = len(last.sketch) > KEY_SIZE or (last.kind == "human" and not last.error)
    if clues.reading.reset and was_talked_to:
        return Placement("main")
    if not clues.is_fresh or clues.reading.summary or clues.call.previous_id:
        return Placement(last.role, last, "session id")
    if found := task(clues, earlier):
        return found
    if last.sketch == clues.sketch:
        return Placement(last.role, last, "session id")
    if found := summary(clues, earlier):
        return found
    if clues.same_voice(last):
        return Placement(last.role, last, "session id")
    # Another prompt with no history is a total loss, unless the agent is waiting for a tool to come back.
    if last.calls and earlier.time - last.time < HOUR:
        return Placement("subagent", last, "session id", "joins")
    return Placement(last.role, last, "session id")


def summary(clues: Clues, earlier: Earlier) -> Placement | None:
    """A compaction with no id: the reply to a call about the conversation opens the next history."""
    for summariser in _summarisers(clues, earlier):
        source = summariser if summariser.role == "main" else earlier.get(summariser.parent)
        if source and source.role == "main" and could_follow(clues, earlier, source):
            return Placement("main", source, "summary", marks=["compaction"])
    return None


def _summarisers(clues: Clues, earlier: Earlier) -> Iterator[TurnRecord]:
    if block := clues.call.last_block(COMPACTION):
        yield from earlier.find(keys.compaction(block.text))
    for other in earlier.with_any(keys.quoted("summary", clues.quoting_text), within=30 * DAY):
        if clues.quotes(other.reply, SUMMARY_SIZE):
            yield other
    if not clues.reading.general:
        return
    # An agent may be asked to sum up on its own history.
    for other in earlier.with_any(keys.quoted("said", clues.quoting_text), within=HOUR):
        if _is_summed_up_by(clues, other) and earlier.is_head(other):
            yield other


def _is_summed_up_by(clues: Clues, other: TurnRecord) -> bool:
    """A summary stands in for the history. Agents in a group, and calls for a title, quote the history as well."""
    if other.origin != clues.origin or len(other.sketch) < _WORTH_SUMMING_UP * KEY_SIZE:
        return False
    if any(said.key in other.sketch for said in clues.said[:1]) or clues.quotes(other.said, DISTINCTIVE):
        return False
    return clues.quotes(other.reply, SUMMARY_SIZE)


def closing_question(clues: Clues, earlier: Earlier, *, same_question: bool = False) -> Placement | None:
    """The request holds all of an earlier one but its last message, which was a question that is not kept."""
    if not clues.reading.general:
        return None
    ends = range(len(clues.said) - 2, max(len(clues.said) - _MOST_NEW_MESSAGES, 0), -1)
    found = earlier.with_any([keys.before_question(clues.history_key(end)) for end in ends], within=QUOTED_WITHIN)
    for other in found:
        if other.origin != clues.origin or not could_follow(clues, earlier, other):
            continue
        # Many conversations open with the same greeting, and then go their own ways.
        is_telling = not same_question and len(clues.said[0].text.encode()) > _GREETING
        if is_telling or other.sketch.endswith(clues.last_key):
            return Placement(other.role, other, "closing question")
    return None


def scratchpad(clues: Clues, earlier: Earlier) -> Placement | None:
    """The request's only message extends that of an earlier one."""
    if not clues.reading.general or len(clues.said) != 1:
        return None
    for other in earlier.with_any(keys.scratchpads_in(clues.said[0].text, _GREETING), within=QUOTED_WITHIN):
        if other.origin == clues.origin and could_follow(clues, earlier, other):
            return Placement(other.role, other, "scratchpad")
    return None


def same_agent(clues: Clues, earlier: Earlier) -> Placement | None:
    """A harness's own agent goes on after a compaction that has no id, or from one lone heartbeat to the next."""
    reading = clues.reading
    if not reading.home:
        return None
    if reading.summary and not reading.session_key and (last := earlier.last(keys.harness_agent(reading.home))):
        return Placement("main", last, "same agent")
    if clues.is_unattended:
        last = earlier.last(keys.harness_agent(reading.home, unattended=True))
        if last and earlier.is_head(last):
            return Placement("main", last, "same agent")
    return None


def task(clues: Clues, earlier: Earlier) -> Placement | None:
    """A history that opens with what another agent just passed to a tool."""
    if not clues.is_fresh or not clues.said:
        return None
    parent = earlier.last(keys.task(clues.said[0].text), within=HOUR)
    if parent is None or clues.same_voice(parent):
        return None
    return Placement("subagent", parent, "task", "joins")


def subagent_id(clues: Clues, earlier: Earlier) -> Placement | None:
    reading = clues.reading
    if not reading.session_key or not reading.agent:
        return None
    last = earlier.last(keys.session_id(reading.session_key, reading.agent))
    return Placement(last.role, last, "agent id") if last else None


def subagent_of_session(clues: Clues, earlier: Earlier) -> Placement | None:
    return Placement("subagent", earlier.same_id, "session id", "joins") if earlier.same_id else None


def subagent_of_agent(clues: Clues, earlier: Earlier) -> Placement | None:
    last = earlier.last(keys.harness_agent(clues.reading.home)) if clues.reading.home else None
    return Placement("subagent", last, "same agent", "joins") if last else None


def beside(clues: Clues, earlier: Earlier, purpose: str) -> Placement:
    """A side call is shown under the turn that it is about, if that can be told."""
    if earlier.same_id:
        return Placement("side", earlier.same_id, "session id", "joins", purpose=purpose)
    if found := history(clues, earlier) or sibling(clues, earlier):
        return Placement("side", found.parent, "history", "joins", purpose=purpose)
    if parent := quoted_turn(clues, earlier, within=DAY if purpose in ("summary", ABOUT_IT) else QUOTED_WITHIN):
        return Placement("side", parent, "quotation", "joins", purpose=purpose)
    return Placement("side", relation="joins", purpose=purpose)


def quoted_turn(clues: Clues, earlier: Earlier, *, within: float, ahead: float = 0) -> TurnRecord | None:
    """The last main turn of this origin whose message or reply the request repeats."""
    for other in earlier.with_any(keys.quoted("said", clues.quoting_text), within=within, ahead=ahead):
        if other.id == clues.request.id or other.role != "main" or other.origin != clues.origin:
            continue
        is_same_message = bool(other.sketch) and other.sketch == clues.sketch and not clues.same_voice(other)
        if is_same_message or clues.quotes(other.said, DISTINCTIVE) or clues.quotes(other.reply, 24):
            return other
    return None


MAIN: tuple[Rule, ...] = (
    explicit_link,
    history,
    sibling,
    retry_after_error,
    session_id,
    closing_question,
    scratchpad,
    summary,
    retry_after_unusable_reply,
    same_agent,
    task,
)
SUBAGENT: tuple[Rule, ...] = (
    explicit_link,
    history,
    sibling,
    subagent_id,
    subagent_of_session,
    task,
    subagent_of_agent,
)
