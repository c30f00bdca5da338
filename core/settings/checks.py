"""What a setting's value must be. Pydantic applies these, and is imported only when there is a value to check."""

import base64
import binascii
import difflib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from ..processes.following import AUTO


class Check:
    """Stands for `pydantic.NAME(...)` in an annotation. To import that costs a process 8 MB and 0.15 s."""

    def __init__(self, name: str, *args: Any, **options: Any) -> None:
        self._name, self._args, self._options = name, args, options

    def __get_pydantic_core_schema__(self, source: Any, handler: Callable[[Any], Any]) -> Any:
        import pydantic

        return handler(Annotated[source, getattr(pydantic, self._name)(*self._args, **self._options)])


def before(function: Callable[[Any], Any]) -> Check:
    return Check("BeforeValidator", function)


def after(function: Callable[[Any], Any]) -> Check:
    return Check("AfterValidator", function)


def within(**limits: Any) -> Check:
    return Check("Field", **limits)


def as_table(value: Any) -> Any:
    """An environment variable gives a table as JSON."""
    return json.loads(value) if isinstance(value, str) and value.lstrip().startswith("{") else value


def full_path(path: Path) -> Path:
    return path.expanduser().absolute()


def as_list(value: Any) -> Any:
    """An environment variable gives a list as JSON or with commas."""
    if not isinstance(value, str):
        return [value] if isinstance(value, dict) else value
    if value.lstrip().startswith(("[{", '["', "[]")):
        return json.loads(value)
    return [item.strip() for item in value.split(",") if item.strip()]


def http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be a URL that starts with http:// or https://")
    return url


def scheme(url: str) -> str:
    found = re.match(r"([a-z][a-z\d]{0,31})://", url.strip(), re.IGNORECASE)
    return found[1].lower() if found else ""


def webhook_url(url: str) -> str:
    if scheme(url) not in ("", "http", "https"):
        return url  # Only Apprise can judge it, and that is too heavy to load here.
    try:
        return http_url(url)
    except ValueError:
        # The parser's own message may quote a secret.
        raise ValueError("must be a URL that starts with http://, https:// or a service, such as ntfy://") from None


def proxy_url(url: str) -> str:
    try:
        return http_url(url if "://" in url else f"http://{url}")
    except ValueError:
        # The parser's own message may quote the password.
        raise ValueError("must be http[s]://[USER:PASSWORD@]HOST:PORT, with the password percent-encoded") from None


def signing_secret(secret: str) -> str:
    try:
        key = base64.b64decode(secret.removeprefix("whsec_") + "==")
    except binascii.Error:
        key = b""
    if not key:
        raise ValueError("must be whsec_ followed by base64, such as the output of 'openssl rand -base64 32'")
    return secret


def host_name(host: str) -> str:
    name = urlsplit(host if "//" in host else f"//[{host}]" if host.count(":") > 1 and "[" not in host else f"//{host}")
    if not name.hostname or " " in host:
        raise ValueError("must be a host name such as api.example.org or *.example.org")
    return name.hostname


def followed(source: str) -> str:
    if not source:
        raise ValueError(f"must be a path, or {AUTO}")
    return source if source == AUTO else os.path.abspath(os.path.expanduser(source))


def regular_expression(pattern: str) -> str:
    import regex

    try:
        regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"has a pattern that is not a regular expression ({error})") from None
    return pattern


def finding_kind(kind: str) -> str:
    """Plug-ins bring kinds of their own, so only what looks like a slip of the pen is refused."""
    from ..records.finding import SEVERITIES

    if not re.fullmatch(r"[\w.-]+", kind):
        raise ValueError("must be a kind of finding, such as anchor_lost")
    if kind not in SEVERITIES and (close := difflib.get_close_matches(kind.lower(), SEVERITIES, n=1, cutoff=0.85)):
        raise ValueError(f"must be a kind of finding, such as {close[0]}")
    return kind


def on_or_off(value: Any) -> Any:
    if isinstance(value, bool):
        return "on" if value else "off"
    return value
