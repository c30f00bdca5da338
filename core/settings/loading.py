"""Reads the settings: a flag, then ANCHORWATCH_*, then the TOML file, then the default."""

import difflib
import os
import re
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from .. import toml
from ..errors import UserError
from ..processes.following import AUTO
from ..texts.text import decode_file
from .checks import as_list
from .tables import JudgeSettings, RulesSettings, Settings, Table

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails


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
    variables = {name: value for name in Settings.names() if (value := os.environ.get(variable_of(name)))}
    given = {name: value for name, value in flags.items() if value not in (None, [])}
    values = file | variables | given
    if not values:
        return Settings()
    from pydantic import ValidationError

    try:
        return replace(Settings.checked(**values), _asked=frozenset(values))
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        origins = (("on the command line", given), (f"in {variable_of(name)}", variables), (f"in {path}", file))
        raise UserError(_explain(problem, next(origin for origin, names in origins if name in names))) from None


def variable_of(setting: str) -> str:
    return f"ANCHORWATCH_{setting.upper()}"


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
    if isinstance(follow := as_list(values.get("follow")), list):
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


def _explain(problem: "ErrorDetails", origin: str) -> str:
    where = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in problem["loc"])[1:]
    if problem["type"] == "unexpected_keyword_argument":
        tables: list[type[Table]] = [*Table.__subclasses__(), JudgeSettings, RulesSettings]
        known = [name for table in tables for name in table.names()]
        close = difflib.get_close_matches(str(problem["loc"][-1]), known, n=1)
        mend = f"Did you mean {close[0]}?" if close and close[0] != problem["loc"][-1] else "Remove or move it."
        return f"unknown setting {where} {origin}. {mend}"
    secret = re.search("webhook|token|password|database|key|proxy|reverse|ping_url", where)
    value = "" if secret or isinstance(problem["input"], dict) else f" = {problem['input']!r}"
    return f"setting {where}{value} {origin}: {problem['msg'].removeprefix('Value error, ')}."
