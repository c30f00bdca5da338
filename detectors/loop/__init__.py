"""Agents that answer one another with nothing new, tool calls that repeat with one result, and nudges that repeat.

Only a loop that cannot be patient work is `certain`, and only that is stopped by the guard.
"""

import re
from math import inf
from typing import Any

from ...core.digest import short_id
from ...core.finding import Report
from ...core.harnesses import conversation
from ...core.text import clip, counted, listed, squeeze
from ...core.turn import Turn, TurnRecord
from ..base import Context, Detector
from ..cues import Cues
from .steps import Cycle, last_cycle, without_environment, without_incidentals
from .talk import contribution, only_repeats

EMPTY_TURNS = 7
REPEATED_STEPS = 8
SLOW_FAILURES = 20
"""Eight tries of a slow tool may be patience."""
POLLS = 40
"""A job that never ends looks like one that is slow, so a poll with no pause gets this many tries."""
NUDGES = 6
_UNCLEAR_TURNS = 3
"""So many in a row that may be work are taken for work, as the moves of a game are."""

_KEY = "loop"
_ANSWERS_WITHIN = 600
_A_WAIT = 5
"""With this many seconds between a reply and the next call, something waited, as polling does."""
_FASTER_THAN_A_PERSON = 20
_MEND = "Telling agents to stop seldom works. Use a state machine, a tool call that ends the run, or a limit on turns."
_REJECTS_THE_REPLY = re.compile(
    r".{0,200}(?:\b(?:use|call|with) (?:a|the|any) (?:tool|function)|\bno (?:tool|function)\b"
    r"|(?:valid|correct|following) (?:format|json)"
    r"|(?:could not|failed to|unable to) parse|error (?:in|while) \w* ?pars)",
    re.I | re.S,
)
_READS_AS_A_NUDGE = re.compile(
    r"\s*(?:\[(?i:error|system|warning|reminder|auto\w*)\b|<system|(?:Error|System|Reminder|Invalid)\b)"
    r"|.{0,200}(?i:automated message|not (?:yet )?(?:complete|finished)|continue (?:working|with the task|until))"
    r"|(?i:(?:please )?(?:continue|go on|keep going|proceed)\b|请?继续)",
    re.S,
)
_SPEAKER = re.compile(r"\A\s*(?:\[[^\]\n]{1,200}\] ?|\w{1,30}:(?: |\Z))+")

type Idle = dict[str, Any]


class Loop(Detector):
    """A run of empty turns passes from one turn's `idle` to the next, across threads, so a group has one finding."""

    name = "loop"
    priority = 65

    def on_request(self, turn: Turn, context: Context) -> None:
        record, previous = turn.record, context.previous
        if previous and previous.idle.get("finding") and context.released(previous.idle["finding"]):
            _forgive(context)
        if previous and previous.has_failed and previous.sketch == record.sketch:
            record.idle = previous.idle  # A retry is neither progress nor one more empty turn.
        elif record.kind in ("human", "agent", "tool_result"):
            _watch(turn, context)
        _start_again_if_released(record, context)
        _watch_limits(turn, context)
        if not record.idle.get("finding"):
            context.resolve(_KEY)

    def on_reply(self, turn: Turn, context: Context) -> None:
        record, reply = turn.record, turn.reply
        _start_again_if_released(record, context)
        if reply is None or reply.error or not record.idle or record.idle.keys() & {"tools", "limit"}:
            return
        brings = "work"
        if not reply.tool_calls:
            brings = contribution(reply.text, conversation(turn.call)[-40:], Cues(context.settings.cue))
        unclear = record.idle.get("unclear", 0) + 1
        if brings == "unclear" and unclear < _UNCLEAR_TURNS:
            record.idle = record.idle | {"unclear": unclear}  # It neither lengthens the run nor ends it.
            return
        # Amid turns that pass the task back, one that only sounds different does no more.
        passes = record.idle.get("passes", 0) + (brings == "passes it on")
        is_more_of_the_same = passes >= 2 and 2 * passes > record.idle["turns"] + 1
        if brings in ("work", "unclear") or (brings == "remark" and not is_more_of_the_same):
            record.idle = {}
            context.resolve(_KEY)
            return
        sent = record.input_tokens or record.tokens
        idle = _one_more(record.idle, record, sent, record.output_tokens or 0)
        record.idle = idle = idle | {"passes": passes, "unclear": 0}
        if idle["turns"] >= EMPTY_TURNS + 2 * bool(passes) and len(idle["agents"]) > 1:
            _report_group(turn, context, idle)


def _watch(turn: Turn, context: Context) -> None:
    if _watch_steps(turn, context) or turn.record.kind == "tool_result":
        return
    if source := _source(turn, context):
        # Until the reply shows otherwise, this turn is taken to go on as the one that it answers.
        turn.record.idle = source.idle if "tools" not in source.idle and source.idle else _afresh()
    else:
        _watch_nudges(turn, context)


def _report_group(turn: Turn, context: Context, idle: Idle) -> None:
    # In a group where several answer one message, the run branches.
    heads = filter(None, map(context.agent.last_turn_of, idle["agents"]))
    finding = idle.get("finding") or next(filter(None, (head.idle.get("finding") for head in heads)), None)
    who = listed([name or "an unnamed agent" for name in idle["agents"].values()])
    idle["certain"] = 4 * idle["passes"] <= idle["turns"]
    what = "answered one another" if idle["certain"] else "passed a task back and forth"
    verdict = f"{who[0].upper()}{who[1:]} have {what} for {idle['turns']} turns with nothing new"
    idle["finding"] = context.share(_KEY, _report(verdict, idle, turn, idle["turns"] - 1), finding)


def _afresh() -> Idle:
    return {"turns": 0, "tokens": 0, "agents": {}}


def _start_again_if_released(record: TurnRecord, context: Context) -> None:
    if record.idle.get("finding") and context.released(record.idle["finding"]):
        _forgive(context)
        record.idle = {} if "tools" in record.idle or record.kind == "tool_result" else _afresh()


def _forgive(context: Context) -> None:
    """Count afresh after a release. A cycle of tool calls is still in the history, so it gets some turns of grace."""
    context.resolve(_KEY)
    context.state = {"grace": REPEATED_STEPS}


def _watch_limits(turn: Turn, context: Context) -> None:
    """The breaker's other trip: so many turns or tokens since a person or a timer last started a run."""
    settings, record, previous = context.settings, turn.record, context.previous
    if "loops" not in settings.guard or not (settings.guard_max_turns or settings.guard_max_tokens):
        return
    turns, tokens = context.state.pop("spent", (0, 0))
    if previous is None or not (record.kind == "tool_result" or record.idle):
        return
    if not previous.error:
        turns, tokens = turns + 1, tokens + (previous.input_tokens or previous.tokens) + (previous.output_tokens or 0)
    context.state["spent"] = turns, tokens
    over = turns >= (settings.guard_max_turns or inf) or tokens >= (settings.guard_max_tokens or inf)
    if over and not record.idle.get("certain"):
        idle: Idle = {"turns": turns, "tokens": tokens, "agents": {record.thread: record.persona}}
        known, record.idle = record.idle.get("finding"), idle | {"limit": True, "certain": True}
        verdict = f"{record.persona or 'The agent'} has reached the limit: {turns} turns with no person in between"
        record.idle["finding"] = context.share(_KEY, _report(verdict, record.idle, turn, 0), known)


def _source(turn: Turn, context: Context) -> TurnRecord | None:
    """Another thread's turn whose reply is what this one was just told."""
    said = squeeze(turn.reading.said[-2000:])
    for other in context.passed_on(_ANSWERS_WITHIN) if said else ():
        if other.thread != turn.record.thread and _passes_on(said, squeeze(other.reply or "")):
            return other
    return None


def _passes_on(said: str, reply: str) -> bool:
    if len(reply) > 20:
        return reply[-80:] in said
    # A word or a dot turns up anywhere, so it must be all that follows the speaker's name.
    follows_a_name = said.endswith((f": {reply}", f"] {reply}", f"：{reply}", f"> {reply}"))
    return bool(reply) and (said == reply or follows_a_name or f">{reply}</" in said)


def _watch_steps(turn: Turn, context: Context) -> bool:
    """Returns whether the history ends in a cycle of tool calls."""
    record, previous, state = turn.record, context.previous, context.state
    cycle = last_cycle(turn.call.messages, POLLS) if previous else None
    if state.get("grace"):
        state["grace"] -= 1
    if previous is None or cycle is None:
        state.pop("pauses", None)
        return False
    has_waited = record.time - (previous.ended or record.time) >= _A_WAIT
    state["pauses"] = min(state.get("pauses", 0) + 2, 8) if has_waited else max(state.get("pauses", 0) - 1, 0)
    is_slow = state["pauses"] > 2
    if state.get("grace") or cycle.steps < _steps_allowed(cycle, is_slow):
        return True
    what = f"gone round the same {cycle.period} calls ({listed(cycle.tools)})"
    if cycle.period == 1:
        what = f"called {cycle.tools[0]}".replace("called the same", "run the same")
    is_certain = cycle.is_exact and not is_slow and not cycle.is_poll
    signature = short_id(record.session, cycle.signature)
    _repeats(turn, context, cycle.steps, signature, f"has {what} for {{}} turns with the same result", is_certain)
    return True


def _steps_allowed(cycle: Cycle, is_slow: bool) -> float:
    if cycle.waits:
        return inf
    if is_slow:
        return SLOW_FAILURES if cycle.fails else inf
    return POLLS if cycle.is_poll else REPEATED_STEPS


def _watch_nudges(turn: Turn, context: Context) -> None:
    """A program that sends one message again and again, to which the model says the same, or nothing."""
    record, previous = turn.record, context.previous
    signature, count = context.state.pop("nudges", ("", 0))
    if previous is None or previous.reply is None or previous.calls or previous.error:
        return
    said = without_environment(turn.reading.said)
    is_quick = record.time - (previous.ended or previous.time) < _FASTER_THAN_A_PERSON
    is_unanswered = not previous.reply.strip()
    is_rejected = bool(_REJECTS_THE_REPLY.match(said))
    if not is_quick or not (is_unanswered or is_rejected or _READS_AS_A_NUDGE.match(said)):
        return
    message = without_incidentals(_SPEAKER.sub("", said))
    # Bots that wake one another with empty replies are in sessions of their own, and make one loop.
    now = short_id(record.origin if is_unanswered else record.session, squeeze(message))
    answer = short_id(squeeze(previous.reply))
    is_same_answer = answer == context.state.get("answer") or _is_reworded(previous.reply, turn, context, is_rejected)
    count = count + 1 if now == signature and is_same_answer else 1
    context.state |= {"nudges": (now, count), "answer": answer}
    if count >= NUDGES and not context.state.get("grace"):
        what = "answered nothing" if is_unanswered else "said nothing new"
        _repeats(turn, context, count, now, f"has been sent one message for {{}} turns, and has {what}", False)


def _is_reworded(reply: str, turn: Turn, context: Context, is_rejected: bool) -> bool:
    """Under a plain "continue" one new word may be the work. A reply that the harness rejects must bring more."""
    earlier = conversation(turn.call)[-40:-2]
    if is_rejected:
        return contribution(reply, earlier, Cues(context.settings.cue)) != "work"
    return only_repeats(reply, earlier)


def _repeats(turn: Turn, context: Context, turns: int, signature: str, what: str, is_certain: bool) -> None:
    """Two threads that go round the same cycle, as agents who hand a conversation back and forth do, are one loop."""
    record, previous = turn.record, context.previous
    assert previous is not None
    sent = previous.input_tokens or previous.tokens
    so_far = previous.idle
    if "tools" not in so_far:
        alike = (other.idle for other in context.recent() if other.idle.get("tools") == signature)
        so_far = next(alike, {"turns": turns - 1, "tokens": (turns - 1) * sent, "agents": {}})
    idle: Idle = _one_more(so_far, record, sent, previous.output_tokens or 0) | {
        "tools": signature,
        "certain": is_certain,
    }
    verdict = f"{record.persona or 'The agent'} {what.replace('{}', str(idle['turns']))}"
    idle["finding"] = context.share(_KEY, _report(verdict, idle, turn, idle["turns"]), idle.get("finding"))
    record.idle = idle


def _one_more(idle: Idle, record: TurnRecord, sent: int, written: int) -> Idle:
    agents = dict(list(idle["agents"].items())[-11:]) | {record.thread: record.persona or record.agent}
    return idle | {"turns": idle["turns"] + 1, "tokens": idle["tokens"] + sent + written, "agents": agents}


def _report(verdict: str, idle: Idle, turn: Turn, empty: int) -> Report:
    """`empty` is how many of the history's last messages belong to the loop."""
    said = conversation(turn.call)
    work = next((message.text for message in reversed(said[1 : max(len(said) - empty, 0)]) if message.text), "none")
    restart = f"The task: {clip(said[0].text if said else '', 1500)}\nThe last real work: {clip(work, 1500)}"
    return Report(
        kind="loop",
        verdict=f"{verdict}, burning about {counted(idle['tokens'], 'token')} so far.",
        mend=_MEND,
        detail=f"For a clean restart:\n{restart}",
        evidence={
            "turns": idle["turns"],
            "tokens": idle["tokens"],
            "threads": list(idle["agents"]),
            "restart": restart,
            "certain": idle["certain"],
        },
    )
