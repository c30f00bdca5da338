"""OpenClaw: the persona is a set of workspace files, pasted into the prompt with no end markers."""

import re
from functools import lru_cache

from ..call import Call
from ..text import without
from ..turn import Kind, Part, Reading
from .base import Profile, file_name, first_texts, last_texts

NAME = "openclaw"
ANCHOR_FILES = ("SOUL.md", "IDENTITY.md", "AGENTS.md", "USER.md", "TOOLS.md")
_NOTES = ("USER.md", "TOOLS.md")
_PASSING_FILES = ("MEMORY.md", "memory.md", "BOOTSTRAP.md", "HEARTBEAT.md", "BOOT.md")

_PROMPT_START = re.compile(r"^(?:<!-- openclaw:|You are [^\n]{0,60}running inside (?:OpenClaw|Clawdbot|Moltbot))", re.M)
_RUNTIME = re.compile(r"^Runtime: agent=.*", re.M)
_CONTEXT_START = re.compile(r"^# (?:Dynamic )?Project Context[ \t]*$", re.M)
_FILE = re.compile(r"^## ((?:[/~]|[A-Za-z]:[\\/])[^\n]{0,400}\.md|[\w./-]{1,200}\.md)[ \t]*$", re.M)
_AFTER_FILES = re.compile(
    r"^(?:<!-- /?(?:openclaw:|OPENCLAW_)|# Dynamic Project Context|## (?:Silent Replies|Heartbeats|Temporal Context"
    r"|Messaging|Group Chat Context|Subagent Context|Inbound Context.*|Conversation Context|Runtime)[ \t]*$)",
    re.M,
)
_CUT = re.compile(r"^\[\.\.\.truncated, read |^…\(truncated |\[…truncated \d+\+\d+/\d+\]|^\[Policy digest from ", re.M)
_TEMPLATE = re.compile(
    r"# (?:SOUL\.md - Who You Are|IDENTITY\.md - Who Am I|AGENTS\.md - Your Workspace|USER\.md - About Your Human)"
)
_UNFILLED = re.compile(r"not a chatbot|pick something you like|## First Run|^- \*\*Name:\*\*\s*$", re.M)

_POLL = r"\[OpenClaw (?:heartbeat poll|exec completion|cron wake)\]"
_FRAMING = re.compile(
    r"^System(?: \(untrusted\))?: .*|^Runtime: agent=.*|^OpenClaw resumed this CLI session.*"
    r"|\[message_id: [^\]\n]{0,200}\]"
    rf"|^\[[A-Z][a-z]{{2}} \d{{4}}-\d\d-\d\d \d\d:\d\d[^\]\n]{{0,30}}\] ?|{_POLL}"
    r"|^[A-Z][\w ]{1,40}(?: \(untrusted[^)\n]{0,40}\):|: ⟦openclaw:ctx⟧)\n```json\n(?:(?!```).*\n)*+```",
    re.M,
)
_CLOCK = re.compile(r"^Current time: [A-Z]\w+day, .*\(.*(?:\nReference UTC: .*)?\s*\Z", re.M)
_HEARTBEATS = ("Read HEARTBEAT.md", "Follow the heartbeat monitor")
_SCHEDULED = (
    "[cron:",
    "A scheduled reminder has been triggered",
    "An async command",
    "Pre-compaction memory flush",
    "Continue the OpenClaw runtime event",
    "A new session was started via",
)
_FROM_AGENTS = ("[Subagent Context]", 'A subagent task "', "[Inter-session message]", "A background task ")
_GROUP = re.compile(
    r'"chat_type": ?"(?:group|channel)"|"is_group_chat": ?true|^\[Chat messages since your last reply'
    r"|^\[\w+ [^\]\n]{0,200}(?:[Gg]roup|[Gg]uild| #|@g\.us)",
    re.M,
)
_MENTIONED = re.compile(r'"was_mentioned": ?true')
_SUMMARY = "The conversation history before this point was compacted"
_SIDE_CALLS = {"You are a context summarization assistant": "summary", "Write an Activity recap": "recap"}


class OpenClaw(Profile):
    def read(self, call: Call) -> Reading | None:
        leading = call.leading()
        for marker, purpose in _SIDE_CALLS.items():
            if not call.tools and any(text.startswith(marker) for text in leading):
                return Reading(harness=NAME, role="side", purpose=purpose)
        prompt = "\n".join(leading)
        if prompt_start(prompt) is None:
            return None
        reading = Reading(harness=NAME, parts=list(prompt_parts(prompt)))
        reading.parts += [Part(name="OpenClaw", text=t, role=role) for role, t in call.privileged()[len(leading) :]]
        runtime = describe(reading, call, prompt)
        reading.session_key = runtime.get("sessionId") or str(call.options.get("prompt_cache_key") or "")
        opening = [self.unwrap(text).strip() for text in first_texts(call, 4)]
        reading.summary = next((text for text in opening if text.startswith(_SUMMARY)), "")
        # The session id outlives /new, so only the history shows that a new conversation began.
        reading.reset = not reading.summary and not any(message.role == "assistant" for message in call.messages)
        return reading

    def unwrap(self, text: str) -> str:
        text = without(text, "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>", "<<<END_OPENCLAW_INTERNAL_CONTEXT>>>")
        return _FRAMING.sub("", text)

    def kind_of(self, text: str, unwrapped: str) -> Kind | None:
        if unwrapped.startswith(_FROM_AGENTS):
            return "agent"
        if unwrapped.startswith(_SCHEDULED):
            return "scheduled"
        # A heartbeat with the operator's own wording has only the clock lines that OpenClaw appends.
        if unwrapped.startswith(_HEARTBEATS) or _CLOCK.search(unwrapped[-400:]):
            return "heartbeat"
        # Beside a person's words a poll marker is a leftover; alone, it is the heartbeat.
        return "heartbeat" if not unwrapped and re.search(_POLL, text) else None

    def refine(self, reading: Reading, message: str) -> None:
        own = "\n".join(part.text[-6000:] for part in reading.parts if part.name == "OpenClaw")
        reading.unaddressed = bool(_GROUP.search(message) or _GROUP.search(own)) and not _MENTIONED.search(
            message + own
        )
        # A heartbeat or job may run with no workspace files at all, by design. Some files but not others is a loss.
        if own and reading.trigger != "human" and not any(part.name in ANCHOR_FILES for part in reading.parts):
            reading.omitted |= {f"file:{name}" for name in ANCHOR_FILES} | {"declared"}


def prompt_start(text: str) -> int | None:
    """Where OpenClaw's prompt begins. A plug-in may change its first line, so its layout counts too."""
    if "OpenClaw" not in text and "\nRuntime: agent=" not in text:
        return None
    if match := _PROMPT_START.search(text):
        return match.start()
    return 0 if _RUNTIME.search(text) and "\n## Workspace" in text else None


def sends_heartbeat(call: Call) -> bool:
    """Whether the message is OpenClaw's stock heartbeat, whatever harness carries it."""
    return any(
        OpenClaw().unwrap(text).strip().startswith(_HEARTBEATS) or re.search(_POLL, text) for text in last_texts(call)
    )


def describe(reading: Reading, call: Call, prompt: str) -> dict[str, str]:
    """Fill in who is running and what is left out by design. Returns the fields of the Runtime line."""
    line = _RUNTIME.search(prompt) or _RUNTIME.search("\n".join(first_texts(call)))
    runtime = dict(re.findall(r"(\w+)=([^|]*[^|\s])", line[0][:2000])) if line else {}
    reading.agent = runtime.get("agent", "")
    if ":subagent:" in runtime.get("session", "") or "\n## Subagent Context" in prompt:
        reading.role = "subagent"
    if runtime.get("channel") in ("heartbeat", "cron-event", "exec-event"):
        reading.trigger = "heartbeat" if runtime["channel"] == "heartbeat" else "scheduled"
    if "session" in runtime:
        reading.omitted = frozenset({"file:TOOLS.md"})  # Releases that name the session no longer send this file.
    for part in reading.parts:
        if part.name in ANCHOR_FILES and part.owner != "operator":
            reading.emptied[part.slot] = "the file was deleted"
    return runtime


@lru_cache(maxsize=32)
def prompt_parts(prompt: str, mend: str = "") -> tuple[Part, ...]:
    context = _CONTEXT_START.search(prompt)
    headings = _file_headings(prompt, context.end()) if context else []
    parts, position = [], 0
    for index, heading in enumerate(headings):
        following = headings[index + 1].start() if index + 1 < len(headings) else len(prompt)
        end = _file_end(prompt, heading.end(), following)
        parts.append(Part(name="OpenClaw", text=prompt[position : heading.end()]))
        parts.append(_file_part(heading[1], prompt[heading.end() : end].strip(), mend))
        position = end
    parts.append(Part(name="OpenClaw", text=prompt[position:]))
    return tuple(part for part in parts if part.text.strip())


def _file_headings(prompt: str, start: int) -> list[re.Match[str]]:
    """A file's own `## NOTES.md` heading looks like OpenClaw's, which are all paths, or known names once each."""
    found = list(_FILE.finditer(prompt, start))
    if paths := [match for match in found if re.match(r"[/~]|.:", match[1])]:
        return paths
    once = {match[1]: match for match in reversed(found) if match[1] in ANCHOR_FILES + _PASSING_FILES}
    return sorted(once.values(), key=lambda match: match.start())


def _file_end(prompt: str, start: int, following: int) -> int:
    """A file may use one of OpenClaw's headings itself. OpenClaw's comes later, and only after the last file."""
    found = list(_AFTER_FILES.finditer(prompt, start, following))
    if following < len(prompt) and not any(not match[0].startswith("## ") for match in found):
        return following
    last = {match[0]: match.start() for match in found}
    return min(last.values(), default=following)


def _file_part(path: str, text: str, mend: str) -> Part:
    name = file_name(path)
    if text.startswith("[MISSING] Expected at:"):
        return Part(name=name, text=text, slot=f"file:{name}")
    if name not in ANCHOR_FILES:
        return Part(name=name, text=text, owner="agent")
    return Part(
        name=name,
        text=text,
        owner="operator",
        slot=f"file:{name}",
        mend=mend or "Put {name} back in the agent's workspace.",
        cut=bool(_CUT.search(text)),
        mutable=name in _NOTES or bool(_TEMPLATE.search(text[:400]) and _UNFILLED.search(text)),
    )
