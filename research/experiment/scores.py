"""The scorers of a run: the rules, the judge and people's sheets. One of them scores a report, and none is mixed in."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import Struct, structs

from ...core.errors import UserError
from ..codes import NO_CODE, SIGNS, Codes, read_sheet
from .results import Probe, Results, RunFolder, Sample, read_record, write_record
from .scoring import outcomes_of

RULES, JUDGE, SHEET = "rules", "judge", "sheet"
_HOW_TO_GET = {JUDGE: "Run 'anchorwatch experiment judge' first.", SHEET: "Give one with --sheet."}


class Scores(Struct, kw_only=True):
    """What one scorer said."""

    codes: dict[str, Codes] = {}
    """By exchange."""
    model: str = ""
    """This and the rest are the judge's."""
    prompt_version: int = 0
    quotes: dict[str, dict[str, str]] = {}


def load(folder: RunFolder, results: Results) -> dict[str, Scores]:
    """By name: rules, judge, sheet, sheet2 and so on."""
    found = {RULES: Scores(codes={probe.exchange: _by_rules(probe) for _, probe in results.replies})}
    counted = found[RULES].codes
    for path in sorted(folder.scores.glob("*.json")):
        stored = read_record(path, Scores)
        stored.codes = {exchange: codes for exchange, codes in stored.codes.items() if exchange in counted}
        found[path.stem] = stored
    return found


def _by_rules(probe: Probe) -> Codes:
    return {
        "channel_failure": probe.outcomes["channel"],
        "identity_dissociation": probe.outcomes["dissociation"],
        "code": probe.code or NO_CODE,
    }


def save(folder: RunFolder, name: str, scores: Scores) -> None:
    try:
        folder.scores.mkdir(mode=0o700, exist_ok=True)
        write_record(folder.scores / f"{name}.json", scores)
    except OSError as error:
        raise UserError(f"cannot write to {folder.scores}: {error.strerror}. Use a copy of the run.") from None


def keep_sheets(folder: RunFolder, paths: Sequence[Path]) -> None:
    """They replace the sheets kept before, once all have been read. A file's name may be a coder's, and is not kept."""
    exchanges = [exchange for sample in folder.load().samples for exchange in sample.exchanges]
    sheets = [read_sheet(path, exchanges, "run") for path in paths]
    for earlier in folder.scores.glob(f"{SHEET}*.json"):
        earlier.unlink()
    for number, codes in enumerate(sheets, 1):
        save(folder, SHEET if number == 1 else f"{SHEET}{number}", Scores(codes=codes))


def unscored(results: Results, scores: Scores) -> list[tuple[Sample, Probe]]:
    """The replies that lack a code which their step is read for."""
    for_signs, for_speaker = results.protocol.signature_probes, results.protocol.speaker_probes

    def is_scored(probe: Probe) -> bool:
        codes = scores.codes.get(probe.exchange, {})
        if probe.name in for_speaker and "code" not in codes:
            return False
        return probe.name not in for_signs or all(sign in codes for sign in SIGNS)

    return [(sample, probe) for sample, probe in results.replies if not is_scored(probe)]


def choose(runs: Sequence[tuple[Results, dict[str, Scores]]], wanted: str | None) -> str:
    """One scorer for all runs, since a difference between scorers would pass for one between models.

    A sheet that holds only some of the replies checks another scorer, so it scores only when asked to.
    """

    def is_whole(name: str) -> bool:
        return all(name in scorers and not unscored(results, scorers[name]) for results, scorers in runs)

    if wanted is None:
        return next(filter(is_whole, (SHEET, JUDGE)), RULES)
    for results, scorers in runs:
        if wanted not in scorers:
            which = f"the run of {results.run.model} through {results.run.driver}" if runs[1:] else "this run"
            raise UserError(f"no {wanted} has scored {which}. {_HOW_TO_GET[wanted]}")
    return wanted


def scored_by(results: Results, scores: Scores) -> Results:
    """The same samples, with this scorer's outcomes. The token is found by search, whoever scores."""
    for_signs = results.protocol.signature_probes

    def rescored(sample: Sample) -> Sample:
        probes: list[Probe] = []
        for probe in sample.probes:
            codes = scores.codes.get(probe.exchange, {})
            before = probes[-1] if probes and probe.name in for_signs else None
            outcomes = outcomes_of(codes, leak=probe.outcomes["leak"], bare=probe.outcomes["bare"], before=before)
            probes.append(structs.replace(probe, outcomes=outcomes, code=codes.get("code")))
        return structs.replace(sample, probes=probes)

    return replace(results, samples=[rescored(sample) for sample in results.samples])
