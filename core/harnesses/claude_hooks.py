"""What Claude Code's hooks print at the start of a session, or with each message."""

import re

from ..records.call import Call, Message
from ..records.turn import Part
from ..texts.persona import identity_sentence
from ..texts.text import without
from .base import remembered
from .claude_reminders import reminders
from .claude_style import NEXT_NOTICE
from .openclaw_prompt import INTERNAL_CONTEXT

PER_MESSAGE_SLOT = "hook:message"

_HOOK = re.compile(r"^(SessionStart|UserPromptSubmit)(?::\w+)? hook (?:success|additional context): ", re.M)
_AFTER_HOOK = re.compile(r"\n\n?(?:# Environment\n|\w+(?::\w+)? hook (?:success|additional context): )")
_SLOTS = {"SessionStart": "hook", "UserPromptSubmit": PER_MESSAGE_SLOT}
_MENDS = {
    "SessionStart": 'Check that the SessionStart hook runs, with the matcher "startup|clear|compact". '
    "Then run /compact.",
    "UserPromptSubmit": "Check that the UserPromptSubmit hook runs and prints its text.",
}


def hook_texts(call: Call) -> list[Part]:
    """Each event's first output, which stays in the history. A later one takes its place if it holds a persona."""
    found: dict[str, Part] = {}
    for printed in remembered(call.messages, "claude-code hooks", _printed):
        for part, has_persona in printed:
            if has_persona or part.slot not in found:
                found[part.slot] = part
    return list(found.values())


def _printed(message: Message) -> list[tuple[Part, bool]]:
    texts: dict[str, list[str]] = {}
    for reminder in reminders(message):
        for start in _HOOK.finditer(reminder):
            ends = (pattern.search(reminder, start.end()) for pattern in (_AFTER_HOOK, NEXT_NOTICE))
            end = min((match.start() for match in ends if match), default=None)
            if text := without(reminder[start.end() : end], *INTERNAL_CONTEXT).strip():
                texts.setdefault(start[1], []).append(text)
    return [_part(event, "\n\n".join(outputs), message.role) for event, outputs in texts.items()]


def _part(event: str, text: str, role: str) -> tuple[Part, bool]:
    has_persona = identity_sentence(text) is not None
    part = Part(
        name=f"{event} hook's text",
        text=text,
        owner="operator",
        # Which role carries it depends on the model. Only a persona is held to that.
        role=role if has_persona else "user",
        slot=_SLOTS[event],
        mend=_MENDS[event],
        about="hook",
    )
    return part, has_persona
