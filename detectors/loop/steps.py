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

_LABEL = re.compile(
    r"""(?:"(?:description|label|comment|reason|explanation|thought|attempt|try|retry|iteration)":"?[^"]*?
      | \becho\b[^;&|>]*?(?=\d[^;&|>]*$) | \b(?:attempt|try|retry|iteration)\W{1,3})(\d+)""",
    re.I | re.X,
)
_INCIDENTAL = re.compile(
    r"\d{4}-\d\d-\d\d[T ][\d:.]+|\b\d\d:\d\d:\d\d\b|\b\d[\d.]{0,12} ?(?:ms|s|seconds)\b"
    r"|\b(?:pid|chunk id|request.id|call id|call)[\W_]{1,3}[\w-]*\d[\w-]*",
    re.I,
)
_WAITS = re.compile(r'(?<![a-z])(?:sleep|wait)(?![a-z])|"(?:delay|yield|block)\w{0,12}":(?!0|false|null)', re.I)
_STILL_RUNNING = re.compile(
    r"\b(?:running|pending|in.progress|queued|processing|building|starting|provisioning|waiting|not (?:yet )?ready"
    r"|not (?:yet )?(?:done|finished|complete))\b|运行中|处理中|进行中|排队",
    re.I,
)
_FAILED = re.compile(
    r"\b(?:error|fail\w*|exception|timed? ?out|refused|denied|not found|unavailable|5\d\d)\b|错误|失败", re.I
)

# A tool call that a model writes as text: ReAct's, a block of code to run, or a tag with tags in it.
_WRITTEN_CALL = re.compile(
    r"^Action: *(?P<react>[^\n]{1,80})\n+Action Input:|<(?P<code>code)>|```(?P<fence>py|python|tool_code)\n"
    r"|<(?!thinking)(?P<tag>\w{2,40})>\s*(?:<\w+>|\{)",
    re.M,
)
_OBSERVATION = re.compile(
    r"\s*(?:Observation:|Call id:|\[[^\]\n]{1,300}\] Result:|<tool_res|<function_results|Tool (?:result|output))"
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
        is_poll=any(_STILL_RUNNING.search(text) and not _FAILED.search(text) for text in results),
        fails=all(not text.strip() or _FAILED.search(text) for text in results),
        signature="".join(sorted(step.calls[:100] for step in one_round)),
    )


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
    found = _WRITTEN_CALL.search(text)
    if found is None:
        return None
    call, _, result = text[found.start() :].partition(_RESULT_IN_REPLY)
    tool = found["react"] or found["tag"] or "the same code"
    return Step((tool,), squeeze(call.partition("\nCalling tools:")[0]), result)


def without_environment(text: str) -> str:
    """Cline and its kin add the time and the tokens used to every message."""
    return without(text, "<environment_details>", "</environment_details>").strip()


def _mark(step: Step) -> int:
    """A number that counts up in a label is no progress, nor is its echo. Any other difference is."""
    start, rest = step.calls[:_READ], step.calls[_READ:]
    labels = {found[1] for found in _LABEL.finditer(start)}
    calls = _LABEL.sub(lambda found: found[0].removesuffix(found[1]), start)
    if len(step.results) >= 1000:
        return hash((calls, rest, _INCIDENTAL.sub("", step.results[:200]), step.results[200:]))
    results = _INCIDENTAL.sub("", step.results)
    return hash((calls, rest, re.sub(r"(?<=[A-Za-z#] )\d+", lambda n: "#" if n[0] in labels else n[0], results)))
