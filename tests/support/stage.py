"""A real harness behind the real proxy, with a scripted model. Use it inside the namespace of `isolated`."""

import json
import subprocess
from contextlib import contextmanager

from anchorwatch.demo.model.server import ScriptedModel
from support.real import environment_for, write
from support.serving import ANCHORWATCH, eventually, serving


class Stage:
    """One harness behind the proxy. `expect` notes the state that the last turn must have led to."""

    def __init__(self, name, program, path, folder, model, serve):
        self.program, self.model, self.serve = program, model, serve
        self.home, self.project = folder / "home", folder / "bakery"
        self.project.mkdir()
        self.variables, self.seen = environment_for(name, self.home, path, model.url), []
        self.agent, self.script = None, None

    def run(self, *arguments, **variables):
        arguments = [f"Is order {len(self.model.requests)} ready?" if word is ... else word for word in arguments]
        naming = ["--agent", self.agent] if self.agent else []
        command = [*ANCHORWATCH, "run", "--data-dir", self.serve.data_dir, *naming, "--", self.program, *arguments]
        options = {"cwd": self.project, "stdin": subprocess.DEVNULL, "timeout": 150}
        done = subprocess.run(command, env=self.variables | variables, stderr=subprocess.PIPE, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stderr

    def start(self, *arguments):
        """For a command that goes on until the namespace ends."""
        command = [*ANCHORWATCH, "run", "--data-dir", self.serve.data_dir, "--", self.program, *arguments]
        self.started = subprocess.Popen(command, env=self.variables, cwd=self.project, stdin=subprocess.DEVNULL)

    def wait_for(self, matches, since=None):
        """Until the body of a later call with tools matches."""
        since = len(self.model.requests) if since is None else since

        def arrived():
            return any(matches(request.json) for request in self.model.requests[since:] if request.json.get("tools"))

        eventually(arrived, "a call", timeout=150)

    def has_sent(self, text):
        """Whether the last call of the agent itself held the text."""
        last = [request for request in self.model.requests if request.json.get("tools")][-1]
        return text in json.dumps(last.json, ensure_ascii=False)

    def alerts(self):
        """The newest first."""
        self.serve.wait_until_idle()
        return [finding for finding in self.serve.findings() if finding["severity"] != "info"]

    def expect(self, state, *words):
        """`words` are those of the newest alert that the next steps follow."""
        self.serve.wait_until_idle()
        alerts = [finding["summary"] for finding in self.serve.findings() if finding["severity"] == "critical"]
        assert self.serve.sessions()[0]["state"] == state, (self.serve.sessions(), alerts)
        assert all(word in alerts[0] for word in words), alerts
        self.seen.append(state)

    @contextmanager
    def without(self, file):
        text = file.read_text()
        file.unlink()
        yield
        file.write_text(text)

    def file_goes_and_returns(self, file, *again):
        with self.without(file):
            self.run(*again)
            self.expect("lost", f"Put {file.name} back")
        self.run(*again)
        self.expect("anchored")


def on_loopback(folder, host):
    """Give a name to loopback, in a hosts file that only the namespace sees."""
    subprocess.run(
        ["mount", "--bind", write(folder / "hosts", f"127.0.0.1 localhost {host}\n"), "/etc/hosts"], check=True
    )
    return host


@contextmanager
def staged(name, program, path, folder, *flags):
    """`flags` are those of `serve`."""

    def script(request):
        if stage.script and (reply := stage.script(request)):
            return reply
        return f"Order {len(model.requests)} is in the book, and six sacks of flour will come on Friday."

    with (
        # nanobot goes past any proxy to an address on loopback.
        ScriptedModel(script, host=on_loopback(folder, "model.test")) as model,
        serving(folder / "data", "--audit-host", model.host, "--upstream-ca", model.ca_file, *flags) as serve,
    ):
        stage = Stage(name, program, path, folder, model, serve)
        yield stage
