"""`rules propose`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from ...core.errors import UserError
from ...core.text import clip, counted, printable, squeeze
from .. import options
from .options import Repository
from .review import described

if TYPE_CHECKING:
    from ...core.settings import Endpoint, Settings
    from ...rules.edits import Edit
    from ...rules.gates import Gates
    from ...rules.rounds import Rounds
    from ...rules.shrink import Mask, Shrunk

app = typer.Typer()


@app.command()
def propose(
    folder: Repository = Path(),
    file: Annotated[
        Path | None, typer.Option("--file", metavar="FILE", help="The rule file, from DIR. Default: the main one.")
    ] = None,
    budget: Annotated[int, typer.Option("--budget", min=1, help="The most tokens that the file should take.")] = 5000,
    yes: Annotated[bool, typer.Option("--yes", help="Send to the model without asking.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be sent. Send and stage nothing.")
    ] = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Stage edits to a rule file, each with its evidence from sessions or from the audit."""
    from ...core.datadir import DataDir
    from ...core.settings import load_settings
    from ...export.privacy import Privacy
    from ...rules.audit import audit
    from ...rules.from_audit import audit_edits
    from ...rules.gates import Gates
    from ...rules.rounds import Rounds
    from ...rules.shrink import masker

    settings, root = load_settings(config, data_dir=data_dir, database=database), folder.resolve()
    rounds, mask = Rounds(DataDir(settings.data_dir), root), masker(Privacy(names=settings.mask_names).text)
    path = _target(root, file)
    sessions = _sessions(settings, root, mask) if settings.rules or dry_run else []
    gates = Gates(path.read_bytes() if path.is_file() else b"", budget, sessions, mask, rounds.refused())
    if sessions:
        _preview(gates)
    edits: list[Edit] = []
    if settings.rules is None:
        print("No model is set in [rules], so nothing is sent, and only what the audit supports is proposed.")
    elif sessions and not dry_run:
        edits = _consult(settings.rules, settings.port, gates, yes)
    problems = [problem for problem in audit(root, budget=budget) if (root / problem.file).resolve() == path]
    edits = gates.round_of(edits + audit_edits(problems, gates))
    for edit, why in gates.thrown_out:
        print(printable(f'Thrown out: {edit.action} "{clip(squeeze(edit.new or edit.old), 70)}": {why}.'))
    for edit in edits:
        print(f"\n{described(edit)}")
    print(printable("\nA dry run: nothing was sent or staged." if dry_run else _stage(rounds, path, gates, edits)))


def _target(root: Path, file: Path | None) -> Path:
    """A file that only imports another is passed over. With no rule file, AGENTS.md is begun."""
    from ...rules.files import find_rule_files

    if file and not (root / file).is_file():
        raise UserError(f"{root / file} is not a file. Check --file.")
    own = (found for found in find_rule_files(root) if not all(word[0] == "@" for word in found.text.split() or ["-"]))
    path = (root / (file or next((found.path for found in own), "AGENTS.md"))).resolve()
    if not path.is_relative_to(root):
        raise UserError(f"{path} is outside {root}, and only files inside it are edited. Name another with --file.")
    return path


def _sessions(settings: "Settings", root: Path, mask: "Mask") -> list["Shrunk"]:
    from ...rules.propose import distinct, shrunk_to_fit
    from ...rules.sessions import stored_sessions
    from ...rules.shrink import saving
    from ...rules.transcripts import transcript_sessions
    from ...store.database import Database

    with Database.open(settings) as store, store.read() as connection:
        found = distinct(stored_sessions(connection, root), transcript_sessions(root))
    shrunk = shrunk_to_fit(found, mask)
    before, after = saving(shrunk)
    if not shrunk:
        print(printable(f"No session of {root} is in the store or in a transcript, so there is nothing to send."))
    else:
        print(
            f"Took the newest {len(shrunk):,} of {counted(len(found), 'session')}, and shrank {before:,} characters"
            f" to {after:,}: a saving of {max(0, 1 - after / max(before, 1)):.1%}."
        )
    return shrunk


def _preview(gates: "Gates") -> None:
    from ...rules.propose import INSTRUCTIONS, question

    print(printable(f"--- What would be sent ---\n{INSTRUCTIONS}\n\n{question(gates)}\n--- End ---"))


def _consult(endpoint: "Endpoint", own_port: int, gates: "Gates", yes: bool) -> list["Edit"]:
    from ...core.client import http_client
    from ...core.model import ModelError, ask
    from ...rules.propose import ANSWER_TOKENS, INSTRUCTIONS, question, read_answer

    to = f"{endpoint.model} at {urlsplit(endpoint.url).hostname}"
    try:
        agreed = yes or typer.confirm(f"Masking can miss a secret. Send this to {to}?")
    except typer.Abort:
        raise UserError("nothing was sent, since no answer came. Give --yes to send without being asked.") from None
    if not agreed:
        print("Nothing was sent. Only what the audit supports is proposed.")
        return []
    try:
        with http_client(own_port) as client:
            answer = read_answer(ask(client, endpoint, INSTRUCTIONS, question(gates), ANSWER_TOKENS), gates)
    except ModelError as error:
        raise UserError(printable(f"{to} gave no usable answer: {error}. Check [rules] in the settings.")) from None
    for seen in answer.observations:
        rule, count = clip(squeeze(gates.rules[seen.rule].text), 70), len({quote.session for quote in seen.quotes})
        print(printable(f"{seen.verdict.capitalize()} in {counted(count, 'session')}: {rule}"))
        for quote in seen.quotes:
            print(printable(f'  session {quote.session}: "{quote.text}"'))
    if answer.malformed:
        print(f"Thrown out: {counted(answer.malformed, 'malformed item')} in the model's answer.")
    return answer.edits


def _stage(rounds: "Rounds", path: Path, gates: "Gates", edits: list["Edit"]) -> str:
    name = path.relative_to(rounds.repository).as_posix()
    if not edits:
        return f"No edits to propose for {name}."
    made = rounds.stage(name, gates.original, edits)
    return (
        f"\nStaged {counted(len(edits), 'edit')} to {name} ({gates.tokens:,} to {gates.tokens_after(edits):,} tokens)"
        f" in {rounds.staging_copy(made)}.\nA quote does not prove a cause. Review them with 'anchorwatch rules apply'."
    )
