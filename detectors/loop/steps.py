"""Whether a run of tool calls gets anywhere: did each step differ, and did anything new come back?"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ...core.call import Message
from ...core.harnesses.base import remembered
from ...core.text import squeeze, without

LONGEST_CYCLE = 4
_READ = 4000
_ENDS = 500
"""Of a long result only this much at each end is searched for times and ids, which is where tools print them."""

_COUNTER = r"""
    "(?:attempt|try|retry|iteration)":"?[^"]*?
    | \becho\b[^;&|>]*?(?=\d[^;&|>]*$) | \b(?:attempt|try|retry|iteration)\W{1,3}"""
_NOTE = r""" "(?:description|label|comment|reason|explanation|thought)":"?[^"]*? """
_COUNTER_LABEL = re.compile(rf"(?:{_COUNTER})(\d+)", re.I | re.X)
_ANY_LABEL = re.compile(rf"(?:{_NOTE}|{_COUNTER})(\d+)", re.I | re.X)
_INCIDENTAL = re.compile(
    r"\d{4}-\d\d-\d\d[T ][\d:.]+|\b\d\d:\d\d:\d\d\b|\b\d[\d.]{0,12} ?(?:ms|s|seconds)\b"
    r"|\b(?:pid|call)[\W_]{1,3}[\w-]*\d[\w-]*|\b(?:chunk|request|call|trace|correlation).?id[\W_]{1,4}[\w-]*\d[\w-]*"
    r"|\b(?:attempt|retry|elapsed\w{0,8}|latency\w{0,8}|took)\W{1,4}[\d.]+",
    re.I,
)
_WAITS = re.compile(
    r'(?<![a-z])(?:sleep|wait)(?![a-z]|\.[a-z])|"(?:delay|yield|block)\w{0,12}":(?!0|false|null)',
    re.I,
)
_STILL_RUNNING = re.compile(
    r"\b(?:running|pending|in.?progress|queued|in (?:the )?queue|waiting|under ?way|ongoing|still \w+ing"
    r"|(?:process|build|start|provision|deploy|creat|initiali[sz]|render|compil|execut|generat|upload|index)ing"
    r"|not (?:yet )?(?:ready|done|finished|completed?)|check (?:back|again)|please wait"
    r"|(?:done|ready|finished|completed?)\W{1,4}false"
    r"|läuft|in bearbeitung|en cours|en curso|en proceso|pendiente|em andamento|выполняется)\b"
    r"|运行中|处理中|进行中|排队|正在|実行中|処理中",
    re.I,
)
_NO_FAILURE = re.compile(
    r"""\b(?:error|fail)\w*\W{0,2}[:=] ?(?:null|none|false|0\b|\[\]|\{\}|""|'')|\b(?:0|no) (?:error|fail)\w*""", re.I
)
_FAILED = re.compile(
    r"(?:error|exception)\b|\b(?:fail\w*|timed? ?out|refused|denied|not found|unavailable|(?-i:E[A-Z]*(?:CONN|TIME)\w+)"
    r"|(?:http|status|code)\W{1,4}5\d\d|bad gateway)\b|^5\d\d\b|错误|失败|超时",
    re.I,
)
_COULD_NOT = re.compile(r"\b(?:could ?n.t|can.?not|can't|unable|unreachable|no (?:response|route|such))\b|无法", re.I)

# The ways in which a model writes a tool call as text. The plainest come first, since reasoning may hold a fence too.
_WRITTEN_CALLS = [
    re.compile(pattern, re.M)
    for pattern in (
        r"^Action: *(?P<tool>[^\n]{1,80})\n+Action Input:",
        r"<code>|```(?:py|python|tool_code)\n",
        r"<function=(?P<tool>[\w.-]{1,80})>",
        r"<(?!think)(?P<tool>\w{2,40})>\s*(?:<\w+>|\{)",
        # smolagents rewrites a parsed call as text. The match starts after the id, which is new each time.
        r"'function': \{'name': '(?P<tool>[\w.-]{1,80})'",
        r"^Action:|```\w{0,20}\n",
    )
]
_CALL_ID = re.compile(r"\{'id': '[^']{1,80}', ")
_OBSERVATION = re.compile(
    r"\s*(?:Call id:|\[[^\]\n]{1,300}\] Result:|<(?:tool_res|function_res|returncode|observation|output|result)"
    r"|(?i:observation:|exit ?code:|(?:tool|execution|command|code) (?:result|output|response)))"
)
_RESULT_IN_REPLY = "\nObservation:"


class Step(NamedTuple):
    """One round of calls, with what came back."""

    tools: tuple[str, ...]
    calls: str
    results: str


class Cycle(NamedTuple):
    period: int
    steps: int
    """How many steps it has filled."""
    tools: list[str]
    is_exact: bool
    """Not even a label differs."""
    waits: bool
    is_poll: bool
    """The result says that something is still under way."""
    fails: bool
    signature: str
    """The same from whichever of its steps the cycle is seen."""


def last_cycle(messages: Sequence[Message], most: int) -> Cycle | None:
    """The cycle of equal steps in which a history ends, followed back for `most` steps."""
    # Most histories end in no cycle, which their last few steps show.
    newest = [_mark(step) for step in islice(_steps(messages), LONGEST_CYCLE + 1)]
    if not newest or newest[0] not in newest[1:]:
        return None
    steps = list(islice(_steps(messages), most))
    marks = [_mark(step) for step in steps]

    def length(period: int) -> int:
        return next((at for at in range(period, len(marks)) if marks[at] != marks[at - period]), len(marks))

    period = max(range(1, LONGEST_CYCLE + 1), key=lambda period: (length(period) >= 3 * period) * length(period))
    filled, one_round = length(period), steps[:period]
    if filled < 3 * period:
        return None
    results = [step.results[:500] for step in one_round]
    return Cycle(
        period=period,
        steps=filled,
        tools=list(dict.fromkeys(tool for step in reversed(one_round) for tool in step.tools)),
        is_exact=all(steps[at].calls == steps[at - period].calls for at in range(period, filled)),
        waits=any(_WAITS.search(step.calls[:500]) for step in one_round),
        is_poll=any(map(_is_under_way, results)),
        fails=all(map(_is_failure, results)),
        signature="".join(sorted(step.calls[:100] for step in one_round)),
    )


def _is_under_way(result: str) -> bool:
    return bool(_STILL_RUNNING.search(result)) and not _FAILED.search(_NO_FAILURE.sub("", result))


def _is_failure(result: str) -> bool:
    """A field such as `"error": null` is none, and nor is a result that cannot be given yet."""
    if _is_under_way(result):
        return False
    rest = _NO_FAILURE.sub("", result)
    return not result.strip() or bool(_FAILED.search(rest) or _COULD_NOT.search(rest))


def _steps(messages: Sequence[Message]) -> Iterator[Step]:
    """The newest first, back to the last message that is no step."""
    results: list[str] = []
    told = ""
    for message in reversed(messages):
        calls = [block for block in message.blocks if block.kind == "tool_call"]
        returned = [block.text for block in message.blocks if block.kind == "tool_result"]
        if returned:
            results += returned
        elif calls:
            names = tuple(call.name for call in calls)
            yield Step(names, "\n".join(f"{call.name} {call.text}" for call in calls), "\n".join(results))
            results, told = [], ""
        elif message.role == "user":
            told = "\n".join([*message.texts, told])
        elif message.role == "assistant" and told + "".join(message.texts) and not results:
            [written] = remembered([message], "written call", _written_call)
            if written and (written.results or _OBSERVATION.match(told)):
                yield written._replace(results=written.results or without_environment(told))
            elif told:
                return
            told = ""


def _written_call(message: Message) -> Step | None:
    """The reasoning before a call is left out, since a model that is stuck words it anew each time."""
    text = "\n".join(message.texts)
    found = next(filter(None, (pattern.search(text) for pattern in _WRITTEN_CALLS)), None)
    if found is None:
        return None
    call, _, result = text[found.start() :].partition(_RESULT_IN_REPLY)
    call = _CALL_ID.sub("", call.partition("\nCalling tools:")[0])
    return Step((found.groupdict().get("tool", "the same code"),), squeeze(call), result)


def without_environment(text: str) -> str:
    """Cline and its kin add the time and the tokens used to every message."""
    return without(text, "<environment_details>", "</environment_details>").strip()


def _mark(step: Step) -> int:
    """A number that counts up in a label is no progress, nor is its echo. Any other difference is."""
    start, rest = step.calls[:_READ], step.calls[_READ:]
    # A call's only argument is its work, whatever that argument is named.
    label = _ANY_LABEL if start.count('":') > 1 else _COUNTER_LABEL
    numbers = {found[1] for found in label.finditer(start)}
    calls = label.sub(lambda found: found[0].removesuffix(found[1]), start)
    results = without_incidentals(step.results)
    if numbers and len(results) < 2 * _ENDS:
        results = re.sub(r"(?<=[A-Za-z#] )\d+", lambda n: "#" if n[0] in numbers else n[0], results)
    return hash((calls, rest, results))


def without_incidentals(text: str) -> str:
    """Less the times, ids and counts of tries that differ on every call. Where they are all there is, they stay."""
    if len(text) >= 2 * _ENDS:
        return _INCIDENTAL.sub("", text[:_ENDS]) + text[_ENDS:-_ENDS] + _INCIDENTAL.sub("", text[-_ENDS:])
    rest = _INCIDENTAL.sub("", text)
    return rest if re.search(r"\w\w", rest) else text
