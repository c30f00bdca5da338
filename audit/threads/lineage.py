"""Places a request by the table of rules, and says under which keys later turns can find it."""

from collections.abc import Iterator

from ...core.bodies import rawjson
from ...core.errors import DecodeError
from ...core.harnesses import KEY_SIZE, general, utterance
from ...core.records.call import COMPACTION, Reply
from ...core.records.exchange import UNSEEN
from ...core.records.turn import Role, TurnRecord
from . import keys, rules, side_calls, speakers
from .clues import DISTINCTIVE, TAIL, Clues
from .earlier import Earlier
from .placement import ABOUT_IT, Placement


def place(clues: Clues, earlier: Earlier, known_role: Role | None = None) -> Placement:
    """`known_role` is what the turn's reply or a later turn has shown."""
    reading = clues.reading
    if reading.role == "side":
        return rules.beside(clues, earlier, reading.purpose)
    if reading.role == "subagent":
        return _first(rules.SUBAGENT, clues, earlier) or Placement("subagent", relation="joins")
    if known_role == "side":
        return side_calls.revealed(clues, earlier)
    found = _first(rules.MAIN, clues, earlier) or Placement("main")
    if not reading.general:
        return found
    placement = _without_profile(clues, earlier, found, is_main=known_role == "main")
    if entered := side_calls.entered_after_all(clues, earlier, found):
        placement.revised_roles = {entered.id: "main"}
    elif placement.role == "main":
        placement.revised_roles = {turn.id: "side" for turn in side_calls.never_entered(clues, earlier, placement)}
    return placement


def _first(table: tuple[rules.Rule, ...], clues: Clues, earlier: Earlier) -> Placement | None:
    return next(filter(None, (rule(clues, earlier) for rule in table)), None)


def _without_profile(clues: Clues, earlier: Earlier, found: Placement, *, is_main: bool) -> Placement:
    """Another voice on the same history may be a side call or another speaker. Otherwise it is a loss."""
    if found.followed and not clues.same_voice(found.followed):
        found = rules.closing_question(clues, earlier, same_question=True) or found
    placement = found
    if found.followed is None or not clues.same_voice(found.followed):
        if not is_main and (side_call := side_calls.evident(clues, earlier, found)):
            return side_call
        placement = speakers.whose_turn(clues, earlier, found)
        if not is_main:
            placement.purpose = side_calls.unsure_purpose(clues, earlier, placement)
    if found.followed:
        placement.publishes.append(keys.spoke_after(found.followed.own_agent, clues.has_new_message))
    return placement


def joints(clues: Clues) -> Iterator[str]:
    """The keys that a request shares with the very turn before it or after it, whatever their prompts."""
    yield clues.history_key()
    if clues.replies:
        yield clues.history_key(clues.replies[0])
    if clues.reading.session_key:
        yield keys.session_id(clues.reading.session_key)


def request_keys(clues: Clues, record: TurnRecord) -> Iterator[str]:
    if record.session_key and clues.reading.purpose:
        yield keys.side_call(record.session_key, clues.reading.purpose)
    if record.role == "side":
        return
    yield clues.history_key()
    if clues.call.cache and clues.call.prompt_unknown:
        yield keys.wanted(keys.reply(clues.call.cache))
    if len(clues.said) >= TAIL:
        yield clues.tail_key(len(clues.said))
    if record.role == "subagent" and record.session_key and record.agent:
        yield keys.session_id(record.session_key, record.agent)
    if clues.reading.general:
        yield from _keys_without_profile(clues, record)
    if record.role != "main":
        return
    if record.session_key:
        yield keys.session_id(record.session_key)
    if clues.reading.home:
        yield keys.harness_agent(clues.reading.home, unattended=clues.is_unattended)
    yield from keys.quotable("said", record.said)


def _keys_without_profile(clues: Clues, record: TurnRecord) -> Iterator[str]:
    if record.thread == record.id:
        yield keys.speakers(record.session)
    if len(clues.said) == 1:
        yield keys.scratchpad(clues.said[0].text)
    elif clues.has_new_message:
        yield keys.before_question(clues.history_key(len(clues.said) - 1))


def reply_keys(clues: Clues, record: TurnRecord, reply: Reply) -> Iterator[str]:
    if reply.id:
        yield keys.reply(reply.id)
    if clues.call.conversation and not record.has_failed:
        yield keys.conversation(clues.call.conversation)
    yield from map(keys.item, reply.item_ids[-3:])
    for block in reply.blocks:
        if block.kind == "other" and block.name == COMPACTION and block.text:
            yield keys.compaction(block.text)
        elif block.kind == "thinking" and block.name:
            yield keys.thought(block.name)
    if record.purpose in ("summary", ABOUT_IT):
        yield from keys.quotable("summary", reply.text, most=3)
    said = utterance(reply.as_message())
    exchange = keys.exchange(record.sketch[-KEY_SIZE:] + said.key) if said and record.sketch else None
    if record.role == "side":
        if exchange and record.purpose == ABOUT_IT and not side_calls.is_label(reply.text):
            yield keys.set_aside(exchange)
        if record.purpose == ABOUT_IT and side_calls.is_verdict(reply.text):
            yield keys.verdict(clues.persons_last_key)
        return
    if said and exchange:
        yield exchange
        if record.harness == general.NAME and len(said.text.encode()) >= DISTINCTIVE:
            yield keys.exchange(said.key)
    if reply.text.strip():
        yield from keys.quotable("said", reply.text)
        yield keys.whole_reply(reply.text)
    if clues.reading.general and record.calls:
        yield keys.called_a_tool(clues.persons_last_key)
    yield from _retry_keys(clues, reply)
    yield from side_calls.keys_of_reply(clues, record, reply)
    yield from map(keys.task, _tasks(reply))


def _retry_keys(clues: Clues, reply: Reply) -> Iterator[str]:
    if reply.error and reply.error not in UNSEEN:
        yield keys.failed(clues.last_key)
    elif clues.is_fresh:
        is_empty = not reply.text.strip() and not reply.tool_calls
        # Where the reply may have been fine, only a message that nobody else sends shows a retry.
        may_be_unusable = clues.asks_for_structure or "JSON" in "".join(clues.call.leading())
        if is_empty or (may_be_unusable and clues.is_distinctive):
            yield keys.unusable(clues.history_key(), clues.opening)


def _tasks(reply: Reply) -> Iterator[str]:
    """The longer texts that the reply passes to tools, with one of which a subagent's history may open."""
    for call in reply.tool_calls:
        try:
            arguments = rawjson.loads(call.text.encode())
        except DecodeError:
            continue
        values = arguments.values() if isinstance(arguments, dict) else ()
        yield from [value for value in values if isinstance(value, str) and len(value.encode()) >= DISTINCTIVE][:4]
