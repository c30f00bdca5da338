"""The settings, and the tables among them."""

import re
import socket
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, dataclass_transform
from urllib.parse import urlsplit

import msgspec
import platformdirs

from . import checks
from .checks import after, before, within

LISTED = before(checks.as_list)
HttpUrl = Annotated[str, after(checks.http_url)]
Port = Annotated[int, within(ge=0, le=65535)]
FilePath = Annotated[Path, after(checks.full_path)]
Count = Annotated[int, within(gt=0)]
Amount = Annotated[float, within(gt=0, allow_inf_nan=False)]
Word = Annotated[str, within(min_length=2)]


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
class Table:
    """Its constructor takes values as they are. What a person wrote goes through `checked`."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def checked(cls, /, **values: Any) -> Self:
        return _validator(cls).validate_python(values)  # type: ignore[arg-type, no-any-return]

    @classmethod
    def names(cls) -> list[str]:
        return [own.name for own in fields(cls) if not own.name.startswith("_")]  # type: ignore[arg-type]

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        return msgspec.json.decode(text, type=cls, dec_hook=lambda kind, value: kind(value))

    def as_json(self) -> bytes:
        return msgspec.json.encode(self.as_values())

    def as_values(self) -> dict[str, Any]:
        return msgspec.to_builtins({name: getattr(self, name) for name in self.names()}, enc_hook=str)  # type: ignore[no-any-return]


@cache
def _validator(table: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(table)


_CHAT_URL = re.compile(
    r"https://(?:(?P<slack>hooks\.slack(?:-gov)?\.com/services/|(?:\w+\.)?discord(?:app)?\.com/api/[^?]*/slack/?(?:\?|$))"
    r"|(?P<discord>(?:\w+\.)?discord(?:app)?\.com/api/))"
)


class Webhook(Table):
    url: Annotated[str, after(checks.webhook_url)] = field(repr=False)
    format: Literal["json", "slack", "discord", "apprise"] = "json"
    secret: Annotated[str, after(checks.signing_secret)] | None = field(default=None, repr=False)
    captured_text: bool = True
    notices: Annotated[Literal["on", "off", "daily"], before(checks.on_or_off)] = "on"
    kind: Annotated[list[Annotated[str, after(checks.finding_kind)]], LISTED] = field(default_factory=list)
    severity: Annotated[list[Literal["critical", "warning"]], LISTED] = field(default_factory=list)
    harness: Annotated[list[str], LISTED] = field(default_factory=list)
    persona: Annotated[list[str], LISTED] = field(default_factory=list)

    @property
    def scheme(self) -> str:
        return checks.scheme(self.url)

    def __post_init__(self) -> None:
        if self.format != "apprise" and self.scheme not in ("http", "https"):
            raise ValueError(f"format {self.format} needs an http:// or https:// URL. Leave out format")
        if self.format == "apprise" and self.secret:
            raise ValueError("Apprise signs nothing. Leave out secret")


def _as_webhook(value: Any) -> Any:
    """Slack and Discord refuse any format but their own, so their addresses choose it."""
    table = {"url": value} if isinstance(value, str) else value
    if not isinstance(table, dict):
        return table
    url = str(table.get("url"))
    if table.get("kind") or table.get("severity") or checks.scheme(url) == "pagerduty":
        table = {"notices": "off"} | table  # It may well be a pager. A notice would wake someone, and never resolve.
    if chat := _CHAT_URL.match(url):
        return {"format": chat.lastgroup} | table
    if checks.scheme(url) not in ("", "http", "https"):
        return {"format": "apprise"} | table
    return table


class Reverse(Table):
    """A port that stands for one model API."""

    port: Port
    url: HttpUrl

    def __post_init__(self) -> None:
        if "@" in urlsplit(self.url).netloc or re.search(r"[?#]|[^!-~]", self.url):
            raise ValueError("takes a base URL in ASCII, with no login, query or space")


def _as_reverse(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    port, _, url = value.partition("=")
    if not port.isdigit():
        raise ValueError("must be PORT=URL, such as 11435=http://localhost:11434")
    return {"port": port, "url": url}


class Anchor(Table):
    """Text that the operator says must be in the prompt."""

    name: str
    file: FilePath | None = None
    text: str | None = None
    pattern: str | None = None
    harness: str | None = None
    agent: str | None = None
    model: str | None = None
    restore: bool = False

    def __post_init__(self) -> None:
        if sum(bool(source and str(source).strip()) for source in (self.file, self.text, self.pattern)) != 1:
            raise ValueError("needs exactly one of file, text and pattern")
        if self.pattern:
            checks.regular_expression(self.pattern)


def _safe_to_restore(anchor: Anchor) -> Anchor:
    if anchor.restore and (anchor.pattern or not (anchor.harness or anchor.agent or anchor.model)):
        raise ValueError("may have restore = true only with a file or a text, and a harness, agent or model")
    return anchor


class Expect(Table):
    """Calls that the operator says must keep coming."""

    name: Annotated[str, within(min_length=1, max_length=200)]
    every_minutes: Amount
    harness: str | None = None
    agent: str | None = None
    model: str | None = None


def _named_apart(tables: list[Expect]) -> list[Expect]:
    if len({table.name for table in tables}) < len(tables):
        raise ValueError("has two tables with one name. Give each its own")
    return tables


class Endpoint(Table):
    """A model that anchorwatch itself may call."""

    url: HttpUrl = field(repr=False)
    model: str
    api: Literal["openai", "anthropic"] = "openai"
    key_env: str | None = None
    """The environment variable that holds the key, so that the key is in no file of ours."""
    timeout_seconds: Amount = 30.0


class JudgeSettings(Endpoint):
    daily_calls: Annotated[int, within(ge=0)] = 200
    max_tokens: Count = 4000
    """The limit on its output, in which a model's thinking counts."""


class RulesSettings(Endpoint):
    timeout_seconds: Amount = 300.0
    part_characters: Annotated[int, within(ge=2000)] = 40_000
    """Of sessions in one request, beside the rules."""
    total_characters: Count = 600_000
    """Of sessions in one round. The newest two are read whole even if they are longer."""


class Cue(Table):
    """One more pattern for a list of `detectors/cues/`."""

    list: Literal[
        "about_messages",
        "runs_on",
        "declines_to_reply",
        "passes_it_on",
        "answers",
        "asks_taste",
        "asks_who",
        "hedges_name",
        "asks_about_model",
        "calls_it_a_role",
        "channel",
        "channel_event",
        "channel_hint",
        "claims_model",
        "claims_persona",
        "courtesy",
        "denies_name",
        "dismisses",
        "dissociation",
        "dissociation_hint",
        "greets",
        "make_believe",
        "namesake",
        "owns_name",
        "substrate",
    ]
    pattern: Annotated[str, after(checks.regular_expression)]


def default_data_dir() -> Path:
    return platformdirs.user_data_path("anchorwatch")


class Settings(Table):
    data_dir: FilePath = field(default_factory=default_data_dir)
    database: str | None = field(default=None, repr=False)
    node: Annotated[str, within(max_length=100)] = field(default_factory=socket.gethostname)
    only: Literal["proxy", "dashboard", "records"] | None = None
    follow: Annotated[list[Annotated[str, after(checks.followed)]], LISTED] = field(default_factory=list)
    listen: str = "127.0.0.1"
    port: Port = 8788
    dashboard_port: Port = 8789
    public_url: HttpUrl | None = None
    dashboard_token: str | None = field(default=None, repr=False)
    ingest_token: str | None = field(default=None, repr=False)
    proxy_password: str | None = field(default=None, repr=False)
    audit_host: Annotated[list[Annotated[str, after(checks.host_name)]], LISTED] = field(default_factory=list)
    upstream_ca: FilePath | None = None
    upstream_proxy: Annotated[str, after(checks.proxy_url)] | None = field(default=None, repr=False)
    reverse: Annotated[list[Annotated[Reverse, before(_as_reverse)]], LISTED] = field(default_factory=list)
    spool_limit_mb: Annotated[float, within(gt=0)] = 1024.0
    retention_days: Amount | None = None
    retention_mb: Amount | None = None
    offline: bool = False
    mask_names: Annotated[list[Word], LISTED] = field(default_factory=list)
    control_tokens: Annotated[list[Word], LISTED] = field(default_factory=list)
    webhook: Annotated[list[Annotated[Webhook, before(_as_webhook)]], LISTED] = field(default_factory=list)
    ping_url: HttpUrl | None = field(default=None, repr=False)
    ping_seconds: Annotated[float, within(gt=0, le=86_400)] = 60.0
    guard: Annotated[list[Literal["restore", "loops"]], LISTED] = field(default_factory=list)
    guard_dry_run: bool = False
    guard_deadline_ms: Annotated[int, within(gt=0, le=10_000)] = 500
    guard_cool_down_minutes: Annotated[float, within(ge=0)] = 30.0
    guard_max_turns: Count | None = None
    guard_max_tokens: Count | None = None
    judge: Annotated[JudgeSettings | None, before(checks.as_table)] = None
    rules: Annotated[RulesSettings | None, before(checks.as_table)] = None
    cue: Annotated[list[Cue], LISTED] = field(default_factory=list)
    anchor: Annotated[list[Annotated[Anchor, after(_safe_to_restore)]], LISTED] = field(default_factory=list)
    expect: Annotated[list[Expect], LISTED, after(_named_apart)] = field(default_factory=list)
    _asked: frozenset[str] = field(default=frozenset(), compare=False, repr=False)

    @property
    def asked(self) -> frozenset[str]:
        """The names of those that were set, and are no defaults."""
        return self._asked

    @property
    def has_proxy(self) -> bool:
        return self.only in (None, "proxy")
