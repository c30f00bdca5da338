"""`rules apply` and `rules rollback`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...core.errors import UserError
from ...core.texts.text import counted, decode_file, printable
from .. import options
from ..advice import runnable
from .options import Repository

if TYPE_CHECKING:
    from ...rules.edits import Edit
    from ...rules.rounds import Rounds

app = typer.Typer()

_WORDS = {
    "yes": True,
    "y": True,
    "accept": True,
    "true": True,
    "no": False,
    "n": False,
    "reject": False,
    "false": False,
}


def rounds_of(folder: Path, config: Path | None, data_dir: Path | None) -> "Rounds":
    from ...core.processes.datadir import DataDir
    from ...core.settings import load_settings
    from ...rules.rounds import Rounds

    return Rounds(DataDir(load_settings(config, data_dir=data_dir).data_dir), folder)


def described(edit: "Edit") -> str:
    lines = [f"{edit.id}: {edit.action}{f' to {edit.skill_path}' if edit.action == 'move' else ''}. {edit.reason}"]
    if edit.weakens:
        lines.append(f'  WEAKENS A PROHIBITION: "{edit.weakens}"')
    lines += [f"  - {line}" for line in edit.old.splitlines()] + [f"  + {line}" for line in edit.new.splitlines()]
    return printable("\n".join(lines + [f'  session {quote.session}: "{quote.text}"' for quote in edit.quotes]))


@app.command()
def apply(
    folder: Repository = Path(),
    decisions: Annotated[
        Path | None, typer.Option("--decisions", metavar="FILE", help="A line per edit: its id, then yes or no.")
    ] = None,
    data_dir: options.DataDir = None,
    config: options.Config = None,
) -> None:
    """Show each staged edit with its quotes, take yes or no, and write those that were accepted."""
    rounds = rounds_of(folder, config, data_dir)
    edits = rounds.staged().edits
    if decisions:
        accepted = _decided(decisions, [edit.id for edit in edits])
    else:
        accepted = [edit.id for edit in edits if typer.confirm(f"\n{described(edit)}\nApply it?", default=None)]
    made = rounds.apply(accepted)
    undo = runnable(" 'anchorwatch rules rollback' undoes the round.") if accepted else ""
    applied = counted(len(made.accepted), "edit")
    print(f"Applied {applied} to {printable(made.file)}, and refused {len(made.refused)}.{undo}")


def _decided(path: Path, ids: list[str]) -> list[str]:
    """Lines, CSV or a JSON object all come down to an id and then a word. Nothing is guessed."""
    try:
        text = re.sub(r"^\s*#.*", "", decode_file(path.read_bytes(), path), flags=re.M)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. Check --decisions.") from None
    said: dict[str, bool] = {}
    for edit, word in re.findall(r"\b(e[0-9a-f]{7})\b[^\w\n]*(\w*)", text):
        if edit not in ids:
            raise UserError(f"{path} names {edit}, which is not staged. The staged edits are {', '.join(ids)}.")
        if word.lower() not in _WORDS or said.setdefault(edit, _WORDS[word.lower()]) != _WORDS[word.lower()]:
            raise UserError(f"{path} says {word!r} of {edit}. Say either yes or no.")
    if undecided := [edit for edit in ids if edit not in said]:
        raise UserError(f"{path} says nothing of {', '.join(undecided)}. Add a line such as '{undecided[0]} yes'.")
    return [edit for edit in ids if said[edit]]


@app.command()
def rollback(folder: Repository = Path(), data_dir: options.DataDir = None, config: options.Config = None) -> None:
    """Undo the last round that was applied."""
    made = rounds_of(folder, config, data_dir).roll_back()
    print(f"Undid round {made.number}: {printable(made.file)} is as it was before.")
