"""The manual names everything that the product offers."""

import re
from importlib.metadata import version
from pathlib import Path

import pytest
import typer

from anchorwatch.cli.main import application
from anchorwatch.core.records.finding import SEVERITIES
from anchorwatch.core.settings import Settings
from anchorwatch.core.settings.tables import Table
from anchorwatch.dashboard.app import create_app
from support.cli import anchorwatch
from support.serving import spawn

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def commands(command=None, path=()):
    command = command or typer.main.get_command(application())
    if not hasattr(command, "commands"):
        yield " ".join(path), command
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, (*path, name))


def tables(base=Table):
    return [table for child in base.__subclasses__() for table in (child, *tables(child))]


def test_every_command_is_listed():
    assert [name for name, _ in commands() if f"`{name}" not in page("commands.md")] == []


def test_every_setting_is_listed():
    ours = [table for table in tables() if table.__module__ == Settings.__module__ and table is not Settings]
    text = "\n".join(path.read_text("utf-8") for path in PAGES)
    assert [name for name in Settings.names() if not re.search(rf"`\[*{name}\]*`", page("settings.md"))] == []
    assert [
        name for table in ours for name in table.names() if not re.search(rf"`{name}\b|^{name} =", text, re.M)
    ] == []


def test_every_kind_of_finding_is_listed():
    assert [kind for kind in SEVERITIES if f"`{kind}`" not in page("findings.md")] == []


def test_every_route_of_the_api_is_listed():
    routes = [
        f"`{method.upper()} {path}`"
        for path, methods in create_app(Settings.checked(dashboard_token="sesame")).openapi()["paths"].items()
        for method in methods
    ]
    assert [route for route in routes if route not in page("api.md")] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, _, fragment in (
        link.partition("#") for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", path.read_text("utf-8"))
    ):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.+)", linked.read_text("utf-8"), re.M) if fragment else []
        assert not fragment or fragment in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_readme_links_every_page():
    assert [path.name for path in PAGES[1:] if f"(docs/{path.name}" not in PAGES[0].read_text("utf-8")] == []


def test_help_is_grouped_has_examples_and_respects_no_color():
    done = spawn("--help", env={"NO_COLOR": "1"})
    assert all(word in done.stdout for word in ("Watch", "Examples", "--install-completion"))
    assert "\x1b" not in done.stdout


@pytest.mark.slow
def test_no_switch_seems_to_take_a_value():
    assert [name for name in ("", *dict(commands())) if "<bool>" in anchorwatch(*name.split(), "--help").stdout] == []


def test_the_version():
    done = anchorwatch("--version")
    assert (done.returncode, done.stdout) == (0, f"anchorwatch {version('anchorwatch')}\n")


def test_the_shell_completes_commands():
    asked = {"_ANCHORWATCH_COMPLETE": "complete_bash", "COMP_WORDS": "anchorwatch fin", "COMP_CWORD": "1"}
    assert anchorwatch(env=asked).stdout.split() == ["findings"]
