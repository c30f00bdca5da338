"""Real git repositories, and a way to tell that nothing in one was touched."""

import os
import subprocess

from support.real import write


def git(root, *arguments):
    own = "-c", "user.name=Ada", "-c", "user.email=ada@example.org"
    variables = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(
        ["git", *own, *arguments], cwd=root, env=variables, capture_output=True, text=True, check=True
    )
    return done.stdout.strip()


def commit(root, files):
    for name, text in files.items():
        write(root / name, text)
    git(root, "init", "-q")
    git(root, "add", "--all")
    git(root, "commit", "-q", "-m", "Work")
    return root


def every_byte(root):
    """With `.git`, so the index, HEAD, refs, objects and the list of worktrees too."""
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}
