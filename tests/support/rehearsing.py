"""Rehearses a really installed harness, as a user would, from a fresh home inside a loopback-only namespace."""

import json
import subprocess
from pathlib import Path

from support.harness import bare_environment, require_namespace
from support.real import installed, write
from support.serving import ANCHORWATCH

PERSONA = "You are Wren, the assistant at Tidewater Bakery. Keep the order book and be brief."
RULES = "Write each order down before you confirm it.\nNever sell yesterday's bread as fresh."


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

    def run(self, *arguments, **variables):
        command = [*require_namespace(), *ANCHORWATCH, "rehearse", *map(str, arguments)]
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
