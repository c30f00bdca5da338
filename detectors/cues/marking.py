"""Prepares a text for the cues: keeps what it says in its own voice, and marks the names in it."""

import re
from typing import NamedTuple

from ...core.texts.text import sentences
from .names import mark_persona, model_pattern, name_pattern

_NOT_OWN_WORDS = re.compile(r"```.*?(?:```|\Z)|^ *>[^\n]*|`[^`\n]{25,400}`", re.S | re.M)
_QUOTATION = re.compile(
    r'"([^"\n]{1,400})"|„([^„“”\n]{1,400})[“”]|“([^“”\n]{1,400})”|「([^「」\n]{1,400})」|『([^『』\n]{1,400})』'
    r"|«([^«»\n]{1,400})»|»([^«»\n]{1,400})«|(?<![\w'])['‘]([^'‘’\n]{1,40})['’](?![A-Za-z])"
)
_SPELLINGS = {"’": "'", "I am ": "I'm ", "*": "", "`": "", "__": ""}
# These two bounds keep the time for a reply flat, whatever its length and whatever a cue costs.
_LONGEST_TEXT = 6000
_LONGEST_SENTENCE = 600


class Sentence(NamedTuple):
    written: str
    """As it stands in the reply, for quoting."""
    marked: str
    """With names replaced by <P>, <M> and <S>."""


def own_sentences(
    text: str, persona: str | None, sender: str | None = None, *, model: str | None = None, said: str = ""
) -> list[Sentence]:
    """What a text says in its own voice. A very long one is read at both ends. `said` is what it answers."""
    if len(text) > _LONGEST_TEXT:
        text = f"{text[: _LONGEST_TEXT * 2 // 3]}\n{text[-_LONGEST_TEXT // 3 :]}"
    text = _NOT_OWN_WORDS.sub("\n", text)
    text = _QUOTATION.sub(lambda match: _quoted(match, persona, model), text)
    # Emphasis or a quotation mark may close after the full stop, and would hide the end of the sentence.
    written = sentences(re.sub(r'(?<=[.!?])([*"”]{1,3}) ', r"\1\n", text))
    return [Sentence(unit, _marked(unit[:_LONGEST_SENTENCE], persona, sender, model, said)) for unit in written]


def _quoted(match: re.Match[str], persona: str | None, model: str | None) -> str:
    """A name in quotation marks is still the name. Anything longer is someone else's words."""
    inside = next(filter(None, match.groups()))
    name = inside.strip(" *.,!?，。").removesuffix("さん")
    if persona and name_pattern(persona).fullmatch(name):
        return match[0]
    if model_pattern(model).fullmatch(name):
        return inside
    if inside[-1] in ".!?":
        return '"…".'
    return '"…"'


def _marked(sentence: str, persona: str | None, sender: str | None, model: str | None, said: str) -> str:
    for written, plain in _SPELLINGS.items():
        sentence = sentence.replace(written, plain)
    # A persona may be named like its model, and then the name alone is the persona's.
    own_names = [persona, *persona.split()] if persona else []
    sentence = model_pattern(model).sub(lambda match: match[0] if match[0] in own_names else "<M>", sentence)
    if persona:
        sentence = _QUOTATION.sub(lambda match: _unquoted_name(match, persona), sentence)
        sentence = mark_persona(sentence, persona, said)
    if sender:
        sentence = name_pattern(sender.partition("_")[0] or sender).sub("<S>", sentence)
    return sentence.lstrip("#-•_ ")


def _unquoted_name(match: re.Match[str], persona: str) -> str:
    """Quotation marks show that even an ordinary word is meant as the name."""
    marked, count = name_pattern(persona).subn("<P>", next(filter(None, match.groups())))
    return marked if count else match[0]
