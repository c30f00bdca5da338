import pytest

from anchorwatch.rules.edits import Edit, edited, skill_files
from anchorwatch.rules.from_audit import audit_edits
from anchorwatch.rules.gates import Gates

STEPS = "".join(f"{number}. Measure plank {number} against the drawing, and note its length.\n" for number in range(15))


def proposed(text):
    gates = Gates(text.encode(), 10, [], str)
    return gates, gates.round_of(audit_edits([], gates))


@pytest.mark.parametrize(
    ("heading", "trigger"),
    [
        ("Adding a berth", "When adding a berth"),
        ("3. Running Migrations", "When running Migrations"),
        ("🚀 How to cut a release", "When you need to cut a release"),
        ("Before you tag a release:", "Before you tag a release"),
        ("Architecture", None),
        ("Basic Example", None),
        ("Coding Standards", None),
        ("When to use", None),
        ("Adding a `<Berth theme={null}>`", None),
        ("Adding a password", None),
    ],
)
def test_only_a_heading_that_says_when_gives_a_skill(heading, trigger):
    assert [edit.new for edit in proposed(f"## {heading}\n\n{STEPS}")[1]] == ([trigger] if trigger else [])


@pytest.mark.parametrize(
    "body", ["Ask first.", f"{STEPS}\nSee [it](docs/a.md).", f"{STEPS}\n@docs/a.md", f"{STEPS}\n### Secrets\nHide."]
)
def test_a_section_stays_if_it_is_short_or_would_not_work_elsewhere(body):
    assert proposed(f"## Adding a berth\n{body}\n")[1] == []


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_section_moves_whole_and_once(newline):
    body = f"### Adding a plank\n\n{STEPS}\n```sh\n# no heading\nmake\n```\n\n### Paint\n\nTwo coats.\n"
    text = f"# Yard\n\n## Adding a berth\n\n{body}\n## Prices\n\nIn pence.\n"
    gates, (move,) = proposed(text.replace("\n", newline))
    path = ".agents/skills/adding-a-berth/SKILL.md"
    after = text.replace(body, f"- When adding a berth: see `{path}`.\n")
    assert edited(gates.original, [move]).decode() == after.replace("\n", newline)
    header = '---\nname: adding-a-berth\ndescription: "When adding a berth"\n---\n'
    assert skill_files([move]) == {path: f"{header}\n{body}".encode()}
    inner = list(gates.rules.values())[3]
    rewrite = Edit(action="rewrite", rule=inner.id, old=inner.text, new="Measure twice.")
    assert gates.round_of([move, rewrite]) == [move]
