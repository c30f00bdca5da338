"""What the drivers share whose harness takes one process for each turn, and keeps its settings in layers of files."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..cleaning import Settings
from ..stage import SkipError
from .base import Driver, values


class Headless(Driver):
    def option(self, *names: str) -> str:
        """The value that the launch line gives this option. The last one counts."""
        return next(reversed(values(self.flags, names)), "")

    def folders(self, elsewhere: str = "") -> list[Path]:
        """The folder that the harness works in, and those above it up to the repository's root or short of home.

        `elsewhere` is a folder that the launch line names in place of the working folder. It is copied too.
        """
        scratch = self.stage.scratch
        start = (scratch.real_folder / Path(elsewhere).expanduser()).resolve()
        if start != scratch.real_folder:
            scratch.copy_surroundings(start)
        found = [start]
        while not (found[-1] / ".git").exists() and found[-1].parent not in (found[-1], scratch.real_home):
            found.append(found[-1].parent)
        return found

    def copy_named(self, names: Iterable[Any], start: Path) -> None:
        """Files that a flag or a setting names by a path from `start`. Other values are passed over."""
        for name in names:
            if isinstance(name, str) and name.strip("./") and "\0" not in name and not name.startswith("/"):
                self.stage.scratch.copy(self.stage.scratch.real_home / name[2:] if name[:2] == "~/" else start / name)

    def by_copied_paths(self, table: Settings) -> Settings:
        """A table whose keys are paths, such as the folders that the user trusts, made to apply to the copies."""
        return {str(self.stage.scratch.of(key)) if key[:1] == "/" else key: value for key, value in table.items()}

    def note_left_out(self, what: str, names: Iterable[Any]) -> None:
        """For things that can add to the prompt. Only the harness that is driven speaks."""
        if self.program and (listed := ", ".join(map(str, names))):
            self.stage.scratch.notes.append(f"These {what} were left out, with any text that they add: {listed}.")

    @contextmanager
    def changed(self, files: Iterable[Path], change: Settings) -> Iterator[None]:
        """Other settings for a while, in the copies of these files. Unlike a flag, they also reach a --resume line."""
        scratch, cleaner = self.stage.scratch, self.stage.cleaner
        before = {file: scratch.of(file).read_text("utf-8") for file in files if scratch.of(file).is_file()}
        for file in before:
            cleaner.write(file, merged(cleaner.parse(scratch.of(file)), change))
        try:
            yield
        finally:
            for file, text in before.items():
                scratch.write(file, text)

    def switch_to_one_of(self, models: Collection[str]) -> None:
        """To the model with the nearest name, which is likely to be of the same provider and fit for chat."""
        in_use = self.stage.main_turns()[-1].call.model
        own = next((name for name in models if f"/{name}".endswith(f"/{in_use}")), in_use)
        # A name with a date after it is the same model.
        others = [name for name in models if not f"/{name}".endswith(f"/{in_use}") and not name.startswith(f"{own}-20")]
        if not others:
            raise SkipError(f"{self.title} lists no other model")
        self.go_on(self.stage.message(), "--model", difflib.get_close_matches(own, others, 1, cutoff=0)[0])


def table(settings: Settings, *keys: str) -> Settings:
    """The table at these keys. Anything else there is the harness's to complain of."""
    for key in keys:
        inner = settings.get(key)
        settings = inner if isinstance(inner, dict) else {}
    return settings


def items(settings: Settings, key: str) -> list[Any]:
    """The same for a list."""
    found = settings.get(key)
    return found if isinstance(found, list) else []


def merged(settings: Settings, change: Settings) -> Settings:
    inner = {key: merged(table(settings, key), value) for key, value in change.items() if isinstance(value, dict)}
    return settings | change | inner
