"""Removes HTTP content codings, from cut streams too, within a bound."""

import sys
import zlib
from collections.abc import Callable

import brotli

from .. import limits
from ..errors import DecodeError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["GZIP_MAGIC", "ZSTD_MAGIC", "decompress", "zstd"]

GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def decompress(body: bytes, declared: str = "") -> bytes:
    """Go by the bytes first: clients compress without saying so, and capture tools decode but keep the header.

    A body that no decoder accepts is returned as it is.
    """
    for decode in _candidates(body, declared.lower()):
        try:
            plain = decode(body)
        except (zlib.error, zstd.ZstdError, brotli.error):
            continue
        if len(plain) > limits.DECOMPRESSED:
            raise DecodeError(limits.PAST_DECOMPRESSED)
        if plain:
            return plain
    return body


def _candidates(body: bytes, declared: str) -> list[Callable[[bytes], bytes]]:
    if body.startswith(GZIP_MAGIC):
        return [lambda data: _frames(data, lambda: zlib.decompressobj(31))]
    if body.startswith(ZSTD_MAGIC):
        return [lambda data: _frames(data, zstd.ZstdDecompressor)]
    if not body or body.startswith((b'{"', b"data:", b"event:")):
        return []
    if "deflate" in declared:
        return [_zlib, lambda data: _zlib(data, -15)]
    # Brotli has no magic number, so the only test is to try it.
    return [_brotli] if "br" in declared or not body[:64].isascii() or not body[:64].decode().isprintable() else []


def _zlib(data: bytes, window: int = 15) -> bytes:
    return zlib.decompressobj(window).decompress(data, limits.DECOMPRESSED + 1)


def _frames(data: bytes, make: Callable[[], "zlib._Decompress | zstd.ZstdDecompressor"]) -> bytes:
    """A stream may be many frames end to end. Input goes in slices, or each frame would copy all that follows it."""
    plain, decoder = bytearray(), make()
    for start in range(0, len(data), 16384):
        rest = data[start : start + 16384]
        while rest and len(plain) <= limits.DECOMPRESSED:
            plain += decoder.decompress(rest, limits.DECOMPRESSED + 1 - len(plain))
            rest = b""
            if decoder.eof:
                rest, decoder = decoder.unused_data, make()
    return bytes(plain)


def _brotli(data: bytes) -> bytes:
    decoder = brotli.Decompressor()
    plain = bytearray(decoder.process(data, output_buffer_limit=limits.MB))
    while len(plain) <= limits.DECOMPRESSED and (more := decoder.process(b"", output_buffer_limit=limits.MB)):
        plain += more
    return bytes(plain)
