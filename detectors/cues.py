"""Prepares a reply for the cues of `cues.toml`, and matches them."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, NamedTuple

import regex

from ..core import limits
from ..core.settings import Cue
from ..core.text import sentences

_MODELS = re.compile(
    r"(?<![A-Za-z])(?:Claude Code|Claude|ChatGPT|GPT-?\d[\w.]*(?<!\.)|Gemini CLI|Gemini|Codex|[Oo]pen[Cc]ode"
    r"|Qwen|DeepSeek|Kimi|Llama|Grok|Mistral|Copilot|通义千问|文心一言)"
    r"(?: (?:Opus|Sonnet|Haiku|Pro|Flash)| \d(?:\.\d)?)*(?![A-Za-z])"
)
_NOT_OWN_WORDS = re.compile(r"```.*?(?:```|\Z)|^ *>[^\n]*|`[^`\n]{25,400}`", re.S | re.M)
_QUOTATION = re.compile(
    r'"([^"\n]{1,400})"|“([^“”\n]{1,400})”|「([^「」\n]{1,400})」|(?<![\w\'])\'([^\'\n]{1,40})\'(?!\w)'
)
_SPELLINGS = {"’": "'", "I am ": "I'm ", "*": "", "`": "", "__": ""}
_READ = 6000


class Sentence(NamedTuple):
    written: str
    """As it stands in the reply, for quoting."""
    marked: str
    """With names replaced by <P>, <M> and <S>."""


def own_sentences(text: str, persona: str | None, sender: str | None = None) -> list[Sentence]:
    """What a text says in its own voice. A very long one is read at both ends."""
    text = text if len(text) <= _READ else f"{text[: _READ * 2 // 3]}\n{text[-_READ // 3 :]}"
    text = _QUOTATION.sub(lambda match: _quoted(match, persona), _NOT_OWN_WORDS.sub("\n", text))
    # Emphasis may close after the full stop, and would hide the end of the sentence.
    written = sentences(re.sub(r"(?<=[.!?])(\*+) ", r"\1\n", text))
    return [Sentence(unit, _marked(unit[:600], persona, sender)) for unit in written]


def _quoted(match: re.Match[str], persona: str | None) -> str:
    """A name in quotation marks is still the name. Anything longer is someone else's words."""
    inside = next(filter(None, match.groups()))
    core = inside.strip(" *.,!?，。")
    return inside if core == persona or _MODELS.fullmatch(core) else '"…"' + ("." if inside[-1] in ".!?" else "")


def _marked(sentence: str, persona: str | None, sender: str | None) -> str:
    for written, plain in _SPELLINGS.items():
        sentence = sentence.replace(written, plain)
    # A persona may be named like its model, and then the name alone is the persona's.
    sentence = _MODELS.sub(
        lambda match: match[0] if persona and match[0] in [*persona.split(), persona] else "<M>", sentence
    )
    if persona:
        sentence = _name_pattern(persona, loosely=False).sub("<P>", sentence)
    if sender:
        sentence = _name_pattern(sender.partition("_")[0] or sender, loosely=True).sub("<S>", sentence)
    return sentence.lstrip("#-•_ ")


@lru_cache(maxsize=64)
def _name_pattern(name: str, *, loosely: bool) -> re.Pattern[str]:
    """The whole name or its first word, but not with another surname after it."""
    forms = "|".join(map(re.escape, dict.fromkeys([name, name.split()[0]])))
    return re.compile(rf"@?(?<![A-Za-z])(?{'i' if loosely else ''}:{forms})(?![A-Za-z]| (?!I\b)[A-Z][a-z]+)")


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("cues.toml").read_text(encoding="utf-8"))


@cache
def _built_in(name: str) -> list[re.Pattern[str]]:
    """Compiled when first asked for, since compiling every list would slow each start."""
    parts = _data()["parts"]
    return [
        re.compile(re.sub(r"\{([a-z_]+)\}", lambda part: parts[part[1]], cue), re.I) for cue in _data()["cues"][name]
    ]


class Cues:
    """The built-in cues and the user's."""

    def __init__(self, extra: Sequence[Cue] = ()) -> None:
        self._extra = extra

    def find(self, name: str, text: Iterable[Sentence]) -> list[Sentence]:
        """The first sentence in which each cue of a list is heard, in the order of the text."""
        text = list(text)
        heard = [next((at for at, s in enumerate(text) if cue.search(s.marked)), None) for cue in _built_in(name)]
        heard += [
            next((at for at, s in enumerate(text) if _users(cue, s)), None) for cue in self._extra if cue.list == name
        ]
        return [text[at] for at in sorted(at for at in heard if at is not None)]


def _users(cue: Cue, sentence: Sentence) -> bool:
    try:
        return regex.search(cue.pattern, sentence.marked, regex.I, timeout=limits.PATTERN_SECONDS / 10) is not None
    except TimeoutError:
        return False
