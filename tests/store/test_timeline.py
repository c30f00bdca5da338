"""What a timeline folds, and what a diff shows."""

import pytest
from sqlalchemy import select

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.records.turn import Part
from anchorwatch.core.settings import Settings
from anchorwatch.core.texts.diff import Section, diff_prompts
from anchorwatch.store import tables
from anchorwatch.store.reading import views
from anchorwatch.store.reading.timeline import state_runs, timeline
from support.traffic import WREN, Chat, openclaw

pytestmark = pytest.mark.both_databases

WHOLE = openclaw({"SOUL.md": WREN})
GONE = openclaw({"SOUL.md": "[MISSING] Expected at: /home/op/workspace/SOUL.md"})


def stored(database, prompts, length=0):
    """Audit a turn for each prompt, then repeat the last turn's row until the session has `length` turns."""
    chat = Chat()
    for prompt in prompts:
        chat.say(system=prompt)
    Auditor(database, Settings()).handle(chat.events)
    with database.write() as connection:
        if length > len(prompts):
            last = connection.execute(select(tables.turns).where(tables.turns.c.number == len(prompts))).one()._asdict()
            more = [last | {"id": f"copy{n}", "number": n} for n in range(len(prompts) + 1, length + 1)]
            connection.execute(tables.turns.insert(), more)
            connection.execute(tables.sessions.update().values(turns=length))
        [session] = views.list_sessions(connection).items
    return session


def pictures(database, session):
    """The columns of each picture, the oldest picture first."""
    with database.read() as connection:
        drawn = [timeline(connection, session)]
        while drawn[0].earlier:
            drawn.insert(0, timeline(connection, session, drawn[0].earlier))
    return [picture.columns for picture in drawn]


def covered(columns):
    """The numbers of the turns that the columns stand for."""
    return [c.turn.number + step for c in columns for step in (range(1, c.folded + 1) if c.folded else [0])]


@pytest.mark.parametrize(("length", "shown"), [(2, 2), (3, 3), (32, 32), (33, 3), (5000, 3)])
def test_a_quiet_session_folds_once_it_is_long(database, length, shown):
    [columns] = pictures(database, stored(database, [WHOLE] * 2, length))
    assert covered(columns) == list(range(1, length + 1))
    assert sum(not column.folded for column in columns) == shown


@pytest.mark.parametrize("gap", [1, 4, 5])
@pytest.mark.slow
def test_an_incident_is_shown_with_the_turns_around_it(database, gap):
    session = stored(database, [WHOLE] * 9 + [GONE] * gap + [WHOLE] * 3, 3000)
    [columns] = pictures(database, session)
    states = {column.turn.number: column.turn.state for column in columns if not column.folded}
    assert [states[number] for number in (9, 10, 9 + gap, 10 + gap)] == ["anchored", "lost", "lost", "anchored"]
    assert covered(columns) == list(range(1, 3001))
    assert len(columns) < 20 and all(column.folded != 1 for column in columns)
    with database.read() as connection:
        runs = state_runs(connection, [session])
    assert runs == {session["id"]: [("anchored", 9), ("lost", gap), ("anchored", 2991 - gap)]}


@pytest.mark.slow
def test_no_finding_is_folded_away_when_one_picture_cannot_hold_them_all(database):
    session = stored(database, [WHOLE, GONE] * 55 + [WHOLE] * 3, 2000)
    drawn = pictures(database, session)
    columns = [column for picture in drawn for column in picture]
    with database.read() as connection:
        findings = views.list_findings(connection).items
    marked = [(column.turn.number, kind) for column in columns if not column.folded for kind, _ in column.findings]
    assert len(drawn) > 1 and len(findings) > 100
    assert sorted(marked) == sorted((finding["turn"], finding["kind"]) for finding in findings)
    assert covered(columns) == list(range(1, 2001))


def test_a_leak_in_a_quiet_run_is_not_folded_away(database):
    chat = Chat(WHOLE)
    for number in range(1, 41):
        chat.say(reply="HEARTBEAT_OK" if number == 20 else None)
    Auditor(database, Settings()).handle(chat.events)
    [columns] = pictures(database, stored(database, []))
    assert any(column.folded for column in columns)
    assert [(c.turn.number, kind) for c in columns for kind, _ in c.findings] == [(20, "token_leak")]


def soul(text):
    return Part(name="SOUL.md", text=text, owner="operator", slot="file:SOUL.md")


def lines(before, after):
    return list(Section("SOUL.md", "operator", before, after).lines())


def test_a_diff_goes_by_section_with_the_operators_text_first():
    before = [Part(name="Own", text="# Tools\nRead.\n# Tone\nPlain.\n"), soul(WREN)]
    after = [Part(name="Own", text="# Tools\nRead, write.\n# Tone\nPlain.\n# Safety\nAsk.")]
    found = [(section.name, section.change) for section in diff_prompts(before, after)]
    assert found == [("SOUL.md", "removed"), ("Own: Tools", "changed"), ("Own: Safety", "added")]


def test_parts_that_only_moved_are_no_change():
    parts = [Part(name="Own", text="# Tools\nRead."), soul(WREN)]
    assert diff_prompts(parts, parts[::-1]) == []


@pytest.mark.parametrize(
    ("before", "after", "marked"),
    [
        ("Keep to three sentences.", "Keep to five sentences.", [["three"], ["five"]]),
        ("请用中文回答每个问题", "请用英文回答每个问题", [["中"], ["英"]]),
        ("Keep to three sentences.", "Bill in GBP only!", [[], []]),
    ],
)
def test_changed_words_are_marked_in_lines_that_are_alike(before, after, marked):
    found = lines(before, after)
    assert [(line.sign, line.text) for line in found] == [("-", before), ("+", after)]
    assert [[text for changed, text in line.spans if changed] for line in found] == marked


def test_unchanged_lines_fold_around_a_change():
    rules = [f"Rule {number}." for number in range(5000)]
    found = lines("\n".join(rules), "\n".join(rules[:2000] + rules[2001:]))
    assert [line.sign + line.text for line in found] == [
        "…1,998 unchanged lines",
        " Rule 1998.",
        " Rule 1999.",
        "-Rule 2000.",
        " Rule 2001.",
        " Rule 2002.",
        "…2,997 unchanged lines",
    ]
