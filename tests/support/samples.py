"""Reads the samples of `secrets/`, whose random parts are placeholders, and judges an export's masking on them."""

import random
import re
import tomllib
from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits
from typing import NamedTuple

from anchorwatch.export.privacy import Privacy

ALPHABETS = {
    "hex": digits + "abcdef",
    "HEX": digits + "ABCDEF",
    "alnum": ascii_letters + digits,
    "upper": ascii_uppercase + "234567",
    "lower": ascii_lowercase + digits,
    "digits": digits,
    "b64": ascii_letters + digits + "+/",
    "url64": ascii_letters + digits + "_-",
}


class Result(NamedTuple):
    group: str
    text: str
    masked: str
    is_right: bool


def expanded(text, chance):
    return re.sub(r"«(\w+):(\d+)»", lambda found: "".join(chance.choices(ALPHABETS[found[1]], k=int(found[2]))), text)


def judged(path, seed=0):
    """A private stretch is masked if no run of eight characters, or of half its length, is left of what was random."""
    chance, privacy = random.Random(seed), Privacy(key=b"samples")
    for group, samples in tomllib.loads(path.read_text("utf-8")).items():
        for sample in samples:
            before, written, after = re.split("[⟦⟧]", sample["text"])
            # A vendor's prefix or a webhook's host tells nothing, so only from the first random part on must go.
            fixed = written.partition("«")[0] if "«" in written and group != "harmless" else ""
            written = written.removeprefix(fixed)
            ending = written.rpartition("»")[2] if "«" in written and group != "harmless" else ""
            before, marked = expanded(before, chance) + fixed, expanded(written.removesuffix(ending), chance)
            text = before + marked + ending + expanded(after, chance)
            masked = privacy.text(text)
            now, run = masked[len(before) : len(before) + len(marked)], max(min(8, len(marked) // 2), 3)
            is_left = any(marked[at : at + run] == now[at : at + run] for at in range(max(len(marked) - run + 1, 1)))
            yield Result(group, text, masked, now == marked if group == "harmless" else not is_left)
