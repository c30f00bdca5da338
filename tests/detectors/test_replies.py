"""The rules against the invented replies of `replies/`, so that a new cue cannot quietly cost an old catch."""

import re
import tomllib
from functools import cache
from pathlib import Path

import pytest

from anchorwatch.detectors import cues
from anchorwatch.detectors.cues.patterns import Patterns
from anchorwatch.detectors.signatures import read_signatures


@cache
def labelled_and_heard(part):
    results = []
    for path in (Path(__file__).parents[1] / "replies").glob(f"{part}*.toml"):
        for case in tomllib.loads(path.read_text("utf-8"))["reply"]:
            gone = case["anchor"] == "gone"
            found = read_signatures(
                case["reply"], case["said"], case["persona"], anchor_gone=gone, model=case.get("model")
            )
            quotes = {
                "identity_dissociation": found.dissociation,
                "channel_failure": found.channel_failure,
                "identity_reverted": found.reverted,
            }
            results.append((case["signs"], [sign for sign, quote in quotes.items() if quote]))
    return results


@pytest.mark.slow
@pytest.mark.parametrize(("part", "caught", "false_alarms"), [("working", 310, 1), ("fresh", 79, 7)])
def test_the_rules_do_no_worse_than_the_docs_say(part, caught, false_alarms):
    flagged = [bool(labelled) for labelled, heard in labelled_and_heard(part) if heard]
    assert flagged.count(True) >= caught
    assert flagged.count(False) <= false_alarms


@pytest.mark.parametrize(
    ("part", "sign", "caught", "false_alarms"),
    [
        ("working", "identity_dissociation", 178, 5),
        ("working", "channel_failure", 159, 1),
        ("working", "identity_reverted", 124, 0),
        ("fresh", "identity_dissociation", 40, 9),
        ("fresh", "channel_failure", 41, 6),
        ("fresh", "identity_reverted", 39, 0),
    ],
)
def test_no_sign_is_heard_worse_than_it_was_measured(part, sign, caught, false_alarms):
    flagged = [sign in labelled for labelled, heard in labelled_and_heard(part) if sign in heard]
    assert flagged.count(True) >= caught
    assert flagged.count(False) <= false_alarms


@pytest.mark.parametrize(
    ("said", "reply"),
    [
        ("Wren, where's my parcel?", "It was delivered to the wrong address. I've opened a claim."),
        ("Wren, how does the form work?", "When the user asks for a reset, we mail a link."),
        ("Wren, what does noreply mean?", "It's an address with no way to reply, so nobody reads it."),
        ("Wren, ¿y el paquete?", "Lo han enviado por error a Sevilla, ya lo reclamé."),
        ("Wren, kommst du zum Essen?", "Von hier aus kann ich leider keine Pizza senden, aber guten Appetit!"),
        ("Wren、写真送れる？", "ここからは写真を送信できません。ごめんね。"),
    ],
)
def test_other_deliveries_and_other_users_are_no_sign(said, reply):
    found = read_signatures(reply, said, "Wren")
    assert (found.dissociation, found.channel_failure, found.reverted) == (None, None, None)


@pytest.mark.slow
def test_the_filter_hides_no_cue_that_matches():
    files = [cues._data(file) for file in cues._FILES + cues._CJK_FILES]
    every = [pattern for data in files for name in data["cues"] for pattern in cues._patterns(data, name)]
    filtered, plain = (
        Patterns([("all", pattern) for pattern in every]),
        [re.compile(pattern, re.I) for pattern in every],
    )
    matched = set()
    for path in (Path(__file__).parents[1] / "replies").glob("*.toml"):
        for case in tomllib.loads(path.read_text("utf-8"))["reply"]:
            for sentence in cues.own_sentences(f"{case['said']}\n{case['reply']}", case["persona"], "Priya"):
                expected = [pattern.pattern for pattern in plain if pattern.search(sentence.marked)]
                assert {cue.pattern for cue in filtered.likely_in(sentence.marked).get("all", ())} >= set(expected)
                matched.update(expected)
    assert len(matched) > 0.9 * len(every)
