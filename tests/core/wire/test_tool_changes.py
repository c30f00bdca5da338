"""Tools that change in mid-conversation, and tools that all go."""

import pytest

from anchorwatch.core import wire
from support.traffic import TOOLS, WREN, Chat, audit, exchange

TIDES = [{"name": "Read"}, {"name": "mcp__tides__next"}]


def tools(url, body):
    return wire.decode_call(exchange(body, url=f"https://host{url}")[0]).tools


@pytest.mark.parametrize(
    ("kind", "tool", "left"),
    [
        ("tool_removal", {"type": "tool_reference", "name": "Read"}, ("mcp__tides__*",)),
        ("tool_removal", {"type": "mcp_toolset_reference", "server_name": "tides"}, ("Read",)),
        ("tool_removal", {"server_name": "tides", "name": "next"}, ("Read", "mcp__tides__*")),
        ("tool_addition", {"definition": {"name": "Write"}}, ("Read", "mcp__tides__*", "Write")),
    ],
)
def test_anthropics_blocks(kind, tool, left):
    declared = [{"name": "Read"}, {"type": "mcp_toolset", "mcp_server_name": "tides"}]
    messages = [{"role": "system", "content": [{"type": kind, "tool": tool}]}]
    assert tools("/v1/messages", {"tools": declared, "messages": messages}) == left


def test_bedrocks_blocks():
    changes = [{"toolRemoval": {"tool": {"name": "a"}}}, {"toolAddition": {"tool": {"name": "b"}}}]
    body = {
        "toolConfig": {"tools": [{"toolSpec": {"name": "a"}}]},
        "messages": [{"role": "system", "content": changes}],
    }
    assert tools("/model/m/converse", body) == ("b",)


@pytest.mark.parametrize(
    ("update", "left"),
    [
        ({"add": [{"name": "Write"}], "remove": [{"name": "Read"}]}, ("mcp__tides__next", "Write")),
        ({"replace": []}, ()),
        (None, ("Read", "mcp__tides__next")),
    ],
)
def test_a_configuration_update(update, left):
    body = {"tools": TIDES, "input": [{"type": "configuration_update", "tools": update}]}
    assert tools("/v1/responses", body) == left


def test_a_removal_that_the_server_keeps_still_holds():
    removal = {"type": "configuration_update", "tools": {"remove": TIDES[1:]}}
    events = []
    for number, items in enumerate([[], [removal], []]):
        body = {"instructions": WREN, "tools": TIDES, "input": [*items, {"role": "user", "content": f"Q{number}"}]}
        body["previous_response_id"] = f"r{number - 1}" if number else None
        events += exchange(body, {"id": f"r{number}", "output": []}, url="https://host/v1/responses")
    found = audit(events)
    assert (found.alerts, [turn.tools for turn in found.turns]) == ([("tools_dropped", 2)], [2, 1, 1])


def test_all_tools_going_at_once_is_one_finding():
    chat = Chat(WREN).say()
    chat.tools = []
    assert audit(chat.say().say()).alerts == [("tools_dropped", 3)]


@pytest.mark.parametrize(("later", "alerts"), [(TOOLS, []), ([], [("tools_dropped", 3)])])
def test_a_run_may_be_concluded_without_tools(later, alerts):
    chat = Chat(WREN).say(call=("Read", {}))
    chat.tools = []
    chat.result().tools = later
    assert audit(chat.say()).alerts == alerts
