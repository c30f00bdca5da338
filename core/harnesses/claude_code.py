"""Claude Code and the Claude Agent SDK, with OpenClaw nested inside or not."""

import re
from functools import lru_cache

from msgspec.structs import replace

from ..records.call import Block, Call
from ..records.turn import Kind, Part, Reading, Traits
from ..texts.text import without
from . import claude_subagents, openclaw
from .base import Profile, first_texts, last_texts
from .claude_hooks import PER_MESSAGE_SLOT, hook_texts
from .claude_layout import is_stock, layout
from .claude_rules import rule_files
from .claude_skills import lists_only_its_own, skills
from .claude_style import STYLE_SLOT, split_style, without_style
from .general import general_parts
from .loading import Loading
from .skill_lists import SKILLS_SLOT, entries_of

NAME = "claude-code"
SLOT = "system prompt"

_BILLING = "x-anthropic-billing-header:"
_IDENTITY = re.compile(r"You are (?:Claude Code, Anthropic's|a Claude agent, built on)[^\n]{0,120}\Z")
_VERSION = re.compile(r"(?:claude-cli/|cc_version=)(\d+\.\d+\.\d+)")
_SESSION = re.compile(r'_account_[\w-]{0,40}_session_([\w-]+)|"session_id": ?"([\w-]+)"')
_DEVICE = re.compile(r'(?:user_|"device_id": ?")([0-9a-f]{32,})')
_SDK = re.compile(r"sdk-(?:ts|py)")
_SUMMARY = "This session is being continued from a previous conversation"
_SIDE_MESSAGES = {
    "Your task is to create a detailed summary": "summary",
    "CRITICAL: Respond with TEXT ONLY": "summary",
    "[SUGGESTION MODE:": "suggestion",
    "The user stepped away": "recap",
    "Perform a web search for": "web search",
}
_CHORES = ("Current state:", "<session>")
_SIDE_PROMPT = re.compile(
    r"title|naming a|new conversation topic|[Ss]ummar|file paths|git history|process Bash commands"
)
_LOCAL_TAGS = ("system-reminder", "local-command-caveat", "local-command-stdout", "command-message", "command-args")

_RESETS = ("/clear", "/new", "/reset")
_RESET_RECORD = re.compile(f"<command-name>(?:{'|'.join(_RESETS)})<")
_APPEND_MEND = "Pass --append-system-prompt on every resume."
_REPLACE_MEND = "Pass --system-prompt (or --agent) on every resume."
_LAST_WITHOUT_SNAPSHOT = (2, 1, 233)
_SNAPSHOT_MEND = "With the flag, run /compact once: until then this release replays the prompt that it recorded."
_BILLING_PART = Part(
    name="Claude Code",
    text="",
    per_call=True,
    read_by=("anthropic.com", "amazonaws.com", "api.aws", "googleapis.com", "azure.com"),
    mend="Set CLAUDE_CODE_ATTRIBUTION_HEADER=0 when Claude Code calls another provider.",
)
_OPENCLAW_MEND = "Upgrade OpenClaw: 2026.9.6 sends its prompt on every resume."


class ClaudeCode(Profile):
    name = NAME
    traits = Traits(title="Claude Code")
    loading = Loading(
        always=(("CLAUDE.md", ".claude/CLAUDE.md"),),
        optional=("CLAUDE.local.md", "AGENTS.md"),
        rules_folder=".claude/rules",
    )
    priority = 50

    def read(self, call: Call) -> Reading | None:
        if call.api not in ("anthropic", "bedrock-invoke", "vertex-anthropic"):
            return None
        billing = next((text for text in call.system if text.startswith(_BILLING)), "")
        identity = next((text for text in call.system[:2] if _IDENTITY.match(text)), "")
        client = call.headers.get("user-agent", "")
        key = _session_key(call)
        body = "\n\n".join(text for text in call.system if text not in (billing, identity))
        # Other harnesses borrow the identity line and user agent to use a subscription, but send no session.
        borrowed = not key and not billing and openclaw.prompt_start(body) is not None
        # In a capture with no headers, the form of its session id is all that shows a helper call to be its own.
        is_helper = bool(key) and not call.tools and len(call.messages) == 1 and not call.headers
        if borrowed or not (
            is_helper or billing or client.startswith("claude-cli/") or (identity and (key or is_stock(body)))
        ):
            return None
        version = _VERSION.search(client + billing)
        reading = Reading(harness=NAME, version=version[1] if version else "", session_key=key, fixed_at_launch=True)
        if billing:
            reading.parts.append(replace(_BILLING_PART, text=billing))
        reading.parts += _own(identity)
        if version and tuple(map(int, version[1].split("."))) > _LAST_WITHOUT_SNAPSHOT:
            reading.replays_prompt = _SNAPSHOT_MEND
        reading.after_reset = any(map(_RESET_RECORD.search, last_texts(call)))
        reading.can_rewind = "sdk" not in client + billing
        reading.installation = _installation(call, client)
        reading.purpose = call.purpose or _side_purpose(call, body, identity)
        subagent = call.headers.get("x-claude-code-agent-id", "")
        if reading.purpose:
            reading.role = "side"
        elif subagent or "cc_is_subagent=true" in billing or _is_a_subagents(body):
            reading.role, reading.agent = "subagent", subagent
            reading.definition = claude_subagents.definition(body)
        if reading.role == "main":
            _read_prompt(reading, call, body, identity)
        elif body:
            reading.parts.append(Part(name="Claude Code", text=body))
        reading.summary = next((text for text in map(self.unwrap, first_texts(call, 1)) if _SUMMARY in text[:400]), "")
        return reading

    def unwrap(self, text: str) -> str:
        if "</" in text:
            for tag in (*_LOCAL_TAGS, "command-name"):
                text = without(text, f"<{tag}>", f"</{tag}>")
        return text

    def kind_of(self, text: str, unwrapped: str) -> Kind | None:
        from_agent = ("[SYSTEM NOTIFICATION - NOT USER INPUT]", "<task-notification>", "<teammate-message")
        if unwrapped.startswith(from_agent) or (not unwrapped and any(marker in text for marker in from_agent)):
            return "agent"
        return None

    def delegation(self, call: Block) -> tuple[str, str] | None:
        return claude_subagents.delegation(call)

    def refine(self, reading: Reading, message: str) -> None:
        reading.reset_commands += _RESETS
        if _RESET_RECORD.search(message):
            reading.after_reset = True
        # After a compaction, that hook prints nothing until a person's next message.
        if NAME in (reading.harness, reading.inside) and _is_before_next_message(reading):
            reading.omitted |= {PER_MESSAGE_SLOT}


def _is_before_next_message(reading: Reading) -> bool:
    if not reading.summary:
        return False
    return reading.trigger != "human" or reading.said == reading.summary.strip()


def _is_a_subagents(prompt: str) -> bool:
    if "\n# Doing tasks\n" in prompt:
        return False
    return prompt.startswith("You are an agent for Claude Code") or "Agent threads always have their cwd" in prompt


def _session_key(call: Call) -> str:
    metadata = call.options.get("metadata")
    match = _SESSION.search(str(metadata.get("user_id"))) if isinstance(metadata, dict) else None
    return call.headers.get("x-claude-code-session-id") or (match[1] or match[2] if match else "")


def _installation(call: Call, client: str) -> str:
    """The Agent SDK and --bare load no rule files unless asked, so they are not the agent of the folder's sessions."""
    device = _DEVICE.search(str(call.options.get("metadata")))
    loads_nothing = _SDK.search(client) or any(text.lstrip().startswith("CWD: ") for text in call.system)
    return f"{device[1] if device else ''}{' sdk' if loads_nothing else ''}"


def _side_purpose(call: Call, body: str, identity: str) -> str:
    texts = [text.strip() for text in last_texts(call)]
    for marker, purpose in _SIDE_MESSAGES.items():
        if any(text.removeprefix("<system-reminder>").lstrip().startswith(marker) for text in texts[-2:]):
            return purpose
    if texts[-1:] == ["Warmup"] or call.options.get("max_tokens") == 1:
        return "warm-up"
    if not call.tools and len(call.messages) == 1 and any(text.startswith(_CHORES) for text in texts[-1:]):
        return "helper"
    request_class = call.headers.get("x-claude-code-request-class", "")
    if request_class in ("auxiliary", "compaction"):
        return "summary" if request_class == "compaction" else "helper"
    if call.tools or is_stock(body) or request_class or any(m.role == "assistant" for m in call.messages[:-1]):
        return ""
    if call.prompt_unknown:
        return ""  # Its tools and history may only be missing from the record.
    # What is left has no tools and no history: a helper call, or the first turn of an SDK agent with its tools off.
    framed = any(m.role == "system" for m in call.messages) or any(t.startswith("<system-reminder>") for t in texts)
    by_sdk = "Agent SDK" in identity and "haiku" not in call.model and not _SIDE_PROMPT.search(body[:400])
    return "" if framed or by_sdk else "helper"


def _read_prompt(reading: Reading, call: Call, body: str, identity: str) -> None:
    parts = _system_parts(body, identity)
    reading.parts += parts
    if any(part.holds_files for part in parts):
        reading.harness, reading.inside, reading.fixed_at_launch = openclaw.NAME, NAME, False
        openclaw.describe(reading, call, body)
        reading.agent = ""  # It goes when the prompt does, and the session id already parts the threads.
    elif not any(part.owner == "operator" and part.slot != STYLE_SLOT for part in parts):
        reading.emptied[SLOT] = ""
        if sign := openclaw.sign_of_driving(call):
            reading.expected = Part(name="OpenClaw's prompt", text="", slot=SLOT, mend=_OPENCLAW_MEND)
            reading.expected_from = openclaw.NAME
            reading.expected_because = f"OpenClaw's {sign} arrive through Claude Code"
    files, revoked = rule_files(call)
    inside = (text for role, text in call.privileged()[len(call.system) :] if "\nContents of " not in text)
    added = [*hook_texts(call), *skills(call)]
    reading.parts += [*files, *added, *(Part(name="Claude Code", text=_less(text, added)) for text in inside)]
    reading.emptied |= revoked
    if lists_only_its_own(call) and not any(part.slot == SKILLS_SLOT for part in parts):
        reading.emptied[SKILLS_SLOT] = ""


def _less(notice: str, parts: list[Part]) -> str:
    """A notice without the operator's text."""
    for part in parts:
        pieces = entries_of(part.text).values() if part.slot == SKILLS_SLOT else [part.text]
        for piece in pieces:
            notice = notice.replace(piece, "", 1)
    return without_style(notice)


@lru_cache(maxsize=32)
def _system_parts(body: str, identity: str) -> tuple[Part, ...]:
    if not body.strip():
        return ()
    nested = openclaw.prompt_start(body)
    if nested is not None:
        head = (Part(name="Claude Code", text=body[:nested]),) if nested else ()
        every = openclaw.prompt_parts(body[nested:], _OPENCLAW_MEND)
        *inner, last = (part for part in every if part.slot != SKILLS_SLOT)
        listed = (part for part in every if part.slot == SKILLS_SLOT)
        text, mark, status = last.text.partition("\ngitStatus: ") if last.holds_files else (last.text, "", "")
        return *head, *inner, replace(last, text=text), *listed, *_own(mark + status)
    if not is_stock(body):
        text = re.split(r"^gitStatus: ", body, maxsplit=1, flags=re.M)[0].strip()
        own = (Part(name="Claude Code", text=body.strip()[len(text) :]),) if text != body.strip() else ()
        return Part(
            name="custom system prompt", text=text, owner="operator", slot=SLOT, mend=_REPLACE_MEND, replaces_stock=True
        ), *own
    unflagged = identity.startswith("You are a Claude agent")
    flagged = "within the Claude Agent SDK" in identity
    found = layout(body, flagged)
    if found is None:
        return (Part(name="Claude Code", text=body),) if unflagged else tuple(general_parts([("system", body)]))
    if found.appended.startswith("# Output Style: ") and not flagged:
        return tuple(split_style(found.head + found.appended)) + _own(found.trailer)
    appended = Part(
        name="appended prompt",
        text=found.appended,
        owner="harness" if unflagged else "operator",
        slot=SLOT,
        mend=_APPEND_MEND,
        doubt=found.doubt,
    )
    parts = *split_style(found.head), appended, *_own(found.trailer)
    return tuple(part for part in parts if part.text.strip())


def _own(text: str) -> tuple[Part, ...]:
    return (Part(name="Claude Code", text=text),) if text.strip() else ()
