"""The page for rule files: what they cost, whether they arrive, their problems and the edits that wait."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from fastapi import APIRouter, Request, Response

from ..core.errors import UserError
from ..core.harnesses import profiles
from ..core.processes.datadir import DataDir
from ..rules.audit import Problem, audit
from ..rules.carried import sent_last_week
from ..rules.delivery import Delivery, at_recorded_lines, delivery
from ..rules.files import find_rule_files
from ..rules.rounds import Round, every_round
from ..rules.sessions import working_directories
from ..store.engine.database import Connection
from .backend import Reader, TheBackend
from .rendering import render

router = APIRouter()

MOST_REPOSITORIES = 12
MOST_ENTRIES = 50_000
_MOST_SENT_FILES = 100
_UNCOUNTED = {".git", "node_modules", ".venv"}
_OF_OTHER_TOOLS = (".cursorrules", ".github/copilot-instructions.md")


@dataclass
class Repository:
    root: Path
    staged: Round | None
    files: list[Delivery] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    unread: str = ""
    """Why the folder was not audited."""
    is_partial: bool = False
    """Files in its subfolders are left out."""


@router.get("/rules", include_in_schema=False)
def rules_page(request: Request, backend: TheBackend, connection: Reader) -> Response:
    now, rounds = time.time(), every_round(DataDir(backend.settings.data_dir))
    staged = {Path(made.repository): made for made in reversed(rounds) if made.status == "staged"}
    named = (folder.resolve() for folder in working_directories(connection) if _is_project(folder))
    roots = list(dict.fromkeys([*staged, *(Path(made.repository) for made in rounds), *named]))
    proposed_for = {Path(made.repository) for made in rounds}
    repositories = []
    for root in roots[:MOST_REPOSITORIES]:
        repository = _audited(connection, root, staged.get(root), now)
        if root not in proposed_for and not os.path.exists(root / ".git"):
            _leave_out_subfolders(repository)
        repositories.append(repository)
    sent = sent_last_week(connection, now)
    return render(
        request,
        "rules.html",
        repositories=repositories,
        more_repositories=len(roots[MOST_REPOSITORIES:]),
        sent=sent[:_MOST_SENT_FILES],
        more_sent=len(sent[_MOST_SENT_FILES:]),
    )


def _is_project(folder: Path) -> bool:
    """Traffic can name any folder, so only one that keeps rules at its root is opened."""
    names = [name for profile in profiles() for group in profile.loading.always for name in group]
    has_rules = (os.path.isfile(folder / name) for name in (*names, *_OF_OTHER_TOOLS))
    return folder.is_absolute() and any(has_rules)


def _audited(connection: Connection, root: Path, staged: Round | None, now: float) -> Repository:
    if not os.path.isdir(root):
        return Repository(root, staged, unread="This folder is not on the dashboard's machine.")
    if _is_too_large(root):
        return Repository(root, staged, unread="This folder is too large to audit on a page.")
    try:
        files = delivery(connection, root, find_rule_files(root), now)
        problems = at_recorded_lines(root, audit(root), files)
    except (OSError, UserError) as error:
        # One unreadable repository must not take the others' reports with it.
        return Repository(root, staged, unread=f"This folder cannot be audited: {error}")
    return Repository(root, staged, files, [problem for file in files for problem in file.problems] + problems)


def _leave_out_subfolders(repository: Repository) -> None:
    """A folder that is no repository may be a home, whose subfolders are no business of its agent's."""
    left_out = {sent.file.path for sent in repository.files if "/" in sent.file.path and not sent.calls}
    repository.is_partial = bool(left_out)
    repository.files = [sent for sent in repository.files if sent.file.path not in left_out]
    shown = {sent.file.path for sent in repository.files}
    repository.problems = [one for one in repository.problems if one.file in shown or "/" not in one.file]


def _is_too_large(root: Path) -> bool:
    entries = 0
    for _, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in _UNCOUNTED]
        if (entries := entries + len(folders) + len(files)) > MOST_ENTRIES:
            return True
    return False
