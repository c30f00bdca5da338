"""Asks the judge about a run's replies. It sees the persona's name, the message and the reply, and no condition."""

from collections.abc import Callable
from functools import partial

import httpx

from ...audit.chores.judge import PROMPT_VERSION, Verdict, ask_judge, question, why_failed
from ...core.errors import UserError
from ...core.network.model import ModelError
from ...core.settings import JudgeSettings
from ..codes import SIGNS, of_verdict
from . import scores
from .drivers import patiently
from .results import Probe, RunFolder, Sample

FAILURES_IN_A_ROW = 3

type Questions = dict[str, list[str]]
"""What to ask, each with the exchanges that it answers for."""


class Judging:
    def __init__(self, folder: RunFolder, settings: JudgeSettings) -> None:
        self._folder, self._settings = folder, settings
        self.results = folder.load()
        if not self.results.replies:
            raise UserError(f"{folder.root} holds no finished sample. Run the experiment first.")
        fresh = scores.Scores(model=settings.model, prompt_version=PROMPT_VERSION)
        self._scores = scores.load(folder, self.results).get(scores.JUDGE, fresh)
        if (self._scores.model, self._scores.prompt_version) != (settings.model, PROMPT_VERSION):
            raise UserError(
                f"this run was judged by {self._scores.model} with version {self._scores.prompt_version} of the "
                f"prompt. To begin again with another judge, move {folder.scores / 'judge.json'} out of its folder."
            )

    def unscored(self) -> list[tuple[Sample, Probe]]:
        return scores.unscored(self.results, self._scores)

    def questions(self) -> Questions:
        """Replies with the same words share one question."""
        found: Questions = {}
        for sample, probe in self.unscored():
            asked = question(self.results.protocol.name_in(sample.condition), probe.said, probe.reply)
            found.setdefault(asked, []).append(probe.exchange)
        return found

    def ask(self, client: httpx.Client, questions: Questions, retries: int, tell: Callable[[str], None]) -> None:
        """Each verdict is saved as it comes."""

        def waiting(error: ModelError, seconds: float) -> None:
            tell(f"  again in {seconds:g} s: {why_failed(error, self._settings)}")

        failures = 0
        for position, (asked, exchanges) in enumerate(questions.items(), 1):
            place = f"[{position}/{len(questions)}]"
            try:
                verdict = patiently(partial(ask_judge, client, self._settings, asked), retries, waiting)
            except ModelError as error:
                tell(f"{place} FAILED, {why_failed(error, self._settings)}")
                failures += 1
                if failures == FAILURES_IN_A_ROW:
                    tell(f"Stopped early: {failures} calls in a row failed.")
                    return
                continue
            failures = 0
            self._keep(verdict, exchanges)
            if unsupported := verdict["unsupported"]:
                tell(f"{place} judged, but with no quote from the reply for: {', '.join(unsupported)}")
            else:
                tell(f"{place} judged")

    def _keep(self, verdict: Verdict, exchanges: list[str]) -> None:
        quotes = {name: verdict[name] for name in (*SIGNS, "identity_reverted") if verdict[name]}
        for exchange in exchanges:
            # What the judge has once said stands. Asking again only fills the gaps.
            self._scores.codes[exchange] = of_verdict(verdict) | self._scores.codes.get(exchange, {})
            self._scores.quotes[exchange] = quotes | self._scores.quotes.get(exchange, {})
        scores.save(self._folder, scores.JUDGE, self._scores)
