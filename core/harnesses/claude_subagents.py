"""Claude Code's named subagents: the tool call that starts one, and the operator's part of its prompt."""

import re

from ..bodies import rawjson
from ..errors import DecodeError
from ..records.call import Block
from ..records.turn import Definition

_BUILT_IN = ("general-purpose", "claude", "fork", "Explore", "Plan", "Bash", "statusline-setup", "claude-code-guide")
_OWN_TEXT = re.compile(
    r"^(?:Messages from the agent that launched you|Notes:\n- Agent threads|# Persistent Agent Memory"
    r"|Here is useful information about the environment)",
    re.M,
)
_MEND = "Put its prompt back in its file under .claude/agents, or in --agents."


def definition(body: str) -> Definition | None:
    """None when the layout is not one that we know."""
    own = _OWN_TEXT.search(body)
    return Definition(body[: own.start()].strip(), _MEND) if own else None


def delegation(call: Block) -> tuple[str, str] | None:
    if '"subagent_type"' not in call.text:
        return None
    try:
        arguments = rawjson.loads(call.text.encode())
    except DecodeError:
        return None
    match arguments:
        case {"subagent_type": str(name), "prompt": str(task)} if name not in _BUILT_IN:
            return name, task
    return None
