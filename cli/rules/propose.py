"""`rules propose`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from ...core.errors import UserError
from ...core.texts.text import counted, printable
from .. import options
from ..advice import runnable
from .options import Harness, Repository
from .report import show_answer, show_breaches, show_damage, show_shrinking, show_thrown_out
from .review import described

if TYPE_CHECKING:
    from ...core.settings import RulesSettings, Settings
    from ...rules.edits import Edit
    from ...rules.gates import Gates
    from ...rules.rounds import Rounds
    from ...rules.sessions import Session

app = typer.Typer()


@dataclass(frozen=True)
class _Adviser:
    """The model in [rules], or the user's harness."""

    name: str
    ask: Callable[[str], str]
    advice: str
    """What to check when it gives no answer."""


@app.command()
def propose(
    folder: Repository = Path(),
    file: Annotated[
        Path | None, typer.Option("--file", metavar="FILE", help="The rule file, from DIR. Default: the main one.")
    ] = None,
    budget: Annotated[int, typer.Option("--budget", min=1, help="The most tokens that the file should take.")] = 5000,
    harness: Harness = None,
    yes: Annotated[bool, typer.Option("--yes", help="Send to the model without asking.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be sent. Send and stage nothing.")
    ] = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Stage edits to a rule file, each with its evidence from sessions or from the audit."""
    from ...core.processes.datadir import DataDir
    from ...core.settings import RulesSettings, load_settings
    from ...export.privacy import Privacy
    from ...rules.audit import audit
    from ...rules.edits import editable_text
    from ...rules.from_audit import audit_edits
    from ...rules.gates import Gates
    from ...rules.rounds import Rounds
    from ...rules.shrink import masker

    settings, root = load_settings(config, data_dir=data_dir, database=database), folder.resolve()
    rounds, mask = Rounds(DataDir(settings.data_dir), root), masker(Privacy(names=settings.mask_names).label)
    path = _target(root, file)
    original = path.read_bytes() if path.is_file() else b""
    editable_text(original, path)  # Refuse it by its name, and before a model is asked.
    gates = Gates(original, budget, [], mask, rounds.refused())
    # With no [rules], the parts have their default sizes.
    sizes = settings.rules or RulesSettings(url="", model="")
    adviser = _adviser(harness, settings, sizes, gates)
    sessions = _sessions(settings, root)
    asked: list[str] = []
    if sessions and (adviser or dry_run):
        asked = _prepare(gates, sessions, sizes)
    show_breaches(gates, sessions)
    edits: list[Edit] = []
    if adviser is None:
        print("No model is set in [rules], so nothing is sent, and only what the audit supports is proposed.")
        print("To ask the harness that you are logged in to, give --harness claude or --harness codex.")
    elif asked and not dry_run:
        edits = _consult(adviser, gates, asked, sizes.part_characters, yes)
    problems = [problem for problem in audit(root, budget=budget) if (root / problem.file).resolve() == path]
    edits = gates.round_of(edits + audit_edits(problems, gates))
    show_thrown_out(gates)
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


def _sessions(settings: "Settings", root: Path) -> list["Session"]:
    from ...rules.parts import distinct
    from ...rules.sessions import stored_sessions
    from ...rules.transcripts import transcript_sessions
    from ...store.engine.database import Database

    damage: list[str] = []
    on_disk = transcript_sessions(root, warn=damage.append)
    show_damage(damage)
    with Database.existing(settings) as store, store.read() as connection:
        found = distinct(stored_sessions(connection, root), on_disk)
    if not found:
        print(printable(f"No session of {root} is in the store or in a transcript, so there is nothing to send."))
    return found


def _prepare(gates: "Gates", sessions: list["Session"], sizes: "RulesSettings") -> list[str]:
    """Gives the gates the sessions as the model will see them. Shows the questions, and returns them."""
    from ...rules.bans import bans_in
    from ...rules.parts import in_parts, shrunk_to_fit
    from ...rules.propose import INSTRUCTIONS, questions

    gates.sessions = shrunk_to_fit(sessions, gates.mask, sizes.total_characters, bans_in(list(gates.rules.values())))
    asked = questions(gates, in_parts(gates.sessions, sizes.part_characters))
    if asked:
        print(printable("\n\n".join(["--- What would be sent ---", INSTRUCTIONS, *asked, "--- End ---"])))
    show_shrinking(gates, sessions, len(asked))
    return asked


def _ask_endpoint(endpoint: "RulesSettings", own_port: int, gates: "Gates", question: str) -> str:
    from ...core.network.client import http_client
    from ...core.network.model import ask
    from ...rules.propose import ANSWER_TOKENS, INSTRUCTIONS, answer_schema

    schema = answer_schema(gates, bounded=endpoint.api != "anthropic")
    with http_client(own_port) as client:
        return ask(client, endpoint, INSTRUCTIONS, question, ANSWER_TOKENS, schema=schema)


def _adviser(harness: str | None, settings: "Settings", sizes: "RulesSettings", gates: "Gates") -> _Adviser | None:
    from ...rules.harness import harness_of
    from ...rules.propose import INSTRUCTIONS

    if harness is not None:
        program = harness_of(harness)
        ask = partial(program.ask, INSTRUCTIONS, seconds=sizes.timeout_seconds)
        return _Adviser(f"your {program.title}", ask, "Check that it works by itself, is logged in and is up to date.")
    if endpoint := settings.rules:
        return _Adviser(
            f"{endpoint.model} at {urlsplit(endpoint.url).hostname}",
            partial(_ask_endpoint, endpoint, settings.port, gates),
            "Check [rules] in the settings. A model with a short context needs a lower part_characters.",
        )
    return None


def _consult(adviser: _Adviser, gates: "Gates", asked: list[str], part_characters: int, yes: bool) -> list["Edit"]:
    from ...core.network.model import ModelError
    from ...rules.propose import consult

    try:
        agreed = yes or typer.confirm(f"Masking can miss a secret. Send this to {adviser.name}?")
    except typer.Abort:
        raise UserError("nothing was sent, since no answer came. Give --yes to send without being asked.") from None
    if not agreed:
        print("Nothing was sent. Only what the audit supports is proposed.")
        return []

    def put(question: str) -> str:
        if question not in asked:
            print(printable(f"--- Sent to weigh the parts ---\n{question}\n--- End ---"))
        elif len(asked) > 1:
            print(f"Sending part {asked.index(question) + 1} of {len(asked)}.", flush=True)
        return adviser.ask(question)

    try:
        answer = consult(put, gates, asked, part_characters)
    except ModelError as error:
        raise UserError(printable(f"{adviser.name} gave no usable answer: {error}. {adviser.advice}")) from None
    show_answer(gates, answer)
    return answer.edits


def _stage(rounds: "Rounds", path: Path, gates: "Gates", edits: list["Edit"]) -> str:
    name = path.relative_to(rounds.repository).as_posix()
    if not edits:
        return f"No edits to propose for {name}."
    made = rounds.stage(name, gates.original, edits)
    return runnable(
        f"\nStaged {counted(len(edits), 'edit')} to {name} ({gates.tokens:,} to {gates.tokens_after(edits):,} tokens)"
        f" in {rounds.staging_copy(made)}.\nA quote does not prove a cause. Review them with 'anchorwatch rules apply'."
    )
