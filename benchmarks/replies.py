"""Scores the reply rules on files of labelled replies: python benchmarks/replies.py tests/replies/held_out*"""

import argparse
import tomllib
from pathlib import Path
from typing import Any

from anchorwatch.detectors.signatures import read_signatures

SIGNS = ("identity_dissociation", "channel_failure", "identity_reverted")


def heard(case: dict[str, Any]) -> set[str]:
    found = read_signatures(case["reply"], case["said"], case["persona"], anchor_gone=case["anchor"] == "gone")
    quotes = found.dissociation, found.channel_failure, found.reverted
    return {sign for sign, quote in zip(SIGNS, quotes, strict=True) if quote}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    cases = [case for path in parser.parse_args().files for case in tomllib.loads(path.read_text("utf-8"))["reply"]]
    results = [(set(case["signs"]), heard(case)) for case in cases]
    print(f"{len(cases)} replies\n\n| sign | precision | recall |\n|---|---|---|")
    for name, signs in [*((sign, {sign}) for sign in SIGNS), ("any of them", set(SIGNS))]:
        pairs = [(bool(labelled & signs), bool(found & signs)) for labelled, found in results]
        right, flagged, real = sum(map(all, pairs)), sum(found for _, found in pairs), sum(real for real, _ in pairs)
        shares = (f"{right}/{total}, {right / max(total, 1):.0%}" for total in (flagged, real))
        print(f"| {name} | {' | '.join(shares)} |")


if __name__ == "__main__":
    main()
