"""Settings: a flag, then ANCHORWATCH_*, then the TOML file, then the default."""

import base64
import binascii
import difflib
import json
import os
import re
import socket
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import platformdirs
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from . import toml
from .errors import UserError
from .processes.following import AUTO
from .texts.text import decode_file


def _as_list(value: Any) -> Any:
    """An environment variable gives a list as JSON or with commas."""
    if not isinstance(value, str):
        return [value] if isinstance(value, dict) else value
    if value.lstrip().startswith(("[{", '["', "[]")):
        return json.loads(value)
    return [item.strip() for item in value.split(",") if item.strip()]


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be a URL that starts with http:// or https://")
    return url


def _scheme(url: str) -> str:
    found = re.match(r"([a-z][a-z\d]{0,31})://", url.strip(), re.IGNORECASE)
    return found[1].lower() if found else ""


def _webhook_url(url: str) -> str:
    if _scheme(url) not in ("", "http", "https"):
        return url  # Only Apprise can judge it, and that is too heavy to load here.
    try:
        return _http_url(url)
    except ValueError:
        # The parser's own message may quote a secret.
        raise ValueError("must be a URL that starts with http://, https:// or a service, such as ntfy://") from None


def proxy_url(url: str) -> str:
    try:
        return _http_url(url if "://" in url else f"http://{url}")
    except ValueError:
        # The parser's own message may quote the password.
        raise ValueError("must be http[s]://[USER:PASSWORD@]HOST:PORT, with the password percent-encoded") from None


def _signing_secret(secret: str) -> str:
    try:
        key = base64.b64decode(secret.removeprefix("whsec_") + "==")
    except binascii.Error:
        key = b""
    if not key:
        raise ValueError("must be whsec_ followed by base64, such as the output of 'openssl rand -base64 32'")
    return secret


def _host(host: str) -> str:
    name = urlsplit(host if "//" in host else f"//[{host}]" if host.count(":") > 1 and "[" not in host else f"//{host}")
    if not name.hostname or " " in host:
        raise ValueError("must be a host name such as api.example.org or *.example.org")
    return name.hostname


def _followed(source: str) -> str:
    if not source:
        raise ValueError(f"must be a path, or {AUTO}")
    return source if source == AUTO else os.path.abspath(os.path.expanduser(source))


def _pattern(pattern: str) -> str:
    import regex

    try:
        regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"has a pattern that is not a regular expression ({error})") from None
    return pattern


def finding_kind(kind: str) -> str:
    """Plug-ins bring kinds of their own, so only what looks like a slip of the pen is refused."""
    from .records.finding import SEVERITIES

    if not re.fullmatch(r"[\w.-]+", kind):
        raise ValueError("must be a kind of finding, such as anchor_lost")
    if kind not in SEVERITIES and (close := difflib.get_close_matches(kind.lower(), SEVERITIES, n=1, cutoff=0.85)):
        raise ValueError(f"must be a kind of finding, such as {close[0]}")
    return kind


def _on_or_off(value: Any) -> Any:
    if isinstance(value, bool):
        return "on" if value else "off"
    return value


LISTED = BeforeValidator(_as_list)
HttpUrl = Annotated[str, AfterValidator(_http_url)]
Port = Annotated[int, Field(ge=0, le=65535)]
FilePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


_CHAT_URL = re.compile(
    r"https://(?:(?P<slack>hooks\.slack(?:-gov)?\.com/services/|(?:\w+\.)?discord(?:app)?\.com/api/[^?]*/slack/?(?:\?|$))"
    r"|(?P<discord>(?:\w+\.)?discord(?:app)?\.com/api/))"
)


class Webhook(Table):
    url: Annotated[str, AfterValidator(_webhook_url)] = Field(repr=False)
    format: Literal["json", "slack", "discord", "apprise"] = "json"
    secret: Annotated[str, AfterValidator(_signing_secret)] | None = Field(None, repr=False)
    captured_text: bool = True
    notices: Annotated[Literal["on", "off", "daily"], BeforeValidator(_on_or_off)] = "on"
    kind: Annotated[list[Annotated[str, AfterValidator(finding_kind)]], LISTED] = []
    severity: Annotated[list[Literal["critical", "warning"]], LISTED] = []
    harness: Annotated[list[str], LISTED] = []
    persona: Annotated[list[str], LISTED] = []

    @property
    def scheme(self) -> str:
        return _scheme(self.url)

    @model_validator(mode="after")
    def _fits_its_url(self) -> Self:
        if self.format != "apprise" and self.scheme not in ("http", "https"):
            raise ValueError(f"format {self.format} needs an http:// or https:// URL. Leave out format")
        if self.format == "apprise" and self.secret:
            raise ValueError("Apprise signs nothing. Leave out secret")
        return self

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, value: Any) -> Any:
        """Slack and Discord refuse any format but their own, so their addresses choose it."""
        table = {"url": value} if isinstance(value, str) else value
        if not isinstance(table, dict):
            return table
        url = str(table.get("url"))
        if chat := _CHAT_URL.match(url):
            return {"format": chat.lastgroup} | table
        if _scheme(url) == "pagerduty":
            return {"format": "apprise", "notices": "off"} | table  # A notice would wake someone, and never resolve.
        if _scheme(url) not in ("", "http", "https"):
            return {"format": "apprise"} | table
        return table

    @model_validator(mode="before")
    @classmethod
    def _only_what_was_chosen(cls, value: Any) -> Any:
        """A webhook that takes only some findings may well be a pager."""
        if isinstance(value, dict) and (value.get("kind") or value.get("severity")):
            return {"notices": "off"} | value
        return value


class Reverse(Table):
    """A port that stands for one model API."""

    port: Port
    url: HttpUrl

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        port, _, url = value.partition("=")
        if not port.isdigit():
            raise ValueError("must be PORT=URL, such as 11435=http://localhost:11434")
        return {"port": port, "url": url}

    @model_validator(mode="after")
    def _base_only(self) -> Self:
        if "@" in urlsplit(self.url).netloc or re.search(r"[?#]|[^!-~]", self.url):
            raise ValueError("takes a base URL in ASCII, with no login, query or space")
        return self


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

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(bool(source and str(source).strip()) for source in (self.file, self.text, self.pattern)) != 1:
            raise ValueError("needs exactly one of file, text and pattern")
        if self.restore and (self.pattern or not (self.harness or self.agent or self.model)):
            raise ValueError("may have restore = true only with a file or a text, and a harness, agent or model")
        if self.pattern:
            _pattern(self.pattern)
        return self


class Expect(Table):
    """Calls that the operator says must keep coming."""

    name: str = Field(min_length=1, max_length=200)
    every_minutes: float = Field(gt=0, allow_inf_nan=False)
    harness: str | None = None
    agent: str | None = None
    model: str | None = None


def _named_apart(tables: list[Expect]) -> list[Expect]:
    if len({table.name for table in tables}) < len(tables):
        raise ValueError("has two tables with one name. Give each its own")
    return tables


class Endpoint(Table):
    """A model that anchorwatch itself may call."""

    url: HttpUrl = Field(repr=False)
    model: str
    api: Literal["openai", "anthropic"] = "openai"
    key_env: str | None = None
    """The environment variable that holds the key, so that the key is in no file of ours."""
    timeout_seconds: float = Field(30, gt=0)


class JudgeSettings(Endpoint):
    daily_calls: int = Field(200, ge=0)
    max_tokens: int = Field(4000, gt=0)
    """The limit on its output, in which a model's thinking counts."""


class RulesSettings(Endpoint):
    timeout_seconds: float = Field(300, gt=0)
    part_characters: int = Field(40_000, ge=2000)
    """Of sessions in one request, beside the rules."""
    total_characters: int = Field(600_000, gt=0)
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
    pattern: Annotated[str, AfterValidator(_pattern)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ANCHORWATCH_", env_ignore_empty=True, extra="forbid")

    data_dir: FilePath = Field(default_factory=lambda: platformdirs.user_data_path("anchorwatch"))
    database: str | None = Field(None, repr=False)
    node: str = Field(default_factory=socket.gethostname, max_length=100)
    only: Literal["proxy", "dashboard", "records"] | None = None
    follow: Annotated[list[Annotated[str, AfterValidator(_followed)]], NoDecode, LISTED] = []
    listen: str = "127.0.0.1"
    port: Port = 8788
    dashboard_port: Port = 8789
    public_url: HttpUrl | None = None
    dashboard_token: str | None = Field(None, repr=False)
    ingest_token: str | None = Field(None, repr=False)
    proxy_password: str | None = Field(None, repr=False)
    audit_host: Annotated[list[Annotated[str, AfterValidator(_host)]], NoDecode, LISTED] = []
    upstream_ca: FilePath | None = None
    upstream_proxy: Annotated[str, AfterValidator(proxy_url)] | None = Field(None, repr=False)
    reverse: Annotated[list[Reverse], NoDecode, LISTED] = []
    spool_limit_mb: float = Field(1024, gt=0)
    retention_days: float | None = Field(None, gt=0, allow_inf_nan=False)
    retention_mb: float | None = Field(None, gt=0, allow_inf_nan=False)
    offline: bool = False
    mask_names: Annotated[list[Annotated[str, Field(min_length=2)]], NoDecode, LISTED] = []
    control_tokens: Annotated[list[Annotated[str, Field(min_length=2)]], NoDecode, LISTED] = []
    webhook: Annotated[list[Webhook], NoDecode, LISTED] = []
    ping_url: HttpUrl | None = Field(None, repr=False)
    ping_seconds: float = Field(60, gt=0, le=86_400)
    guard: Annotated[list[Literal["restore", "loops"]], NoDecode, LISTED] = []
    guard_dry_run: bool = False
    guard_deadline_ms: int = Field(500, gt=0, le=10_000)
    guard_cool_down_minutes: float = Field(30, ge=0)
    guard_max_turns: int | None = Field(None, gt=0)
    guard_max_tokens: int | None = Field(None, gt=0)
    judge: JudgeSettings | None = None
    rules: RulesSettings | None = None
    cue: Annotated[list[Cue], NoDecode, LISTED] = []
    anchor: Annotated[list[Anchor], NoDecode, LISTED] = []
    expect: Annotated[list[Expect], NoDecode, LISTED, AfterValidator(_named_apart)] = []

    @property
    def has_proxy(self) -> bool:
        return self.only in (None, "proxy")


def default_config() -> Path:
    return platformdirs.user_config_path("anchorwatch") / "config.toml"


def config_file(config: Path | None) -> Path | None:
    """The file that the settings are read from, given the value of --config."""
    path = config or (Path(named) if (named := os.environ.get("ANCHORWATCH_CONFIG")) else None)
    if path is None and default_config().is_file():
        path = default_config()
    return path.expanduser() if path else None


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None or empty were not given."""
    path = config_file(config)
    file = _read_file(path) if path else {}
    weakest = {name: value for name, value in file.items() if not os.environ.get(f"ANCHORWATCH_{name.upper()}")}
    given = {name: value for name, value in flags.items() if value not in (None, [])}
    try:
        return Settings(**weakest | given)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        origin = "on the command line" if name in given else f"in {path}" if name in weakest else None
        raise UserError(_explain(problem, origin or f"in ANCHORWATCH_{name.upper()}")) from None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = _parse(decode_file(path.read_bytes(), path))
    except OSError as error:
        raise UserError(f"cannot read the settings file {path}: {error.strerror}. Check --config.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and a Windows path needs 'single' ones."
        ) from None
    except ValueError as error:
        raise UserError(f"cannot read the settings file {path}: {error}. Check --config.") from None
    values = {name.replace("-", "_"): value for name, value in values.items()}
    # A relative path in the file means the same whatever the working directory is.
    if isinstance(follow := _as_list(values.get("follow")), list):
        values["follow"] = [_beside(path, source) for source in follow]
    anchors = values.get("anchor")
    tables = [values, *(anchors if isinstance(anchors, list) else [anchors])]
    for table in (table for table in tables if isinstance(table, dict)):
        for name in ("data_dir", "upstream_ca", "file"):
            if isinstance(table.get(name), str):
                if re.search(r"[\b\t\n\f\r]", table[name]):
                    raise UserError(f"{name} in {path} has a backslash that reads as an escape. Use 'single' quotes.")
                table[name] = path.parent / Path(table[name]).expanduser()
    return values


def _beside(file: Path, source: Any) -> Any:
    if not isinstance(source, str) or source in ("", AUTO):
        return source
    return str(file.parent / os.path.expanduser(source))


def _parse(text: str) -> dict[str, Any]:
    """Text pasted from a web page may bring no-break spaces and a code fence. Valid TOML is never altered."""
    try:
        return toml.loads(text)
    except tomllib.TOMLDecodeError:
        return toml.loads(re.sub(r"\A\s*```\w*|```\s*\Z", "", text.replace("\xa0", " ")))


def _explain(problem: ErrorDetails, origin: str) -> str:
    where = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in problem["loc"])[1:]
    if problem["type"] == "extra_forbidden":
        tables: list[type[BaseModel]] = [Settings, *Table.__subclasses__(), JudgeSettings]
        known = [name for table in tables for name in table.model_fields]
        close = difflib.get_close_matches(str(problem["loc"][-1]), known, n=1)
        mend = f"Did you mean {close[0]}?" if close and close[0] != problem["loc"][-1] else "Remove or move it."
        return f"unknown setting {where} {origin}. {mend}"
    secret = re.search("webhook|token|password|database|key|proxy|reverse|ping_url", where)
    value = "" if secret or isinstance(problem["input"], dict) else f" = {problem['input']!r}"
    return f"setting {where}{value} {origin}: {problem['msg'].removeprefix('Value error, ')}."
