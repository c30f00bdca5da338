import json
from dataclasses import replace

import pytest

from anchorwatch.core.datadir import DataDir
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.export.privacy import Privacy
from anchorwatch.rules.edits import Edit, Quote
from anchorwatch.rules.gates import Gates
from anchorwatch.rules.propose import distinct, read_answer, shrunk_to_fit
from anchorwatch.rules.rounds import Rounds
from anchorwatch.rules.sessions import Event, Session
from anchorwatch.rules.shrink import masker, saving
from anchorwatch.rules.split import split_rules
from support.cli import anchorwatch
from support.traffic import Chat, as_har, claude_code

RULES = "# Boatyard\n\n- Keep prices in whole pence.\n- Never print a password.\n"
PENCE, PASSWORD = (rule.id for rule in split_rules(RULES))
SAID = "No, dates are written with the year first"
KEY = "sk-ant-api03-" + "aB3x" * 12


def session(name, *events, prompts=(RULES,)):
    events = list(events) or [Event("person", SAID)]
    size = sum(len(event.text) for event in events)
    return Session(id=name, source="test", started=0, events=events, raw_size=size, prompts=prompts, tokens=0)


def gates(text=RULES, budget=5000, refused=()):
    sessions = [session("a"), session("b"), session("c", prompts=["No rules here."])]
    return Gates(
        text.encode(), budget, shrunk_to_fit(sessions, masker(Privacy().text)), masker(Privacy().text), refused
    )


def quotes(*labels, text=SAID):
    return tuple(Quote(label, text) for label in labels)


@pytest.mark.parametrize(
    ("claim", "fault"),
    [
        (Edit(action="add", new="Year first.", quotes=quotes("s1", "s2")), None),
        (Edit(action="add", new="Year first.", quotes=quotes("s1", "s1")), "two sessions"),
        (Edit(action="add", new="Year first.", heading="Safety", quotes=quotes("s1")), "two sessions"),
        (Edit(action="add", new="Year first.", quotes=quotes("s1", "s2", text="No")), "verbatim"),
        (Edit(action="add", new="Year first.", quotes=quotes("s8", "s9")), "verbatim"),
        (Edit(action="add", new="Never force-push.", quotes=quotes("s1")), None),
        (Edit(action="add", new="Keep prices in whole pence", quotes=quotes("s1", "s2")), "already"),
        (Edit(action="remove", rule=PASSWORD, quotes=quotes("s1", "s2")), "safety"),
        (Edit(action="rewrite", rule=PASSWORD, new="Be nice.", quotes=quotes("s1")), "safety"),
        (Edit(action="remove", rule="r0", quotes=quotes("s1")), "no such rule"),
        (Edit(action="rewrite", rule=PENCE, new="Pence only.", quotes=quotes("s1")), None),
        (Edit(action="rewrite", rule=PENCE, new="Pence only.", quotes=quotes("s3")), "never reached"),
    ],
)
def test_evidence(claim, fault):
    held = gates()
    assert len(held.evidenced([claim])) == (fault is None)
    assert [fault in why for _, why in held.thrown_out] == ([True] if fault else [])


def test_a_rule_that_was_not_sent_is_not_broken():
    seen = [{"rule": PENCE, "verdict": "broken", "quotes": [{"session": s, "text": SAID}]} for s in ("s1", "s3")]
    answer = read_answer(json.dumps({"observations": seen, "edits": [7, {"action": "burn"}]}), gates())
    assert [one.quotes for one in answer.observations] == [quotes("a")]
    assert answer.malformed == 2


def test_budget_and_refusals():
    grow, cut = Edit(action="add", new="Write the year first. " * 5), Edit(action="remove", rule=PENCE)
    assert gates().round_of([grow, cut]) == [grow, cut]
    assert gates(budget=10).round_of([grow, cut]) == [cut]
    assert gates(refused={grow.id}).round_of([grow, cut]) == [cut]


@pytest.mark.parametrize(("budget", "most"), [(5000, 5), (50, 20)])
def test_far_over_budget_allows_more_edits(budget, most):
    held = gates("".join(f"- Paint hull number {number} blue.\n" for number in range(30)), budget)
    assert len(held.round_of([Edit(action="remove", rule=r.id, old=r.text) for r in held.rules.values()])) == most


def test_shrinking_saves_and_masks():
    reads = [[Event("tool_call", f"src/{n}.py", "Read"), Event("tool_result", "x = 1\n" * 600)] for n in range(40)]
    secrets = f"{'pad ' * 50}{KEY} DB_PASSWORD=hunter22 postgres://app:tr0ub4dor@db/x"
    events = [Event("person", secrets), *(e for pair in reads for e in pair), Event("tool_result", "No rule", "", True)]
    (one,) = shrunk = shrunk_to_fit([session("a", *events)], masker(Privacy().text))
    before, after = saving(shrunk)
    assert after < 0.04 * before
    assert "failed: No rule" in one.lines
    assert not [secret for secret in (KEY[-20:], "hunter22", "tr0ub4dor") if secret in one.text]


def test_a_session_found_twice_counts_once():
    assert distinct([session("a")], [session("a", prompts=None)]) == [session("a")]


REPLY = "I will change the invoice template so that the year comes first."


@pytest.mark.parametrize(
    ("said", "reply", "started", "count"),
    [
        (SAID, "", 4995, 1),
        (SAID.replace(" ", "\n"), REPLY, 5003, 1),
        (SAID, REPLY, 1000, 1),
        (SAID, "The dates in the export now lead with the year, as you asked.", 1000, 2),
        (SAID, REPLY, 9000, 2),
        ("Add a berth to the price list", REPLY, 5000, 2),
    ],
)
def test_a_session_stored_without_the_harnesss_id_is_known_by_its_opening(said, reply, started, count):
    stored = replace(session("ours", Event("person", SAID), Event("agent", REPLY)), started=5000)
    transcript = replace(session("pi", Event("person", said), Event("agent", reply), prompts=None), started=started)
    found = distinct([stored], [transcript])
    assert (len(found), stored in found) == (count, True)


def test_sessions_with_ids_of_their_own_stay_apart_though_they_open_alike():
    assert len(distinct([session("a")], [session("a", prompts=None), session("b", prompts=None)])) == 2


class Project:
    def __init__(self, folder):
        self.folder, self.root, self.data = folder, folder / "repo", folder / "data"
        self.file = self.root / "AGENTS.md"
        (self.root / ".git").mkdir(parents=True)
        self.file.write_text(RULES)
        self.rounds = Rounds(DataDir(self.data), self.root)

    def run(self, *args, **more):
        home = dict.fromkeys(("HOME", "XDG_DATA_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"), str(self.folder / "home"))
        done = anchorwatch(*args, "--data-dir", self.data, env=home, **more)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def record(self, *names):
        events = []
        for name in names:
            own = f"# Environment\n - Primary working directory: {self.root}\n"
            rules = f"Contents of {self.file} (project instructions):\n\n{self.file.read_text()}"
            chat = Chat(claude_code(own=own), session=name, events=events)
            opening = f"<system-reminder>\n# claudeMd\n{rules}\n</system-reminder>", f"Mend the diary, with {KEY}"
            chat.say([{"type": "text", "text": text} for text in opening], call=("Read", {"file_path": "diary.py"}))
            chat.result("day = 1\n" * 3000).say(SAID)
        (self.folder / "calls.har").write_text(json.dumps(as_har(events)))
        self.run("import", self.folder / "calls.har")


def test_with_no_model_the_audit_proposes(tmp_path):
    project = Project(tmp_path)
    story = "The slipway is booked by the tide table. " * 30
    project.file.write_text(text := f"{RULES}- Keep prices in whole pence.\n\n{story}\n")
    assert "No model" in project.run("rules", "propose", project.root, "--budget", 100)
    assert [edit.action for edit in project.rounds.staged().edits] == ["remove", "move"]
    assert project.file.read_text() == text


def test_from_recorded_sessions_to_rollback(tmp_path):
    def add(text, *labels, quote=SAID):
        return {"action": "add", "new": text, "quotes": [{"session": label, "text": quote} for label in labels]}

    good = [f"Write the year first in {place}." for place in ("logs", "bills", "names", "mail", "tests", "charts")]
    edits = [add("Invented.", "s1", "s2", quote="Nobody ever said this"), add("Seen once.", "s1")]
    answer = json.dumps({"edits": edits + [add(text, "s1", "s2") for text in good]})
    project = Project(tmp_path)
    project.record("one", "two")
    with ScriptedModel(lambda request: answer, tls=False) as model:
        (config := tmp_path / "config.toml").write_text(f'[rules]\nurl = "{model.url}/v1"\nmodel = "m"\n')
        command = "rules", "propose", project.root, "--config", config
        assert SAID in project.run(*command, "--dry-run", "--yes")
        assert "Nothing was sent" in project.run(*command, input="n\n")
        assert (model.requests, project.rounds.all()) == ([], [])
        printed = project.run(*command, "--yes")
    (request,) = model.requests
    assert all(message["content"] in printed for message in request.json["messages"])
    assert KEY not in printed
    assert '"Invented.": it has no verbatim quote' in printed
    assert '"Seen once.": a new rule needs quotes from two sessions' in printed
    assert f'"{good[5]}": a round holds at most 5 edits' in printed
    assert [edit.new for edit in project.rounds.staged().edits] == good[:5]
    assert project.file.read_text() == RULES

    project.run("rules", "apply", project.root, input="y\ny\ny\ny\nn\n")
    assert project.file.read_text() == RULES + "".join(f"- {text}\n" for text in good[:4])
    project.record("three", "four", "five")
    (compared,) = json.loads(project.run("rules", "compare", project.root, "--json"))["comparisons"]
    assert compared["verdict"].startswith("Too little to tell")
    assert (compared["before"]["sessions"], compared["after"]["sessions"]) == (2, 3)
    project.run("rules", "rollback", project.root)
    assert project.file.read_text() == RULES
