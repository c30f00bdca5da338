import json
from pathlib import Path

import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store.engine.database import Database
from support.cli import anchorwatch
from support.samples import judged
from support.traffic import WREN, Chat, openclaw


@pytest.fixture
def export(tmp_path):
    settings = Settings(data_dir=tmp_path / "data")
    chat = Chat(openclaw({"SOUL.md": WREN, "USER.md": "- **Name:** Will Okafor"}))
    chat.say("Tell Will that I will meet Priyanka at 12 Quay Street.").say().say(system=openclaw({}))
    with Database.open(settings) as database:
        Auditor(database, settings).handle(chat.events)
    return lambda name, *flags: anchorwatch("export", "-o", tmp_path / name, "--data-dir", settings.data_dir, *flags)


def test_the_preview_says_what_stays_and_more_names_can_be_given(export, tmp_path):
    _, names, staying = export("log.jsonl", "--preview").stdout.splitlines()
    assert "Will Okafor" in names and "Priyanka" in staying
    assert not (tmp_path / "log.jsonl").exists()
    export("log.jsonl", "--mask-name", "Priyanka")
    text = (tmp_path / "log.jsonl").read_text()
    assert [word for word in ("Will", "Okafor", "Priyanka", "Quay", "I will meet") if word in text] == ["I will meet"]


def test_with_no_text_the_verdict_and_the_mend_can_still_be_read(export, tmp_path):
    export("report.html", "--no-text")
    text = (tmp_path / "report.html").read_text()
    [finding] = json.loads(anchorwatch("findings", "--json", "--data-dir", tmp_path / "data").stdout)
    assert finding["mend"][:25] in text and "Okafor" not in text and "slipway" not in text


def test_the_working_samples_are_masked_and_their_look_alikes_are_not():
    files = sorted((Path(__file__).parents[1] / "secrets").glob("working*.toml"))
    assert [one.text for file in files for one in judged(file) if not one.is_right] == [
        'document.cookie = "theme=dark; path=/; max-age=31536000";',  # Any cookie is taken for a secret.
        "Name        Version\nWSL         2.3.26.0",
        "router.get('/home/dashboard', renderDashboard);",
        '<input type="email" placeholder="you@example.com">',
        "delta: +12345678 rows, +0.0412 accuracy, -3310 ms",
        "gh run view 13305298019 --log-failed",  # It has the form of a Chinese mobile number.
    ]
