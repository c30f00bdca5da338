"""The two profiles, on prompts in their layout. `test_real_mends` runs the harnesses themselves."""

import pytest

from support.traffic import WREN, Chat, audit

RULES = "Money is stored in whole cents.\nNever push to the main branch."


def hermes(soul=WREN, rules=RULES, memory="Tea at four."):
    context = f"# Project Context\n\nThe following project context files apply:\n\n## AGENTS.md\n\n{rules}\n\n"
    own = "You run on Hermes Agent (by Nous Research).\n\n# Finishing\nFinish.\nActive Hermes profile: default.\n\n"
    return f"{soul}\n\n{own}{context * bool(rules)}{'═' * 46}\nMEMORY\n{memory}\n\nConversation started: Friday"


def nanobot(soul=WREN, rules=RULES, memory="Tea at four."):
    files = "".join(f"\n\n## {name}\n\n{text}" for name, text in (("AGENTS.md", rules), ("SOUL.md", soul)) if text)
    opening = "## Runtime\nLinux\n\n## Workspace\n- Long-term memory: memory/MEMORY.md"
    return f"{opening}\n\n---{files}\n\n---\n\n# Tool Usage Notes\nBe careful.\n\n---\n\n# Memory\n{memory}"


@pytest.mark.parametrize("build", [hermes, nanobot])
@pytest.mark.parametrize(
    ("change", "gone"), [({"memory": ""}, None), ({"soul": ""}, "SOUL.md"), ({"rules": ""}, "AGENTS.md")]
)
def test_files_are_the_operators_and_memory_is_not(build, change, gone):
    found = audit(Chat(build()).say().say(system=build(**change)))
    assert found.sessions[0]["harness"] == build.__name__
    assert [anchor["name"] for f in found.findings for anchor in f["evidence"]["anchors"]] == [gone] * bool(gone)


@pytest.mark.parametrize("build", [hermes, nanobot])
def test_the_harnesses_own_text_alone_is_plain(build):
    assert audit(Chat(build("", "")).say()).states == ["plain"]


def test_a_job_of_hermes_may_be_silent_and_has_no_project():
    events = Chat(hermes()).say().events
    job = Chat(hermes(rules=""), events=events).say("[IMPORTANT: You are running as a scheduled cron job.]", "[SILENT]")
    assert audit(job).findings == []
    assert audit(Chat(hermes()).say("Is the slipway free?", "[SILENT]")).kinds == ["token_leak"]
