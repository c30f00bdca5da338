"""Tools that are added, removed or replaced in mid-conversation, by an entry of the history."""

from collections.abc import Iterable
from typing import Any

from ..call import Block, Call

ADDED, REMOVED, REPLACED = "tools added", "tools removed", "tools replaced"

_SERVER = ("mcp_server_name", "server_name", "serverName", "server_label")
_ALL = "*"


def tool_name(tool: dict[str, Any]) -> str:
    """Of a definition or a reference. An MCP server's tools are `mcp__SERVER__NAME`, or `mcp__SERVER__*` for all."""
    tool = tool.get("definition") or tool
    server = next((tool[key] for key in _SERVER if tool.get(key)), None)
    if server:
        return f"mcp__{server}__{tool.get('name') or _ALL}"
    return str(tool.get("name") or tool.get("type"))


def tool_change(kind: str, tools: Iterable[dict[str, Any]]) -> Block:
    return Block("other", "\n".join(map(tool_name, tools)), kind)


def tools_in_effect(call: Call) -> tuple[str, ...]:
    tools = call.tools
    for message in call.messages:
        for block in message.blocks:
            if block.kind == "other":
                tools = _changed(tools, block)
    return tools


def _changed(tools: tuple[str, ...], block: Block) -> tuple[str, ...]:
    if block.name == ADDED:
        return tuple(dict.fromkeys([*tools, *block.text.splitlines()]))
    if block.name == REPLACED:
        return tuple(block.text.splitlines())
    if block.name != REMOVED:
        return tools
    names = block.text.splitlines()
    servers = tuple(name.removesuffix(_ALL) for name in names if name.endswith(f"__{_ALL}"))
    return tuple(tool for tool in tools if tool not in names and not tool.startswith(servers))
