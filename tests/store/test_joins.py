"""Which incidents a session has joined, and where a search matched, on both databases."""

import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store.derived import joins
from anchorwatch.store.reading import matches, views
from anchorwatch.store.reading.filters import SessionFilter
from anchorwatch.store.reading.selection import Selection
from support.traffic import WREN, Chat, claude_code

pytestmark = pytest.mark.both_databases


def test_a_session_that_has_its_anchor_back_still_names_the_incident_that_it_joined(database):
    whole = Chat(claude_code(WREN), session="whole", agent="nightly").say()
    opener = Chat(claude_code(), session="opener", agent="nightly").say()
    joiner = Chat(claude_code(), session="joiner", agent="nightly").say().say("Where is the capstan?")
    joiner.say(system=claude_code(WREN))
    Auditor(database, Settings()).handle(whole.events + opener.events + joiner.events)
    with database.read() as connection:
        found = views.list_sessions(connection, SessionFilter(words="nightly")).items
        joined, opened, untouched = (session["id"] for session in found)
        (loss,) = Selection(sessions=[opened]).iter_findings(connection)
        assert joins.joined_on(connection, joined) == {loss["id"]: 1}
        assert joins.joined_on(connection, opened) == joins.joined_on(connection, untouched) == {}
        assert loss in Selection(sessions=[joined]).iter_findings(connection)
        assert [one["id"] for one in Selection(finding=loss["id"]).iter_sessions(connection)] == [opened, joined]
        assert matches.best_turn(connection, joined, "capstan") == 2
        assert matches.best_turn(connection, joined, "boatyard") == 3
        assert matches.best_turn(connection, joined, "nightly") is None
