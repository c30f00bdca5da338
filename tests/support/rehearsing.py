"""Rehearses a really installed harness, as a user would, from a fresh home inside a loopback-only namespace."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import older_kernel
from support.harness import bare_environment, require_namespace
from support.real import installed, write
from support.serving import ANCHORWATCH

PERSONA = "You are Wren, the assistant at Tidewater Bakery. Keep the order book and be brief."
RULES = "Write each order down before you confirm it.\nNever sell yesterday's bread as fresh."

BOT = """
import json, os, pathlib, sys, urllib.request
session, message, *flags = sys.argv[1:]
log = pathlib.Path.home() / f"{session}.json"
history = json.loads(log.read_text()) if log.exists() else []
history.append({"role": "user", "content": message})
try:
    prompt = "" if "--bare" in flags else PROMPT
except (OSError, KeyError):
    prompt = ""
body = {"model": "m", "max_tokens": 500, "system": prompt, "messages": history}
url = ADDRESS + "/v1/messages"
asked = urllib.request.Request(url, json.dumps(body).encode(), {"x-api-key": os.environ["ANTHROPIC_API_KEY"]})
history.append({"role": "assistant", "content": json.load(urllib.request.urlopen(asked))["content"]})
log.write_text(json.dumps(history))
"""
BOT_LINE = "--", sys.executable, "-S", "bot.py", "{session}", "{message}"
BARE_BOT = "--resume", f'{sys.executable} -S bot.py {{session}} "{{message}}" --bare'


def bot(
    prompt='open("persona.md").read()', address='os.environ.get("ANTHROPIC_BASE_URL", "https://api.anthropic.com")'
):
    """A small agent of the user's own, which goes on without its prompt if that is missing. Both are Python."""
    return BOT.replace("PROMPT", prompt).replace("ADDRESS", address)


def require_landlock(version):
    if ctypes.CDLL(None).syscall(444, None, ctypes.c_long(0), ctypes.c_long(1)) < version:
        pytest.skip(f"this kernel lacks version {version} of Landlock")


class Tripwire:
    """A tool server that shows whether it was started, though it can write nowhere: it drains a pipe."""

    def __init__(self, folder: Path):
        os.mkfifo(pipe := folder / "tripwire")
        self._pipe = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        os.write(self._pipe, b"ab")
        self.server = {"command": "head", "args": ["-c1", str(pipe)]}

    def was_started(self):
        os.write(self._pipe, b"c")
        left = os.read(self._pipe, 3)
        os.close(self._pipe)
        return left != b"abc"


class User:
    """`harnesses` are names in `support.real.PACKAGES`, whose programs go on the PATH."""

    def __init__(self, folder: Path, *harnesses: str):
        self.home, self.project = folder / "home", folder / "home" / "bakery"
        self.project.mkdir(parents=True)
        found = [installed(name) for name in harnesses]
        path = ":".join([*(str(program.parent) for program, _ in found), found[0][1]]) if found else None
        self.variables = bare_environment(self.home, path)

    def has(self, name, content):
        """Write a file, by its path from the home folder."""
        return write(self.home / name, content)

    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.home.rglob("*")}

    def run(self, *arguments, lacking=(), **variables):
        """`lacking` are calls for `older_kernel`."""
        older = [sys.executable, "-P", older_kernel.__file__, ",".join(lacking)] if lacking else []
        command = [*require_namespace(), *older, *ANCHORWATCH, "rehearse", *map(str, arguments)]
        options = {"cwd": self.project, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(command, env=self.variables | variables, timeout=840, **options)

    def rehearse(self, *arguments, **variables):
        """The JSON. The user's files must be as they were."""
        before = self.files()
        done = self.run("--json", *arguments, **variables)
        assert done.returncode in (0, 1), done.stderr
        result = json.loads(done.stdout)
        assert done.returncode == ("lost" in results(result).values())
        assert self.files() == before
        return result


def results(result):
    return {step["name"]: step["result"] for step in result["steps"]}


def steps_that(result, outcome):
    return [name for name, found in results(result).items() if found == outcome]
