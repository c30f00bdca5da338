"""Hands the auditor what followed files gain. Additions go first, and old content fills the time between them."""

import logging
import os
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import batched, islice

from cachetools import TTLCache
from msgspec.structs import replace

from ...captures.entry import as_text
from ...captures.files import describe
from ...captures.following import growing
from ...captures.following.growing import Growing, Stamp, stamp_of
from ...captures.following.roots import Notifications, Root, roots
from ...core.bodies.digest import short_id
from ...core.errors import DecodeError, UserError
from ...core.processes.datadir import DataDir
from ...core.processes.following import Followed, Position, Progress, write_progress
from ...core.records.exchange import Event
from ...core.settings import Settings
from ...core.texts.text import printable
from ...store.engine.database import Connection, Database
from ...store.errors import DatabaseError, is_store_trouble
from ...store.evidence import positions
from ..pipeline import Auditor
from .drain import StoreError

RECENT_SECONDS = 30 * 86_400
"""An older file is read only when it grows."""

_ASK_EVERY, _LIST_EVERY, _LIST_UNWATCHED_WITHIN = 0.2, 1, 3
_LISTING_SHARE = 0.001
"""Of a core, for listing a folder in case a notification was missed."""
_AT_ONCE = 500
_IN_TURN = 8
"""So many changed files are read in turns, so that a long one holds up no other."""
_KEPT_OPEN, _KEPT_SECONDS = 16, 900
_FIRST_RETRY, _LATER_RETRIES = 1, 30
_MOST_PROBLEMS = 20

log = logging.getLogger(__name__)


class _Watched:
    def __init__(self, root: Root) -> None:
        self.root, self.notifications = root, Notifications(root)
        self.files = 0
        self.groups: set[int] = set()
        """A hash for each group of files in the last listing. One that is as it was need not be looked up."""
        self.due = 0.0
        self.listing: Iterator[None] | None = None

    @property
    def name(self) -> str:
        """Under it the store notes that the first start is over."""
        return f"root {short_id(self.root.path, *self.root.patterns)}"


class Follower:
    """Call `read` and `commit` in turn. Of a file that is finished, nothing stays in memory."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._data = DataDir(settings.data_dir)
        self._owner = _owner(database, settings)
        self._watched = [_Watched(root) for root in roots(settings.follow)]
        self._changed: dict[str, None] = {}
        self._old: dict[str, float] = {}
        """Files whose old content waits, with their times, the oldest last."""
        self._again: dict[str, float] = {}
        """Files to look at once more, and when."""
        self._reading: dict[str, Growing] = {}
        self._resting: TTLCache[str, Growing] = TTLCache(_KEPT_OPEN, _KEPT_SECONDS)
        self._problems: dict[str, str] = {}
        self._batch: tuple[list[Event], Position] | None = None
        self._progress: Progress | None = None
        self._has_begun = False
        self._ask_at = self._report_at = 0.0

    def begin(self) -> None:
        """Note what the files hold, where this is the first start. From then on, whatever is added alerts."""
        with _of_the_store():
            for watched in self._watched:
                self._note_first_start(watched)
                self._ask(watched, time.monotonic())
                for _ in watched.listing or ():
                    pass
        self._has_begun = True
        self._report()

    def read(self) -> bool:
        """Read the next batch, unless one waits to be committed. Returns whether there is work."""
        if not self._has_begun:
            self.begin()
        with _of_the_store():
            is_listing = self._look()
            if self._batch is None and (path := self._next_file()):
                self._read_file(path)
        if time.monotonic() >= self._report_at:
            self._report()
        return bool(is_listing or self._batch or self._changed or self._old)

    def commit(self, auditor: Auditor) -> None:
        """The calls and the position go in one transaction, so a kill neither loses nor repeats a call."""
        if self._batch is None:
            return
        events, position = self._batch

        def work(connection: Connection) -> None:
            auditor.handle_in(connection, events)
            positions.put(connection, self._owner, position)

        with _of_the_store():
            auditor.side_by_side(work)
        self._batch = None

    def close(self) -> None:
        for watched in self._watched:
            watched.notifications.stop()

    def _files(self, paths: Iterable[str]) -> Iterator[str]:
        """A name that is not valid text cannot be stored."""
        own = os.path.join(self._data.root, "")
        return (path for path in paths if as_text(path) == path and not path.startswith(own))

    def _note_first_start(self, watched: _Watched) -> None:
        with self._database.read() as connection:
            if positions.get(connection, self._owner, watched.name):
                return
        for paths in batched(self._files(watched.root.files()), _AT_ONCE):
            with self._database.read() as connection:
                known = positions.some(connection, self._owner, paths)
            stamps = {path: stamp_of(path) for path in paths if path not in known}
            self._keep([self._as_first_found(path, stamp) for path, stamp in stamps.items() if stamp])
        self._keep([Position(path=watched.name)])

    def _as_first_found(self, path: str, stamp: Stamp) -> Position:
        # Of a file that cannot be read now, only its size and its time tell what is old.
        position = Position(path=path, stamp=stamp.text, old=stamp.size, old_until=stamp.modified)
        with self._noting_problems(path):
            position = growing.as_first_found(path, stamp)
        return replace(position, is_due=time.time() - stamp.modified < RECENT_SECONDS)

    def _keep(self, some: list[Position]) -> None:
        with self._database.write() as connection:
            for position in some:
                positions.put(connection, self._owner, position)

    def _look(self) -> bool:
        """Queue the files that have changed. Returns whether a folder is being listed."""
        now = time.monotonic()
        if now >= self._ask_at:
            self._ask_at = now + _ASK_EVERY
            self._resting.expire()
            for watched in self._watched:
                self._ask(watched, now)
            for path in [path for path, due in self._again.items() if due <= now]:
                del self._again[path]
                self._changed[path] = None
        for watched in self._watched:
            listing, watched.listing = watched.listing, None  # One that raises is begun again.
            if listing and any(True for _ in islice(listing, 1)):
                watched.listing = listing
        return any(watched.listing for watched in self._watched)

    def _ask(self, watched: _Watched, now: float) -> None:
        was_on = watched.notifications.are_on
        if now >= watched.due:
            watched.notifications.start()
        self._queue({path: stamp_of(path) for path in self._files(watched.notifications.take())})
        if was_on and not watched.notifications.are_on:
            watched.due = now
        if now >= watched.due and watched.listing is None:
            watched.listing = self._list(watched)

    def _queue(self, changed: dict[str, Stamp | None]) -> None:
        """The earliest first, since a session is judged against those before it."""
        times = {path: stamp.modified if stamp else 0 for path, stamp in changed.items()}
        self._changed |= dict.fromkeys(sorted(times, key=times.__getitem__))

    def _list(self, watched: _Watched) -> Iterator[None]:
        """Compare each file with its position. It pauses often, so that a large folder delays no alert."""
        count, spent, began = 0, 0.0, time.thread_time()
        changed: dict[str, Stamp | None] = {}
        old: dict[str, float] = {}
        groups = set()
        for paths in batched(self._files(watched.root.files()), _AT_ONCE):
            stamps = {path: stamp for path in paths if (stamp := stamp_of(path))}
            count += len(stamps)
            group = hash(tuple(stamps.items()))
            groups.add(group)
            for path, is_old in self._due(stamps) if group not in watched.groups else ():
                if is_old:
                    old[path] = stamps[path].modified
                else:
                    changed[path] = stamps[path]
            if len(paths) == _AT_ONCE:
                spent += time.thread_time() - began
                yield
                began = time.thread_time()
        self._queue(changed)
        if old:
            self._old = dict(sorted((self._old | old).items(), key=lambda item: -item[1]))
        watched.files, watched.groups = count, groups
        wait = max((spent + time.thread_time() - began) / _LISTING_SHARE, _LIST_EVERY)
        watched.due = time.monotonic() + (wait if watched.notifications.are_on else min(wait, _LIST_UNWATCHED_WITHIN))

    def _due(self, stamps: dict[str, Stamp]) -> Iterator[tuple[str, bool]]:
        """The files that have something to read, and for each whether all of that is old."""
        with self._database.read() as connection:
            known = positions.some(connection, self._owner, stamps)
        for path, stamp in stamps.items():
            position = known.get(path)
            if position is None or position.stamp != stamp.text:
                yield path, False
            elif position.is_due:
                yield path, position.taken < position.old

    def _next_file(self) -> str | None:
        if not self._changed:
            return next(reversed(self._old), None)
        # The one whose turn was longest ago. A file that has had none goes first.
        order = {path: place for place, path in enumerate(self._reading)}
        return min(islice(self._changed, _IN_TURN), key=lambda path: order.get(path, -1))

    def _read_file(self, path: str) -> None:
        reader = self._reading.pop(path, None) or self._resting.pop(path, None)
        with self._noting_problems(path):
            reader = self._read_on(path, reader)
            self._problems.pop(path, None)
            if reader and not reader.is_at_end:
                self._reading[path] = reader
                return
            if reader and reader.position.is_due:
                self._again[path] = time.monotonic() + growing.QUIET_SECONDS / 2
            if reader and (path in self._changed or reader.position.is_due):
                self._resting[path] = reader
        self._changed.pop(path, None)
        self._old.pop(path, None)
        if not self._changed and not self._old:
            self._changed, self._old = {}, {}  # A dictionary keeps the room that it once needed.

    def _read_on(self, path: str, reader: Growing | None) -> Growing | None:
        with self._database.read() as connection:
            position = stored = positions.get(connection, self._owner, path)
        stamp = stamp_of(path)
        if stamp is None:
            if position:
                self._follow_rotation(position)
            return None
        if position and position.stamp == stamp.text and not position.is_due:
            return reader if reader and reader.is_at_end else None
        if position is None or not growing.goes_on(path, position):
            position, reader = self._position_anew(path, position), None
        if reader is None or reader.position != position:
            reader = growing.open_at(replace(position))
        events, skips = reader.read(stamp, beside_proxy=self._settings.has_proxy)
        if events or reader.position != stored:
            self._batch = events, reader.position
        if skips:
            skips[0].source = path
            log.warning("skipped %s (%d in all)", printable(describe(skips[0])), len(skips))
        return reader

    def _position_anew(self, path: str, former: Position | None) -> Position:
        """For a file that is new, or is no longer the one that was read under this name."""
        was_rotated = former is not None and self._follow_rotation(former)
        head = growing.head_of(path)
        with self._database.read() as connection:
            alike = positions.with_head(connection, head) if head else []
        if originals := [other for other in alike if growing.goes_on(path, other)]:
            return replace(max(originals, key=lambda other: other.taken), path=path)
        if former and head and former.head == head and not was_rotated:
            return growing.rewritten(former)
        return Position(path=path)

    def _follow_rotation(self, position: Position) -> bool:
        """Its last lines may have been written just before it was moved aside."""
        moved = growing.rotated_to(position)
        if moved is None:
            return False
        with self._database.read() as connection:
            known = positions.get(connection, self._owner, moved)
        if known is None or known.head != position.head:
            self._keep([replace(position, path=moved)])
        self._changed = {moved: None} | self._changed
        return True

    @contextmanager
    def _noting_problems(self, path: str) -> Iterator[None]:
        """A file that cannot be read must not keep the others from being followed."""
        try:
            yield
        except DatabaseError:
            raise
        except Exception as error:
            if not os.path.exists(path):
                self._again[path] = 0  # It was moved just now.
                return
            problem = f"{path} cannot be read: {_reason(error)}."
            is_repeat = self._problems.get(path) == problem
            if not is_repeat:
                log.error("%s\n%s", problem, "".join(traceback.format_tb(error.__traceback__, limit=-1)).rstrip())
            self._problems[path] = problem
            self._again[path] = time.monotonic() + (_LATER_RETRIES if is_repeat else _FIRST_RETRY)

    def _report(self) -> None:
        self._report_at = time.monotonic() + 1
        sources = [Followed(one.root.title, printable(one.root.path), one.files) for one in self._watched]
        progress = Progress(sources, len(self._old), list(islice(self._problems.values(), _MOST_PROBLEMS)))
        if progress != self._progress:
            self._progress = progress
            write_progress(self._data, progress)


def _owner(database: Database, settings: Settings) -> str:
    """Whose files these are. A laptop's name changes with its network, so it counts only in a shared store."""
    return settings.node if database.is_shared else ""


def _reason(error: Exception) -> str:
    """The message of an error that is not ours may quote captured text."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, DecodeError | UserError):
        return str(error).rstrip(".")
    return f"anchorwatch failed on it ({type(error).__name__})"


@contextmanager
def _of_the_store() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        if not is_store_trouble(error):
            raise
        raise StoreError(str(error.orig)) from None
