"""A repository's sessions as plain events, and how they are read from the store."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from ..core import harnesses, wire
from ..core.errors import DecodeError
from ..core.harnesses.codex import remotes_of
from ..core.harnesses.folder import folder_of
from ..core.records.call import Block, Call, Message
from ..core.records.exchange import Response
from ..core.records.turn import TurnRecord
from ..core.texts.text import squeeze
from ..store.derived import prompts, turns
from ..store.engine.database import Connection
from ..store.evidence import exchanges
from .repository import Repository

MOST_SESSIONS = 1000
_RULES_IN_MESSAGE = re.compile(
    r"\s*(?:<system-reminder>|# AGENTS\.md instructions|<user_instructions>|<session_context>)"
)
_FRAMING = re.compile(r"\s*(?:<environment_context>|This session is being continued|Another language model started)")
_FAILURE = re.compile(
    r"\A\s*(?:<tool_use_error>|error:|script failed$)|^(?:exit code:?|(?:process|command) exited with code) -?[1-9]"
    r'|"exit_code": ?-?[1-9]',
    re.I | re.M,
)


@dataclass(frozen=True)
class Event:
    kind: Literal["person", "agent", "tool_call", "tool_result"]
    text: str
    tool: str = ""
    failed: bool = False
    ran: tuple[str, ...] = ()
    """The shell commands that a call started, where the harness says so and the call's own text may not."""


@dataclass(frozen=True)
class Session:
    id: str
    """The harness's own id where there is one, so that a recording and its transcript can be told to be one."""
    source: str
    """`store`, or the harness whose transcript this is."""
    started: float
    events: list[Event]
    raw_size: int
    """Characters before any shrinking."""
    prompts: list[str] | None
    """The distinct prompt texts that were sent. None for a transcript, which does not know them."""
    tokens: int


def stored_sessions(connection: Connection, root: Path) -> list[Session]:
    """Oldest first. Only the main thread gives events and prompts; tokens count every call."""
    repository, places = Repository(root), list(_directories(connection, MOST_SESSIONS))
    for _, directory, remotes in places:
        repository.note(directory, remotes)
    ours = [name for name, directory, remotes in places if repository.holds(directory, *remotes)]
    return [stored_session(connection, name) for name in reversed(ours)]


def repository_session_ids(connection: Connection, root: Path) -> list[str]:
    """The store's ids, newest first."""
    return list(repository_directories(connection, root))


def repository_directories(connection: Connection, root: Path) -> dict[str, str]:
    """The same sessions, each with its working directory."""
    repository = Repository(root)
    return {name: folder for name, folder, _ in _directories(connection, MOST_SESSIONS) if repository.holds(folder)}


def working_directories(connection: Connection, most: int = 50) -> list[Path]:
    """Newest first. They come from traffic, so they need not exist on this machine."""
    return list(dict.fromkeys(Path(directory) for _, directory, _ in _directories(connection, 200)))[:most]


def looks_failed(result: str) -> bool:
    """For formats with no flag. Harnesses put the exit status at one end of the output."""
    return bool(_FAILURE.search(f"{result[:200]}\n{result[-200:]}"))


def rule_texts(texts: Iterable[str]) -> list[str]:
    """The parts of a user message in which a harness delivers rule files."""
    return [text for text in texts if _RULES_IN_MESSAGE.match(text)]


def person_events(texts: Iterable[str]) -> list[Event]:
    """What a person typed in a user message, without what the harness added."""
    from_person = tuple(Block("text", text) for text in texts if not _FRAMING.match(text))
    said = harnesses.utterance(Message("user", from_person))
    if said is None or said.kind != "human" or not said.text or _RULES_IN_MESSAGE.match(said.text):
        return []
    return [Event("person", said.text)]


def _directories(connection: Connection, most: int) -> Iterator[tuple[str, str, list[str]]]:
    """Each session's id, working directory and git remotes."""
    for name, exchange in turns.first_of_sessions(connection, most).items():
        if (loaded := _load(connection, exchange)) and (directory := folder_of(loaded.call)):
            yield name, directory, remotes_of(loaded.call)


@dataclass(frozen=True)
class _Loaded:
    call: Call
    body: bytes
    response: Response | None
    carried: int = 0
    """How many of its messages may repeat an earlier request that is read. Those after them are new."""


def _load(connection: Connection, exchange: str) -> _Loaded | None:
    if (pair := exchanges.load(connection, exchange)) is None:
        return None
    try:
        return _Loaded(wire.decode_call(pair[0]), pair[0].body, pair[1])
    except DecodeError:
        return None


def stored_session(connection: Connection, name: str) -> Session:
    """`name` is one of the ids that `repository_session_ids` gives."""
    every = turns.of_session(connection, name)
    main = [record for record in every if record.role == "main"]
    loaded = _covering(connection, main)
    addresses = dict.fromkeys(record.prompt for record in main if record.prompt)
    sent = ["\n".join(text for _, text in prompts.load(connection, address)) for address in addresses]
    users = (message for each in loaded for message in each.call.messages if message.role == "user")
    sent += [text for message in users for text in rule_texts(message.texts)]
    events = _merged(loaded)
    return Session(
        id=main[0].session_key or name,
        source="store",
        started=every[0].time,
        events=events,
        raw_size=sum(len(event.text) for event in events),
        prompts=list(dict.fromkeys(filter(None, sent))),
        tokens=sum((record.input_tokens or 0) + (record.output_tokens or 0) for record in every),
    )


def _covering(connection: Connection, main: list[TurnRecord]) -> list[_Loaded]:
    """A request repeats the history, so only the last one before each compaction or rewind has to be read."""
    stretches = [[record] for record in main[:1]]
    for one, after in pairwise(main):
        if after.messages <= one.messages or after.marks:
            stretches.append([])
        stretches[-1].append(after)
    tips = [(_load(connection, stretch[-1].id), stretch[0].messages) for stretch in stretches]
    loaded = [replace(each, carried=carried) for each, carried in tips if each]
    if any(each.call.previous_id for each in loaded):
        every = (each for record in main if (each := _load(connection, record.id)))
        return [replace(each, carried=0 if _is_sequel(each.call) else len(each.call.messages)) for each in every]
    return loaded


def _is_sequel(call: Call) -> bool:
    """Codex sends the whole history again on a new socket, as the sequel to an empty warm-up call. That is none."""
    return bool(call.previous_id) and not any(message.role == "assistant" for message in call.messages)


def _merged(loaded: list[_Loaded]) -> list[Event]:
    """History that a later request repeats counts once; what really happened twice counts twice."""
    events: list[Event] = []
    seen: Counter[Event] = Counter()
    waiting: list[str] = []
    for each in loaded:
        if not _is_sequel(each.call):
            waiting.clear()
        repeatable = seen.copy() if each.carried else Counter()
        for at, event in _events(each, waiting):
            if at < each.carried and repeatable[event]:
                repeatable[event] -= 1
            else:
                events.append(event)
                seen[event] += 1
    return events


def _events(loaded: _Loaded, waiting: list[str]) -> Iterator[tuple[int, Event]]:
    """Each with its message's place.

    `waiting` holds the tools that have yet to answer, which may have been called in an earlier exchange.
    """
    messages, flagged = list(loaded.call.messages), _flagged(loaded.body)
    if loaded.response:
        messages.append(wire.decode_reply(loaded.call.api, loaded.response).as_message())
    for at, message in enumerate(messages):
        for block in message.blocks:
            if block.kind == "tool_call":
                waiting.append(block.name)
                yield at, Event("tool_call", block.text, block.name)
            elif block.kind == "tool_result":
                tool = waiting.pop(0) if waiting else ""
                failed = squeeze(block.text) in flagged or looks_failed(block.text)
                yield at, Event("tool_result", block.text, block.name or tool, failed)
            elif block.kind == "text" and message.role == "assistant" and block.text.strip():
                yield at, Event("agent", block.text.strip())
        if message.role == "user":
            yield from ((at, event) for event in person_events(message.texts))


def _flagged(body: bytes) -> set[str]:
    """The results that Anthropic's format marks as errors, which a decoded call does not keep."""
    found: set[str] = set()

    def note(item: dict[str, Any]) -> dict[str, Any]:
        if item.get("is_error") is True and item.get("type") == "tool_result":
            found.add(squeeze("\n".join(texts_of(item.get("content")))))
        return item

    if b'"is_error"' in body:
        with suppress(ValueError, RecursionError):
            json.loads(body, object_hook=note)
    return found


def texts_of(content: Any) -> list[str]:
    """The words of a message's content, which is a string or a list of blocks."""
    if isinstance(content, list):
        return [block["text"] for block in content if isinstance(block, dict) and isinstance(block.get("text"), str)]
    return [content] if isinstance(content, str) else []
