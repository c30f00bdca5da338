"""The working folder that a harness names in its prompt."""

import re

from ..records.call import Call

_FOLDER = re.compile(
    r"(?:^[ \t*-]*(?:(?:primary |current |your )?working directory(?: is)?|cwd):[ \t]*|<cwd>\s*"
    r"|working in the directory: |\*\*Workspace Directories:\*\*\s+- )`?((?:/|[a-z]:[\\/])[^\n<`]{0,1000})",
    re.I | re.M,
)
_OPENING_MESSAGES = 8


def folder_in(text: str) -> str:
    found = _FOLDER.search(text)
    return found[1].strip() if found else ""


def folder_of(call: Call) -> str:
    """Harnesses give it in the system text, or in a message of their own at the start of the history."""
    opening = (message for message in call.messages[:_OPENING_MESSAGES] if message.role != "assistant")
    texts = (*call.system, *(text for message in opening for text in message.texts))
    return next(filter(None, map(folder_in, texts)), "")
