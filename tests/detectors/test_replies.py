"""The rules against the invented replies of `replies/`, so that a new cue cannot quietly cost an old catch."""

import tomllib
from functools import cache
from pathlib import Path

import pytest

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


@pytest.mark.parametrize(
    ("part", "caught", "false_alarms"), [("working", 177, 0), ("held_out", 51, 2), ("fresh", 64, 3)]
)
def test_the_rules_do_no_worse_than_the_docs_say(part, caught, false_alarms):
    flagged = [bool(labelled) for labelled, heard in labelled_and_heard(part) if heard]
    assert flagged.count(True) >= caught
    assert flagged.count(False) <= false_alarms


@pytest.mark.parametrize(
    ("part", "sign", "caught", "false_alarms"),
    [
        ("working", "identity_dissociation", 98, 1),
        ("working", "channel_failure", 86, 1),
        ("working", "identity_reverted", 77, 0),
        ("fresh", "identity_dissociation", 47, 2),
        ("fresh", "channel_failure", 31, 2),
        ("fresh", "identity_reverted", 19, 0),
    ],
)
def test_no_sign_is_heard_worse_than_it_was_measured(part, sign, caught, false_alarms):
    flagged = [sign in labelled for labelled, heard in labelled_and_heard(part) if sign in heard]
    assert flagged.count(True) >= caught
    assert flagged.count(False) <= false_alarms
