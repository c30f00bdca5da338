"""What a running `serve` makes of edits to its settings file."""

import pytest

from anchorwatch.audit.turns.declared import DeclaredAnchors
from anchorwatch.core.settings import load_settings
from anchorwatch.runtime import reloading
from anchorwatch.runtime.reloading import Reloader, Source

HOOK = 'webhook = "http://127.0.0.1/first"\n'
SOUL = '[[anchor]]\nname = "Wren"\nfile = "SOUL.md"\n'


class Running:
    def __init__(self, file, text, **flags):
        file.write_text(text)
        self.file, self.settings = file, load_settings(file, **flags)
        self.reloader = Reloader(Source.of(file, flags))
        self.look(2)

    def look(self, times):
        for _ in range(times):
            self.settings = self.reloader.changed(self.settings) or self.settings
        return self.settings

    def edit(self, text):
        self.file.write_text(text)
        return self.look(2)


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(reloading, "_LOOK_EVERY", 0)
    return tmp_path / "config.toml"


def test_a_flag_still_beats_the_file_and_the_proxys_settings_wait(file):
    running = Running(file, 'guard = "restore"', webhook=["http://127.0.0.1/flag"], port=0)
    settings = running.edit(HOOK + "port = 9\nretention_days = 3")
    assert (settings.webhook[0].url, settings.port, settings.retention_days) == ("http://127.0.0.1/flag", 0, 3)
    assert settings.guard == ["restore"]
    assert "The change to guard takes effect only after" in running.reloader.problem


def test_a_file_that_is_half_written_is_not_read(file):
    running = Running(file, HOOK)
    file.write_text("")
    assert running.look(1).webhook
    assert running.edit(HOOK + "retention_days = 3").webhook


@pytest.mark.parametrize(
    ("text", "words"),
    [(None, "cannot read"), ("webhook = [", "not valid TOML"), ('ping_url = "hunter2"', "ping_url"), (SOUL, "SOUL.md")],
)
def test_bad_settings_leave_the_old_until_they_are_mended(file, text, words):
    running = Running(file, HOOK)
    old = running.settings
    file.write_text(text) if text else file.unlink()
    assert running.look(3) is old
    assert words in running.reloader.problem and "hunter2" not in running.reloader.problem
    assert (running.edit("retention_days = 3").webhook, running.reloader.problem) == ([], None)


def test_an_anchors_file_may_come_late_and_may_go_without_blocking_a_reload(file):
    running, soul = Running(file, ""), file.with_name("SOUL.md")
    assert running.edit(SOUL).anchor == []
    soul.write_text("You are Wren.")
    before = DeclaredAnchors(running.look(1).anchor)
    before.current()
    soul.unlink()
    after = DeclaredAnchors(running.edit(HOOK + SOUL).anchor)
    after.take_over(before)
    assert (len(running.settings.webhook), after.current()[0].text) == (1, "You are Wren.")
