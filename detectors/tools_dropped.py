"""Tools that vanish: all at once, most across a compaction, or all of one MCP server's."""

from ..core.records.exchange import VIA
from ..core.records.finding import Report
from ..core.records.turn import Turn
from ..core.texts.text import listed
from ..core.texts.wording import listing, ours, worded
from .base import Context, Detector

_KEY = "tools"


class ToolsDropped(Detector):
    name = "tools_dropped"
    priority = 30

    def on_request(self, turn: Turn, context: Context) -> None:
        record, state = turn.record, context.state
        state["marks"] = sorted({*state.get("marks", ()), *record.marks})
        # Heartbeats and jobs get fewer tools by design, so a person's turn is compared with a person's.
        if record.role != "main" or turn.reading.trigger != "human" or turn.call.prompt_unknown:
            return
        if _is_asked_to_conclude(turn, context) or _are_unrecorded(turn):
            return
        marks, now = set(state.pop("marks")), set(turn.call.tools)
        known = state.get("tools")
        state["tools"] = context.keep("\n".join(sorted(now)))
        if context.is_open(_KEY):
            still_gone = set(context.text(state["gone"]).split("\n")) - now if "gone" in state else set()
            if still_gone and "upgrade" not in marks and not turn.reading.tools_deferred:
                context.extend(_KEY)
            else:
                context.resolve(_KEY)
        if known is None or known == state["tools"]:
            return
        before = set(context.text(known).split("\n")) - {""}
        state["late"] = sorted({*state.get("late", ()), *(_servers(now) - _servers(before))})
        if "upgrade" in marks or turn.reading.tools_deferred:
            return
        if found := _dropped(before, now, marks, set(state["late"])):
            gone, what = found
            state["gone"] = context.keep("\n".join(gone))
            context.open(_KEY, _report(turn, gone, what, compacted="compaction" in marks))


def _are_unrecorded(turn: Turn) -> bool:
    """A record may leave the tools out. One that shows there were none has an empty list."""
    return VIA in turn.call.headers and not turn.call.tools_size and not turn.call.tools


def _is_asked_to_conclude(turn: Turn, context: Context) -> bool:
    """Programs get a last answer or a summary by offering no tool. It is a loss if the next call has none either.

    A profile tells such calls from a person's turn, so there is nothing to wait for.
    """
    if not turn.reading.general or turn.call.tools or "compaction" in turn.record.marks:
        return False
    return context.previous is not None and context.previous.tools > 0


def _server(tool: str) -> str:
    return tool.split("__")[1] if tool.startswith("mcp__") else ""


def _servers(tools: set[str]) -> set[str]:
    return set(map(_server, tools)) - {""}


def _dropped(before: set[str], now: set[str], marks: set[str], late: set[str]) -> tuple[list[str], str] | None:
    gone = before - now
    if "compaction" in marks and len(gone) > len(before) / 2:
        return sorted(gone), worded("{} of {} tools", len(gone), len(before))
    if gone and not now:
        return sorted(gone), ours("All tools")
    servers = _servers(before) - _servers(now)
    if "compaction" not in marks:
        # Other launch options change the built-in tools too, and a server that was late once is late after a resume.
        relaunched = any(not _server(tool) for tool in before ^ now)
        servers = set() if relaunched else servers - late
    if not servers:
        return None
    what = worded("All tools of the MCP server {}", listing(sorted(servers)))
    return sorted(tool for tool in gone if _server(tool) in servers), what


def _report(turn: Turn, gone: list[str], what: str, *, compacted: bool) -> Report:
    cause = ", the first after a compaction" if compacted else ""
    return Report(
        kind="tools_dropped",
        verdict=worded("{} left the request on turn {}{}.", what, turn.record.number, ours(cause)),
        mend=ours("Reconnect the server, or restart the harness with the same tools, and resume the session."),
        detail=f"Gone: {listed(gone, 20)}.",
        evidence={"tools": gone[:100]},
    )
