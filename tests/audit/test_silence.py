"""`capture_silent`: calls that the settings expect have stopped."""

import time

import pytest
from msgspec.structs import replace

from anchorwatch.audit.chores.silence import Silence
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.errors import UserError
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.spool import Spool
from anchorwatch.core.settings import Settings, load_settings
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.store.reading import views
from anchorwatch.store.sending import deliveries
from anchorwatch.store.upkeep import retention
from support.browser import dashboard
from support.cli import anchorwatch
from support.serving import eventually, serving
from support.traffic import OTTO, WREN, Chat, claude_code, exchange

START = 1_780_000_000


class Watch:
    """Times are minutes after `START`. A call is expected every ten."""

    def __init__(self, database, folder, **scope):
        expect = [{"name": "Diary", "every_minutes": 10} | scope]
        self.settings = Settings.checked(data_dir=folder, expect=expect, webhook=["http://127.0.0.1/never-sent"])
        self.database, self.spool = database, Spool(DataDir(folder))
        self.spool.folder.mkdir(parents=True, exist_ok=True)
        self.auditor = Auditor(database, self.settings)
        self.restart(0)

    def restart(self, minute):
        self.silence = Silence(self.database, self.settings, self.spool, START + minute * 60)

    def call(self, minute, events=None, source=None):
        request, response = events or Chat(claude_code(WREN)).say().events
        at = START + minute * 60
        self.auditor.handle([replace(request, time=at, source=source), replace(response, time=at + 1)])

    def at(self, minute):
        """Whether each finding is open, oldest first."""
        self.silence.check(START + minute * 60)
        return [not finding["resolved"] for finding in self.findings()]

    def findings(self):
        with self.database.read() as connection:
            return views.list_findings(connection).items[::-1]

    def alerts(self):
        with self.database.read() as connection:
            return [alert["type"] for alert in deliveries.list_alerts(connection, []).items[::-1]]


@pytest.fixture
def watch(database, tmp_path):
    return Watch(database, tmp_path / "data")


def test_a_silence_opens_once_and_resolves_when_calls_return(watch):
    watch.call(5)
    assert [watch.at(minute) for minute in (14, 16, 90)] == [[], [True], [True]]
    [finding] = watch.findings()
    assert (finding["kind"], finding["severity"], finding["session"]) == ("capture_silent", "warning", None)
    assert '"Diary" has come for 11 minutes' in finding["summary"]
    watch.call(91)
    assert [watch.at(minute) for minute in (92, 102)] == [[False], [False, True]]
    assert watch.alerts() == ["finding.opened", "finding.resolved", "finding.opened"]


def test_the_time_that_serve_was_down_does_not_count(watch):
    watch.call(1)
    watch.restart(600)
    assert [watch.at(609), watch.at(611)] == [[], [True]]


def test_a_finding_outlasts_a_restart_a_reanalysis_and_pruning(watch):
    watch.call(1)
    watch.at(12)
    before = watch.findings()
    watch.restart(20)
    watch.auditor.reanalyze()
    retention.prune(watch.database, Settings.checked(retention_days=1), now=START + 30 * 86_400)
    assert [watch.at(21), watch.at(60)] == [[True], [True]]
    assert (watch.findings(), watch.alerts()) == (before, ["finding.opened"])
    watch.call(61)
    assert watch.at(62) == [False]


def test_nothing_opens_while_calls_wait_in_the_spool(watch):
    watch.spool.put(Chat().say().events[0])
    assert watch.at(60) == []
    watch.spool.waiting()[0].unlink()
    assert watch.at(60) == [True]


def test_a_call_that_was_dropped_may_have_been_the_expected_one(watch):
    watch.spool.set_dropped(1)
    minute = (time.time() - START) / 60
    watch.restart(minute - 60)
    assert [watch.at(minute + 9), watch.at(minute + 11)] == [[], [True]]


def test_an_unparsed_call_counts_and_an_imported_one_does_not(watch):
    watch.call(8, exchange(b"not JSON"))
    watch.call(15, source="capture.har")
    assert [watch.at(17), watch.at(19)] == [[], [True]]


@pytest.mark.parametrize("scope", [{"harness": "claude-code"}, {"agent": "Wren"}, {"model": "m*-a"}])
def test_only_calls_in_scope_count(database, tmp_path, scope):
    watch = Watch(database, tmp_path / "data", **scope)
    watch.call(9, Chat(OTTO, model="other").say().events)
    assert watch.at(11) == [True]
    assert "scope" in watch.findings()[0]["mend"]
    watch.call(12)
    assert watch.at(13) == [False]


def test_removing_the_table_resolves_its_finding(watch):
    assert watch.at(11) == [True]
    watch.settings = Settings()
    watch.restart(12)
    assert watch.at(12) == [False]


@pytest.mark.parametrize(("minutes", "copies", "message"), [(0, 1, "every_minutes"), (5, 2, "one name")])
def test_bad_tables_are_refused(tmp_path, minutes, copies, message):
    (config := tmp_path / "config.toml").write_text(f'[[expect]]\nname = "a"\nevery_minutes = {minutes}\n' * copies)
    with pytest.raises(UserError, match=message):
        load_settings(config)


def test_it_reads_properly_with_no_session(watch):
    watch.at(11)
    listed = anchorwatch("findings", "--data-dir", watch.settings.data_dir).stdout
    assert "warning capture_silent" in listed and "None" not in listed
    with dashboard(watch.settings.data_dir) as site:
        page = site.client.get("/").text
        assert "1 open incident" in page and "Diary" in page and "/None" not in page
        assert site.client.post(f"/api/v1/findings/{watch.findings()[0]['id']}/acknowledge").json()["acknowledged"]


@pytest.mark.slow
def test_serve_notices_the_silence_and_the_return(tmp_path):
    (config := tmp_path / "config.toml").write_text('[[expect]]\nname = "Diary"\nevery_minutes = 0.01')
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
    flags = "--config", config, "--audit-host", "127.0.0.1"
    with ScriptedModel(tls=False) as model, serving(tmp_path / "data", *flags) as serve, serve.client() as client:
        assert [finding["kind"] for finding in eventually(serve.findings)] == ["capture_silent"]
        client.post(f"{model.url}/v1/messages", json=body).raise_for_status()
        eventually(lambda: serve.findings()[-1]["resolved"], "the finding to resolve")
