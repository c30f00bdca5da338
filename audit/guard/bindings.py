"""What a provider ties to the system text, so that a change of that text would have the call refused."""

from ...core.records.call import Call
from ...core.records.turn import TurnRecord
from ...store.derived import links, turns
from ...store.engine.database import Connection
from ..threads import keys
from .restore import LeaveAloneError


def check_server_allows(connection: Connection, turn: TurnRecord, call: Call) -> None:
    """Raises LeaveAloneError unless the server last saw this conversation with its anchor."""
    parent = turns.get(connection, turn.parent or "")
    follows_guarded = parent is not None and parent.state == "guarded"
    if call.continues_thread and not follows_guarded:
        raise LeaveAloneError("the server keeps this thread's prompt, and refuses another")
    signatures = [block.name for m in call.messages for block in m.blocks if block.kind == "thinking" and block.name]
    if not signatures or "drop_block" in str(call.options.get("thinking")):
        return
    # The earlier blocks were accepted along with the last, so the last speaks for all.
    made_on = links.newest(connection, keys.thought(signatures[-1]), links.Scope(until=turn.time), 1)
    had_anchor = made_on[0].state in ("anchored", "guarded") if made_on else follows_guarded
    if not had_anchor:
        raise LeaveAloneError(
            "the history holds thinking that was made without the anchor, and is bound to that prompt"
        )
