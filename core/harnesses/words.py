"""Which names and advice come from the profiles, and so tell nothing of the operator. See `texts.wording`."""

import re
from functools import cache

from ..texts.wording import joined, ours
from . import profiles
from .guarded import Guarded

_STOCK_NAMES = (
    "agent prompt",
    "appended prompt",
    "custom system prompt",
    "developer instructions",
    "identity sentence",
    "list of skills",
    "main text",
    "model instructions",
    "opening",
    "output style",
    "OpenClaw's prompt",
    "SessionStart hook's text",
    "UserPromptSubmit hook's text",
    "HEARTBEAT_OK",
    "NO_REPLY",
)


def stock_name(name: str) -> str:
    """The name of a file, a part, a token or a harness is ours if every installation has it, as SOUL.md."""
    return ours(name) if name in _stock_names() else name


def profiles_words(text: str) -> str:
    """Built-in profiles put nothing of a call in their advice. A plug-in may, and any anchor may be a plug-in's."""
    if any(isinstance(profile, Guarded) for profile in profiles()):
        return text
    return ours(text)


def filled(advice: str, **names: str) -> str:
    """A profile's advice, with each name in its field, such as `{name}`."""
    fields = {f"{{{field}}}": stock_name(name) for field, name in names.items()}
    pieces = re.split(r"(\{\w+\})", advice)
    return joined("", [fields.get(piece, profiles_words(piece)) for piece in pieces])


@cache
def _stock_names() -> frozenset[str]:
    names = set(_STOCK_NAMES)
    for profile in profiles():
        names.update([profile.traits.title], profile.loading.optional, *profile.loading.always)
    return frozenset(names)
