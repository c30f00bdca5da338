import json
from pathlib import Path

import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.export.privacy import Privacy
from anchorwatch.store.engine.database import Database
from support.cli import anchorwatch
from support.samples import judged
from support.traffic import WREN, Chat, openclaw


@pytest.fixture
def export(tmp_path):
    settings = Settings.checked(data_dir=tmp_path / "data")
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


# A harmless text, the stretch of it that has the form of something private, and such a thing in the same place.
AMBIGUOUS = [
    ('document.cookie = "theme=dark; path=/; max-age=31536000";', "theme=dark; path=/; max-age=31536000", "sid=k3Jq9x"),
    ("Name        Version\nWSL         2.3.26.0", "2.3.26.0", "81.2.69.142"),
    ("router.get('/home/dashboard', renderDashboard);", "dashboard", "iokafor"),
    ('<input type="email" placeholder="you@example.com">', "you@example.com", "ines@harbour.org"),
    ("delta: +12345678 rows, +0.0412 accuracy, -3310 ms", "+12345678", "+4722334455"),
    ("gh run view 13305298019 --log-failed", "13305298019", "13800138000"),
]


@pytest.fixture(scope="module")
def samples():
    files = sorted((Path(__file__).parents[1] / "secrets").glob("working*.toml"))
    return [one for file in files for one in judged(file)]


def test_every_private_sample_is_masked(samples):
    private = [one for one in samples if one.group != "harmless"]
    assert private and [one.text for one in private if not one.is_right] == []


def test_a_look_alike_is_left_alone_where_its_form_shows_it_harmless(samples):
    ambiguous = {text for text, _, _ in AMBIGUOUS}
    harmless = [one for one in samples if one.group == "harmless" and one.text not in ambiguous]
    assert harmless and [one.text for one in harmless if not one.is_right] == []


@pytest.mark.parametrize(("text", "stretch", "private"), AMBIGUOUS)
def test_where_the_form_cannot_tell_the_private_one_is_masked_and_the_rest_stays_readable(text, stretch, private):
    before, _, after = text.partition(stretch)
    privacy = Privacy(key=b"samples")
    assert private not in privacy.text(before + private + after)
    masked = privacy.text(text)
    assert (masked[: len(before)], masked[len(before + stretch) :]) == (before, after)
