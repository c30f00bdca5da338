"""Real git repositories."""

import subprocess
from pathlib import Path


def git(root: Path, *commands: str) -> None:
    for command in commands:
        words = ["git", "-c", "user.name=a", "-c", "user.email=a@b", "-c", "commit.gpgsign=false", *command.split()]
        subprocess.run(words, cwd=root, check=True, capture_output=True)


def committed(root: Path, *paths: str) -> Path:
    """A new repository, with one commit of files that each hold their own path."""
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{path}\n" * 10)
    git(root, "init -q", "add .", "commit -qm first")
    return root
