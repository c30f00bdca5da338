"""What a run has spent, over all its starts, and the limits that it keeps to."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec


class OverBudget(Exception):
    pass


class Budget:
    def __init__(self, ledgers: Sequence[Path], max_calls: int | None = None, max_tokens: int | None = None) -> None:
        """The limits hold for all these runs together. Spending is noted in the first ledger."""
        self._ledger, self._max_calls, self._max_tokens = ledgers[0], max_calls, max_tokens
        self.calls = self.tokens = 0
        for line in (line for ledger in ledgers if ledger.exists() for line in ledger.read_bytes().splitlines()):
            # A kill can leave half a line.
            with suppress(msgspec.DecodeError):
                entry = msgspec.json.decode(line, type=dict[str, int])
                self.calls += entry.get("calls", 0)
                self.tokens += entry.get("tokens", 0)

    def check(self, calls: int, tokens: int) -> None:
        for unit, spent, wanted, most in (
            ("calls", self.calls, calls, self._max_calls),
            ("tokens", self.tokens, tokens, self._max_tokens),
        ):
            if most is not None and spent + wanted > most:
                raise OverBudget(
                    f"{spent:,} of {most:,} {unit} are spent, and going on takes {wanted:,}. Raise --max-{unit}."
                )

    def reserve(self, tokens: int) -> None:
        """Charge a call before it is made, so that a kill cannot make it free."""
        self.check(1, tokens)
        self.add(1, tokens)

    def add(self, calls: int, tokens: int) -> None:
        if not (calls or tokens):
            return
        self.calls += calls
        self.tokens += tokens
        with self._ledger.open("ab") as file:
            file.write(msgspec.json.encode({"calls": calls, "tokens": tokens}) + b"\n")
