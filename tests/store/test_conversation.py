"""The queries behind a session's page, which must agree on both databases."""

import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store import tables
from anchorwatch.store.reading import views
from anchorwatch.store.reading.conversation import conversation, nested_calls
from anchorwatch.store.reading.filters import SessionFilter
from support.traffic import WREN, Chat, claude_code

pytestmark = pytest.mark.both_databases


def test_a_session_is_found_by_its_id_and_its_turns_share_the_nested_calls(database):
    Auditor(database, Settings()).handle(Chat(claude_code(WREN), session="busy").say().say(system=claude_code()).events)
    with database.write() as connection:
        row = connection.execute(tables.turns.select().where(tables.turns.c.number == 1)).mappings().one()
        calls = [{**row, "id": f"c{n:015x}", "role": "subagent", "number": 1 + (n >= 200)} for n in range(203)]
        connection.execute(tables.turns.insert(), calls)
        [session] = views.list_sessions(connection, SessionFilter(words=row["session"][:6])).items

        def listed(whole):
            steps = [step for run in conversation(connection, session, 1, 2, whole=whole) for step in run.steps]
            return [(len(step.nested), step.nested_count) for step in steps]

        assert listed(whole=False) == [(150, 200), (3, 3)]
        assert listed(whole=True) == [(200, 200), (3, 3)]
        rest, count = nested_calls(connection, session["id"], 1, skip=198, limit=10)
        assert ([call.id for call in rest], count) == ([call["id"] for call in calls[198:200]], 200)
        assert views.session_states(connection, views.list_findings(connection).items) == {session["id"]: "lost"}
