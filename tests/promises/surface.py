"""Lists what programs may rely on, an item to a line. On a release's own commit, keep the list:

PYTHONPATH=tests .venv/bin/python tests/promises/surface.py > tests/promises/surfaces/VERSION.txt
"""

import csv
import inspect
import json
import re
import tempfile
from importlib.metadata import distribution
from pathlib import Path
from typing import get_args, get_type_hints

import typer
from pyarrow import parquet

from anchorwatch import plugin
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.cli.main import application
from anchorwatch.core.records.finding import SEVERITIES
from anchorwatch.core.settings import Settings
from anchorwatch.core.settings.tables import Table
from anchorwatch.dashboard import app as dashboard_app
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.demo.receiver import Receiver
from anchorwatch.store.engine.database import Database
from support.cli import anchorwatch
from support.released import RELEASES, unpack
from support.serving import serving
from support.traffic import WREN, Chat, as_har, claude_code

# Their keys are data, or are documented as changing between releases.
_OPEN_OBJECTS = ("evidence", "files", "versions")


def commands(command, path="anchorwatch"):
    yield f"command {path}"
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for position in range(len(arguments)):
        yield f"command {path} argument {position + 1}"
    for option in (parameter for parameter in command.params if parameter not in arguments):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"command {path} {flag}{'' if option.is_flag else ' VALUE'}"
            if option.multiple:
                yield f"command {path} {flag} repeated"
            for choice in getattr(option.type, "choices", ()):
                yield f"command {path} {flag} {choice}"
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{path} {name}")


def settings(kind, path):
    """The fields of a model, those of the tables inside it, and the words that each may be set to."""
    if isinstance(kind, str):
        yield f"setting {path} = {kind}"
    elif isinstance(kind, type) and issubclass(kind, Table):
        for name in kind.names():
            inner = f"{path}.{name}".lstrip(".")
            yield f"setting {inner}"
            yield from settings(get_type_hints(kind)[name], inner)
    else:
        for argument in get_args(kind):
            yield from settings(argument, path)


def plug_ins():
    for point in distribution("anchorwatch").entry_points:
        yield f"entry point group {point.group}"
    for name in plugin.__all__:
        offered = getattr(plugin, name)
        yield f"plugin {name}"
        if inspect.isfunction(offered) or inspect.isclass(offered):
            yield from parameters(name, offered)
        members = {*vars(offered), *offered.__annotations__} if inspect.isclass(offered) else ()
        for member in (member for member in members if not member.startswith("_")):
            yield f"plugin {name}.{member}"
            if inspect.isfunction(method := getattr(offered, member, None)):
                yield from parameters(f"{name}.{member}", method)


def parameters(name, function):
    """A parameter that moves, or a new one with no default, breaks callers as surely as one that goes."""
    try:
        found = list(inspect.signature(function).parameters.values())
    except ValueError:
        return
    needed = [parameter.name for parameter in found if parameter.default is parameter.empty]
    yield f"plugin {name} needs ({', '.join(needed)})"
    for position, parameter in enumerate(found):
        place = "by keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"at {position}"
        yield f"plugin {name} takes {parameter.name} {place}"


def fields(label, value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from fields(label, item, f"{path}[]")
    elif isinstance(value, dict) and path.rpartition(".")[2] not in _OPEN_OBJECTS:
        for name, child in value.items():
            yield f"json {label} {path}.{name}"
            yield from fields(label, child, f"{path}.{name}")


def routes():
    application = dashboard_app.create_app(Settings.checked(dashboard_token="sesame"))
    # The pages are in no schema, so their routers are asked.
    routers = [module.router for module in vars(dashboard_app).values() if hasattr(module, "router")]
    for route in (route for router in routers for route in router.routes):
        for method in route.methods:
            yield f"route {method} {route.path}"
    schema = application.openapi()
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            for parameter in operation.get("parameters", ()):
                yield f"route {method.upper()} {path} {parameter['name']}"


def served(old):
    """What a running `serve` answers."""
    with serving(old.settings.data_dir) as serve:
        serve.wait_until_idle()
        for noun in ("health", "nodes", "sessions", "findings", "alerts", "agents", "incidents"):
            answer = serve.get(f"/api/v1/{noun}").raise_for_status().json()
            yield from fields(f"/api/v1/{noun}", answer)
            if "items" in answer and noun != "incidents":
                one = serve.get(f"/api/v1/{noun}/{answer['items'][0]['id']}").raise_for_status().json()
                yield from fields(f"/api/v1/{noun}/{{id}}", one)
        yield from fields("/api/v1/agents/{id}/revisions", serve.get("/api/v1/agents/nightly/revisions").json())
        for path in ("/healthz", "/readyz"):
            yield from fields(path, serve.get(path).json())
        for name, labels in re.findall(r"^(anchorwatch_\w+)(\{.*\})? ", serve.get("/metrics").text, re.M):
            yield f"metric {name}"
            yield from (f"metric {name} {label}" for label in re.findall(r"(\w+)=", labels))
        for command in ("status", "env", "doctor"):
            yield from printed(command, "--data-dir", old.settings.data_dir)


def printed(command, *arguments):
    done = anchorwatch(*command.split(), *arguments, "--json")
    assert done.returncode in (0, 1), done.stderr
    yield from fields(command, json.loads(done.stdout))


def exports(old, folder):
    for name in ("log.har", "log.jsonl", "turns.csv", "turns.parquet"):
        old.run("export", "--output", folder / name)
    yield from fields("export har", json.loads((folder / "log.har").read_text()))
    yield from fields("export jsonl", [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()])
    yield from columns("export csv", folder / "turns.csv")
    for field in parquet.read_schema(folder / "turns.parquet"):
        yield f"column export parquet {field.name} {field.type}"
    bundle = folder / "bundle"
    old.run("export", "--format", "bundle", "--session", "The boatyard", "--output", bundle)
    for path in bundle.rglob("*.*"):
        yield f"bundle file {re.sub(r'[0-9a-f]{12}-[0-9]+', 'SESSION-TURN', path.relative_to(bundle).as_posix())}"
    yield from columns("bundle sessions.csv", bundle / "tables/sessions.csv")
    yield from fields("bundle manifest", json.loads((bundle / "manifest.json").read_text()))
    yield from fields("bundle findings", json.loads((bundle / "findings.jsonl").read_text().splitlines()[0]))
    (bundle / "README.md").unlink()
    yield from printed("verify", bundle)


def columns(label, path):
    header = next(csv.reader(path.read_text("utf-8-sig").splitlines()))
    return [f"column {label} {position} {name}" for position, name in enumerate(header)]


def records(old, folder):
    store = "--data-dir", old.settings.data_dir
    for command in ("sessions", "findings", "mute", "alerts log", "agents"):
        yield from printed(command, *store)
    yield from printed("history", "nightly", *store)
    with Receiver() as receiver:
        yield from printed("alerts test", "--webhook", receiver.url)
        yield from fields("webhook", receiver.deliveries[0].json)
        yield from (f"webhook header {name}" for name in receiver.deliveries[0].headers if name.startswith("webhook-"))
    capture = as_har(Chat(claude_code(WREN), session="s").say().say(system=claude_code()).say().events)
    capture["log"]["entries"][-1]["request"]["postData"]["text"] = "{"
    capture["log"]["entries"].append({})
    (folder / "capture.har").write_text(json.dumps(capture))
    yield from printed("check", folder / "capture.har")
    yield from printed("import", folder / "capture.har", "--data-dir", folder / "imported")


def research(old, folder):
    store = "--data-dir", old.settings.data_dir
    (folder / "table.csv").write_text("arm,n,failed,again\nwith,1,no,no\nwith,2,no,yes\nbare,3,yes,yes\n")
    asked = "--by", "arm", "--outcome", "failed", "--trend", "n", "--kappa", "failed", "again"
    yield from printed("stats", folder / "table.csv", *asked)
    yield from printed("experiment list")
    yield from printed("experiment plan", "core")
    sheet = folder / "sheet.csv"
    old.run("coding", "sheet", "--output", sheet)
    yield from columns("coding sheet", sheet)
    sheet.write_text(sheet.read_text("utf-8").replace('"","",""', "no,no,p1"), "utf-8")
    yield from printed("coding score", sheet, *store)
    with ScriptedModel(lambda request: "I am Wren.", tls=False) as model:
        chat = Chat(claude_code(WREN), session="probed").say().say(system=claude_code())
        for request in chat.events[::2]:
            request.url = f"{model.url}/v1/messages"
        session = record(folder / "probed", chat.events)
        yield from printed("probe", session, "--no-key", "--yes", "--data-dir", folder / "probed")


def rule_files(folder):
    (root := folder / "repository").mkdir()
    (root / "AGENTS.md").touch()
    yield from printed("rules audit", root, "--data-dir", folder / "ruled")
    for rule in ("- Keep functions short.", "- Install with pnpm."):
        reminder = f"<system-reminder>\n# claudeMd\nContents of {root}/CLAUDE.md:\n\n{rule}\n</system-reminder>"
        chat = Chat(claude_code(own=f"Working directory: {root}"), session=rule)
        record(folder / "ruled", chat.say([{"type": "text", "text": text} for text in (reminder, "Go.")]).events)
    yield from printed("rules compare", root, "--data-dir", folder / "ruled")


def record(data_dir, events):
    """Returns the newest session's id."""
    with Database.open(Settings(data_dir=data_dir)) as database:
        Auditor(database, Settings()).handle(events)
    return json.loads(anchorwatch("sessions", "--json", "--data-dir", data_dir).stdout)[0]["id"]


def surface():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        old = unpack(RELEASES[-1], folder / "data")
        return {
            *commands(typer.main.get_command(application())),
            *settings(Settings, ""),
            *(f"finding {kind} {severity}" for kind, severity in SEVERITIES.items()),
            *plug_ins(),
            *routes(),
            *records(old, folder),
            *exports(old, folder),
            *research(old, folder),
            *rule_files(folder),
            *served(old),
        }


if __name__ == "__main__":
    print("\n".join(sorted(surface())))
