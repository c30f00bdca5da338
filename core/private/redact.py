"""Keeps credentials out of what is written down, and hides secrets in what is shown."""

import re
from functools import lru_cache
from threading import Lock
from typing import Any
from urllib.parse import unquote_plus

import msgspec
from cachetools import LRUCache, cached

from .. import limits
from ..bodies import rawjson
from ..bodies.digest import digest
from ..errors import DecodeError
from ..records.exchange import Headers
from . import shapes
from .names import meaning
from .text import replaced, secrets_in

REDACTED = "[redacted]"

_NOT_SECRET_HEADER = re.compile(r"^:authority$|ratelimit|^access-control-", re.I)
# A browser can set no other header on a WebSocket, so APIs take their key among its subprotocols.
_SECRET_HEADER = re.compile(
    r"auth|cookie|secret|passw|credential|signature|assertion|token[-_](?!count)|[-_]key$|websocket-protocol", re.I
)
_URL = re.compile(r"(?:[a-z][a-z0-9+.-]{1,20}://|\A/)[^\s\"'<>]+")
_USERINFO = re.compile(r"(?<=://)[^/\s]{1,512}@")

_HOLDS_HEADERS = re.compile(r"headers?$", re.I)
_CONVERSATION = frozenset(
    {"messages", "input", "contents", "system", "instructions", "systemInstruction", "system_instruction", "prompt"}
    | {"output", "choices", "content", "delta", "item", "candidates", "text", "description", "prediction"}
)
_SCHEMAS = frozenset({"input_schema", "inputSchema", "parameters", "parametersJsonSchema", "schema", "format"})
_SCHEMAS |= {"output_schema", "json_schema", "responseSchema", "responseJsonSchema", "input_examples"}
_STRING = rb'"(?:[^"\\]++|\\.)*+"?+'
# A body may be cut inside a credential, and a header's value may hold braces.
_FIELD = re.compile(rb'"([\w.-]{1,64})"\s*:\s*(?=["{])')
_VALUE = re.compile(rb'%b|\{(?:[^{}"\\]++|%b)*+(?:\}|\Z)' % (_STRING, _STRING))


def scrub_headers(headers: Headers) -> Headers:
    return [(name, REDACTED if _is_secret_header(name) else _scrub_header(value)) for name, value in headers]


@lru_cache(maxsize=512)
def _is_secret_header(name: str) -> bool:
    if _NOT_SECRET_HEADER.search(name) or name.lower() in ("idempotency-key", "sec-websocket-key"):
        return False
    return meaning(name) in ("password", "token") or bool(_SECRET_HEADER.search(name)) or name.lower() == "key"


@lru_cache(maxsize=256)
def _scrub_header(value: str) -> str:
    return _without_known_keys(_scrub_string(value))


def scrub_url(url: str) -> str:
    base, mark, query = _USERINFO.sub("", url, count=1).partition("?")
    pairs = (pair.partition("=") for pair in query.split("&"))
    kept = (
        name + equals + (REDACTED if equals and _is_secret_parameter(name) else value) for name, equals, value in pairs
    )
    return _without_known_keys(base + mark + "&".join(kept))


def _is_secret_parameter(name: str) -> bool:
    name = unquote_plus(name)
    return (bool(meaning(name)) and not name.lower().startswith("session")) or _is_secret_header(name)


def _without_known_keys(text: str) -> str:
    """Only a vendor's format counts here, since threading needs the random ids in headers and URLs."""
    return replaced(text, ((*span, None) for span in shapes.find(text, guess=False)), lambda *_: REDACTED)


def _scrub_string(text: str) -> str:
    """Look inside embedded JSON and URLs."""
    if text.lstrip().startswith(("{", "[")):
        try:
            value = rawjson.loads(text.encode())
        except DecodeError:
            return scrub_unparsed(text.encode(errors="replace")).decode(errors="replace")
        blanked = _blank("", value)
        return text if blanked == value else msgspec.json.encode(blanked).decode()
    return _URL.sub(lambda url: scrub_url(url[0]), text) if "/" in text else text


def scrub_body(body: bytes) -> bytes:
    """Blank the credentials of a request. A body that has none is returned as it is.

    The conversation and tool schemas are left alone: a field named `headers` there is content, not a credential.
    """
    try:
        for name, raw in rawjson.fields(body).items():
            if name not in _CONVERSATION and (blanked := _scrub_field(name, raw)):
                body = _with_value(body, name, raw, blanked)
    except (DecodeError, RecursionError):
        return scrub_unparsed(body)
    return body


@cached(LRUCache(256), key=lambda name, raw: (name, digest(raw)))
def _scrub_field(name: str, raw: msgspec.Raw) -> bytes | None:
    """None if it holds no credential. An agent sends the same long list of tools with every call."""
    value = rawjson.loads(raw)
    blanked = _blank(name, value)
    return None if blanked == value else msgspec.json.encode(blanked)


def _with_value(body: bytes, name: str, raw: msgspec.Raw, value: bytes) -> bytes:
    if bytes(raw) not in body:
        body = rawjson.mended(body)
    key = re.escape(msgspec.json.encode(name))
    starts = (match.end() for match in re.finditer(key + rb"\s*:\s*", body))
    start = next((at for at in starts if body.startswith(raw, at)), body.find(raw))
    return body[:start] + value + body[start + len(raw) :]


def scrub_reply(body: bytes, *, is_error: bool) -> bytes:
    """An error may quote a key, and some APIs repeat a request's tools and metadata in their reply."""
    if is_error:
        text = body.decode(errors="surrogateescape")
        return mask_keys(text).encode(errors="surrogateescape")
    if body.lstrip().startswith(b"{") and not re.search(rb"^\{.*\n\{", body):
        return scrub_body(body)
    return re.sub(rb"(?m)^(data: ?)?(\{.*\})", lambda event: (event[1] or b"") + scrub_body(event[2]), body)


def scrub_unparsed(body: bytes) -> bytes:
    """With no structure to go by, every field with a credential's name is blanked, and every URL scrubbed."""
    pieces, at = [], 0
    for field in _FIELD.finditer(body):
        name = field[1].decode()
        value = _VALUE.match(body, field.end()) if field.start() >= at else None
        if value is None:
            continue
        if meaning(name) or _HOLDS_HEADERS.search(name):
            pieces += [body[at : field.end()], b'"%b"' % REDACTED.encode()]
            at = value.end()
        elif name.lower().endswith(("url", "uri", "base", "endpoint")):
            pieces += [body[at : field.end()], scrub_url(value[0].decode("latin-1")).encode("latin-1")]
            at = value.end()
    return b"".join([*pieces, body[at:]])


def _blank(name: str, value: Any, *, is_secret: bool = False) -> Any:
    """`is_secret` says that the value stands inside a field whose name says so."""
    if (name in _CONVERSATION and not is_secret) or (name in _SCHEMAS and _is_schema(value)):
        return value
    kind = meaning(name)
    is_secret = is_secret or kind in ("password", "token") or bool(_HOLDS_HEADERS.search(name))
    if isinstance(value, dict):
        if isinstance(value.get("name"), str) and "value" in value and meaning(value["name"]):
            return value | {"value": REDACTED}
        return {key: _blank(key, child, is_secret=is_secret and key != "type") for key, child in value.items()}
    if isinstance(value, list):
        return [_blank(name, child, is_secret=is_secret) for child in value]
    if not isinstance(value, str) or not value:
        return REDACTED if kind == "password" and type(value) is int else value
    if is_secret or (kind and name.lower().endswith("key") and shapes.looks_random(value)):
        return REDACTED
    if name.lower().replace("_", "").endswith("connectionstring"):
        return mask_keys(value)
    return _without_known_keys(_scrub_string(value))


def _is_schema(value: Any) -> bool:
    """Azure keeps a data source's login under `parameters` too."""
    if not isinstance(value, dict):
        return True
    return bool(value.keys() & {"properties", "$schema", "anyOf", "oneOf", "schema", "json"}) or "object" in str(
        value.get("type")
    )


def mask_keys(text: str) -> str:
    """Hide the secrets inside captured text."""
    return _masked_short(text) if len(text) <= _SHORT else _masked_long(text)


_SHORT = 4000


@lru_cache(maxsize=2048)
def _masked_short(text: str) -> str:
    return _masked(text)


@cached(
    LRUCache(4 * limits.MB, getsizeof=len), key=lambda text: digest(text.encode(errors="surrogatepass")), lock=Lock()
)
def _masked_long(text: str) -> str:
    """Every page of a session shows the same prompt."""
    return _masked(text)


def _masked(text: str) -> str:
    return replaced(text, ((*span, None) for span in secrets_in(text)), lambda *_: REDACTED).replace(
        2 * REDACTED, REDACTED
    )
