"""Words a loop: who is in it, what it has cost, and what a clean restart needs."""

import re
from collections import Counter, defaultdict

from ...core.harnesses import utterance
from ...core.records.finding import Report
from ...core.records.turn import Turn
from ...core.texts.text import clip, counted, sentences
from ...core.texts.wording import capitalised, listing, ours, worded
from ..base import Context
from ..cues import Cues
from .run import Run, passes_on
from .steps import Step, mark_of_message, without_speaker
from .wording import contribution

_ADVICE = (
    "Telling agents to stop seldom works. Use a state machine, a tool call that ends the run, or a limit on turns."
)
_ROLE = re.compile(r"You are (?:an?|the) ([\w -]{3,40}?)(?:[.,;:!]|$| (?:who|that|for|at|in|of|on|with) )")
_CODE = re.compile(r"```|^\s*(?:def|class|function|import|SELECT) .*[:({;]|^\s*[\w.]+ ?=.*[\w)\]]$", re.M)
_LONGEST = 6000


def name_of(turn: Turn) -> str:
    """Its persona, or else its role."""
    if name := turn.record.persona or turn.record.agent:
        return name
    opening = next(iter(sentences("\n".join(turn.call.leading())[:400])), "")
    if role := _ROLE.search(opening):
        return f"the {role[1]}"
    return f'the agent told "{clip(opening, 50)}"' if opening else "the agent"


def report(turn: Turn, step: Step, run: Run, context: Context, *, is_at_limit: bool) -> Report:
    names = list(dict.fromkeys(run.agents.values())) or [name_of(turn)]
    who, has = capitalised(listing(names)), "have" if len(names) > 1 else "has"
    turns, tokens = run.turns, run.tokens
    if is_at_limit:
        turns, tokens = run.spent_turns, run.spent_tokens
        what = worded("reached the limit: {} turns with no person in between", turns)
    elif step.tools:
        what = worded("repeated calls such as {} for {} turns with the same results", step.tools[0], turns)
    elif len(run.agents) > 1:
        what = worded("answered one another for {} turns with nothing new", turns)
    else:
        what = worded("gone on for {} turns with nothing new", turns)
    evidence = {"turns": turns, "tokens": tokens, "threads": list(run.agents), "certain": run.stopped > 0}
    # The first note is the best, since a long loop pushes the work out of the history.
    restart = "" if run.finding else _restart_note(turn, run, context)
    return Report(
        kind="loop",
        verdict=worded("{} {} {}, burning about {} so far.", who, ours(has), what, ours(counted(tokens, "token"))),
        mend=ours(_ADVICE),
        detail=f"For a clean restart:\n{restart}",
        evidence=evidence | ({"restart": restart} if restart else {}),
    )


def _restart_note(turn: Turn, run: Run, context: Context) -> str:
    """Only what was said. Tools' arguments and results hold secrets, and the note goes to webhooks."""
    spoken = [(message, said.text) for message in turn.call.messages if (said := utterance(message)) and said.text]
    task = spoken[0][1] if spoken else ""
    times = Counter(mark_of_message(text) for _, text in spoken[1:])
    turns, cues = context.turns_of(run.agents)[::-1], Cues(context.settings.cue)
    work = defaultdict(list)
    for message, text in spoken[1:]:
        if _CODE.search(text) or (times[mark_of_message(text)] == 1 and contribution(text, task, cues) != "nothing"):
            replied = (run.agents[other.thread or ""] for other in turns if passes_on(text, other))
            label = text.removesuffix(without_speaker(text)).strip("[]: ") or f"the {message.role}"
            work[clip(message.name or next(replied, label), 60)].append(text)
    lines = [f"The last real work of {name}: {clip(_work(texts), _LONGEST)}" for name, texts in work.items()]
    return "\n".join([f"The task: {clip(task, _LONGEST)}", *lines[-12:]])


def _work(texts: list[str]) -> str:
    """The last code, or else the last text that is not much shorter than the others, as a farewell is."""
    least = max(map(len, texts)) / 2
    return (list(filter(_CODE.search, texts)) or [text for text in texts if len(text) >= least])[-1]
