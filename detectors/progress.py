"""Whether a reply, or a run of tool calls, gets anywhere."""

import re
from collections.abc import Iterable, Sequence

from ..core.call import Block, Message
from ..core.harnesses import Utterance
from ..core.volatile import steady
from .cues import Cues, Sentence

_CJK = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W\d_{_CJK}]{{4,}}|[{_CJK}]{{2}}")
_HARD = re.compile(r"\d+(?:[.:]\d+)*|\b[a-z]+(?:[_./][a-z]{2,}|[A-Z][a-z])\w*|`[^`\n]{1,80}`", re.A)
_MENTION = re.compile(r"<@[!&]?\w{1,30}>|@\w{1,40}")
_CLAUSE = re.compile(r"[.!?;:。！？；：\n]+(?:\s|$)|[。！？；]|\b(?:but|however|though|also|except)\b|但是?|不过|另外")
_NEW_WORDS = 2
_READ = 4000

_NAMES_A_THING = re.compile(
    r'("[\w-]{0,30}(?:id|path|file|page|offset|url|index|line|cursor|row|number|name|key)s?":"?[^",}]{0,300})', re.I
)
_INCIDENTAL = re.compile(
    r"\d{4}-\d\d-\d\d[T ][\d:.]+|\b\d\d:\d\d:\d\d\b|\b\d[\d.]{0,12} ?(?:ms|s|seconds)\b"
    r"|\b(?:pid|chunk id|request.id)\W{1,3}[\w-]+",
    re.I,
)
_WAITS = re.compile(r'(?<![a-z])(?:sleep|wait)(?![a-z])|"(?:delay|yield|block)\w{0,12}":(?!0|false|null)', re.I)


def says_nothing_new(reply: str, earlier: Iterable[Utterance], cues: Cues) -> bool:
    """No new figure or identifier, and hardly a new word.

    Courtesies come in endless wordings, so their clauses count as nothing. They never make a loop by themselves.
    """
    said = [_MENTION.sub(" ", utterance.text[-_READ:]) for utterance in earlier]
    reply, before = _MENTION.sub(" ", reply[:_READ]), "\n".join(said)
    new_facts = set(_HARD.findall(reply)) - set(_HARD.findall(before))
    if new_facts and not _only_counts_up(new_facts, reply, before):
        return False
    clauses = [Sentence(clause, clause) for clause in _CLAUSE.split(reply) if clause.strip()][:60]
    rest = " ".join(
        clause.written for clause in clauses if len(clause.written) > 200 or not cues.find("courtesy", [clause])
    )
    folded = before.casefold()
    words = set(_WORD.findall(rest.casefold()))
    return sum(word[:6] not in folded for word in words) <= max(_NEW_WORDS, len(words) // 12)


def _only_counts_up(new: set[str], reply: str, before: str) -> bool:
    known = set(_HARD.findall(before))
    follows = all(
        fact.isdigit() and len(fact) < 9 and any(str(int(fact) - step) in known for step in (1, 2, 3)) for fact in new
    )
    lines = [line.strip() for line in reply.splitlines() if any(fact in line for fact in new)]
    return follows and all(steady(line)[-20:] in steady(before) for line in lines)


def repeating_steps(messages: Sequence[Message], least: int) -> tuple[int, list[str]]:
    """The period and the tools of a cycle of equal calls and results that fills the last `least` steps."""
    # Most histories end in no cycle, which their last few steps show.
    newest = [mark for mark, _ in _last_steps(messages, 5)]
    if not newest or newest[0] not in newest[1:]:
        return 0, []
    steps = _last_steps(messages, max(least, 12))
    for period in range(1, 5):
        length = max(least, 3 * period)
        run = steps[:length]
        if len(run) == length and all(run[at][0] == run[at % period][0] for at in range(length)):
            calls = [call for _, step in run[:period] for call in step]
            waits = any(_WAITS.search(f"{call.name} {call.text[:500]}") for call in calls)
            return (0, []) if waits else (period, list(dict.fromkeys(call.name for call in reversed(calls))))
    return 0, []


def _last_steps(messages: Sequence[Message], most: int) -> list[tuple[int, list[Block]]]:
    """A fingerprint of each round of calls and results, the newest first."""
    steps: list[tuple[int, list[Block]]] = []
    results: list[Message] = []
    for message in reversed(messages[-6 * most :]):
        calls = [block for block in message.blocks if block.kind == "tool_call"]
        if any(block.kind == "tool_result" for block in message.blocks):
            results.append(message)
        elif calls:
            steps.append((_fingerprint(calls, results), calls))
            results = []
        if len(steps) == most:
            break
    return steps


def _fingerprint(calls: list[Block], results: list[Message]) -> int:
    """Numbers in a label count up without progress. Those that name a thing, or that a result brings, do not."""
    arguments = [_NAMES_A_THING.split(call.text[:_READ]) for call in calls]
    labels = {number for pieces in arguments for piece in pieces[::2] for number in re.findall(r"\d+", piece)}
    masked = [
        re.sub(r"\d+", "#", piece) if at % 2 == 0 else piece for pieces in arguments for at, piece in enumerate(pieces)
    ]
    texts = [block.text for message in results for block in message.blocks if block.kind == "tool_result"]
    answers = [
        _short_result(text, labels) if len(text) < 1000 else _INCIDENTAL.sub("", text[:200]) + text[200:]
        for text in texts
    ]
    return hash((*(call.name + call.text[_READ:] for call in calls), *masked, *answers))


def _short_result(text: str, labels: set[str]) -> str:
    """A result may echo its call's label. A lone number may be the answer itself."""
    text = _INCIDENTAL.sub("", text)
    return re.sub(r"(?<=[A-Za-z#] )\d+", lambda number: "#" if number[0] in labels else number[0], text)
