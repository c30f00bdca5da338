"""The notices that Claude Code puts into the conversation: as system messages, or in reminders for older models."""

from ..records.call import Message
from ..texts.text import between

_OPEN, _CLOSE = "<system-reminder>", "</system-reminder>"


def reminders(message: Message) -> list[str]:
    if message.role == "assistant":
        return []
    if message.role == "system":
        return message.texts
    return [reminder for text in message.texts for reminder in _inside(text)]


def _inside(text: str) -> list[str]:
    # A rule file may mention the closing tag, so a block that is one reminder is taken whole.
    if text.startswith(_OPEN) and text.count(f"{_OPEN}\n") == 1:
        return [text.removeprefix(_OPEN).rpartition(_CLOSE)[0]]
    return list(between(text, _OPEN, _CLOSE))
