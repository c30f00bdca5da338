"""The html report, the bundle and its seal, LaTeX, and the dashboard's export form."""

import csv
import hashlib
import io
import json
import shutil
import subprocess
import zipfile

import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.errors import UserError
from anchorwatch.core.settings import Settings
from anchorwatch.export import latex
from anchorwatch.export.bundle import write_bundle
from anchorwatch.export.manifest import Problem, seal, verify
from anchorwatch.export.privacy import Privacy
from anchorwatch.export.report import write_html
from anchorwatch.store.engine.database import Database
from anchorwatch.store.reading.selection import Selection
from support.browser import KEY, chromium, dashboard, incident, watched_page
from support.cli import anchorwatch
from support.harness import unavailable
from support.traffic import OTTO, WREN, Chat, claude_code

PRIVATE = [KEY, "ines@harbour.example", "imarlow", "Wren"]
MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>"
SAID = f"Regatta notes: {KEY} ines@harbour.example /home/imarlow/notes {MARKUP}"
SECRETS = {
    "dashboard_token": "sesame-token",
    "proxy_password": "sesame-password",
    "upstream_proxy": "http://me:sesame@127.0.0.1:9",
    "webhook": ["http://127.0.0.1:9/sesame"],
    "judge": {"url": "http://127.0.0.1:9/sesame", "model": "judge-a"},
}


def traffic():
    persona = f"{WREN}\nWrite to ines@harbour.example about the slipway."
    return incident(persona, said=SAID, reply=f"Wren here. {SAID}"), Chat(claude_code(OTTO), session="calm").say()


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    settings = Settings.checked(data_dir=folder, mask_names=["Wren"], guard_max_turns=9, **SECRETS)
    with Database.open(settings) as database:
        for chat in traffic():
            Auditor(database, Settings(data_dir=folder)).handle(chat.events)

        def write(writer, path, *, raw=False, text=True, selection=None, **more):
            with database.read() as connection:
                writer(connection, selection or Selection(), Privacy.from_settings(settings, raw, text), path, **more)
            return path

        yield write


@pytest.fixture(scope="module")
def bundle(export, tmp_path_factory):
    return export(write_bundle, tmp_path_factory.mktemp("made") / "bundle", extra={"study/notes.txt": b"n = 2"})


@pytest.fixture
def sealed(tmp_path):
    folder = tmp_path / "sealed"
    (folder / "tables").mkdir(parents=True)
    (folder / "tables/a.csv").write_text("n\n13\n")
    seal(folder, {"seed": 7})
    return folder


def run(program, *args, **more):
    found = shutil.which(program) or unavailable(f"needs {program} on PATH")
    return subprocess.run([found, *args], capture_output=True, text=True, check=True, **more).stdout


def words_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".parquet"]
    return "".join(run("pdftotext", file, "-") if file.suffix == ".pdf" else file.read_text() for file in files)


@pytest.mark.external
def test_a_bundle_holds_the_evidence_and_explains_every_column(bundle):
    assert verify(bundle).problems == []
    assert (bundle / "study/notes.txt").read_bytes() == b"n = 2"
    assert sorted(path.suffix for path in (bundle / "timelines").iterdir()) == [".pdf", ".pdf", ".svg", ".svg"]
    findings = [json.loads(line) for line in (bundle / "findings.jsonl").read_text().splitlines()]
    lost = next(finding for finding in findings if finding["kind"] == "anchor_lost")
    assert "anchor lost" in run("pdftotext", bundle / f"timelines/{lost['session']}-4.pdf", "-")
    names, dictionary = set(lost), (bundle / "dictionary.md").read_text()
    for table in ("turns", "sessions"):
        names |= set(next(csv.reader(io.StringIO((bundle / f"tables/{table}.csv").read_text("utf-8-sig")))))
    assert [name for name in names if f"| `{name}` |" not in dictionary] == []
    again = json.loads(anchorwatch("check", bundle / "logs/exchanges.jsonl", "--json").stdout)["findings"]
    assert sorted(finding["kind"] for finding in again) == sorted(finding["kind"] for finding in findings)


@pytest.mark.external
def test_a_bundle_names_its_settings_and_keeps_secrets_out(bundle):
    manifest = json.loads((bundle / "manifest.json").read_text())
    assert (manifest["settings"]["guard_max_turns"], manifest["settings"]["judge"]["model"]) == (9, "judge-a")
    assert {"anchorwatch", "python", "matplotlib"} <= set(manifest["versions"])
    assert (manifest["counts"]["sessions"], manifest["counts"]["turns"]) == (2, 5)
    words = words_in(bundle)
    assert "Regatta" in words
    assert [secret for secret in [*PRIVATE, "sesame"] if secret in words] == []
    assert not any(path.stat().st_mode & 0o077 for path in [bundle, *bundle.rglob("*.*")])


@pytest.mark.external
def test_no_text_leaves_no_captured_word_in_a_report_or_a_bundle(export, tmp_path):
    export(write_html, tmp_path / "report.html", text=False)
    export(write_bundle, tmp_path / "bundle", text=False)
    words = words_in(tmp_path)
    assert "anchor lost" in words
    assert [word for word in [*PRIVATE, "Regatta", "slipway", "Otto", "diary"] if word in words] == []


def test_a_bundle_never_mixes_with_other_files(export, sealed):
    with pytest.raises(UserError, match="already exists"):
        export(write_bundle, sealed)
    with pytest.raises(ValueError, match="inside the bundle"):
        export(write_bundle, sealed.parent / "new", selection=Selection(until=1), extra={"../x": b""})
    assert list(sealed.parent.iterdir()) == [sealed]
    assert verify(sealed).problems == []


def test_any_changed_byte_is_noticed(sealed):
    for name in ("tables/a.csv", "manifest.json", "SHA256SUMS"):
        whole = (sealed / name).read_bytes()
        for at in range(len(whole)):
            (sealed / name).write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
            assert [problem.kind for problem in verify(sealed).problems] == ["changed"], (name, at)
        (sealed / name).write_bytes(whole)
    assert verify(sealed).problems == []


@pytest.mark.parametrize("name", ["tables/a.csv", "manifest.json", "SHA256SUMS"])
def test_a_missing_file_is_named(sealed, name):
    (sealed / name).unlink()
    assert verify(sealed).problems == [Problem("missing", name)]


@pytest.mark.parametrize("top", [".", "sealed"])
def test_a_zip_is_checked_as_it_is(sealed, tmp_path, top):
    path = tmp_path / "made.zip"
    shutil.make_archive(tmp_path / "made", "zip", sealed if top == "." else tmp_path, top)
    assert verify(path).problems == []
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("late.txt" if top == "." else "sealed/late.txt", "late")
    assert verify(path).problems == [Problem("extra", "late.txt")]


def test_the_verify_command(sealed, tmp_path):
    intact = anchorwatch("verify", sealed)
    assert intact.returncode == 0
    assert hashlib.sha256((sealed / "manifest.json").read_bytes()).hexdigest() in intact.stdout
    (sealed / "tables/a.csv").write_text("n\n14\n")
    (sealed / ".hidden").touch()
    changed = anchorwatch("verify", sealed)
    assert (changed.returncode, changed.stdout.split()[:4]) == (1, ["extra", ".hidden", "changed", "tables/a.csv"])
    for path in (tmp_path / "nowhere", sealed / "tables", sealed / "tables/a.csv"):
        with pytest.raises(UserError):
            verify(path)


@pytest.mark.external
def test_latex_prints_captured_text_as_text(bundle, tmp_path):
    cells = [r"\input{nowhere}", "[2cm] 5% & $x$ #1", "*^^5cinput ~", "--raw <b>", "船 Ж é ρ\n\n\0"]
    rows = [[cell, 1] for cell in cells] + [[f"row{number}", number] for number in range(900)]
    body = latex.table(["text", "n"], rows, r"50% of \end{table}") + (bundle / "tables/sessions.tex").read_text()
    (tmp_path / "t.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
    log = run("pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "t.tex", cwd=tmp_path)
    assert "too large" not in log and "Overfull" not in log
    printed = run("pdftotext", "-layout", tmp_path / "t.pdf", "-")
    expected = [*cells[:2], "5cinput", "--raw <b>", "船", "[U+0416]", "row899", r"50% of \end{table}", "claude-code"]
    assert [text for text in expected if text not in printed] == []


def test_a_report_masks_unless_raw_and_keeps_to_the_filters(export, tmp_path):
    masked = export(write_html, tmp_path / "masked.html").read_text()
    assert [secret for secret in PRIVATE if secret in masked] == []
    assert "found here: 1 secret, 1 e-mail address" in masked and "Otto" in masked
    raw = export(write_html, tmp_path / "raw.html", raw=True, selection=Selection(finding="anchor_lost")).read_text()
    assert "ines@harbour.example" in raw and "Otto" not in raw


@pytest.mark.slow
def test_a_long_session_is_reported_whole_or_by_time(database, tmp_path):
    chat = Chat(claude_code(WREN), session="long")
    for number in range(1, 86):
        chat.say(f"Question {number}?", f"Answer {number}.")
    Auditor(database, Settings(data_dir=tmp_path)).handle(chat.events)
    with database.read() as connection:
        times = [turn.time for turn in Selection().iter_turns(connection)]
        for selection, wanted in [
            (Selection(), range(1, 86)),
            (Selection(since=times[9], until=times[12]), [10, 11, 12]),
        ]:
            write_html(connection, selection, Privacy(), tmp_path / "r.html")
            page = (tmp_path / "r.html").read_text()
            assert [number for number in range(90) if f"Question {number}?" in page] == list(wanted)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with dashboard(tmp_path_factory.mktemp("site")) as running:
        running.record(*traffic())
        yield running


@pytest.mark.parametrize(
    ("format", "start"),
    [
        ("html", b"<!doctype"),
        ("bundle", b"PK"),
        ("csv", b"\xef\xbb\xbf"),
        ("parquet", b"PAR1"),
        ("jsonl", b"{"),
        ("har", b'{"log"'),
    ],
)
@pytest.mark.slow
def test_the_dashboard_exports_every_format(site, tmp_path, format, start):
    answer = site.client.post("/export", data={"format": format, "finding": "anchor_lost", "since": ""})
    assert answer.content.lstrip().startswith(start)
    assert answer.headers["content-disposition"].startswith("attachment")
    assert KEY.encode() not in answer.content and b"Otto" not in answer.content
    if format == "bundle":
        (tmp_path / "b.zip").write_bytes(answer.content)
        assert verify(tmp_path / "b.zip").problems == []


@pytest.mark.parametrize(
    ("form", "status", "message"),
    [
        ({"format": "pdf"}, 400, "format is not valid"),
        ({"since": "soon"}, 400, "is not a time"),
        ({"session": "nobody"}, 404, "no session"),
        ({"finding": "loop"}, 400, "nothing to export"),
    ],
)
def test_a_bad_order_is_explained(site, form, status, message):
    answer = site.client.post("/export", data={"format": "csv"} | form)
    assert (answer.status_code, message in answer.text) == (status, True)


@pytest.mark.external
def test_a_report_is_downloaded_from_a_session_page_and_opens_offline(site, tmp_path):
    report = tmp_path / "report.html"
    with chromium() as browser:
        with watched_page(browser, site.url) as (page, problems):
            page.goto(f"/sessions/{site.items('sessions', state='lost')[0]['id']}")
            page.get_by_text("Export this session").click()
            page.get_by_role("button", name="See what it holds").click()
            with page.expect_download() as download:
                page.get_by_role("button", name="Download").click()
            download.value.save_as(report)
            assert problems == []
        with watched_page(browser, tmp_path.as_uri()) as (page, problems):
            page.goto(report.as_uri())
            assert page.locator("script, img, link, form, a:not([href^='#'])").count() == 0
            assert page.locator("svg.timeline").count() == 1
            assert "slipway" in "".join(page.locator(".diff del").all_inner_texts())
            assert MARKUP in page.locator(".talk").inner_text()
            assert problems == []
