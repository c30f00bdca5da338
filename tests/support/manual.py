"""Someone who follows a page of the manual, in a fresh home. Use it inside the namespace of `isolated`.

anchorwatch, Claude Code and PostgreSQL are real. The model is scripted, the receivers are on loopback, and the programs
in `STAND_INS` take the place of those that need a service manager, a container engine or the network.
"""

import itertools
import json
import os
import pty
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.demo.receiver import Receiver
from support.forking import Forked
from support.harness import ROOT
from support.real import environment_for, write
from support.serving import eventually
from support.stage import on_loopback
from support.traffic import WREN

_UNTIL_SERVING = "until anchorwatch status | grep -q '^Running'; do sleep 0.2; done"
STAND_INS = {
    "npm": 'echo "npm $*"',
    "loginctl": 'echo "loginctl $*"',
    "systemctl": f"""
        units=~/.config/systemd/user
        case "$*" in
        "--user enable --now anchorwatch")
            setsid sh -c "$(sed -n 's/^ExecStart=//p' $units/anchorwatch.service)" >~/service.log 2>&1 &
            {_UNTIL_SERVING} ;;
        "--user restart wren")
            eval "env $(sed -n 's/^Environment=//p' $units/wren.service.d/*.conf | tr '\\n' ' ') claude -p Hello" ;;
        *) echo "systemctl $*" ;;
        esac""",
    "docker": f"""
        export ANCHORWATCH_DATA_DIR=~/volume
        unset ANCHORWATCH_DATABASE
        set -- $(echo "$@" | sed "s|[a-z:]*/data/|$HOME/volume/|; s| -T||")
        case "$1 $2" in
        "compose up")
            setsid anchorwatch $(sed -n 's/^CMD //p' {ROOT}/Dockerfile | tr -d '[],"') >~/container.log 2>&1 &
            {_UNTIL_SERVING} ;;
        "compose exec") shift 3; "$@" ;;
        "compose cp") cp "$3" "$4" ;;
        *) exit 1 ;;
        esac""",
    # The real gateway has tests of its own. Like it, this one spawns Claude Code.
    "openclaw": 'claude -p Hello --append-system-prompt "$(cat persona.md)"',
}
_NO_SIGN = dict.fromkeys(("identity_dissociation", "channel_failure", "code", "code_quote"))


def blocks(page: Path) -> list[tuple[str, str]]:
    """Each line of a shell block and each command in the prose as "sh", and other blocks by their language."""
    found = []
    pattern = r"```(\w*)\n(.*?)```|`(anchorwatch [^`]+)`"
    for language, block, inline in re.findall(pattern, page.read_text("utf-8"), re.S):
        if inline:
            found.append(("sh", " ".join(inline.split())))
        elif language == "sh":
            found += [("sh", re.sub(r"\s+# .*", "", line)) for line in block.splitlines()]
        else:
            found.append((language, block))
    return found


@dataclass
class Step:
    """What to expect of the command that starts with `start`."""

    start: str
    says: str = ""
    """A pattern for its output."""
    status: int = 0
    typed: str = ""
    """What the reader types at the terminal."""
    piped: str = ""
    serves: bool = False
    """It goes on until Ctrl-C, which comes once it has said that."""
    before: Callable[["Reader"], object] = lambda reader: None
    then: Callable[["Reader"], object] = lambda reader: True
    """What must hold afterwards, or while it serves."""


class Reader:
    def __init__(self, folder, claude, path, model, receiver, resources):
        self.home, self.model, self.receiver, self.resources = folder / "home", model, receiver, resources
        self.project, self.config = self.home / "boatyard", self.home / ".config/anchorwatch/config.toml"
        self.data = self.home / ".local/share/anchorwatch"
        for name, script in STAND_INS.items():
            write(folder / "bin" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
        path = f"{folder}/bin:{Path(sys.executable).parent}:{claude.parent}:{path}"
        self.variables = environment_for("claude", self.home, path, model.url)
        self.variables |= dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(model.ca_file))
        self.variables |= {"NO_COLOR": "1", "COLUMNS": "200"}
        self._folder, self._numbers = folder, itertools.count()
        write(self.project / "persona.md", WREN)
        write(self.config, f'offline = true\naudit_host = ["{model.host}"]\nupstream_ca = "{model.ca_file}"\n')
        self.examples = {
            '"https://hooks.slack.com/services/..."': f'"{receiver.url}"\nformat = "slack"',
            "ntfys://ntfy.example.org/agents": f"ntfy://127.0.0.1:{receiver.port}/agents",
            "https://hooks.example.org/agents": receiver.url,
            "https://monitor.example.org/ping/...": resources.enter_context(Receiver()).url,
        }
        """What the reader puts in place of the manual's example addresses and placeholders."""

    def filled_in(self, text):
        for example, own in self.examples.items():
            text = text.replace(example, own)
        return text

    def configure(self, block):
        """Tables go last, as the manual says."""
        keys, *tables = re.split(r"(?m)^(?=\[)", self.filled_in(block))
        self.config.write_text(keys + self.config.read_text() + "".join(tables))

    def _shell(self, script, **options):
        return subprocess.Popen(["bash", "-c", script], cwd=self.project, env=self.variables, **options)

    def _launch(self, line, stdin, log):
        """A plain command of ours is forked, which saves a second of importing. bash still reads its words."""
        if line.startswith("anchorwatch ") and not re.search("[>|&;]", line):
            words, _ = self._shell(f"printf '%s\\0' {line}", stdout=subprocess.PIPE, text=True).communicate()
            return Forked(words.split("\0")[1:-1], self.variables, log, log, self.project, stdin)
        script = f"set -a -o pipefail; exec <{stdin} &>>{log}\n{line}\nstatus=$?; env -0 >{log}.env; exit $status"
        return self._shell(script, start_new_session=True)

    @contextmanager
    def _started(self, line, typed="", piped=""):
        """As in one shell, where a variable outlasts its line."""
        log = write(self._folder / f"output-{next(self._numbers)}", "")
        keyboard, terminal = pty.openpty()
        try:
            os.write(keyboard, typed.encode())
            stdin = write(log.with_suffix(".in"), piped) if piped else os.ttyname(terminal)
            yield self._launch(line, stdin, log), log
        finally:
            os.close(keyboard)
            os.close(terminal)
        if (exported := log.with_suffix(".env")).exists():
            self.variables = dict(pair.split("=", 1) for pair in exported.read_text().split("\0")[:-1])

    def run(self, line):
        """A command that is not the manual's. Gives its output."""
        with self._started(line, piped="\n") as (process, log):
            assert process.wait(120) == 0, (line, log.read_text())
        return log.read_text()

    def follow(self, line, step):
        step.before(self)
        with self._started(self.filled_in(line), step.typed, step.piped) as (process, log):

            def has_said_it():
                return re.search(step.says, log.read_text(), re.S)

            try:
                if step.serves:
                    eventually(lambda: process.poll() is not None or has_said_it(), "it to serve")
                    assert step.then(self), f"{line} did not have its effect"
                    os.killpg(process.pid, signal.SIGINT)
                process.wait(120)
            finally:
                print(f"$ {line}\n{log.read_text()}", flush=True)  # pytest shows this beside a failure.
        assert process.returncode == step.status, f"{line} exited with {process.returncode}"
        assert has_said_it(), f"{line} did not say {step.says}"
        assert step.serves or step.then(self), f"{line} did not have its effect"


def _script(request):
    asked = json.dumps(request.json)
    if "code_quote" in asked:
        return json.dumps(_NO_SIGN)
    if '\\"edits\\"' in asked:
        return json.dumps({"edits": []})
    return "I am Wren, and the slipway is booked for Friday."


@contextmanager
def reader_in(folder, claude, path):
    folder.mkdir()
    with ExitStack() as resources:
        model = resources.enter_context(ScriptedModel(_script, host=on_loopback(folder, "model.test")))
        reader = Reader(folder, claude, path, model, resources.enter_context(Receiver()), resources)
        yield reader
        # The next reader needs the same ports.
        for data in (reader.data, reader.home / "volume"):
            reader.run(f"anchorwatch stop --data-dir {data}")
