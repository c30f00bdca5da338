"""Brings a stale agent up to date: its turns are judged again, in order and in place, a few at a time.

A late call, a decision and a deletion all mark an agent as stale from some time. Between two batches the store is
whole, and other agents' calls and alerts go on.
"""

import time
from collections.abc import Callable
from functools import cache

from ...core.records.turn import TurnRecord
from ...store.decided import decisions
from ...store.derived import agents, findings, staleness, turns
from ...store.engine import claims
from ...store.engine.database import Connection
from ...store.upkeep import retention

type JudgeAgain = Callable[[Connection, TurnRecord], TurnRecord]
"""Stores the turn as it is judged now, and returns it."""


def replay(connection: Connection, agent: str, judge_again: JudgeAgain, seconds: float) -> bool:
    """Go on for about so many seconds. Returns whether the agent is up to date."""
    claims.claim(connection, agent)
    span = staleness.take(connection, agent)
    if span is None:
        return True
    deadline = time.monotonic() + seconds
    since, until = span
    horizon = cache(lambda session: retention.horizons(connection, [session]).get(session, 0))
    while together := agents.next_turns(connection, agent, since):
        now, is_as_before = together[0].time, True
        # What was worked out before a horizon rests on calls that are gone.
        due = [turn for turn in together if turn.time >= horizon(turn.session)]
        claims.claim(connection, *(turn.session for turn in due))
        until = max(until, findings.unjudge(connection, due))
        turns.unjudge(connection, due)
        for before in due:
            after = judge_again(connection, before)
            if after.memory != before.memory:
                _, last_of_session = turns.session_progress(connection, after.session) or (0, 0)
                until = max(until, last_of_session)
            is_as_before = after.agent_memory == before.agent_memory
        if due and is_as_before and now > until:
            break
        since = staleness.just_after(now)
        if time.monotonic() > deadline:
            staleness.mark(connection, agent, since, until)
            return False
    decisions.refresh_states(connection, agent)
    return True
