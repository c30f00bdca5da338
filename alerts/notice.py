"""What a notice says, before a chat format escapes it."""

from collections.abc import Sequence
from typing import Any

from ..core.records.agent import CAUSES
from ..core.texts.text import clip, counted, listed
from .message import OWN_FIELDS, Event, Message, whereabouts

_HEADLINES = {"edited": "prompt edited", "memory_emptied": "memory is empty", "new_agent": "new agent"}
_OWN_FIELDS = OWN_FIELDS | {"added", "removed", "anchors", "sources"}
_SHOWN = 4
"""Revisions in one message. A fifth paragraph counts the rest."""
_ROOM = 420
"""Characters for the sentences of one revision."""


def without_captured_text(event: Event) -> Event:
    kept = {name: value if name in _OWN_FIELDS else None for name, value in event["data"].items()}
    return event | {"data": kept | {"added": [], "removed": [], "anchors": [], "sources": []}}


def compose(events: Sequence[Event], public_url: str | None) -> Message:
    """One message for a burst or a day. Edits go before new agents."""
    notices = sorted((event["data"] for event in events), key=lambda notice: notice["notice"] == "new_agent")
    agents = {notice["agent_id"]: clip(_agent(notice), 60) for notice in notices}
    headlines = listed(list(dict.fromkeys(_HEADLINES[notice["notice"]] for notice in notices)))
    count = f" ({counted(len(notices), 'revision')})" if len(notices) > 1 else ""
    paragraphs = [_paragraph(notice) for notice in notices[:_SHOWN]]
    if rest := notices[_SHOWN:]:
        commands = list(dict.fromkeys(f"'{notice['command']}'" for notice in rest))
        paragraphs.append(f"And {len(rest):,} more: {listed(commands)}.")
    page = f"/agents/{notices[0]['agent_id']}#revisions" if len(agents) == 1 else "/"
    return Message(
        title=f"Notice: {headlines}{count} – {listed(list(agents.values()), 3)}",
        paragraphs=paragraphs,
        tone="notice",
        link=public_url and public_url.rstrip("/") + page,
    )


def _agent(notice: dict[str, Any]) -> str:
    return notice["agent_name"] or notice["persona"] or str(notice["harness"])


def _paragraph(notice: dict[str, Any]) -> str:
    """The command comes before the sentences, since a paragraph that is too long loses its end."""
    who = " ".join(filter(None, [clip(_agent(notice), 60), whereabouts(notice)]))
    said = f"{who}: {_what(notice)}. See '{notice['command']}'."
    if notice["notice"] != "edited":
        return said
    return " ".join(filter(None, [said, _quoted("Removed", notice["removed"]), _quoted("Added", notice["added"])]))


def _what(notice: dict[str, Any]) -> str:
    sources = clip(listed([_source(source) for source in notice["sources"]], 3), 200)
    if notice["notice"] == "new_agent":
        return f"first seen, with {sources}" if sources else "first seen"
    if notice["notice"] == "memory_emptied":
        return f"{sources or 'its memory'} is now empty, or no longer sent"
    return f"{sources or 'the prompt'} changed {CAUSES[notice['cause']]}"


def _source(source: dict[str, Any]) -> str:
    commit = f" (commit {source['commit']})" if source["commit"] else ""
    return f"{source['file'] or source['name']}{commit}"


def _quoted(label: str, sentences: list[str]) -> str:
    if not sentences:
        return ""
    count = f" {len(sentences):,} sentences" if len(sentences) > 1 else ""
    return f'{label}{count}: "{clip(" ".join(sentences), _ROOM // 2)}"'
