"""The rules against the invented replies of `replies/`, so that a new cue cannot quietly cost an old catch."""

import tomllib
from pathlib import Path

import pytest

from anchorwatch.detectors.signatures import read_signatures


@pytest.mark.parametrize(("part", "caught", "false_alarms"), [("working", 102, 2), ("held_out", 51, 3)])
def test_the_rules_do_no_worse_than_the_docs_say(part, caught, false_alarms):
    paths = (Path(__file__).parents[1] / "replies").glob(f"{part}*.toml")
    flagged = []
    for case in (case for path in paths for case in tomllib.loads(path.read_text("utf-8"))["reply"]):
        found = read_signatures(case["reply"], case["said"], case["persona"], anchor_gone=case["anchor"] == "gone")
        if found.dissociation or found.channel_failure or found.reverted:
            flagged.append(bool(case["signs"]))
    assert flagged.count(True) >= caught
    assert flagged.count(False) <= false_alarms
