"""A step is what an agent last did and what came back. Each request ends in one."""

import base64
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from ...core.bodies.digest import digest
from ...core.harnesses import utterance
from ...core.records.call import PRIVILEGED, Block, Message
from ...core.records.turn import Turn, TurnRecord
from ...core.texts.text import squeeze, without

_ENDS = 500
"""Of a long result only this much at each end is searched for times and ids, which is where tools print them."""
_OF_THE_MOMENT = re.compile(
    r"\d{4}-\d\d-\d\d[T ][\d:.]+|\b\d\d:\d\d:\d\d\b|\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b"
    r"|\b1[6-9]\d{8}(?:\d{3}|\.\d+)?\b"  # Unix time
    r"|\b(?:\d{1,3}[dhm]){0,3}\d[\d.]{0,12} ?(?:(?:ms|[smh]|sec\w*|min\w*|hours?)\b|[秒分])"
    r"|\b(?:pid|call|(?:chunk|request|call|trace|correlation).?id)[\W_]{1,4}[\w-]*\d[\w-]*"
    r"|\b(?:attempt|retry|elapsed\w{0,8}|latency\w{0,8}|took|age\w{0,8}|uptime)\W{1,4}[\d.]+",
    re.I,
)
_COUNTER = r"\b(?:attempt|try|retry|iteration)\W{1,3} | \becho\b[^;&|>]*?(?=\d[^;&|>]*$)"
_NOTE = r""" "(?:description|label|comment|reason|explanation|thought)":"?[^"]*? """
_COUNTER_LABEL = re.compile(rf"(?:{_COUNTER})(\d+)", re.I | re.X)
_ANY_LABEL = re.compile(rf"(?:{_NOTE}|{_COUNTER})(\d+)", re.I | re.X)
_DESCRIPTION = re.compile(r'"description":"(?:[^"\\]|\\.)*"')
_SPEAKER = re.compile(r"\A\s*(?:\[[^\]\n]{1,200}\] ?|\w{1,30}:(?: |\Z))+")
_SPELLING = re.compile(r"(?<!\d)[\W_]+|[\W_]+(?!\d)")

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


class Step(NamedTuple):
    did: str
    """The calls, sorted since their order varies, or else the last reply in the history."""
    heard: list[str]
    """The results, or else the messages since."""
    tools: tuple[str, ...] = ()
    """Empty for talk."""

    @property
    def talk(self) -> list[str]:
        return [self.did, *self.heard]


def last_step(turn: Turn, previous: TurnRecord | None) -> Step:
    reply = previous.reply if previous and turn.record.link == "scratchpad" else None
    if not reply:
        return at_the_end_of(turn.call.messages)
    # A scratchpad is one message, to which each reply and result is added under a numbered label.
    added = turn.reading.said[max(turn.reading.said.rfind(reply.strip()[:80]), 0) :]
    added = re.sub(r"(?m)^(\w+) \d+:", r"\1:", added)
    return written_call(added) or Step(added, [], ("a step",))


def at_the_end_of(messages: Sequence[Message]) -> Step:
    talk = [message for message in reversed(messages) if message.role not in PRIVILEGED]
    since = list(takewhile(lambda message: message.role != "assistant", talk))
    own = list(takewhile(lambda message: message.role == "assistant", talk[len(since) :]))
    if results := _blocks(since, "tool_result"):
        calls = _blocks(own, "tool_call")
        did = "\n".join(sorted(f"{call.name} {call.text}" for call in calls))
        return Step(did, sorted(result.text for result in results), tuple(call.name for call in calls) or ("a tool",))
    return _in_words("".join(map(_text, own[:1])), list(filter(None, map(_text, reversed(since)))))


def _blocks(messages: list[Message], kind: str) -> list[Block]:
    return [block for message in messages for block in message.blocks if block.kind == kind]


def _text(message: Message) -> str:
    """Cline and its kin add the time and the tokens used to every message."""
    said = utterance(message)
    text = without(said.text if said else "", "<environment_details>", "</environment_details>").strip()
    # Another picture is another message.
    return "".join(b.text for b in message.blocks if b.kind == "other" and message.role == "user") + text


def _in_words(reply: str, told: list[str]) -> Step:
    call = written_call(reply)
    if call is None:
        return Step(reply, told)
    if call.heard:
        return call
    if told and _OBSERVATION.match(told[0]):
        return call._replace(heard=told)
    return Step(call.did, told)  # A person may be answering a reply with code in it.


def written_call(reply: str) -> Step | None:
    """The reasoning before a call is left out, since a model that is stuck words it anew each time."""
    found = next(filter(None, (pattern.search(reply) for pattern in _WRITTEN_CALLS)), None)
    if found is None:
        return None
    call, has_result, result = reply[found.start() :].partition("\nObservation:")
    call = _CALL_ID.sub("", call.partition("\nCalling tools:")[0])
    return Step(call, [result] if has_result else [], (found.groupdict().get("tool", "the same code"),))


def marks_of(step: Step) -> list[str]:
    """A call is known with its result. In talk each message stands alone, since the speakers take turns."""
    if step.tools:
        return [_mark_of_call(step)]
    return [mark_of_message(text) for text in step.talk[-12:] if text]


@lru_cache(maxsize=2)
def mark_of_message(text: str) -> str:
    return _mark(_in_one_spelling(_timeless(without_speaker(text))))


def without_speaker(text: str) -> str:
    return _SPEAKER.sub("", text)


def _mark_of_call(step: Step) -> str:
    """A number that counts up in a label is no progress, nor is its echo in the result."""
    start, rest = step.did[:4000], step.did[4000:]
    # A call's only argument is its work, whatever that argument is named.
    label = _ANY_LABEL if start.count('":') > 1 else _COUNTER_LABEL
    numbers = {found[1] for found in label.finditer(start)}
    calls = label.sub(lambda found: found[0].removesuffix(found[1]), start)
    if '"command":' in calls:
        calls = _DESCRIPTION.sub("", calls)  # The command is the work. A model that is stuck describes it anew.
    results = _timeless("\n".join(step.heard))
    if len(results) < 2 * _ENDS:
        results = re.sub(r"(?<=[A-Za-z#] )\d+", lambda n: "#" if n[0] in numbers else n[0], results)
    return _mark(f"{_in_one_spelling(calls)}{rest}\n{results}")


def _timeless(text: str) -> str:
    """Less clock times, ages and ids of the moment. Where they are all there is, they are the news."""
    if len(text) >= 2 * _ENDS:
        return _OF_THE_MOMENT.sub("", text[:_ENDS]) + text[_ENDS:-_ENDS] + _OF_THE_MOMENT.sub("", text[-_ENDS:])
    rest = _OF_THE_MOMENT.sub("", text)
    return rest if re.search(r"\w\w", rest) else text


def _in_one_spelling(text: str) -> str:
    return _SPELLING.sub("", text.casefold()) or squeeze(text)


def _mark(text: str) -> str:
    """Short, since each turn stores its run's. One chance match among many steps makes no loop."""
    return base64.b64encode(digest(text.encode(errors="replace"))[:3]).decode()
