"""An agent's history and pins, in a real browser."""

import json
import subprocess

import pytest

from anchorwatch.demo.model.server import ScriptedModel
from support.browser import dashboard, serious_violations, watched_page
from support.harness import isolated
from support.real import environment_for, installed
from support.serving import ANCHORWATCH, eventually
from support.traffic import WREN, Chat, claude_code

pytestmark = pytest.mark.external

PRICES = "Quote every price with tax included, and say so."


def job(persona, session):
    return Chat(claude_code(persona), session=session, agent="wren").say()


def launch_each(launches, folder):
    """Runs inside the namespace."""
    with ScriptedModel(lambda request: "High water is at six.") as model:
        variables = environment_for("claude", folder / "home", launches[0][1], model.url) | {
            "ANCHORWATCH_CONFIG": str(folder / "config.toml")
        }
        (folder / "config.toml").write_text(f'audit_host = ["{model.host}"]\nupstream_ca = "{model.ca_file}"\n')

        def anchorwatch(name, *arguments):
            command = [*ANCHORWATCH, name, "--data-dir", folder / "data", *arguments]
            return subprocess.run(command, env=variables, stdout=subprocess.PIPE, timeout=120, check=True).stdout

        for program, _, persona in launches:
            anchorwatch("run", "--agent", "wren", "--", program, "-p", "Tides?", "--append-system-prompt", persona)
        eventually(lambda: len(json.loads(anchorwatch("sessions", "--json"))) == len(launches), "every session")
        anchorwatch("stop")


def test_the_history_across_a_real_upgrade_of_claude_code(browser, tmp_path):
    old, new = installed("claude-2.1.148"), installed("claude-2.1.358")
    isolated(launch_each, [(*old, WREN), (*old, WREN), (*new, WREN), (*new, WREN.replace(PRICES, ""))], tmp_path)
    with dashboard(tmp_path / "data") as site, watched_page(browser, site.url) as (page, problems):
        page.goto("/agents/wren")
        assert "2.1.358" in page.locator("#live .meta").first.inner_text()
        edit, upgrade, first = page.locator("article.revision").all()
        assert "version 2.1.148" in first.inner_text()
        assert "the harness went from version 2.1.148 to 2.1.358" in upgrade.inner_text()
        assert "changed by the operator" in edit.inner_text()
        assert edit.locator("del span").all_inner_texts() == [PRICES]
        upgrade.locator("summary").click()
        assert upgrade.locator("ins").first.is_visible()
        assert "boatyard" not in upgrade.inner_text()
        page.screenshot(path=tmp_path / "history.png", full_page=True)
        assert serious_violations(page) == []

        page.get_by_label("When did a sentence come and leave?").fill("with tax")
        page.get_by_role("button", name="Search the history").click()
        page.locator("#whole-history").wait_for()
        left, came = page.locator("article.revision").all()
        assert left.locator("del span").all_inner_texts() == came.locator("ins span").all_inner_texts() == [PRICES]
    assert problems == []


def test_a_pin_with_a_typo_offers_the_sentence_that_was_meant(page, site, tmp_path):
    site.record(job(WREN, "a"))
    page.goto("/agents/wren")
    page.get_by_label("A sentence that every turn must hold").fill(PRICES.replace("price", "prise"))
    page.get_by_role("button", name="Pin", exact=True).click()
    meant = page.get_by_role("button", name="Pin this one")
    meant.wait_for()
    page.screenshot(path=tmp_path / "typo.png")
    assert site.items("agents")[0]["pins"] == []
    meant.click()
    assert f"held {PRICES}" in " ".join(page.locator("#pinned .pin").inner_text().split())


def test_all_is_pinned_with_one_button_and_an_accepted_removal_is_not_held(page, site, tmp_path):
    site.record(job(WREN, "a"))
    page.goto("/agents/wren")
    page.get_by_role("button", name="require all of it").click()
    page.locator("#unpin-all").wait_for()
    assert page.locator("#pinned .badge").all_inner_texts() == ["✓ held"] * 5
    site.record(job(WREN.replace(PRICES, ""), "b"))
    page.reload()
    assert page.locator("#pinned .pin", has_text=PRICES).locator(".badge").inner_text() == "✕ missing"
    assert page.locator("#live .part summary b").all_inner_texts() == ["appended prompt", PRICES]
    [lost] = site.items("findings", kind="anchor_lost")
    site.client.post(f"/api/v1/findings/{lost['id']}/accept").raise_for_status()
    page.reload()
    page.screenshot(path=tmp_path / "pins.png", full_page=True)
    assert page.locator("#pinned .pin", has_text=PRICES).locator(".badge").inner_text().endswith("waived")


def test_a_pin_from_before_the_first_call_is_on_the_page(page, site, tmp_path):
    subprocess.run([*ANCHORWATCH, "pin", "wren", PRICES, "--data-dir", tmp_path], check=True, timeout=60)
    site.record(job(WREN.replace(PRICES, ""), "a"))
    page.goto("/agents/wren")
    assert page.locator("#pinned .badge").all_inner_texts() == ["✕ missing"]
