"""Content addresses."""

from collections.abc import Buffer
from hashlib import sha256

SIZE = 16


def digest(data: Buffer) -> bytes:
    return sha256(data).digest()[:SIZE]


def address(text: str) -> str:
    """The name under which a text is stored."""
    return digest(text.encode()).hex()


def short_id(*parts: object) -> str:
    """An id that follows from its parts, so that doing the same work twice gives the same id."""
    return sha256("\x1f".join(map(str, parts)).encode(errors="replace")).hexdigest()[:16]
