"""Agents that answer one another with nothing new, and tool calls that repeat with one result."""

from math import inf
from typing import Any

from ..core.finding import Report
from ..core.harnesses import conversation
from ..core.text import clip, counted, listed, squeeze
from ..core.turn import Turn, TurnRecord
from .base import Context, Detector
from .cues import Cues
from .progress import repeating_steps, says_nothing_new

EMPTY_TURNS = 7
REPEATED_STEPS = 8

_KEY = "loop"
_ANSWERS_WITHIN = 600
_A_WAIT = 5
"""With this many seconds between a reply and the next call, something waited, as polling does."""

_MEND = "Telling agents to stop seldom works. Use a state machine, a tool call that ends the run, or a limit on turns."

type Idle = dict[str, Any]


class Loop(Detector):
    """A run of empty turns passes from one turn's `idle` to the next, across threads, so a group has one finding."""

    name = "loop"
    priority = 65

    def on_request(self, turn: Turn, context: Context) -> None:
        record, previous = turn.record, context.previous
        if previous and previous.idle.get("finding") and context.released(previous.idle["finding"]):
            _forgive(context)
        if previous and previous.error and previous.sketch == record.sketch:
            record.idle = previous.idle  # A retry is neither progress nor one more empty turn.
        elif record.kind == "tool_result":
            _watch_tools(turn, context)
        elif record.kind in ("human", "agent") and (source := _source(turn, context)):
            # Until the reply shows otherwise, this turn is taken to go on as the one that it answers.
            record.idle = source.idle or _afresh()
        _start_again_if_released(record, context)
        _watch_limits(turn, context)
        if not record.idle.get("finding"):
            context.resolve(_KEY)

    def on_reply(self, turn: Turn, context: Context) -> None:
        record, reply = turn.record, turn.reply
        _start_again_if_released(record, context)
        if reply is None or reply.error or not record.idle or record.idle.keys() & {"tools", "limit"}:
            return
        if reply.tool_calls or not says_nothing_new(
            reply.text, conversation(turn.call)[-40:], Cues(context.settings.cue)
        ):
            record.idle = {}
            context.resolve(_KEY)
            return
        idle = _one_more(record.idle, record, record.input_tokens or record.tokens, record.output_tokens or 0)
        # In a group where several answer one message, the run branches.
        finding = idle.get("finding")
        if not finding and idle["turns"] >= EMPTY_TURNS:
            heads = filter(None, map(context.agent.last_turn_of, idle["agents"]))
            finding = next(filter(None, (head.idle.get("finding") for head in heads)), None)
        record.idle = idle
        if idle["turns"] >= EMPTY_TURNS and len(idle["agents"]) > 1:
            who = listed([name or "an unnamed agent" for name in idle["agents"].values()])
            verdict = f"{who[0].upper()}{who[1:]} have answered one another for {idle['turns']} turns with nothing new"
            idle["finding"] = context.share(_KEY, _report(verdict, idle, turn, idle["turns"] - 1), finding)


def _afresh() -> Idle:
    return {"turns": 0, "tokens": 0, "agents": {}}


def _start_again_if_released(record: TurnRecord, context: Context) -> None:
    if record.idle.get("finding") and context.released(record.idle["finding"]):
        _forgive(context)
        record.idle = {} if record.kind == "tool_result" else _afresh()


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
    if over and not record.idle.get("finding"):
        record.idle = idle = {
            "turns": turns,
            "tokens": tokens,
            "agents": {record.thread: record.persona},
            "limit": True,
        }
        verdict = f"{record.persona or 'The agent'} has reached the limit: {turns} turns with no person in between"
        idle["finding"] = context.share(_KEY, _report(verdict, idle, turn, 0), None)


def _source(turn: Turn, context: Context) -> TurnRecord | None:
    """Another thread's turn whose reply is what this one was just told."""
    said = squeeze(turn.reading.said[-2000:])
    for other in context.passed_on(_ANSWERS_WITHIN) if said else ():
        reply = squeeze(other.reply or "")
        if not reply or other.thread == turn.record.thread:
            continue
        # A word or a dot turns up anywhere, so it must be all that follows the speaker's name.
        if (
            reply[-80:] in said
            if len(reply) > 20
            else said == reply or said.endswith((f": {reply}", f"] {reply}", f"：{reply}", f"> {reply}"))
        ):
            return other
    return None


def _watch_tools(turn: Turn, context: Context) -> None:
    record, previous = turn.record, context.previous
    waited = previous is not None and record.time - (previous.ended or record.time) >= _A_WAIT
    pauses = context.state["pauses"] = (
        min(context.state.get("pauses", 0) + 2, 8) if waited else max(context.state.get("pauses", 0) - 1, 0)
    )
    period, tools = repeating_steps(turn.call.messages, REPEATED_STEPS)
    grace = context.state["grace"] = max(context.state.get("grace", 0) - 1, 0)
    if not period or pauses > 2 or grace or previous is None:
        return
    sent = previous.input_tokens or previous.tokens
    steps = max(REPEATED_STEPS, 3 * period) - 1
    begun = {"turns": steps, "tokens": steps * sent, "agents": {}, "tools": tools}
    record.idle = idle = _one_more(
        previous.idle if "tools" in previous.idle else begun, record, sent, previous.output_tokens or 0
    )
    what = f"called {tools[0]}" if period == 1 else f"gone round the same {period} calls ({listed(tools)})"
    verdict = f"{record.persona or 'The agent'} has {what} for {idle['turns']} turns with the same result"
    idle["finding"] = context.share(_KEY, _report(verdict, idle, turn, idle["turns"]), idle.get("finding"))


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
        },
    )
