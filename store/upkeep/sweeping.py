"""Deletes the pieces that nothing refers to, while the audit goes on.

Such pieces are first listed. The audit takes a listed piece for unknown, and strikes it off when it stores it again. So
one that is still unused after the listing, and still on the list, has nobody relying on it.
"""

import secrets
from itertools import batched

from sqlalchemy import literal, select

from ..engine.spells import Spells
from ..tables import pieces, sweepings
from . import deletion

_STEP = 100


def sweep(spells: Spells) -> int:
    """Returns how many went."""
    with spells.reader() as connection:
        unused = sorted(deletion.unused_pieces(connection))
    if not unused:
        return 0
    # Two nodes may sweep at once, and each must go by its own list.
    own = secrets.token_hex(8)
    for batch in batched(unused, _STEP):
        connection = spells.writer()
        connection.execute(sweepings.delete().where(sweepings.c.digest.in_(batch)))
        stored = select(pieces.c.digest, literal(own)).where(pieces.c.digest.in_(batch))
        connection.execute(sweepings.insert().from_select(["digest", "sweep"], stored))
    with spells.reader() as connection:
        still_unused = deletion.unused_pieces(connection)
    count = 0
    for batch in batched(unused, _STEP):
        connection = spells.writer()
        listed = sweepings.c.digest.in_(batch), sweepings.c.sweep == own
        # In two statements, since SQLite has RETURNING only from 3.35. A spell has the store to itself.
        taken = connection.scalars(select(sweepings.c.digest).where(*listed)).all()
        connection.execute(sweepings.delete().where(*listed))
        doomed = [key for key in map(bytes, taken) if key in still_unused]
        count += connection.execute(pieces.delete().where(pieces.c.digest.in_(doomed))).rowcount
    return count
