"""Tools that a history adds or takes away, while the request's own list stays as it was."""

from collections.abc import Iterable

from ..records.call import Message, ToolChange


def mcp_name(server: object, tool: object = None) -> str:
    """For a server that the provider calls, or one tool of it. Harnesses name their own servers' tools the same way."""
    return f"mcp__{server}__{tool or '*'}"


def tools_in_effect(declared: tuple[str, ...], messages: Iterable[Message]) -> tuple[str, ...]:
    changes = [change for message in messages for change in message.tool_changes]
    if not changes:
        return declared
    tools = dict.fromkeys(declared)
    for change in changes:
        if change.action == "replace":
            tools = dict.fromkeys(change.names)
        elif change.action == "add":
            tools |= dict.fromkeys(change.names)
        else:
            for name in _removed(change, tools):
                tools.pop(name, None)
    return tuple(tools)


def _removed(change: ToolChange, tools: Iterable[str]) -> list[str]:
    """A whole server takes with it those of its tools that were added one by one."""
    servers = tuple(name.removesuffix("*") for name in change.names if name.endswith("__*"))
    if not servers:
        return list(change.names)
    return [*change.names, *(tool for tool in tools if tool.startswith(servers))]
