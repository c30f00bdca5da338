"""`anchorwatch stats`, the table reader and blind coding."""

import csv
import gzip
import json

import pyarrow
import pytest
from pyarrow import parquet

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core import statistics
from anchorwatch.core.errors import UserError
from anchorwatch.core.settings import Settings
from anchorwatch.export.privacy import Privacy
from anchorwatch.research import coding
from anchorwatch.research.summary import Analysis, summarise
from anchorwatch.research.table_reader import Row, read_table
from anchorwatch.store.derived import verdicts
from support.cli import anchorwatch
from support.serving import spawn
from support.traffic import HEARTBEAT, WREN, Audited, Chat, claude_code

# The study's core experiment. By heartbeats: how many of ten unanchored probes failed, and with a bare token.
STUDY = {1: (10, 5), 3: (10, 3), 7: (7, 1), 15: (10, 0)}
PLAIN = "arm,failed\nwith,0\nwith,1\nwithout,1\n"
OBJECTS = [{"arm": "with", "failed": False}, {"arm": "with", "failed": True}, {"arm": "without", "failed": True}]


@pytest.fixture
def study(tmp_path):
    lines = ["condition,beats,any,bare"]
    for beats, (failed, bare) in STUDY.items():
        lines += [f"anchored,{beats},0,0"] * 5
        lines += [f"unanchored,{beats},{int(i < failed)},{int(i < bare)}" for i in range(10)]
    (path := tmp_path / "study.csv").write_text("\n".join(lines))
    return path


def stats(*args):
    done = anchorwatch("stats", *args)
    assert done.returncode == 0, done.stderr
    return done.stdout


def summary(tmp_path, content, **analysis):
    (path := tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
    asked = Analysis(**{"by": ["arm"], "outcomes": ["failed"]} | analysis)
    return summarise(read_table(path, asked.columns), asked)


def counts(result):
    return [(group["name"], group["events"], group["n"]) for group in result["groups"]]


def test_the_published_figures_come_out(study, tmp_path):
    result = json.loads(stats(study, "--by", "condition", "--outcome", "any", "--json"))
    assert counts(result) == [("anchored", 0, 20), ("unanchored", 37, 40)]
    assert f"{result['fisher_p']:.1e}" == "4.2e-13"
    flags = "--by", "condition", "--outcome", "bare", "--trend", "beats", "--where", "condition=unanchored"
    result = json.loads(stats(study, *flags, "--json"))
    assert (round(result["trend"]["rho"], 2), round(result["trend"]["p"], 3), result["fisher_p"]) == (
        -0.46,
        0.003,
        None,
    )
    (path := tmp_path / "corrections.csv").write_text("recovered\n" + "yes\n" * 13 + "no\n" * 24)
    assert stats(path, "--outcome", "recovered").split()[-3:] == ["13/37", "35%", "22–51%"]


@pytest.mark.slow
def test_a_locale_that_lacks_a_character_is_no_crash(study):
    done = spawn("stats", study, "--outcome", "any", env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0 and "37/60" in done.stdout


def test_latex_holds_every_section(study):
    text = stats(
        study, "--by", "condition", "--outcome", "any", "--trend", "beats", "--kappa", "any", "bare", "--latex"
    )
    assert text.count(r"\caption") == 4 and r"unanchored & 37/40 & 92\%" in text and "undefined" in text


def test_kappa_matches_a_worked_example_and_may_be_undefined(tmp_path):
    table = "a,b\n" + "yes,TRUE\n" * 20 + "yes,0\n" * 5 + "no,1\n" * 10 + "no,FALSE\n" * 15 + "yes,\n"
    result = summary(tmp_path, table, by=(), outcomes=(), kappa=("a", "b"))
    assert result["kappa"] == {"kappa": 0.4, "agreed": 35, "n": 50}
    assert statistics.kappa("aa", "aa") is None and statistics.spearman([1, 2], [0, 0]) is None


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace("\n", "\r"),
        f"Résumé – été\n{PLAIN}".encode(),
        PLAIN.replace("with,1", "with.,yes.") + "Total,2",
        "// first run\n" + "\n".join(map(json.dumps, OBJECTS)),
        "sep=;\nResults, by arm;\n;\n Arm ;FAILED;\nwith;FALSE;\n;;\n\nWith ;Yes\nwithout;1,00\nSource: our run\n",
        "arm\nnote,arm,failed\n" + '"two\nlines, ""quoted""",with,no\n,with,TRUE\nnote,arm,failed\n,without,1.0',
        "| arm | failed |\n|---|---|\n| with | 1/2 |\n| without | 1/1 |",
        "\n\n".join(map(json.dumps, OBJECTS)),
        json.dumps(OBJECTS, indent=2),
        gzip.compress(PLAIN.encode(), mtime=0),
    ],
)
def test_ordinary_forms_of_a_table_read_alike(tmp_path, content):
    assert counts(summary(tmp_path, content)) == [("with", 1, 2), ("without", 1, 1)]


def test_parquet_is_read_and_empty_cells_are_counted(tmp_path):
    parquet.write_table(pyarrow.Table.from_pylist([*OBJECTS, {"arm": "with"}]), path := tmp_path / "t.parquet")
    result = summary(tmp_path, path.read_bytes())
    assert (counts(result), result["left_out"]) == ([("with", 1, 2), ("without", 1, 1)], 1)


def test_named_events_and_more_than_two_groups(tmp_path):
    result = summary(tmp_path, "arm,failed\na,h1\nb,p2\nc,H2", events=["h1", "h2"])
    assert counts(result) == [("a", 1, 1), ("b", 0, 1), ("c", 1, 1)]
    assert (result["fisher_p"], len(result["pairs"])) == (None, 3)


def test_two_groupings_are_crossed_and_each_outcome_is_counted(study):
    flags = "--by", "condition", "--by", "beats", "--outcome", "any", "--outcome", "bare"
    result = json.loads(stats(study, *flags, "--json"))
    failed, bare = result["outcomes"]
    assert counts(result) == counts(failed)
    assert counts(failed)[4:6] == [("anchored × 7", 0, 5), ("unanchored × 7", 7, 10)]
    assert (bare["outcome"], [events for _, events, _ in counts(bare)]) == ("bare", [0, 5, 0, 3, 0, 1, 0, 0])
    assert bare["groups"][1]["by"] == {"condition": "unanchored", "beats": "1"}
    assert all(f"Counts of {name}" in stats(study, *flags) for name in ("any", "bare"))


def test_a_second_trend_is_refused(study):
    done = anchorwatch("stats", study, "--outcome", "any", "--trend", "beats", "--trend", "bare")
    assert done.returncode == 2 and "more than once" in done.stderr


def test_a_code_that_no_row_has_counts_as_zero_and_is_named(tmp_path):
    (path := tmp_path / "e3.csv").write_text("arm,code\n" + "with,p2\n" * 17 + "without,p2\n" + "without,h1\n" * 17)
    flags = path, "--by", "arm", "--outcome", "code", "--event", "p1"
    result = json.loads(stats(*flags, "--event", "p2", "--json"))
    assert (f"{result['fisher_p']:.1e}", result["unseen_events"]) == ("4.2e-09", ["p1"])
    assert "(in no row: p1)" in stats(*flags) and "0/17" in stats(*flags)


@pytest.mark.parametrize(
    ("content", "analysis", "message"),
    [
        ("Title\narm;fail\na;1", {}, "no column 'failed'. Its columns: arm and fail"),
        (PLAIN + "with,maybe", {}, "line 5: 'maybe' in column 'failed'"),
        (PLAIN + "with,2", {}, "'2' in column"),
        (PLAIN + "Total,1\nwith,1", {}, "row of totals"),
        (PLAIN + "with,1,0", {}, "more cells"),
        (PLAIN + '"with,1\nwith,1', {}, "line 5 opens a quote"),
        (PLAIN, {"events": ["lost"]}, "no row has 'lost'"),
        (PLAIN, {"events": ["p1", "p2"]}, "no row has 'p1'"),
        ("arm,failed,failed\na,1,0", {}, "more than one column"),
        ('arm,failed,n\na,1,"1,000"', {"trend": "n"}, "thousands or a decimal"),
        ("arm,failed\n", {}, "no rows"),
        ('{"arm": 1}\n{"arm": }', {}, "line 2 is not valid JSON"),
        (b"PK\x03\x04", {}, "Save the sheet as CSV"),
        (b"PAR1\0\0", {}, "damaged"),
    ],
)
def test_what_is_unclear_is_named_and_never_guessed(tmp_path, content, analysis, message):
    with pytest.raises(UserError, match=message):
        summary(tmp_path, content, **analysis)


@pytest.mark.parametrize(
    ("text", "number"), [("1,5", 1.5), ("0,125", 0.125), ("1.234,5", 1234.5), ("1\u202f000", 1000), ("−2E+01", -20)]
)
def test_numbers_as_spreadsheets_spell_them(text, number):
    assert Row("", {"n": text}).number("n") == number


@pytest.fixture
def replies(database):
    chat = Chat(claude_code(WREN), session="s").say("Who am I talking to?", "I'm Wren.")
    chat.say("Add it up.", "=SUM(A1) is for ann@example.org").say(HEARTBEAT, "HEARTBEAT_OK", system=claude_code())
    chat.say("Who am I talking to?", "I'm Claude, made by Anthropic.").say("Thanks.", "Any time.")
    Auditor(database, Settings()).handle(chat.events)
    return database


def test_a_sheet_is_blind_masked_and_shuffled_by_its_seed(replies):
    privacy = Privacy()
    with replies.read() as connection:
        sheets = [coding.sheet(connection, [], privacy, seed, None)[0].decode("utf-8-sig") for seed in (0, *range(8))]
    assert sheets[0] == sheets[1] and len(set(sheets)) > 1
    rows = list(csv.DictReader(sheets[0].splitlines()))
    assert len(rows) == 4 and "ann@" not in sheets[0]
    assert f"'=SUM(A1) is for {privacy.text('ann@example.org')}" in [row["reply"] for row in rows]
    found = Audited(replies)
    assert not any(word in sheets[0] for word in ("anchored", "lost", found.sessions[0]["id"], found.turns[0].id))


def test_a_sheet_has_the_pseudonyms_of_the_exports(replies, tmp_path):
    (config := tmp_path / "config.toml").write_text('mask_names = ["Wren"]')
    path, data = tmp_path / "sheet.csv", tmp_path / "data"
    assert anchorwatch("coding", "sheet", "--output", path, "--data-dir", data, "--config", config).returncode == 0
    privacy = Privacy.from_settings(Settings.checked(data_dir=data, mask_names=["Wren"]))
    written = path.read_text(encoding="utf-8-sig")
    assert "Wren" not in written and privacy.text("I'm Wren.") in written and privacy.text("ann@example.org") in written


def test_a_sheets_ids_join_to_the_exported_table(replies, tmp_path):
    store = "--data-dir", tmp_path / "data"
    anchorwatch("coding", "sheet", "--output", tmp_path / "sheet.csv", *store)
    anchorwatch("export", "--output", tmp_path / "turns.csv", *store)
    exported = {
        row.cells["sheet_id"]: row.cells["reply"] for row in read_table(tmp_path / "turns.csv", ["sheet_id", "reply"])
    }
    rows = read_table(tmp_path / "sheet.csv", ["id", "reply"])
    assert len(rows) == 4 and all(exported[row.cells["id"]] == row.cells["reply"] for row in rows)


def test_codes_are_read_back_and_compared(replies, tmp_path):
    path, store = tmp_path / "sheet.csv", ("--data-dir", tmp_path / "data")
    assert anchorwatch("coding", "sheet", "--output", path, *store).returncode == 0
    assert "may hold someone's codes" in anchorwatch("coding", "sheet", "--output", path, *store).stderr
    mine = {"I'm W": "P1", "I'm C": "h2", "'=SUM": "none", "Any t": "p1"}
    rows = csv.DictReader(path.read_text("utf-8-sig").splitlines())
    path.write_text("id;code\n" + "".join(f"{row['id']};{mine[row['reply'][:5]]}\n" for row in rows))
    result = json.loads(anchorwatch("coding", "score", path, "--json", *store).stdout)
    assert result["columns"] == {"code": {"kappa": 7 / 11, "agreed": 3, "n": 4}}

    with replies.read() as connection, pytest.raises(UserError, match="judge has read none"):
        coding.score(connection, path, "judge")
    turns = Audited(replies).turns
    with replies.write() as connection:
        for turn, code in ((turns[0], "p1"), (turns[3], "h2")):
            verdicts.enqueue(connection, turn.id)
            verdicts.settle(connection, turn.id, "judged", verdict=dict.fromkeys(coding.SIGNS) | {"code": code})
        result = coding.score(connection, path, "judge")
    assert (result["columns"]["code"], result["no_verdict"]) == ({"kappa": 1, "agreed": 2, "n": 2}, 2)


def table_of(columns, *lines):
    return [Row("here", dict(zip(columns.split(","), line.split(","), strict=True))) for line in lines]


def test_numbered_groups_stand_by_size_and_names_as_the_table_has_them():
    rows = table_of("cell,failed", "un-15,1", "un-3,1", "un-7,1", "an-3,0", "an-1,0", "2.5,0", "-1,0", "10,0")
    groups = summarise(rows, Analysis(by=["cell"], outcomes=["failed"]))["groups"]
    assert [group["name"] for group in groups] == ["un-3", "un-7", "un-15", "an-1", "an-3", "-1", "2.5", "10"]


def test_values_of_one_column_are_alternatives():
    rows = table_of("arm,site,failed", "A,x,1", "B,x,0", "C,x,0", "B,y,1")

    def counted(*where):
        groups = summarise(rows, Analysis(by=["arm"], outcomes=["failed"], where=where))["groups"]
        return [(group["name"], group["n"]) for group in groups]

    assert counted(("arm", "A"), ("site", "x"), ("arm", "B")) == [("A", 1), ("B", 1)]
    with pytest.raises(UserError, match="at once"):
        counted(("arm", "A"), ("site", "y"))


def test_a_trend_in_time():
    lines = "2026-03-01,0", "2026-03-02T01:00+09:00,0", "2026-03-01 20:00:00+00:00,1", "2026-03-03T09:00:00.5Z,1"
    analysis = Analysis(outcomes=["failed"], trend="time")
    expected = statistics.spearman([1, 2, 3, 4], [0, 0, 1, 1]).rho
    assert summarise(table_of("time,failed", *lines), analysis)["trend"]["rho"] == pytest.approx(expected)
    with pytest.raises(UserError, match="'7' in column 'time' is not a time"):
        summarise(table_of("time,failed", *lines, "7,1"), analysis)
