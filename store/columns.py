"""Types of column that change a value on its way in or out."""

import base64
import json
import re
import zlib
from functools import lru_cache
from typing import Any

from sqlalchemy import JSON, Dialect, Text, TypeDecorator

_FEW_LANES = 16
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class Captured(TypeDecorator[str]):
    """Text from the wire, which may hold what a text column cannot. The exact bytes stay in the pieces."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _UNSTORABLE.sub("\ufffd", value)


class Lanes(TypeDecorator[dict[str, str]]):
    """A prompt may have a hundred sections, which each turn lists again. So many are stored compressed."""

    impl = JSON
    cache_ok = True

    def process_bind_param(self, value: dict[str, str] | None, dialect: Dialect) -> Any:
        return _packed(tuple(value.items())) if value and len(value) > _FEW_LANES else value

    def process_result_value(self, value: Any, dialect: Dialect) -> dict[str, str] | None:
        return dict(_unpacked(value)) if isinstance(value, str) else value


@lru_cache(maxsize=16)
def _packed(lanes: tuple[tuple[str, str], ...]) -> str:
    return base64.b85encode(zlib.compress(json.dumps(dict(lanes)).encode())).decode()


@lru_cache(maxsize=16)
def _unpacked(packed: str) -> dict[str, str]:
    return json.loads(zlib.decompress(base64.b85decode(packed)))  # type: ignore[no-any-return]
