"""What an alert says, before a chat format escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ..core.texts.text import clip, clip_middle, counted, listed

type Event = dict[str, Any]
"""The body of a JSON webhook."""

_HEADLINES = {
    "anchor_lost": "anchor lost",
    "anchor_replaced": "anchor replaced",
    "anchor_missing": "anchor never arrived",
    "anchor_truncated": "anchor cut short",
    "anchor_demoted": "anchor left its privileged role",
    "anchor_self_edited": "the agent changed its own persona",
    "token_leak": "control token sent to a person",
    "loop": "loop with no progress",
    "capture_silent": "expected traffic has stopped",
    "guard_lapsed": "the guard no longer restores an anchor",
    "guard_missed": "the guard missed a call",
    "audit_stopped": "calls are not being audited",
    "store_lost": "the store was deleted or replaced",
}
# A list of what may stay, so that a field added to findings later cannot leak.
OWN_FIELDS = {"id", "kind", "severity", "session", "harness", "turn", "exchange", "opened", "last_seen", "resolved"}
OWN_FIELDS |= {"acknowledged", "accepted", "agent_id", "entry", "chars_before", "chars_after"}
OWN_FIELDS |= {"notice", "number", "first_seen", "cause", "commit"}


@dataclass(frozen=True)
class Message:
    """The title and the paragraphs may hold captured text. The link never does."""

    title: str
    paragraphs: list[str]
    tone: str
    """A severity, `resolved` or `notice`."""
    link: str | None


def without_captured_text(event: Event) -> Event:
    """Names of personas, files, tools and models come from the traffic too, and mends quote them."""
    finding = event["data"]
    turn = f" on turn {finding['turn']}" if finding["turn"] else ""
    verdict = f"{_headline(finding['kind']).capitalize()}{turn}."
    mend = "Read the finding in the dashboard, or with 'anchorwatch findings'."
    kept = {name: value if name in OWN_FIELDS else None for name, value in finding.items()}
    ours: dict[str, Any] = {
        "verdict": verdict,
        "mend": mend,
        "summary": f"{verdict} {mend}",
        "detail": "",
        "evidence": {},
    }
    if whole := finding["evidence"].get("last_whole_turn"):
        ours["evidence"] = {"last_whole_turn": whole}  # An id of ours, on which the link to the diff depends.
    return event | {"data": kept | ours}


def compose(events: Sequence[Event], still_open: int, public_url: str | None) -> Message:
    """One message for events of one cause. It shows the newest finding that is still open."""
    findings = list({event["data"]["id"]: event["data"] for event in events}.values())
    ended = {event["data"]["id"] for event in events if event["type"] == "finding.resolved"}
    lasting = [finding for finding in findings if finding["id"] not in ended]
    shown = (lasting or findings)[-1]
    tone = shown["severity"] if lasting else "resolved"
    label = "Partly resolved" if not lasting and still_open else tone.capitalize()
    agent = listed(list(dict.fromkeys(clip(_agent(finding), 60) for finding in findings)), 3)
    paragraphs = [f"Was: {shown['verdict']}" if not lasting else shown["verdict"]]
    if lasting:
        paragraphs += [shown["mend"] and f"Fix: {shown['mend']}", shown["evidence"].get("guard")]
    if ended and (lasting or still_open):
        paragraphs.append(f"{len(ended):,} resolved, {max(still_open, len(lasting)):,} still open.")
    facts = [f"Since {_when(min(finding['opened'] for finding in findings))}"]
    if not lasting and shown["resolved"]:
        facts[0] += f", until {_when(shown['resolved'])}"
    facts += [shown["harness"], shown["session"] and f"session {shown['session']}"]
    if place := whereabouts(shown):
        facts.append(f"{clip(_agent(shown), 60)} {place}")
    facts.append(f"See '{shown['command']}'")
    paragraphs.append(" · ".join(filter(None, facts)))
    return Message(
        title=f"{label}: {_headline(shown['kind'])}{_spread(findings)}{f' – {agent}' if agent else ''}",
        paragraphs=[paragraph for paragraph in paragraphs if paragraph],
        tone=tone,
        link=public_url and public_url.rstrip("/") + _page(shown),
    )


def whereabouts(data: dict[str, Any]) -> str:
    host = data["host"] and f"on {clip(data['host'], 60)}"
    folder = data["folder"] and f"in {clip_middle(data['folder'], 100)}"
    return " ".join(filter(None, [host, folder]))


def _agent(finding: dict[str, Any]) -> str:
    return finding["agent_name"] or finding["persona"] or str(finding["harness"])


def _page(finding: dict[str, Any]) -> str:
    """The diff, where there is an earlier prompt to compare with."""
    if finding["session"] and finding["evidence"].get("last_whole_turn"):
        return f"/sessions/{finding['session']}/diff?to={finding['turn']}"
    if finding["exchange"]:
        return f"/turns/{finding['exchange']}"
    return "/"


def _headline(kind: str) -> str:
    return _HEADLINES.get(kind, kind.replace("_", " "))


def _spread(findings: list[dict[str, Any]]) -> str:
    sessions = len({finding["session"] for finding in findings})
    times = f" {len(findings):,} times" if len(findings) > sessions else ""
    return times + (f" in {counted(sessions, 'session')}" if sessions > 1 else "")


def _when(iso: str) -> str:
    return datetime.fromisoformat(iso).astimezone(UTC).strftime("%d %b %H:%M UTC")
