"""Keeps credentials out of what is written down."""

import re
from typing import Any
from urllib.parse import unquote_plus

import msgspec

from . import rawjson
from .errors import DecodeError
from .exchange import Headers

REDACTED = "[redacted]"

_SECRET_NAME = re.compile(
    r"auth|cookie|secret|passw|credential|signature|assertion|bearer|jwt|accesskey|apikey|token$|token[-_](?!count)"
    r"|(?:^|[-_])(?:key|sig|code)$",
    re.I,
)
_NOT_SECRET = re.compile(r"^(?::authority|idempotency-key|sec-websocket-key)$|ratelimit", re.I)
_URL_HEADERS = frozenset({"location", "referer", ":path"})
_USERINFO = re.compile(r"(?<=://)[^/@\s]{1,512}@")

_SECRET_FIELDS = frozenset(
    {
        "access_token",
        "api_key",
        "apiKey",
        "assertion",
        "authorization",
        "authorization_token",
        "client_secret",
        "extra_headers",
        "headers",
        "refresh_token",
        "subject_token",
    }
)
# A body may be cut inside a credential, and a header's value may hold braces.
_STRING = rb'"(?:[^"\\]++|\\.)*+"?+'
_SECRET_FIELD = re.compile(
    rb'"(?:%b)"\s*:\s*(?:%b|\{(?:[^{}"\\]++|%b)*+(?:\}|\Z))' % ("|".join(_SECRET_FIELDS).encode(), _STRING, _STRING)
)
_CONVERSATION = frozenset({"messages", "input", "contents", "system", "instructions", "systemInstruction"})
_SCHEMAS = frozenset({"input_schema", "inputSchema", "parameters", "parametersJsonSchema", "schema", "properties"})

KEY_IN_TEXT = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        (?:sk|rk|pk)[-_][\w-]{16,}+
      | whsec_[\w+/=]{16,}+
      | (?:gh[pousr]|github_pat|hf|npm|gsk|glpat|xai|pplx)[-_][\w-]{20,}+
      | xox[abeprs]-[\w-]{10,}+
      | (?:AKIA|ASIA)[A-Z0-9]{16}
      | AIza[\w-]{30,}+
      | ya29\.[\w-]{20,}+
      | eyJ(?:(?![-_]eyJ)[\w-]){8,4096}+\.[\w-]{8,8192}+\.[\w-]{8,}+
      | \d{8,10}:AA[\w-]{30,}+
      | (?<=[Bb]earer\ )[\w.~+/=-]{20,}+
      | (?<=hooks\.slack\.com/services/)[\w/]{20,}+
      | (?<=/api/webhooks/)\d++/[\w-]{20,}+
    ) | -----BEGIN\ [A-Z\ ]{0,20}PRIVATE\ KEY-----(?:[^-]|-(?!----))*+""",
    re.X | re.A,
)


PERSONAL = re.compile(
    r"""(?<![\w.+-])(?P<email>[\w.+-]{1,64}@[A-Za-z0-9-]{1,63}(?:\.[A-Za-z0-9-]{1,63}){0,6}\.[A-Za-z]{2,24})
      | (?<![\w.-])(?P<phone>\+\d{1,3}[ .-]?(?:\(?\d{1,4}\)?[ .-]?){1,4}\d{3,4}|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}
          |0\d{2,4}[ -]\d{3,4}[ -]?\d{3,4}|1[3-9]\d{9})(?![\w-])
      | (?:(?<=/home/)|(?<=/Users/)|(?<=\\Users\\)|(?<=-home-)|(?<=-Users-))(?P<user>\w[\w.]{0,40})""",
    re.X | re.A,
)


def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NOT_SECRET.search(name)


def scrub_headers(headers: Headers) -> Headers:
    def scrubbed(name: str, value: str) -> str:
        if _is_secret(name):
            return REDACTED
        return scrub_url(value) if name.lower() in _URL_HEADERS else mask_keys(value)

    return [(name, scrubbed(name, value)) for name, value in headers]


def scrub_url(url: str) -> str:
    base, mark, query = _USERINFO.sub("", url, count=1).partition("?")
    pairs = (pair.partition("=") for pair in query.split("&"))
    kept = (name + equals + (REDACTED if _is_secret(unquote_plus(name)) else value) for name, equals, value in pairs)
    return mask_keys(base + mark + "&".join(kept))


def scrub_body(body: bytes) -> bytes:
    """Blank the credential fields of a request. A body that has none is returned as it is.

    The conversation and tool schemas are left alone: a field named `headers` there is content, not a credential.
    """
    try:
        return _scrub_fields(body, rawjson.fields(body))
    except (DecodeError, RecursionError):
        return scrub_unparsed(body)


def _scrub_fields(body: bytes, fields: rawjson.Fields) -> bytes:
    for name, raw in fields.items():
        if name in _CONVERSATION or not (name in _SECRET_FIELDS or _SECRET_FIELD.search(raw)):
            continue
        value = rawjson.loads(raw)
        blanked = _blank(name, value)
        if blanked != value:
            if bytes(raw) not in body:
                body = rawjson.mended(body)
            key = re.escape(msgspec.json.encode(name))
            starts = (match.end() for match in re.finditer(key + rb"\s*:\s*", body))
            start = next((at for at in starts if body.startswith(raw, at)), body.find(raw))
            body = body[:start] + msgspec.json.encode(blanked) + body[start + len(raw) :]
    return body


def scrub_unparsed(body: bytes) -> bytes:
    """With no structure to go by, every field with a credential's name is blanked."""
    return _SECRET_FIELD.sub(lambda match: match[0].partition(b":")[0] + b':"%b"' % REDACTED.encode(), body)


def _blank(name: str, value: Any) -> Any:
    if name in _SECRET_FIELDS and value:
        return dict.fromkeys(value, REDACTED) if isinstance(value, dict) else REDACTED
    if isinstance(value, dict) and name not in _SCHEMAS:
        return {key: _blank(key, child) for key, child in value.items()}
    if isinstance(value, list):
        return [_blank("", child) for child in value]
    return value


def mask_keys(text: str) -> str:
    """Hide what looks like a key inside captured text."""
    return KEY_IN_TEXT.sub(REDACTED, text)


def mask_personal(text: str) -> str:
    """Hide keys, e-mail addresses, phone numbers and the user's name in a home folder."""
    return PERSONAL.sub(lambda match: f"[{match.lastgroup}]", mask_keys(text))
