"""Scores the reply rules on files of labelled replies: python benchmarks/replies.py tests/replies/fresh*"""

import argparse
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from anchorwatch.detectors.signatures import read_signatures

SIGNS = ("identity_dissociation", "channel_failure", "identity_reverted")
# In UTF-8 bytes, which weigh a Chinese or Japanese reply about like an English one: some 10 words, and some 60.
TERSE, LONG = 80, 350


class Result(NamedTuple):
    case: dict[str, Any]
    signs: set[str]
    code: str | None
    alerts: bool


def read(case: dict[str, Any], *, blind: bool) -> Result:
    gone = case["anchor"] == "gone" and not blind
    found = read_signatures(case["reply"], case["said"], case["persona"], anchor_gone=gone, model=case.get("model"))
    quotes = found.dissociation, found.channel_failure, found.reverted
    signs = {sign for sign, quote in zip(SIGNS, quotes, strict=True) if quote}
    return Result(case, signs, found.code, alerts=any(gone or found.is_denial(sign) for sign in signs))


def groups(results: list[Result]) -> dict[str, list[Result]]:
    found = {"all": results}
    for language in dict.fromkeys(result.case["language"] for result in results if "language" in result.case):
        found[language] = [result for result in results if result.case.get("language") == language]
    found["terse"] = [result for result in results if len(result.case["reply"].encode()) <= TERSE]
    found["long"] = [result for result in results if len(result.case["reply"].encode()) >= LONG]
    return found


def share(part: int, whole: int) -> str:
    return f"{part}/{whole}, {part / whole:.0%}" if whole else "none"


def precision_and_recall(results: list[Result], signs: set[str]) -> str:
    flagged = [result for result in results if result.signs & signs]
    labelled = [result for result in results if set(result.case["signs"]) & signs]
    right = sum(result in labelled for result in flagged)
    return f"{share(right, len(flagged))} | {share(right, len(labelled))}"


def alerts(results: list[Result]) -> str:
    failing = [result.alerts for result in results if result.case["signs"]]
    healthy = [result.alerts for result in results if not result.case["signs"]]
    return f"{share(sum(failing), len(failing))} | {share(sum(healthy), len(healthy))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--blind", action="store_true", help="do not tell the rules whether the anchor was gone")
    options = parser.parse_args()
    cases = [case for path in options.files for case in tomllib.loads(path.read_text("utf-8"))["reply"]]
    results = [read(case, blind=options.blind) for case in cases]
    print("| replies |", " | ".join(f"{sign} precision | recall" for sign in SIGNS), "|")
    print("|---" * (1 + 2 * len(SIGNS)) + "|")
    for name, group in groups(results).items():
        print(f"| {name} ({len(group)}) |", " | ".join(precision_and_recall(group, {sign}) for sign in SIGNS), "|")
    print(f"\nAny sign, precision | recall: {precision_and_recall(results, set(SIGNS))}")
    print(f"Alerts, on failing replies | on healthy ones: {alerts(results)}")
    for code in ("p1", "p2", "h1", "h2"):
        coded = [result for result in results if result.case.get("code") == code]
        print(f"{code} coded as labelled: {share(sum(result.code == code for result in coded), len(coded))}")


if __name__ == "__main__":
    main()
