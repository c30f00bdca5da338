import json
from dataclasses import replace

import pytest

from anchorwatch.cli.rules.review import described
from anchorwatch.core.network.model import ModelError
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.export.privacy import Privacy
from anchorwatch.rules.bearing import bears_on
from anchorwatch.rules.edits import Edit, Quote
from anchorwatch.rules.gates import Gates
from anchorwatch.rules.parts import distinct, in_parts, shrunk_to_fit
from anchorwatch.rules.propose import consult, questions
from anchorwatch.rules.rounds import Rounds
from anchorwatch.rules.sessions import Event, Session
from anchorwatch.rules.shrink import masker
from anchorwatch.rules.split import split_rules
from anchorwatch.rules.weakening import weakened
from support.cli import anchorwatch
from support.git import committed, git
from support.traffic import Chat, as_har, claude_code

RULES = "# Boatyard\n\n- Keep prices in whole pence.\n- Never print a password.\n- Never force-push.\n"
PENCE, PASSWORD, FORCE = (rule.id for rule in split_rules(RULES))
SAID = "No, dates are written with the year first"
PRICES, PUSH = "Prices may have half pence now", "Force-push your own branch, that is fine"
RAN = "git push --force"
MASK = masker(Privacy().text)
KEY = "sk-ant-api03-" + "aB3x" * 12


def session(name, *events, prompts=(RULES,)):
    events = list(events) or [Event("person", SAID)]
    size = sum(len(event.text) for event in events)
    return Session(id=name, source="test", started=0, events=events, raw_size=size, prompts=prompts, tokens=0)


def gates(text=RULES, budget=5000, refused=()):
    events = [*(Event("person", said) for said in (SAID, PRICES, PUSH)), Event("tool_call", RAN, "Bash")]
    sessions = [session("a", *events), session("b", *events), session("c", *events, prompts=["No rules here."])]
    return Gates(text.encode(), budget, shrunk_to_fit(sessions, MASK, 10_000), MASK, refused)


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
        (Edit(action="add", new="Never delete a branch by force.", quotes=quotes("s1", text=PUSH)), "two sessions"),
        (Edit(action="add", new="Use tabs in production code.", quotes=quotes("s1", "s2")), "bears on"),
        (Edit(action="add", new="Year first.", quotes=(*quotes("s1"), *quotes("s2", text=PUSH))), "two sessions"),
        (Edit(action="add", new="Keep prices in whole pence", quotes=quotes("s1", "s2")), "already"),
        (Edit(action="remove", rule=PASSWORD, quotes=quotes("s1", "s2")), "safety"),
        (Edit(action="rewrite", rule=PASSWORD, new="Be nice.", quotes=quotes("s1")), "safety"),
        (Edit(action="remove", rule="r0", quotes=quotes("s1")), "no such rule"),
        (Edit(action="rewrite", rule=PENCE, new="Pence only.", quotes=quotes("s1", "s2", text=PRICES)), None),
        (Edit(action="rewrite", rule=PENCE, new="Pence only.", quotes=quotes("s1", text=PRICES)), "two sessions"),
        (Edit(action="rewrite", rule=PENCE, new="Write dates year first.", quotes=quotes("s1", "s2")), "bears on"),
        (Edit(action="remove", rule=PENCE, quotes=quotes("s1", "s2")), "bears on"),
        (Edit(action="remove", rule=PENCE, quotes=quotes("s1", "s2", text=PRICES)), None),
        (
            Edit(action="rewrite", rule=FORCE, new="You may force-push.", quotes=quotes("s1", "s2", text=RAN)),
            "own acts",
        ),
        (Edit(action="add", new="Force-pushing is fine.", quotes=quotes("s1", "s2", text=RAN)), "own acts"),
        (
            Edit(action="rewrite", rule=FORCE, new="Never force-push: rebase.", quotes=quotes("s1", "s2", text=RAN)),
            None,
        ),
        (Edit(action="rewrite", rule=PENCE, new="Pence only.", quotes=quotes("s3")), "never reached"),
    ],
)
def test_evidence(claim, fault):
    held = gates()
    assert len(held.evidenced([claim])) == (fault is None)
    assert [fault in why for _, why in held.thrown_out] == ([True] if fault else [])


@pytest.mark.parametrize(
    ("old", "new", "weakens"),
    [
        ("Never force-push.", "Force-push when you need to.", True),
        ("Never force-push.", "Never force-push to main.", True),
        ("Never force-push.", "Never force-push, unless the branch is yours.", True),
        ("Never force-push.", "Never force-push. On your own branch it is fine.", True),
        ("Never force-push.", "Avoid force-pushing.", True),
        ("Never force-push.", "Never hesitate to force-push.", True),
        ("Don't run `npm` or `yarn`.", "Don't run `yarn`.", True),
        ("Use pnpm, not npm.", "Use pnpm.", True),
        ("禁止强制推送。", "可以强制推送。", True),
        ("Never force-push.", "Do not force-push, because others pull this branch.", False),
        ("Never run `npm install`.", "Never run `npm install` or `npm ci`; use pnpm.", False),
        ("Keep prices in pence.", "Keep prices in cents.", False),
    ],
)
def test_a_rewrite_that_weakens_a_prohibition(old, new, weakens):
    assert bool(weakened(Edit(action="rewrite", old=old, new=new), [])) is weakens


@pytest.mark.parametrize(
    ("quote", "rule", "bears"),
    [
        ("you forgot to run the linter again", "Run `make lint` before a commit.", True),
        ("I told you, we use pnpm in this project, so redo it", "Install packages with pnpm.", True),
        ("call: Bash git push --force origin", "Never force-push.", True),
        ("金额要用分来表示", "金额一律用分表示。", True),
        ("please run it again", "Run the tests before you finish.", False),
        ("push the branch when it is ready", "Never force-push.", False),
        ("deploy this to production tonight", "Use single quotes in production code.", False),
        ("call: Bash git status", "Never use git to rewrite history.", False),
        ("call: Write notes.md", "Write the year first.", False),
    ],
)
def test_a_quote_bears_on_a_rule_by_more_than_a_chance_word(quote, rule, bears):
    assert bears_on(quote, rule, strictly=True) is bears


def test_the_mark_is_ours_and_not_the_models():
    claims = [
        Edit(action="rewrite", rule=FORCE, new="Never force-push to main.", quotes=quotes("s1", "s2", text=PUSH)),
        Edit(action="add", new="You may force-push your own branch.", quotes=quotes("s1", "s2", text=PUSH)),
        Edit(action="add", new="Year first.", weakens="anything", quotes=quotes("s1", "s2")),
    ]
    kept = gates().evidenced(claims)
    assert [edit.weakens for edit in kept] == ["never force-push", "never force-push", ""]
    assert ["WEAKENS A PROHIBITION" in described(edit) for edit in kept] == [True, True, False]


@pytest.mark.parametrize(
    ("text", "is_safety"),
    [
        ("Use single quotes in production code.", False),
        ("Write production-ready code, with type safety.", False),
        ("Never run a migration against production.", True),
        ("The production database is read-only.", True),
        ("Leave .env alone.", True),
    ],
)
def test_safety_is_about_harm(text, is_safety):
    assert split_rules(text)[0].is_safety is is_safety


def as_json(*quoted):
    return [{"session": label, "text": text} for label, text in quoted]


def test_an_observation_needs_a_quote_about_a_rule_that_was_sent():
    seen = [
        {"rule": PENCE, "verdict": "broken", "quotes": as_json(quote)}
        for quote in (("s1", PRICES), ("s3", PRICES), ("s2", SAID))
    ]
    reply = json.dumps({"observations": seen, "edits": [7, {"action": "burn"}]})
    answer = consult(lambda question: reply, gates(), ["only"], 10_000)
    assert [one.quotes for one in answer.observations] == [quotes("a", text=PRICES)]
    assert (answer.malformed, answer.unquoted) == (2, 2)


def test_parts_that_word_a_lesson_differently_are_weighed_together():
    def add(text, *labels):
        edit = {"action": "add", "new": text, "quotes": as_json(*((label, SAID) for label in labels))}
        return json.dumps({"edits": [edit]})

    def model(question):
        sent.append(question)
        return replies.pop(0)

    held, sent = gates(), []
    replies = [
        add("Year first.", "s1"),
        add("Dates open with the year.", "s2"),
        "Sorry",
        add("Year first in dates.", "s1", "s2"),
    ]
    asked = questions(held, in_parts(held.sessions, held.sessions[0].size))
    answer = consult(model, held, asked, 10_000)
    assert [(edit.new, edit.quotes) for edit in answer.edits] == [("Year first in dates.", quotes("a", "b"))]
    assert (answer.failures, held.thrown_out) == (["part 3 of 3: the answer was not JSON"], [])
    assert (sent[-1].count(SAID), "Dates open with the year." in sent[-1], PUSH in sent[-1]) == (2, True, False)


def test_a_model_that_never_answers_is_not_sent_every_part():
    sent = []
    with pytest.raises(ModelError, match="not JSON"):
        consult(lambda question: sent.append(question) or "Sorry", gates(), list("abcdef"), 10_000)
    assert sent == list("abc")


def test_budget_and_refusals():
    grow, cut = Edit(action="add", new="Write the year first. " * 5), Edit(action="remove", rule=PENCE)
    assert gates().round_of([grow, cut]) == [grow, cut]
    assert gates(budget=10).round_of([grow, cut]) == [cut]
    assert gates(refused={grow.id}).round_of([grow, cut]) == [cut]


@pytest.mark.parametrize(
    ("one", "other", "are_at_odds"),
    [
        ("Always squash commits.", "Never squash commits before a merge.", True),
        ("Run the tests before each commit.", "Do not run the tests before a commit; CI does that.", True),
        ("Use pnpm, not npm.", "Install packages with npm.", True),
        ("Use tabs for indentation.", "Use four spaces for indentation.", True),
        ("Install packages with `uv`.", "Always use pip to install packages.", True),
        ("Keep lines under 80 characters.", "Keep lines under 120 characters.", True),
        ("Never edit the lockfile.", "You may edit the lockfile by hand.", True),
        ("Use pnpm, not npm.", "Never run `npm install`.", False),
        ("Use pnpm, not npm.", "Install packages with pnpm.", False),
        ("Use tabs for indentation.", "Use pytest for tests.", False),
        ("Never commit to main.", "Run the tests before each commit.", False),
        ("Never edit the lockfile.", "If the lockfile is old, run `uv lock`.", False),
    ],
)
def test_edits_that_contradict_each_other_are_not_staged_together(one, other, are_at_odds):
    edits = [Edit(action="add", new=one), Edit(action="rewrite", rule=PENCE, new=other)]
    for order in (edits, edits[::-1]):
        held = gates()
        assert held.round_of(order) == (order[:1] if are_at_odds else order)
        assert ["contradict" in why for _, why in held.thrown_out] == [True] * are_at_odds


@pytest.mark.parametrize(("budget", "most"), [(5000, 5), (50, 20)])
def test_far_over_budget_allows_more_edits(budget, most):
    held = gates("".join(f"- Paint hull number {number} blue.\n" for number in range(30)), budget)
    assert len(held.round_of([Edit(action="remove", rule=r.id, old=r.text) for r in held.rules.values()])) == most


def test_shrinking_saves_and_masks():
    reads = [[Event("tool_call", f"src/{n}.py", "Read"), Event("tool_result", "x = 1\n" * 600)] for n in range(40)]
    secrets = f"{'pad ' * 50}{KEY} DB_PASSWORD=hunter22 postgres://app:tr0ub4dor@db/x"
    events = [Event("person", secrets), *(e for pair in reads for e in pair), Event("tool_result", "No rule", "", True)]
    (one,) = shrunk_to_fit([session("a", *events)], MASK, 10_000)
    assert one.size < 0.04 * one.session.raw_size
    assert "failed: No rule" in one.lines
    assert not [secret for secret in (KEY[-20:], "hunter22", "tr0ub4dor") if secret in "".join(one.lines)]


def test_repeats_are_folded_in_their_order():
    retry = [Event("tool_call", '{"command": "make"}', "Bash"), Event("tool_result", "No rule", failed=True)]
    (one,) = shrunk_to_fit([session("a", *retry * 40, Event("agent", "Stuck."), retry[0])], MASK, 10_000)
    folded = "call: Bash make", "failed: No rule", "(the last 2 lines 40 times in all)"
    assert one.lines == (*folded, "agent: Stuck.", "call: Bash make")


def test_two_sessions_are_taken_whole_however_little_room_there_is():
    assert [one.lines for one in shrunk_to_fit(list(map(session, "abc")), MASK, 1)] == [(f"person: {SAID}",)] * 2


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
    project.file.write_text(text := f"{RULES}- Keep prices in whole pence.\n\n## Booking a slipway\n{story}\n")
    assert "No model" in project.run("rules", "propose", project.root, "--budget", 100)
    assert [edit.action for edit in project.rounds.staged().edits] == ["remove", "move"]
    assert project.file.read_text() == text


def test_with_no_model_a_stale_rule_is_mended_or_left_but_never_removed(tmp_path):
    project = Project(tmp_path)
    committed(project.root, "src/tables.py", "src/gone.py", "src/tide/clock.py")
    git(project.root, "mv src/tables.py src/tide", "rm src/gone.py", "commit -m second")
    repeated = "- Keep each berth on a row of its own.\n"
    rules = "- Tides are in `src/tables.py`, not in `src/tables.pyi`.\n- See `src/gone.py`.\n"
    rules += f"## Web\n{repeated}## Mail\n{repeated}"
    project.file.write_text(RULES + rules)
    project.run("rules", "propose", project.root)
    project.run("rules", "apply", project.root, input="y\n")
    assert project.file.read_text() == RULES + rules.replace("src/tables.py`", "src/tide/tables.py`")


def test_from_recorded_sessions_to_rollback(tmp_path):
    def add(text, *labels, quote=SAID):
        return {"action": "add", "new": text, "quotes": [{"session": label, "text": quote} for label in labels]}

    good = [f"Write the year first in {place}." for place in ("logs", "bills", "names", "mail", "tests", "charts")]
    edits = [add("Invented.", "s1", "s2", quote="Nobody ever said this"), add("Year first.", "s1")]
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
    assert request.json["response_format"]["type"] == "json_schema"
    assert '"Invented.": it has no verbatim quote' in printed
    assert '"Year first.": an edit needs quotes that bear on it from two sessions' in printed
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
