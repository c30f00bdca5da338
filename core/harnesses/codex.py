"""Codex: base instructions, developer instructions, and AGENTS.md in user messages that later ones supersede."""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

from ..records.call import PRIVILEGED, Call, Message
from ..records.turn import Kind, Part, Reading, Traits
from .base import Profile, last_texts, remembered
from .loading import Cut, Files, Loading

NAME = "codex"
RULES_LIMIT = 32 * 1024

_RULE_FILES = ("AGENTS.override.md", "AGENTS.md")
_VERSION = re.compile(r"codex[\w -]{0,20}/(\d+\.\d+\.\d+)", re.I)
_STOCK = re.compile(r"\s*You are [^\n]{0,120}\bCodex\b")
_TAGGED = re.compile(r"\s*<[a-z_ ]{3,60}>")
_CONTEXT = ("<permissions instructions>", "<skills_instructions>")
_OWN_UNTAGGED = (
    "## Memory\n",
    "## Apps",
    "## Plugins",
    "## Skills",
    "When you write or edit a git commit",
    "Generated images",
)
_RULES = ("# AGENTS.md instructions", "<user_instructions>")
_RULES_BODY = re.compile(r"<(INSTRUCTIONS|user_instructions)>\n(.*)\n</\1>", re.S)
_REPLACES = re.compile(r"\A[^\n]{0,60}replace all previously provided[^\n]*\n\n")
_NEW_BASE = re.compile(r"<model_instructions>\n[^\n]{0,60}replace the previous[^\n]*\n(.*)</model_instructions>", re.S)
_FRAMING = (*_RULES, "<environment_context>", "<turn_aborted>", "<skill>", "<recommended_plugins>")
_SUMMARY = "Another language model started to solve"
_PURPOSES = {"prewarm": "warm-up", "compaction": "summary", "compact": "summary", "memory": "memory"}

_MENDS = {
    "base": "Set the same model_instructions_file on every resume.",
    "developer": "Set developer_instructions on every resume, best in config.toml, and compact the session once.",
    "rules": "Put {name} back, and resume from the folder that holds it.",
}


def _cuts(files: Files) -> Iterator[Cut]:
    """Codex joins one file a folder, from the root down, and counts the bytes as they are on disk."""
    chosen = {
        posixpath.dirname(path): real
        for name in reversed(_RULE_FILES)
        for path in files.ending_in(name)
        if (real := files.real_path(path))
    }
    # An empty override hides its folder's AGENTS.md all the same.
    chosen = {folder: path for folder, path in chosen.items() if files.text(path).strip()}
    for folder, path in chosen.items():
        above = [
            file
            for parent, file in chosen.items()
            if parent != folder and (not parent or folder.startswith(f"{parent}/"))
        ]
        room = max(0, RULES_LIMIT - sum((files.root / file).stat().st_size for file in above))
        data = (files.root / path).read_bytes()
        if data[room:].strip():
            chain = f", counting {' and '.join(above)}" if above else ""
            lost = f"Codex stops at 32 KiB{chain}: {len(data) - room:,} bytes from this line on are never sent."
            yield Cut(
                path, data.count(b"\n", 0, room) + 1, f"{lost} Shorten the rules, or raise project_doc_max_bytes."
            )


class Codex(Profile):
    name = NAME
    traits = Traits(title="Codex")
    loading = Loading(always=(_RULE_FILES,), joins_files=True, cuts=_cuts)
    priority = 20

    def read(self, call: Call) -> Reading | None:
        headers, metadata = call.headers, _metadata(call)
        client = f"{headers.get('originator', '')} {headers.get('user-agent', '')}"
        marked = any(text.startswith(_CONTEXT[0]) for message in call.messages[:5] for text in message.texts)
        if call.api != "openai-responses" or not (marked or metadata or "codex" in client.lower()):
            return None
        version = _VERSION.search(client)
        key = metadata.get("session_id") or headers.get("session-id") or headers.get("session_id")
        reading = Reading(harness=NAME, version=version[1] if version else headers.get("version", ""))
        reading.session_key = str(key or call.options.get("prompt_cache_key") or "")
        reading.purpose = _purpose(call, metadata)
        parent = metadata.get("parent_thread_id") or headers.get("x-codex-parent-thread-id")
        if reading.purpose:
            reading.role = "side"
        elif parent or "x-openai-subagent" in headers or metadata.get("thread_source") == "subagent":
            reading.role = "subagent"
            reading.agent = str(metadata.get("thread_id") or headers.get("thread-id") or reading.session_key)
            if reading.agent == reading.session_key and parent:
                reading.session_key = str(parent)
        reading.parts = _instructions(call)
        _read_rules(reading, call)
        reading.summary = next(filter(None, reversed(remembered(call.messages, "codex summary", _summary))), "")
        return reading

    def unwrap(self, text: str) -> str:
        return "" if text.startswith(_FRAMING) else text

    def kind_of(self, text: str, unwrapped: str) -> Kind | None:
        return "agent" if unwrapped.startswith("<subagent_notification>") else None


def remotes_of(call: Call) -> list[str]:
    """The git remotes of the folders that Codex works in."""
    with suppress(KeyError, TypeError, AttributeError):
        folders = _metadata(call)["workspaces"].values()
        return [str(url) for folder in folders for url in folder.get("associated_remote_urls", {}).values()]
    return []


def _metadata(call: Call) -> dict[str, Any]:
    """A socket's headers are sent once, so each frame's own copy comes first."""
    in_body = call.options.get("client_metadata")
    for holder in (in_body if isinstance(in_body, dict) else {}, call.headers):
        with suppress(KeyError, TypeError, ValueError):
            found = dict(json.loads(holder["x-codex-turn-metadata"]))
            if holder is call.headers and "sec-websocket-key" in holder:
                found.pop("request_kind", None)
            return found
    return {}


def _purpose(call: Call, metadata: dict[str, Any]) -> str:
    asked = any(text.startswith("You are performing a CONTEXT CHECKPOINT") for text in last_texts(call)[-1:])
    triggered = any(block.name == "compaction_trigger" for message in call.messages[-2:] for block in message.blocks)
    return "summary" if asked or triggered else _PURPOSES.get(str(metadata.get("request_kind")), "")


def _summary(message: Message) -> str:
    opaque = [
        f"{block.name} {block.text}" for block in message.blocks if block.kind == "other" and block.name == "compaction"
    ]
    return next(iter(opaque + [text for text in message.texts if text.startswith(_SUMMARY)]), "")


def _instructions(call: Call) -> list[Part]:
    messages = [m for m in call.messages if m.role in PRIVILEGED and m.texts]
    base, role = "\n".join(call.system), "system"
    if not base and messages and len(messages[0].texts) == 1 and not _TAGGED.match(messages[0].texts[0]):
        base, role = messages.pop(0).texts[0], "developer"
    for text in (text for message in messages for text in message.texts):
        if replacement := _NEW_BASE.match(text):
            base = replacement[1].strip()
    custom = Part(
        name="model instructions",
        text=base,
        owner="operator",
        role=role,
        slot="base",
        mend=_MENDS["base"],
        replaces_stock=True,
    )
    parts = [Part(name="Codex", text=base, role=role) if _STOCK.match(base) else custom] if base.strip() else []
    # The operator's is the untagged text that travels with Codex's opening context. Later notices are untagged too.
    opening = {id(message) for message in messages if any(text.startswith(_CONTEXT) for text in message.texts)}
    opening |= {id(message) for message in takewhile(lambda message: message.role in PRIVILEGED, call.messages)}
    texts = [(text, id(message) in opening) for message in messages for text in message.texts]
    operators = [
        text for text, opens in texts if opens and not _TAGGED.match(text) and not text.startswith(_OWN_UNTAGGED)
    ]
    if operators:
        text = "\n\n".join(dict.fromkeys(operators))
        parts.append(
            Part(
                name="developer instructions",
                text=text,
                owner="operator",
                role="developer",
                slot="developer",
                mend=_MENDS["developer"],
            )
        )
    return parts + [Part(name="Codex", text=text, role="developer") for text, _ in texts if text not in operators]


def _rules(message: Message) -> str | None:
    bodies = (_RULES_BODY.search(text) for text in message.texts if message.role == "user" and text.startswith(_RULES))
    return next((_REPLACES.sub("", body[2]) for body in bodies if body), None)


def _read_rules(reading: Reading, call: Call) -> None:
    text = next((text for text in reversed(remembered(call.messages, "codex rules", _rules)) if text is not None), "")
    if len(text) < 200 and "no longer apply" in text:
        reading.emptied["file:AGENTS.md"] = "the file was deleted"
    elif text.strip():
        # Codex marks no cut. It stops at its limit, give or take the separators between files and a split character.
        size = len(text.rpartition("\n--- project-doc ---\n")[2].encode())
        cut = RULES_LIMIT - 4 <= size <= RULES_LIMIT + 16
        part = Part(
            name="AGENTS.md",
            text=text.strip(),
            owner="operator",
            role="user",
            slot="file:AGENTS.md",
            mend=_MENDS["rules"],
            cut=cut,
            about="rules",
        )
        reading.parts.append(part)
