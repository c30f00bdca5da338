"""Plug-ins, laid out as installed packages in a folder on PYTHONPATH."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from anchorwatch import plugin
from anchorwatch.core import harnesses, wire
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.detectors import detectors
from support.faults import explained
from support.serving import serving, spawn
from support.traffic import WREN, Chat, as_har, claude_code, exchange

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "architecture.md").read_text()


def install(folder, source, module="extra", **groups):
    """Writes what an installer would: the module and its metadata. Returns the variables that find them."""
    (folder / f"{module}.py").write_text(source)
    (info := folder / f"{module}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
    sections = (
        f"[anchorwatch.{group}]\n" + "".join(f"{k} = {v}\n" for k, v in groups[group].items()) for group in groups
    )
    (info / "entry_points.txt").write_text("".join(sections))
    return {"PYTHONPATH": str(folder)}


def check(folder, events, env):
    (capture := folder / "capture.har").write_text(json.dumps(as_har(events)))
    result = spawn("check", capture, "--json", env=env)
    return json.loads(result.stdout), result


def a_loss():
    return Chat(claude_code(WREN), session="s").say().say(system=claude_code()).say().events


def test_the_example_in_the_docs_runs(tmp_path):
    source, project = (re.search(rf"```{kind}\n(.*?)```", PAGE, re.S)[1] for kind in ("python", "toml"))
    assert len(source.splitlines()) <= 20
    points = tomllib.loads(project)["project"]["entry-points"]["anchorwatch.detectors"]
    env = install(tmp_path, source, "model_switch", detectors=points)
    chat = Chat(WREN).say().say()
    assert check(tmp_path, chat.events, env)[0]["findings"] == []
    chat.model = "model-b"
    found, result = check(tmp_path, chat.say().say().events, env)
    assert [(finding["kind"], finding["entry"]) for finding in found["findings"]] == [("model_switched", 2)]
    assert "from model-a to model-b" in found["findings"][0]["summary"]
    assert (result.returncode, result.stderr) == (1, "")


BROKEN = """
from anchorwatch.plugin import Detector, Profile, Report

class Raises(Detector):
    name, priority = "raises", 0
    def on_request(self, turn, context): raise ValueError(turn.call.system)

class BadState(Detector):
    name = "bad_state"
    def on_request(self, turn, context): context.state["x"] = object()

class BadReport(Detector):
    name = "bad_report"
    def on_request(self, turn, context): context.note(Report(kind="x", verdict="y", mend=object()))

class Twin(Detector):
    name = "anchors"

class Clumsy(Profile):
    def read(self, call): raise KeyError
    def unwrap(self, text): return None
"""


def test_broken_plugins_are_named_and_the_loss_is_still_found(tmp_path):
    points = {name: f"extra:{name}" for name in ("Raises", "BadState", "BadReport", "Twin", "Absent", "Report")}
    env = install(tmp_path, BROKEN, detectors=points, profiles={"clumsy": "extra:Clumsy"})
    found, result = check(tmp_path, a_loss(), env)
    assert [finding["kind"] for finding in found["findings"]] == ["anchor_lost"]
    assert found["unparsed"] == []
    for name in ("detector raises", "bad_state", "bad_report", "extra:Twin", "extra:Absent", "extra:Report", "Clumsy"):
        assert result.stderr.count(name) == 1, name
    assert "Wren" not in result.stderr


OWN_API = """
import re
from anchorwatch.plugin import *

class Notes(WireFormat):
    name, paths = "notes", re.compile("/notes$")
    def fits(self, fields): return "brief" in fields
    def call(self, path, fields):
        messages = history(fields, "lines", lambda line: Message(line[0], (Block("text", line[1]),)))
        return Call(api=self.name, system=[field(fields, "brief", str)], messages=messages)
    def reply(self, events): return Reply(blocks=[Block("text", e["said"]) for e in events], complete=True)

class Everything(Profile):
    def read(self, call): return Reading(harness="mine")
"""


def test_formats_and_profiles_come_before_the_built_in_ones(tmp_path):
    env = install(tmp_path, OWN_API, wire_formats={"notes": "extra:Notes"}, profiles={"mine": "extra:Everything"})
    notes = exchange({"brief": WREN, "lines": [["user", "Hello"]]}, {"said": "Hi"}, url="https://example.org/notes")
    found, _ = check(tmp_path, notes + Chat(claude_code(WREN), session="s").say().events, env)
    assert [session["harness"] for session in found["sessions"]] == ["mine", "mine"]


@pytest.mark.slow
def test_a_plugin_that_cannot_load_stops_no_traffic_and_doctor_names_it(tmp_path):
    env = install(tmp_path, "raise SystemExit('no licence')", wire_formats={"bad": "extra:Format"})
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
    with ScriptedModel(tls=False) as model, serving(tmp_path / "data", "--audit-host", "127.0.0.1", env=env) as serve:
        with serve.client() as client:
            client.post(f"{model.url}/v1/messages", json=body).raise_for_status()
        assert serve.wait_until_idle(1)["recorded"] == 1
        report = json.loads(spawn("doctor", "--json", "--data-dir", serve.data_dir, env=env).stdout)
    assert ["extra:Format" in f["message"] for f in report["faults"] if f["name"] == "plugin_failed"] == [True]
    assert "plugin_failed" in explained(report["faults"])


@pytest.mark.parametrize(
    ("group", "load"), [("detectors", detectors), ("wire_formats", wire.formats), ("profiles", harnesses.profiles)]
)
def test_the_built_in_ones_use_the_same_door_in_a_fixed_order(group, load):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"][f"anchorwatch.{group}"]
    assert {f"{type(one).__module__}:{type(one).__name__}" for one in load()} == set(declared.values())
    assert len({one.priority for one in load()}) == len(declared)


def test_the_docs_name_the_whole_public_surface():
    assert [name for name in plugin.__all__ if f"`{name}`" not in PAGE] == []
