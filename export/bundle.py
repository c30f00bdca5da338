"""The evidence for a paper in one sealed folder or zip: logs, tables, findings, figures and what they mean."""

import csv
import json
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from ..core import extras
from ..core.errors import UserError
from ..core.settings import Settings
from ..core.texts.text import clip
from ..store.engine.database import Connection
from ..store.reading.selection import Selection
from ..store.reading.views import iso
from . import latex, manifest, shown
from .logs import write_jsonl
from .output import Progress, private_file, quiet, scratch_prefix, tracked
from .privacy import Privacy
from .table import COLUMNS, defused, write_csv, write_parquet

_SESSION_COLUMNS = {
    "id": "The session's id.",
    "name": "The name that a person gave it on the dashboard.",
    "persona": "The persona's name, if one was found.",
    "agent": "The agent's name in its harness.",
    "harness": "The harness that sent the last main turn.",
    "version": "The harness's version, if it gives one.",
    "model": "The model that the last main turn asked for.",
    "state": "The anchor's state on the last main turn.",
    "turns": "Main turns in the whole session, whatever time was chosen.",
    "started": "The time of the first main turn, in UTC.",
    "updated": "The time of the last main turn, in UTC.",
    "critical": "Critical findings in findings.jsonl.",
    "warning": "Warnings in findings.jsonl.",
    "agent_id": "The id of the agent that it belongs to.",
}
_FINDING_FIELDS = {
    "id": "The finding's id.",
    "kind": "What was found, such as anchor_lost.",
    "severity": "critical, warning or info.",
    "session": "The session's id. Null for a finding about no session.",
    "agent_id": "The id of the agent that it belongs to.",
    "summary": "The verdict and the mend together.",
    "detail": "More on what was seen.",
    "verdict": "What happened.",
    "mend": "What to do about it.",
    "persona": "The persona's name, if one was found.",
    "harness": "The session's harness.",
    "turn": "The main turn on which it opened.",
    "exchange": "The id of that turn's exchange, as in the logs and the table of turns.",
    "opened": "When it opened, in UTC.",
    "last_seen": "When its condition last held.",
    "resolved": "When it closed. Null while it is open.",
    "acknowledged": "Whether a person acknowledged it.",
    "accepted": "Whether a person accepted the change as the new baseline.",
    "source": "The capture file that the exchange was imported from.",
    "entry": "The exchange's place in that file, from 0.",
    "chars_before": "Characters of system text on the last whole turn, for findings about anchors.",
    "chars_after": "Characters of system text on the turn on which it opened.",
    "evidence": "What the detector relied on. The fields depend on the kind.",
}
# Named one by one, so that a new setting that holds a secret stays out.
_PLAIN_SETTINGS = {"offline", "retention_days", "retention_mb", "spool_limit_mb", "guard", "guard_dry_run"} | {
    f"guard_{name}" for name in ("deadline_ms", "cool_down_minutes", "max_turns", "max_tokens")
}


def write_bundle(
    connection: Connection,
    selection: Selection,
    privacy: Privacy,
    path: Path,
    progress: Progress = quiet,
    extra: Mapping[str, bytes] | None = None,
    extra_columns: Mapping[str, Mapping[str, str]] | None = None,
) -> None:
    """`extra` holds further files by relative name, which are sealed but not masked.

    `extra_columns` gives the dictionary the meaning of each column in those that are tables.
    """
    with _placed(path) as folder:
        counts = _fill(connection, selection, privacy, folder, progress)
        _describe(folder, "README.md", counts=counts, privacy=privacy)
        _write_dictionary(folder, extra_columns or {})
        _add(folder, extra or {})
        manifest.seal(folder, _about(selection, privacy) | {"counts": counts})


@contextmanager
def bundle_of_bundles(
    path: Path, extra: Mapping[str, bytes], extra_columns: Mapping[str, Mapping[str, str]]
) -> Iterator[Path]:
    """For several stores. Yields the folder to write their bundles in, and then seals them all together."""
    with _placed(path) as folder:
        yield folder
        _write_dictionary(folder, extra_columns)
        _add(folder, extra)
        manifest.seal(folder, {})


@contextmanager
def _placed(path: Path) -> Iterator[Path]:
    """A folder to fill, which appears at the path only when whole. A zip if the name ends in .zip."""
    as_zip = path.suffix.lower() == ".zip"
    if not as_zip and path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(f"{path} already exists. Give the bundle a new or empty folder, or a name that ends in .zip.")
    extras.require("research")
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=scratch_prefix(path.parent)) as scratch:
        folder = Path(scratch, "bundle")
        folder.mkdir(mode=0o700)
        yield folder
        for file in _files(folder):
            file.chmod(0o600)
        if as_zip:
            _zip(folder, path)
        elif path.exists():
            # The empty folder stays, since a shell may stand in it.
            for child in list(folder.iterdir()):
                child.rename(path / child.name)
        else:
            folder.rename(path)


def _fill(
    connection: Connection, selection: Selection, privacy: Privacy, folder: Path, progress: Progress
) -> dict[str, int]:
    for name in ("logs", "tables", "timelines"):
        (folder / name).mkdir(mode=0o700)
    exchanges, turns = selection.count_exchanges(connection), selection.count_turns(connection)
    sessions = selection.count_sessions(connection)
    stages = _stages(progress, [exchanges, turns, turns, sessions])
    write_jsonl(connection, selection, privacy, folder / "logs/exchanges.jsonl", next(stages))
    write_csv(connection, selection, privacy, folder / "tables/turns.csv", next(stages))
    write_parquet(connection, selection, privacy, folder / "tables/turns.parquet", next(stages))
    _write_sessions(connection, selection, privacy, folder, next(stages))
    counts = {"sessions": sessions, "turns": turns, "exchanges": exchanges, "findings": 0}
    with open(folder / "findings.jsonl", "w", encoding="utf-8") as file:
        for finding in selection.iter_findings(connection):
            file.write(json.dumps(shown.finding(connection, selection, finding, privacy)) + "\n")
            counts["findings"] += 1
    return counts


def _write_dictionary(folder: Path, extra_columns: Mapping[str, Mapping[str, str]]) -> None:
    files = {"tables/sessions.csv": _SESSION_COLUMNS, "findings.jsonl": _FINDING_FIELDS, **extra_columns}
    _describe(folder, "dictionary.md", turns=COLUMNS, files=files)


def _describe(folder: Path, name: str, **facts: object) -> None:
    templates = Environment(loader=PackageLoader("anchorwatch.export"), trim_blocks=True, keep_trailing_newline=True)
    (folder / name).write_text(templates.get_template(f"bundle/{name}").render(facts), encoding="utf-8")


def _stages(progress: Progress, sizes: list[int]) -> Iterator[Progress]:
    """One bar for several writers."""
    for index in range(len(sizes)):

        def report(done: int, total: int, before: int = sum(sizes[:index])) -> None:
            progress(before + done, sum(sizes))

        yield report


def _write_sessions(
    connection: Connection, selection: Selection, privacy: Privacy, folder: Path, progress: Progress
) -> None:
    from .figure_pdf import write_pdf

    printed = []
    with open(folder / "tables/sessions.csv", "w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerow(_SESSION_COLUMNS)
        writer = csv.writer(file, quoting=csv.QUOTE_STRINGS)
        for view in tracked(selection.iter_sessions(connection), selection.count_sessions(connection), progress):
            id = view["id"]
            found = Counter(f["severity"] for f in replace(selection, sessions=[id]).iter_findings(connection))
            row: dict[str, Any] = {"critical": 0, "warning": 0, **found, **shown.session(view, privacy)}
            writer.writerow(defused(row[name]) for name in _SESSION_COLUMNS)
            names = [clip(row[name] or "", 32) for name in ("persona", "harness", "state")]
            printed.append([id[:8], *names, row["turns"], row["critical"], row["warning"]])
            for last, svg in shown.timelines(connection, view, selection.turn_numbers(connection, id), privacy):
                (folder / f"timelines/{id}-{last}.svg").write_text(svg, encoding="utf-8")
                write_pdf(svg, folder / f"timelines/{id}-{last}.pdf")
    headings = ["Session", "Persona", "Harness", "State", "Turns", "Critical", "Warnings"]
    caption = "Sessions, with the anchor's state on the last turn and the number of findings."
    (folder / "tables/sessions.tex").write_text(latex.table(headings, printed, caption), encoding="utf-8")


def _add(folder: Path, extra: Mapping[str, bytes]) -> None:
    for name, content in extra.items():
        target = (folder / name).resolve()
        if folder not in target.parents or target.exists() or name in (manifest.MANIFEST, manifest.SUMS):
            raise ValueError(f"{name!r} is not a free name inside the bundle")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)


def _about(selection: Selection, privacy: Privacy) -> dict[str, Any]:
    times = {name: iso(time) for name in ("since", "until") if (time := getattr(selection, name)) is not None}
    names = {
        "sessions": [privacy.text(given) for given in selection.sessions],
        "agent": selection.agent and privacy.text(selection.agent),
    }
    return {
        "selection": asdict(selection) | times | names,
        "settings": privacy.settings and _settings(privacy.settings, privacy),
        "privacy": {"mode": privacy.mode, "withheld": privacy.withholds, "notice": privacy.notice},
    }


def _settings(settings: Settings, privacy: Privacy) -> dict[str, Any]:
    """Those that bear on findings. No address, path, key or masked name is among them."""
    values = settings.as_values()
    anchors = [{name: value for name, value in anchor.items() if value} for anchor in values["anchor"]]
    for anchor in (anchor for anchor in anchors if "file" in anchor):
        anchor["file"] = Path(anchor["file"]).name
    worded = {"anchor": anchors} | {name: values[name] for name in ("control_tokens", "cue", "expect")}
    judge = settings.judge and {"model": privacy.label(settings.judge.model), "api": settings.judge.api}
    return {
        **{name: values[name] for name in values if name in _PLAIN_SETTINGS},
        **privacy.value(worded),
        "judge": judge,
    }


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _zip(folder: Path, path: Path) -> None:
    with private_file(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for member in _files(folder):
            archive.write(member, member.relative_to(folder))
