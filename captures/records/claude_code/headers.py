"""The headers that Claude Code sends with a call, which its records leave out."""

from ....core.records.exchange import Headers
from ...entry import as_headers

URL = "/v1/messages"


def headers(*, version: str, entrypoint: str, session: str, source: str, subagent: str = "") -> Headers:
    """`source` is the record's word for the part of Claude Code that made the call."""
    known = {
        "user-agent": f"claude-cli/{version} (external, {entrypoint})",
        "x-claude-code-session-id": session,
        "x-claude-code-agent-id": subagent,
        "x-claude-code-request-class": _request_class(source),
    }
    return as_headers({name: value for name, value in known.items() if value})


def _request_class(source: str) -> str:
    """A source that we do not know may be a later release's main thread, so the call itself must show its role."""
    if source == "sdk" or source.startswith("repl_main_thread"):
        return "main"
    return {"compact": "compaction", "auxiliary": "auxiliary"}.get(source, "")
