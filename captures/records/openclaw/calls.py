"""Makes a call from what OpenClaw's records have of it, and fills their gaps from earlier calls."""

import os
import re
import socket
from dataclasses import dataclass, field
from typing import Any

from ....core.bodies.digest import short_id
from ....core.harnesses.openclaw_prompt import RUNTIME
from ...entry import Entry
from .. import pi_messages
from ..base import time_of
from ..pi_messages import Message

_MOST_SESSIONS = 200
_MOST_MESSAGES = 64
_MARKER = re.compile(r"^<!-- /?OPENCLAW(?:_CACHE_|-RELOCATABLE-)BOUNDARY -->\n", re.M)
"""These tell OpenClaw where to split the prompt, and are not sent."""
_WITHHELD = re.compile(r"\[[^\]\n]{1,80}\]")
_HOST = re.compile(r"\bhost=([^|]*[^|\s])")
_CHANNELS = {"heartbeat": "heartbeat", "cron": "cron-event"}
_MOVED = " The agent ran in another workspace than before, so check that its persona is there."

type Record = dict[str, Any]


def as_prompt(value: Any) -> str | None:
    """None for a note that stands in its place."""
    if not isinstance(value, str) or _WITHHELD.fullmatch(value):
        return None
    # An exported bundle hides the folder, and a file's heading is known by its absolute path.
    return _MARKER.sub("", value).replace("$WORKSPACE_DIR", "/WORKSPACE_DIR")


def is_cut(value: Any) -> bool:
    """OpenClaw records only so many values of one object, and puts this word in the place of each further one."""
    if isinstance(value, dict):
        return any(map(is_cut, value.values()))
    if isinstance(value, list):
        return any(map(is_cut, value))
    return bool(value == "[Truncated]")


def as_messages(value: Any) -> list[Message]:
    """Those before the place where the list was cut."""
    found = []
    for message in value if isinstance(value, list) else ():
        if is_cut(message) or not isinstance(message, dict) or "role" not in message:
            break
        found.append(message)
    return found


def is_whole(messages: Any) -> bool:
    return isinstance(messages, list) and len(as_messages(messages)) == len(messages)


def began(record: Record, index: int, via: str, *, step: int = 0) -> Entry:
    """`step` counts the calls that one record tells of."""
    started = time_of(record["ts"])
    session = str(record.get("sessionId") or "")
    name = short_id(via, session, record.get("runId"), round(started * 1000), step)
    return Entry(id=name, url=pi_messages.URL, via=via, session=session, started=started, index=index)


@dataclass
class Earlier:
    """What one file has shown so far."""

    homes: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Each agent's host and workspace, when its prompt was last recorded."""
    histories: dict[str, list[bytes]] = field(default_factory=dict)

    def note_prompt(self, record: Record, prompt: str) -> None:
        runtime = RUNTIME.search(prompt)
        if runtime and (host := _HOST.search(runtime[0])):
            self.homes[_agent(record)] = host[1], str(record.get("workspaceDir") or "")

    def note_history(self, session: str, history: list[bytes]) -> None:
        self.histories.pop(session, None)
        self.histories[session] = history[-_MOST_MESSAGES:]
        if len(self.histories) > _MOST_SESSIONS:
            del self.histories[next(iter(self.histories))]

    def history(self, session: str, recorded: Any) -> list[bytes]:
        """A list that was cut has lost its newest messages, which the session's last call had."""
        if not is_whole(recorded) and session in self.histories:
            return self.histories[session]
        return pi_messages.encoded(as_messages(recorded))

    def without_prompt(self, record: Record, why: str, trigger: str = "") -> tuple[str, str]:
        """The lines of a prompt that say whose call it is, from the record's own fields, and what is unseen."""
        workspace, key = str(record.get("workspaceDir") or ""), str(record.get("sessionKey") or "")
        # Only the prompt names the host.
        this_host = socket.gethostname().removesuffix(".local") if os.path.isdir(workspace) else ""
        host, usual = self.homes.get(_agent(record), (this_host, workspace))
        runtime = {"agent": _agent(record), "session": key, "host": host, "channel": _CHANNELS.get(trigger)}
        lines = [
            "<!-- openclaw: the prompt was not recorded, and these lines stand in for it -->",
            f"Working directory: {usual}",
            "Runtime: " + " | ".join(f"{name}={value}" for name, value in runtime.items() if value),
        ]
        if ":group:" in key or ":channel:" in key:
            lines.append('"chat_type": "group"')
        return "\n".join(lines), why if usual == workspace else why + _MOVED


def _agent(record: Record) -> str:
    named = re.match(r"agent:([^:]+):", str(record.get("sessionKey")))
    return named[1] if named else "main"
