import pytest

from anchorwatch.core.errors import UserError
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.rules.edits import Edit, edited
from anchorwatch.rules.rounds import Rounds
from anchorwatch.rules.split import split_rules
from support.cli import anchorwatch

FILE = """---
globs: x
---
# Build
- Run `make test`
  before a commit.
  - Twice on Fridays.
- Never commit secrets.

<!-- a note -->
## Release
Tag it like this:

```sh
# not a heading

git tag v1
```
"""
TEST, SECRETS, RELEASE = split_rules(FILE)
EDITS = [
    Edit(action="rewrite", rule=TEST.id, old=TEST.text, new="Run `make check`."),
    Edit(action="add", new="Use tabs.", heading="Build"),
    Edit(action="move", rule=RELEASE.id, old=RELEASE.text, new="How to release", skill="../../Release"),
]


def test_rules_have_lines_headings_and_ids_that_survive_moving():
    found = [(rule.line, rule.last_line, rule.heading, rule.is_safety) for rule in (TEST, SECRETS, RELEASE)]
    assert found == [(5, 7, "Build", False), (8, 8, "Build", True), (12, 18, "Release", False)]
    assert [rule.id for rule in split_rules("1. **Never** commit\n   secrets\n* never commit secrets")] == [
        SECRETS.id,
        f"{SECRETS.id}-2",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_rest_of_the_file_stays_byte_for_byte(encoding, newline):
    after = FILE.replace(TEST.text, "- Run `make check`.").replace("secrets.\n", "secrets.\n- Use tabs.\n")
    before, after = (text.replace("\n", newline).encode(encoding) for text in (FILE, after))
    assert edited(before, EDITS[:2]) == after


@pytest.mark.parametrize("original", [f"{FILE}Café".encode("cp1252"), f"\ufeff{FILE}".encode("utf-16-be")])
def test_a_file_is_never_written_in_another_encoding(original):
    with pytest.raises(UserError, match="Save it as UTF-8"):
        edited(original, EDITS[:2])


@pytest.fixture
def rounds(tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo" / "AGENTS.md").write_text(FILE)
    made = Rounds(DataDir(tmp_path / "data"), tmp_path / "repo")
    made.stage("AGENTS.md", FILE.encode(), EDITS)
    return made


def test_apply_takes_answers_remembers_refusals_and_rolls_back(rounds, tmp_path):
    where = rounds.repository, "--data-dir", tmp_path / "data"
    assert anchorwatch("rules", "apply", *where, input="n\ny\ny\n").returncode == 0
    assert "git tag v1" in (rounds.repository / ".agents/skills/release/SKILL.md").read_text()
    assert "git tag" not in (rounds.repository / "AGENTS.md").read_text()
    assert rounds.refused() == {EDITS[0].id}
    assert anchorwatch("rules", "rollback", *where).returncode == 0
    assert [(path.name, path.read_text()) for path in rounds.repository.iterdir()] == [("AGENTS.md", FILE)]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("{0} yes\n{1} no\n{2} no", 0),
        ('{{"{0}": true, "{1}": false, "{2}": false}}', 0),
        ("{0} yes", 2),
        ("{0};maybe\n{1};no\n{2};no", 2),
    ],
)
def test_a_file_of_decisions_must_decide_every_edit(rounds, tmp_path, text, status):
    (tmp_path / "decisions").write_text(text.format(*(edit.id for edit in EDITS)), "utf-16")
    done = anchorwatch(
        "rules", "apply", rounds.repository, "--data-dir", tmp_path / "data", "--decisions", tmp_path / "decisions"
    )
    assert (done.returncode, "make check" in (rounds.repository / "AGENTS.md").read_text()) == (status, status == 0)


def test_a_file_that_has_changed_is_not_overwritten(rounds):
    path = rounds.repository / "AGENTS.md"
    path.write_text(FILE + "More.\n")
    with pytest.raises(UserError, match="has changed since the edits"):
        rounds.apply([EDITS[0].id])
    path.write_text(FILE)
    rounds.apply([EDITS[0].id])
    path.write_text("Rewritten by hand.\n")
    with pytest.raises(UserError, match="has changed since round 1"):
        rounds.roll_back()


def test_a_link_cannot_lead_a_write_out_of_the_repository(rounds, tmp_path):
    (tmp_path / "outside").mkdir()
    (rounds.repository / ".agents").symlink_to(tmp_path / "outside")
    with pytest.raises(UserError, match="outside"):
        rounds.apply([edit.id for edit in EDITS])
    assert ([*(tmp_path / "outside").iterdir()], (rounds.repository / "AGENTS.md").read_text()) == ([], FILE)
