"""What a call's prompt was meant to hold. It is kept as evidence, so that a reanalysis needs no disk."""

from typing import Literal, NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, select

from ...core.bodies.digest import digest
from ...core.private.redact import mask_keys
from ...core.records.meant import Intended, Meant, is_mostly_unsent, is_unexpanded, unsent
from ...core.texts.text import counted, squeeze
from ..derived import prompts
from ..engine.prepared import Prepared
from ..reading import pin_views
from ..tables import exchanges
from . import pieces

_THIS = exchanges.c.id == bindparam("exchange")
_ADDRESS = Prepared(select(exchanges.c.meant).where(_THIS))
_SET = Prepared(exchanges.update().where(_THIS))


class SourceView(NamedTuple):
    name: str
    meant: str
    sent: Literal["sent", "in part", "not sent", "not checked", ""]


def put(connection: Connection, exchange: str, meant: Meant) -> None:
    encoded = msgspec.json.encode(meant)
    key = digest(encoded)
    if key not in pieces.known(connection, [key]):
        pieces.add(connection, {key: encoded})
    _SET.send(connection, {"exchange": exchange, "meant": key.hex()})


def get(connection: Connection, exchange: str) -> Meant | None:
    address = _ADDRESS.scalar(connection, {"exchange": exchange})
    return msgspec.json.decode(pieces.load_text(connection, address), type=Meant) if address else None


def of_agent(connection: Connection, agent: str) -> list[SourceView] | None:
    """Each source on its last turn, as meant and as sent. None if nothing could be checked."""
    turn = pin_views.last_full_turn(connection, agent)
    meant = get(connection, turn.id) if turn else None
    if turn is None or meant is None:
        return None
    parts = prompts.load(connection, turn.prompt)
    flat = squeeze("\n".join(text for _, text in parts))
    found = [_view(source, flat, turn.time) for source in meant.sources if source.state != "absent"]
    checked = {source.name for source in meant.sources}
    for part, _ in parts:
        is_flag = part.slot == "system prompt" and meant.launched is not None
        if part.owner == "operator" and part.name not in checked and not is_flag:
            found.append(SourceView(mask_keys(part.name), "we cannot see where it comes from", "not checked"))
    return found


def _view(source: Intended, flat: str, called: float) -> SourceView:
    name = mask_keys(source.path or source.name)
    if source.state == "unreadable":
        return SourceView(name, "it cannot be read", "not checked")
    if source.changed > called:
        return SourceView(name, "it changed during the call", "not checked")
    if source.state == "link":
        return SourceView(name, "a symbolic link, which the harness does not follow", "not sent")
    if not source.text.strip():
        return SourceView(name, "empty", "")
    if is_unexpanded(source.text):
        return SourceView(name, "not expanded by a shell", "not sent")
    size = counted(len(source.text), "character")
    if not unsent(source, flat):
        return SourceView(name, size, "sent")
    if source.is_scoped:
        return SourceView(name, f"{size}, for certain paths only", "")
    return SourceView(name, size, "not sent" if is_mostly_unsent(source, flat) else "in part")
