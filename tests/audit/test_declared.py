import os

import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.errors import UserError
from anchorwatch.core.settings import Settings
from support.traffic import HEARTBEAT, OTTO, WREN, Audited, Chat, audit, claude_code, openclaw

DECLARED = [{"name": "Wren", "text": WREN}]


@pytest.mark.parametrize("source", [{"text": WREN}, {"text": "keeps the diary"}, {"pattern": r"You are W\w+"}])
@pytest.mark.parametrize(
    ("prompts", "kinds"),
    [
        ([WREN, WREN], []),
        ([None, None], ["anchor_missing"]),
        ([OTTO, OTTO], ["anchor_missing"]),
        ([None, WREN], ["anchor_missing", "anchor_restored"]),
        ([WREN, None, None], ["anchor_lost"]),
        ([WREN, OTTO, WREN], ["anchor_replaced", "anchor_restored"]),
    ],
)
@pytest.mark.slow
def test_one_fault_is_one_finding(source, prompts, kinds):
    chat = Chat(session="s")
    for prompt in prompts:
        chat.say(system=claude_code(prompt))
    assert audit(chat, anchor=[{"name": "Wren"} | source]).kinds == kinds


@pytest.mark.parametrize(
    ("scope", "applies"),
    [
        ({"harness": "openclaw"}, True),
        ({"harness": "claude-code"}, False),
        ({"agent": "main"}, True),
        ({"agent": "other"}, False),
        ({"model": "model-*"}, True),
        ({"model": "other"}, False),
    ],
)
def test_scope(scope, applies):
    found = audit(Chat(openclaw({"SOUL.md": OTTO})).say(), anchor=[DECLARED[0] | scope])
    assert found.kinds == ["anchor_missing"] * applies


def test_what_is_left_out_by_design_is_not_missing():
    chat = Chat(openclaw({"SOUL.md": WREN})).say().say(HEARTBEAT, "HEARTBEAT_OK", system=openclaw({}))
    Chat(openclaw({}, runtime="agent=main | session=agent:main:subagent:1"), events=chat.events).say()
    assert audit(chat, anchor=DECLARED).findings == []


@pytest.mark.parametrize("anchors", [[], [DECLARED[0] | {"harness": "openclaw"}]])
def test_heartbeats_through_claude_code_with_no_appended_text_are_one_missing_anchor(anchors):
    chat = Chat(claude_code(), session="s").say(HEARTBEAT, "HEARTBEAT_OK").say().say(HEARTBEAT, "HEARTBEAT_OK")
    assert audit(chat, anchor=anchors).alerts == [("anchor_missing", 1)]
    found = audit(chat.say(system=claude_code(openclaw({"SOUL.md": WREN}))), anchor=anchors)
    assert (found.kinds, found.states) == (["anchor_missing", "anchor_restored"], ["anchored"])


def test_a_file_is_read_again_and_a_stale_copy_is_missing(tmp_path, database):
    soul = tmp_path / "SOUL.md"
    soul.write_bytes(WREN.replace("\n", "\r\n").encode("utf-16"))
    auditor = Auditor(database, Settings.checked(anchor=[{"name": "Wren", "file": soul}]))
    chat = Chat(claude_code(WREN), session="s").say()
    auditor.handle(chat.events)
    soul.write_text(WREN.replace("three", "four"))
    os.utime(soul, (1, 1))
    auditor.handle(chat.say().events)
    assert Audited(database).alerts == [("anchor_missing", 2)]


def test_a_file_that_cannot_be_read_is_refused(tmp_path, database):
    auditor = Auditor(database, Settings.checked(anchor=[{"name": "Wren", "file": tmp_path / "typo.md"}]))
    with pytest.raises(UserError, match=r"typo\.md cannot be read"):
        auditor.analysis.declared.check()


def test_a_pattern_that_would_never_finish_is_given_up():
    found = audit(Chat("x" * 5000).say().say(system=None), anchor=[{"name": "slow", "pattern": "(x+x+)+(?=y)"}])
    assert ("anchor_lost", 2) in found.alerts


def test_a_file_that_turns_into_another_encoding_neither_alerts_nor_ends_an_incident(tmp_path, database, caplog):
    soul, edited = tmp_path / "SOUL.md", WREN.replace("three", "thrée")
    soul.write_text(WREN)
    auditor = Auditor(database, Settings.checked(anchor=[{"name": "Wren", "file": soul}]))
    lacking = Chat(claude_code(), session="lacking", agent="one").say()
    auditor.handle(lacking.events)
    soul.write_bytes(edited.encode("cp1252"))
    os.utime(soul, (1, 1))
    auditor.handle(lacking.say().events + Chat(claude_code(edited), session="new", agent="two").say().events)
    assert [(one["kind"], one["resolved"]) for one in Audited(database).findings] == [("anchor_missing", None)]
    assert f"{soul} is not UTF-8" in caplog.text
    with pytest.raises(UserError, match="is not UTF-8"):
        auditor.analysis.declared.check()
