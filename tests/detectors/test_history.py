"""What makes a revision, and what is given as its cause."""

import pytest

from support.traffic import OTTO, WREN, Chat, audit, claude_code

PRICES = "Quote every price with tax included, and say so."
HOOKS = "# Hooks\nA hook may stop a tool before it runs."


def history(*prompts, session=None):
    """One call for each prompt: all in one session, or else each in its own."""
    events = []
    chat = Chat(session=session, events=events, agent="wren")
    for number, prompt in enumerate(prompts):
        (chat if session else Chat(session=f"s{number}", events=events, agent="wren")).say(system=prompt)
    return audit(events).revisions["wren"]


def causes(revisions):
    return [(revision["kind"], revision["cause"]) for revision in revisions[1:]]


def test_an_upgrade_that_keeps_the_persona_is_the_harnesss_revision():
    first, upgrade = history(claude_code(WREN), claude_code(WREN, version="2.1.150", own=HOOKS))
    assert (first["version"], upgrade["version_before"], upgrade["version"]) == ("2.1.148", "2.1.148", "2.1.150")
    assert (upgrade["kind"], upgrade["cause"], upgrade["anchors"]) == ("harness", "upgrade", [])
    assert (upgrade["added"], upgrade["removed"]) == (["A hook may stop a tool before it runs."], [])


def test_an_edit_on_a_new_version_is_the_operators():
    found = history(claude_code(WREN), claude_code(WREN.replace(PRICES, ""), version="2.1.150"))
    assert causes(found) == [("harness", "upgrade"), ("anchors", "operator")]
    assert (found[1]["removed"], found[2]["removed"]) == ([], [PRICES])


@pytest.mark.parametrize(
    ("then", "session", "cause"),
    [
        (None, "resumed", "harness"),
        (None, None, "unknown"),
        (OTTO, "resumed", "operator"),
        (WREN[:80], None, "unknown"),
    ],
)
def test_a_cause_needs_evidence(then, session, cause):
    assert causes(history(claude_code(WREN), claude_code(then), session=session)) == [("anchors", cause)]


def test_text_of_the_harnesss_that_comes_and_goes_is_one_revision():
    found = history(*[claude_code(WREN), claude_code(WREN, own=HOOKS)] * 4)
    assert causes(found) == [("harness", "harness")]


def test_git_status_and_folders_make_no_revision():
    prompts = [
        claude_code(WREN, git=f"M {name}.py\nabc123 Make the {name} page load at last.", folder=f"/srv/{name}")
        for name in ("diary", "tides", "prices")
    ]
    assert causes(history(*prompts)) == []
    assert causes(history(*([*prompt[:2], prompt[2].replace("/srv/", "")] for prompt in prompts))) == []


def test_versions_that_run_side_by_side_make_no_stream():
    found = history(*[claude_code(WREN), claude_code(WREN, version="2.1.150")] * 8)
    assert [revision["version"] for revision in found[1:]] == ["2.1.150", "2.1.148"] * 2


@pytest.mark.parametrize("session", [None, "one"])
def test_with_no_profile_text_that_is_filled_in_neither_comes_nor_leaves(session):
    passages = [
        "Tides turn twice a day.",
        "Oak rots slowly in salt water.",
        "Ropes shrink when wet.",
        "Fog lifts by noon.",
    ]
    personas = [WREN, WREN, WREN, WREN.replace(PRICES, "")]
    prompts = [f"{persona}\n\n# Found\n{passage}" for persona, passage in zip(personas, passages, strict=True)]
    first, edit = history(*prompts, session=session)
    assert PRICES in first["added"]
    assert set(passages).isdisjoint(first["added"])
    assert (edit["added"], edit["removed"]) == ([], [PRICES])


def test_with_no_profile_a_rule_that_is_put_back_is_shown_to_return():
    found = history(WREN, WREN, WREN, WREN.replace(PRICES, ""), WREN)
    assert [(revision["added"], revision["removed"]) for revision in found[1:]] == [([], [PRICES]), ([PRICES], [])]
