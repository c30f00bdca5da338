"""The tools in effect, where a history adds some or takes some away."""

import pytest

from anchorwatch.core import wire
from support.traffic import WREN, audit, exchange

ASKED = {"role": "user", "content": "When is high water?"}
TIDES = {"type": "mcp", "server_label": "tides"}


def tools(path, **body):
    return wire.decode_call(exchange({"model": "m"} | body, url=f"https://x{path}")[0]).tools


def change(kind, **tool):
    return {"type": f"tool_{kind}", "tool": {"type": "tool_reference"} | tool}


def function(name, **more):
    return {"type": "function", "name": name} | more


@pytest.mark.parametrize(
    ("blocks", "expected"),
    [
        ([change("removal", name="read")], ("mcp__tides__*",)),
        ([change("removal", name="other")], ("read", "mcp__tides__*")),
        ([change("removal", name="read"), change("addition", name="read")], ("mcp__tides__*", "read")),
        ([change("addition", type="tool_definition", definition={"name": "new"})], ("read", "mcp__tides__*", "new")),
        ([change("removal", type="mcp_toolset_reference", server_name="tides")], ("read",)),
        ([change("removal", type="mcp_tool_reference", server_name="tides", name="read")], ("read", "mcp__tides__*")),
        (
            [{"type": "compaction", "content": "So far.", "tool_changes": [change("removal", name="read")]}],
            ("mcp__tides__*",),
        ),
    ],
)
def test_anthropic(blocks, expected):
    declared = [{"name": "read"}, {"type": "mcp_toolset", "mcp_server_name": "tides"}]
    assert tools("/v1/messages", tools=declared, messages=[ASKED, {"role": "system", "content": blocks}]) == expected


@pytest.mark.parametrize(
    ("kinds", "expected"), [(["toolRemoval"], ()), (["toolRemoval", "toolAddition"], ("read",))], ids=["gone", "back"]
)
def test_bedrock(kinds, expected):
    messages = [{"role": "system", "content": [{kind: {"tool": {"name": "read"}}}]} for kind in kinds]
    declared = {"tools": [{"toolSpec": {"name": "read"}}]}
    assert tools("/model/m/converse", toolConfig=declared, messages=messages) == expected


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        (None, ("read", "mcp__tides__*")),
        ({"replace": []}, ()),
        ({"replace": [{"reference": function("read")}]}, ("read",)),
        ({"remove": [TIDES], "add": [{"definition": function("new")}]}, ("read", "new")),
        ({"remove": [TIDES | {"name": "read"}, function("read", namespace="files")]}, ("read", "mcp__tides__*")),
    ],
)
def test_responses(update, expected):
    item = {"type": "configuration_update", "tools": update}
    assert tools("/v1/responses", tools=[function("read"), TIDES], input=[ASKED, item]) == expected


def test_a_server_takes_with_it_the_tools_that_were_added_one_by_one():
    added = [{"reference": TIDES | {"name": "high"}}, {"definition": TIDES | {"server_label": "tides2"}}]
    items = [{"type": "configuration_update", "tools": update} for update in ({"add": added}, {"remove": [TIDES]})]
    assert tools("/v1/responses", input=items) == ("mcp__tides2__*",)


def test_gemini_interactions():
    step = {"type": "system_input", "added_tools": [function("new")], "removed_tools": [function("read")]}
    assert tools("/v1beta/interactions", tools=[function("read"), function("kept")], input=[step]) == ("kept", "new")


@pytest.mark.parametrize(("removed", "found"), [("mcp__tides__high", [("tools_dropped", 2)]), ("write", [])])
def test_a_change_lasts_in_a_history_that_the_server_keeps(removed, found):
    declared = [function(name) for name in ("read", "write", "mcp__tides__high")]
    update = {"type": "configuration_update", "tools": {"remove": [function(removed)]}}
    events = []
    for turn, items in enumerate([[ASKED], [update, ASKED], [ASKED]]):
        body = {"instructions": WREN, "tools": declared, "input": items}
        body["previous_response_id"] = f"r{turn - 1}" if turn else None
        answer = {"id": f"r{turn}", "output": [{"role": "assistant", "content": f"At {turn}."}]}
        events += exchange(body, answer, url="https://x/v1/responses")
    findings = audit(events).findings
    assert [(finding["kind"], finding["turn"]) for finding in findings] == found
    assert not any(finding["resolved"] for finding in findings)
