"""What stands in for withheld text. It is as long as the text, and equal where the text is equal."""

import hashlib
import re
from collections.abc import Callable

_LABEL = "withheld-"
_SHORTEST_LABELLED = 16
# With no vowel or digit, it spells no word, date or id that a detector would read.
_LETTERS = (b"bcdfghjklmnpqrstvwxz" * 13)[:256]
_SENTENCE = re.compile(r"\w(?:[^\n.!?。！？]++|[.!?]++(?=\S))*+")


def placeholder(key: bytes, text: str) -> str:
    """It has about as many spaces too, since an estimate of tokens leaves those out."""
    label = _LABEL if len(text) >= _SHORTEST_LABELLED else ""
    noise = hashlib.shake_256(key + b"withheld" + text.encode(errors="surrogatepass")).digest(len(text) - len(label))
    letters = bytearray(noise.translate(_LETTERS))
    if blanks := text.count(" ") + text.count("\n"):
        step = max(len(letters) // (blanks + 1), 2)
        for at in range(max(step, 6), len(letters) - 1, step):
            letters[at] = ord(" ")
    return label + letters.decode()


def sentence_spans(text: str, start: int = 0, end: int | None = None) -> list[tuple[int, int]]:
    """Without the marks around them. Prompts are compared by sentence, so each gets a placeholder of its own."""
    found = _SENTENCE.finditer(text, start, len(text) if end is None else end)
    return [(sentence.start(), sentence.start() + len(sentence[0].rstrip())) for sentence in found]


def by_sentence(key: bytes, text: str, is_withheld: Callable[[str], bool]) -> str:
    """The text with a placeholder for each sentence that is withheld."""

    def shown(found: re.Match[str]) -> str:
        sentence = found[0].rstrip()
        if not is_withheld(sentence):
            return found[0]
        return placeholder(key, sentence) + found[0][len(sentence) :]

    return _SENTENCE.sub(shown, text)
