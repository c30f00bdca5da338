"""OpenClaw: whose turn it is, what is framing, and what is left out by design."""

import re

from ..records.call import Call, Message
from ..records.turn import ControlToken, Kind, Part, Reading, Traits
from ..texts import lazy
from ..texts.persona import persona_name
from ..texts.text import without
from .base import Profile, first_texts, last_texts
from .folder import folder_in
from .openclaw_prompt import INTERNAL_CONTEXT, OWN, RUNTIME, prompt_parts, prompt_start
from .openclaw_workspace import ANCHOR_FILES, LOADING
from .skill_lists import SKILLS_SLOT

__all__ = ["NAME", "OpenClaw", "describe", "prompt_parts", "prompt_start", "sign_of_driving"]

NAME = "openclaw"

_STAMP = r"\[[A-Z][a-z]{2} \d{4}-\d\d-\d\d \d\d:\d\d[^\]\n]{0,30}\] ?"
_ENVELOPE = r"\[[A-Z]\w{1,20} [^\]\n]{1,200} \d{4}-\d\d-\d\d[ T]\d\d:\d\d[^\]\n]{0,30}\] "
_POLL = "[OpenClaw heartbeat poll]"
_EVENT = r"\[OpenClaw (?:exec completion|cron wake|session event)\](?:\nDisable automatic completion.*)?"
_RETRY = lazy.pattern(
    rf"^(?:{_STAMP})?The previous (?:attempt|assistant turn) .{{0,100}}user-visible answer\..*",
    re.M,
)
_FRAMING = lazy.pattern(
    rf"{_RETRY.pattern}|{RUNTIME.pattern}|^System(?: \(untrusted\))?: .*|^OpenClaw resumed this CLI session.*"
    rf"|\[message_id: [^\]\n]{{0,200}}\]|^{_STAMP}|^{_ENVELOPE}|{re.escape(_POLL)}|{_EVENT}"
    r"|^[A-Z][\w ]{1,40}(?: \([^)\n]{0,50}\))?(?:(?<=\)):|: ⟦openclaw:ctx⟧)\n```json\n(?:(?!```).*\n)*+```",
    re.M,
)
_CURRENT = "[Current message - respond to this]"
_CLOCK = lazy.pattern(r"^Current time: [A-Z]\w+day, .*\(.*(?:\nReference UTC: .*)?\s*\Z", re.M)
_HEARTBEATS = ("Read HEARTBEAT.md if it exists", "Follow the heartbeat monitor", "Run the following periodic tasks (")
_BEFORE_A_HEARTBEAT = lazy.pattern(rf"\n(?={'|'.join(map(re.escape, _HEARTBEATS))})")
_SCHEDULED = (
    "[cron:",
    "[OpenClaw runtime event]",
    "A scheduled reminder has been triggered",
    "An async command",
    "Pre-compaction memory flush",
    "Continue the OpenClaw runtime event",
)
_FROM_AGENT = lazy.pattern(
    r"\[Subagent Context\]|\[Inter-session message\]"
    r'|A (?:subagent|background) task (?:"|(?:completed|finished|needs attention)\.)'
)
# Some releases quote the metadata inside a JSON string, hence the backslashes.
_GROUP = lazy.pattern(
    r'"chat_type\\?": ?\\?"(?:group|channel)|"is_group_chat\\?": ?true|^\[Chat messages since your last reply'
    r"|\[OpenClaw room event\]|^\[\w+ [^\]\n]{0,200}(?:[Gg]roup|[Gg]uild| #|@g\.us| id:-\d)",
    re.M,
)
_MENTIONED = lazy.pattern(r'"(?:was_mentioned|explicitly_mentioned_bot)\\?": ?true')
_SUMMARY = "The conversation history before this point was compacted"
_TOKENS = ControlToken("HEARTBEAT_OK", OWN, "idle"), ControlToken("NO_REPLY", OWN, "silence")
_SIDE_CALLS = {"You are a context summarization assistant": "summary", "Write an Activity recap": "recap"}


class OpenClaw(Profile):
    name = NAME
    traits = Traits(title=OWN, nests=True, has_persona=True)
    loading = LOADING
    priority = 60

    def read(self, call: Call) -> Reading | None:
        leading = call.leading()
        for marker, purpose in _SIDE_CALLS.items():
            if not call.tools and any(text.startswith(marker) for text in leading):
                return Reading(harness=NAME, role="side", purpose=purpose)
        prompt = "\n".join(leading)
        if prompt_start(prompt) is None:
            return None
        reading = Reading(harness=NAME, parts=list(prompt_parts(prompt)))
        reading.parts += [Part(name=OWN, text=t, role=role) for role, t in call.privileged()[len(leading) :]]
        runtime = describe(reading, call, prompt)
        reading.session_key = runtime.get("sessionId") or str(call.options.get("prompt_cache_key") or "")
        reading.session_key = reading.session_key or call.headers.get("x-session-id", "")
        opening = [self.unwrap(text).strip() for text in first_texts(call, 4)]
        reading.summary = next((text for text in opening if text.startswith(_SUMMARY)), "")
        # The session id outlives /new, so only the history shows that a new conversation began.
        reading.reset = not (
            reading.summary or any(map(_is_reply, call.messages)) or any(map(_RETRY.search, last_texts(call)))
        )
        return reading

    def unwrap(self, text: str) -> str:
        text = without(text, *INTERNAL_CONTEXT)
        return _FRAMING.sub("", text.rpartition(f"{_CURRENT}\n")[2])

    def kind_of(self, text: str, unwrapped: str) -> Kind | None:
        if _FROM_AGENT.match(unwrapped):
            return "agent"
        if unwrapped.startswith(_SCHEDULED):
            return "scheduled"
        # A heartbeat with the operator's own wording has only the clock lines that OpenClaw appends.
        if unwrapped.startswith(_HEARTBEATS) or _CLOCK.search(unwrapped[-400:]):
            return "heartbeat"
        # Beside a person's words a marker is a leftover; alone, it is the turn.
        if unwrapped:
            return None
        return "heartbeat" if _POLL in text else "scheduled" if re.search(_EVENT, text) else None

    def persons_words(self, text: str) -> str:
        """A person's message is stamped. So may a heartbeat be, which its own words give away."""
        for stamped in re.split(rf"^(?={_STAMP}|{_ENVELOPE})", text, flags=re.M)[1:]:
            words = self.unwrap(_BEFORE_A_HEARTBEAT.split(stamped)[0]).strip()
            if words and self.kind_of("", words) is None and "HEARTBEAT" not in words:
                return words
        return ""

    def refine(self, reading: Reading, message: str) -> None:
        reading.control_tokens += _TOKENS
        reading.reset_commands += ("/new", "/reset")
        if reading.trigger == "human" and (heartbeat := _BEFORE_A_HEARTBEAT.search(reading.said)):
            reading.also_said = reading.said[: heartbeat.start()].strip()
        own = "\n".join(part.text[-6000:] for part in reading.parts if part.name == OWN)
        if _GROUP.search(message) or _GROUP.search(own):
            reading.unaddressed = not (_MENTIONED.search(message + own) or _is_called_by_name(reading))
        # A heartbeat or job may run with no workspace files at all, by design. Some files but not others is a loss.
        if own and reading.trigger != "human" and not any(part.name in ANCHOR_FILES for part in reading.parts):
            reading.omitted |= {f"file:{name}" for name in ANCHOR_FILES} | {"declared"}
        # A job that is allowed only some tools gets no list of skills.
        if own and reading.trigger != "human":
            reading.omitted |= {SKILLS_SLOT}
        # Some releases give a subagent the rules and not the persona.
        if own and reading.role == "subagent" and not any(part.about == "character" for part in reading.parts):
            reading.omitted |= {"declared"}


def _is_reply(message: Message) -> bool:
    """On some channels OpenClaw opens the history with a notice in the model's name."""
    return message.role == "assistant" and not any("New session started" in text[:30] for text in message.texts)


def _is_called_by_name(reading: Reading) -> bool:
    """Not every release flags a mention. Being spoken to counts; being spoken of does not."""
    names = (persona_name(part.text) for part in reading.anchors if part.name in ("SOUL.md", "IDENTITY.md"))
    return any(
        re.search(rf"@{name}(?![a-z])|(?:^|[:：] ?){name}[,，:：]|[,，] ?{name}[?？]", reading.said, re.I | re.M)
        for name in map(re.escape, filter(None, names))
    )


def sign_of_driving(call: Call) -> str:
    """What shows that OpenClaw is behind another harness's call, if anything does. Talk about it does not."""
    has_its_tools = any(tool.startswith("mcp__openclaw__") for tool in call.tools)
    for text in last_texts(call):
        said = OpenClaw().unwrap(text).strip()
        if said.startswith(_HEARTBEATS) or (not said and _POLL in text):
            return "heartbeats"
        if has_its_tools and re.search(rf"^(?:{_STAMP}|{_ENVELOPE})", text, re.M):
            return "tools and messages"
    return ""


def describe(reading: Reading, call: Call, prompt: str) -> dict[str, str]:
    """Fill in who is running and what is left out by design. Returns the fields of the Runtime line."""
    # A workspace file may quote any of these markers.
    own = "\n".join(part.text for part in reading.parts if part.name == OWN) or prompt
    line = RUNTIME.search(own) or RUNTIME.search("\n".join(first_texts(call)))
    runtime = dict(re.findall(r"(\w+)=([^|]*[^|\s])", line[0][:2000])) if line else {}
    reading.agent = runtime.get("agent", "")
    reading.host = runtime.get("host", "")
    if reading.agent:
        reading.home = f"{reading.agent} on {reading.host} in {folder_in(own)}"
    if ":subagent:" in runtime.get("session", "") or re.search("^## Subagent Context", own, re.M):
        reading.role = "subagent"
    if runtime.get("channel") in ("heartbeat", "cron-event", "exec-event"):
        reading.trigger = "heartbeat" if runtime["channel"] == "heartbeat" else "scheduled"
    if "session" in runtime:
        reading.omitted = frozenset({"file:TOOLS.md"})  # Releases that name the session no longer send this file.
    for part in reading.parts:
        if part.name in ANCHOR_FILES and part.owner != "operator":
            reading.emptied[part.slot] = "the file was deleted"
    return runtime
