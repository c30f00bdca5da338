"""An agent's ledger belongs to the agent. What it learnt from a turn is kept, as fingerprints, when the turn goes."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from ..engine.database import insert_new
from ..tables import ledgers, turns
from . import agents

_kept, _turn = ledgers.c, turns.c


def keep_from(connection: Connection, doomed: Collection[str]) -> None:
    """Call it before these turns are deleted."""
    query = select(_turn.agent_id, _turn.time, _turn.agent_memory)
    query = query.where(_turn.id.in_(doomed), _turn.agent_id.is_not(None), _turn.agent_memory != "")
    rows = [
        {"agent": agent, "time": time, "memory": memory}
        for agent, time, memory in connection.execute(query).all()
        if memory != agents.memory(connection, agent, time - 1e-6)
    ]
    insert_new(connection, ledgers, rows)


def drop_superseded(connection: Connection) -> None:
    """Of several with no turn between them, only the last is ever read."""
    later = ledgers.alias().c
    between = select(_turn.id).where(_turn.agent_id == _kept.agent, _turn.time > _kept.time, _turn.time <= later.time)
    following = select(later.time).where(later.agent == _kept.agent, later.time > _kept.time)
    connection.execute(ledgers.delete().where(following.where(~between.correlate_except(turns).exists()).exists()))


def drop_after(connection: Connection, agent: str, time: float) -> None:
    """They rest on a decision that has been undone."""
    connection.execute(ledgers.delete().where(_kept.agent == agent, _kept.time > time))
