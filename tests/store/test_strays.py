"""Deleting a session also deletes the calls that hold its text and could not be decoded."""

import pytest
from msgspec.structs import replace
from sqlalchemy import select

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store import tables
from anchorwatch.store.evidence import pieces
from anchorwatch.store.upkeep import deletion
from support.traffic import WREN, Audited, Chat, claude_code

pytestmark = pytest.mark.both_databases


def cut(chat, after):
    """Its last request again, as an upload that broke off."""
    whole = chat.events[-2]
    end = whole.body.index(after.encode()) + len(after)
    return replace(whole, id=f"cut-{whole.id}", body=whole.body[:end], problem="the connection broke")


def holds(database, text):
    with database.read() as connection:
        return any(text.encode() in pieces.unpack(data) for data in connection.scalars(select(tables.pieces.c.data)))


@pytest.mark.parametrize("after", ["the quokka", "quokka clinic", "Read a file before"])
def test_a_cut_upload_goes_with_its_session_and_anothers_stays(database, after):
    private = Chat(claude_code(WREN), session="private").say("Good morning. Book the quokka clinic for me.").say()
    other = Chat(claude_code(WREN), session="other").say("Good morning. Order more varnish.").say()
    strays = [cut(private, after), cut(other, "Read a file before")]
    Auditor(database, Settings()).handle([*private.events, *other.events, *strays])
    session = Audited(database).sessions[0]["id"]
    with database.write() as connection:
        assert deletion.delete_session(connection, session) == 3
    assert not holds(database, "quokka")
    assert Audited(database).counts == {"recorded": 2, "unparsed": 1, "other": 0}
