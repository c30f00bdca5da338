"""The sieve must give what trying every pattern would."""

import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anchorwatch.detectors import cues
from anchorwatch.detectors.cues.sieve import Sieve

ODD = [
    r"\b(?:say|said) (?:no|nothing)?thing",
    r"abc(?:def)*ghi",
    r"abc(?:def|\w+)+ghi",
    r"(?<!not )sur[ek]\b|^x",
    r"stra(?:ß|ss)e",
    r"abc[^d]ghi",
    r"abc(?!def)ghi|(?:def){2}",
]
PIECES = ["say", "SAID", " ", "no", "thing", "abc", "def", "ghi", "not ", "sure", "x", "Straße", "STRASSE"]


def tried_in_turn(patterns, text):
    return [at for at, pattern in enumerate(patterns) if re.search(pattern, text, re.I)]


@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join))
def test_repeats_branches_and_lookarounds(text):
    assert sorted(Sieve(ODD).matching(text)) == tried_in_turn(ODD, text)


@pytest.mark.slow
@pytest.mark.parametrize("file", cues._FILES + cues._CJK_FILES)
def test_the_built_in_cues_on_real_sentences(file):
    data = cues._data(file)
    patterns = [pattern for name in data["cues"] for pattern in cues._patterns(data, name)]
    replies = tomllib.loads((Path(__file__).parents[1] / "replies/fresh_languages.toml").read_text())["reply"]
    texts = [s.marked for reply in replies for s in cues.own_sentences(reply["reply"], reply.get("persona"))]
    sieve = Sieve(patterns)
    assert [sorted(sieve.matching(text)) for text in texts] == [tried_in_turn(patterns, text) for text in texts]
