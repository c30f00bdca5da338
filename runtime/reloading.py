"""Watches the settings file of a running `serve`."""

import logging
import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import msgspec

from ..core.errors import UserError
from ..core.network.apprise_client import check_urls
from ..core.processes.datadir import DataDir
from ..core.settings import Settings, config_file, default_config, load_settings
from ..core.texts.text import decode_file, squeeze
from .instance import Instance, find

LIVE = frozenset(
    {"anchor", "webhook", "expect", "cue", "control_tokens", "mask_names", "judge", "rules"}
    | {"retention_days", "retention_mb", "ping_url", "ping_seconds"}
    | {"guard_cool_down_minutes", "guard_max_turns", "guard_max_tokens"}
)
"""What a running `serve` takes up. The proxy reads none of these, so no call is disturbed."""

_LOOK_EVERY = 0.3
_TAKEN_UP_WITHIN = 3
"""Seconds after which a running `serve` has read an edit, even on a busy machine."""

log = logging.getLogger(__name__)


class Source(msgspec.Struct):
    """Where the settings of a `serve` came from, apart from its environment."""

    config: str | None
    flags: dict[str, Any]
    fixed: dict[str, Any]
    """The settings that need a restart, as they were asked for at the start."""
    version: str | None = None
    """That of the file, unless it may have changed since it was first read."""

    @classmethod
    def of(cls, config: Path | None, flags: dict[str, Any]) -> Self:
        given = msgspec.to_builtins({name: flag for name, flag in flags.items() if flag is not None}, enc_hook=str)
        file = config_file(config)
        # A pipe, as from `--config <(...)`, can be read only once. It is never reloaded either.
        fixed = _fixed(load_settings(config, **flags)) if file is None or file.is_file() else {}
        version = None if _is_just_edited(file) else _version(file or default_config())
        return cls(str(config) if config else None, given, fixed, version)

    def file(self) -> Path | None:
        return config_file(Path(self.config) if self.config else None)


def _fixed(settings: Settings) -> dict[str, Any]:
    # The default of `node` is the host's name, which a laptop changes from one network to the next.
    return {name: value for name, value in settings.as_values().items() if name in settings.asked - LIVE}


def find_reloaded(settings: Settings, source: Source) -> Instance | None:
    """The running instance, once it has taken up an edit that was made a moment ago."""
    data, file = DataDir(settings.data_dir), source.file()
    while instance := find(data):
        if not _is_just_edited(file) or not LIVE.intersection(instance.differs_in(settings)):
            break
        time.sleep(0.05)
    return instance


def _is_just_edited(file: Path | None) -> bool:
    try:
        return file is not None and 0 <= time.time() - file.stat().st_mtime < _TAKEN_UP_WITHIN
    except OSError:
        return False


class Reloader:
    def __init__(self, source: Source) -> None:
        self.problem: str | None = None
        """Why the running settings are not those of the file."""
        self._source = source
        self._file = source.file()
        self._seen = self._loaded = source.version
        self._due = -math.inf

    def changed(self, running: Settings) -> Settings | None:
        """The settings to go on with, if they are new and good."""
        if time.monotonic() < self._due:
            return None
        self._due = time.monotonic() + _LOOK_EVERY
        # A file that was there and has gone is an error, and not a wish for the defaults.
        self._file = self._file or self._source.file()
        before, self._seen = self._seen, _version(self._file or default_config())
        # An editor may have written half of it, and half of a TOML file is often valid.
        if self._seen != before or self._seen == self._loaded:
            return None
        try:
            asked = load_settings(self._file, **self._source.flags)
            _check_new_anchors(asked, running)
            check_urls([] if asked.webhook == running.webhook else asked.webhook)
        except (UserError, ValueError) as error:
            # It is tried again on each look, since the mend may lie in an anchor's file.
            self._complain(f"The settings were not reloaded, and the old ones still hold: {squeeze(str(error))}")
            return None
        self._loaded = self._seen
        self._complain(self._needs_restart(asked))
        new = {name: getattr(asked, name) for name in sorted(LIVE) if getattr(asked, name) != getattr(running, name)}
        if not new:
            return None
        log.info("settings reloaded: %s", ", ".join(new))
        return replace(running, **new)

    def _needs_restart(self, asked: Settings) -> str | None:
        was, now = self._source.fixed, _fixed(asked)
        names = sorted(name for name in was.keys() | now.keys() if was.get(name) != now.get(name))
        if not names:
            return None
        return f"The change to {', '.join(names)} takes effect only after 'anchorwatch stop' and a new start."

    def _complain(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem


def _version(path: Path) -> str | None:
    try:
        found = path.stat()
    except OSError as error:
        return str(error.errno)
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns}" if path.is_file() else None


def _check_new_anchors(asked: Settings, running: Settings) -> None:
    """The file of an anchor that is watched already may be gone: that is the loss that it is watched for."""
    watched = {anchor.file for anchor in running.anchor}
    for anchor in asked.anchor:
        if anchor.file is None or anchor.file in watched:
            continue
        try:
            text = decode_file(anchor.file.read_bytes(), anchor.file)
        except OSError as error:
            raise UserError(f"cannot read {anchor.file}: {error.strerror}. Fix anchor {anchor.name!r}.") from None
        if not text.strip():
            raise UserError(f"{anchor.file} is empty. Fix anchor {anchor.name!r}.")
