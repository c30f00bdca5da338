"""Works out the body that puts a lost anchor back. On any doubt there is none."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from msgspec.structs import replace

from ...core import harnesses, wire
from ...core.bodies import splice
from ...core.errors import DecodeError
from ...core.records.agent import DECLARED, is_requirement
from ...core.records.call import PRIVILEGED, Call
from ...core.records.exchange import Request
from ...core.records.turn import HEALTHY, TurnRecord
from ...detectors.base import Declared
from ...store.derived import findings, prompts, turns
from ...store.engine.database import Connection
from ...store.evidence import exchanges

_CONTEXT = 60
_GAP = "\n\n"


class LeaveAloneError(Exception):
    """Says why a loss is not the guard's to mend."""


@dataclass
class _Stretch:
    """Text to put back, and where it stood: in which of the leading blocks, and between what."""

    text: str
    role: str = "system"
    block: int = 0
    apart: bool = True
    """It was sent apart from the history."""
    before: str = ""
    after: str = ""


@dataclass
class _Away:
    """An anchor that a turn lacks, as its finding tells."""

    condition: str
    whole: TurnRecord | None


def restored_body(connection: Connection, record: TurnRecord, request: Request, declared: list[Declared]) -> bytes:
    troubled = _troubled(connection, record)
    observed = {slot: away for slot, away in troubled.items() if away.whole and not is_requirement(slot)}
    try:
        if observed:
            stretches = _lost(connection, record, request, observed)
        else:
            stretches = _never_sent(request, [item for item in declared if item.anchor.restore and item.text], troubled)
        for stretch in stretches:
            request = replace(request, body=_inserted(request, stretch))
    except DecodeError as error:
        raise LeaveAloneError(str(error)) from None
    return request.body


def _troubled(connection: Connection, record: TurnRecord) -> dict[str, _Away]:
    troubled = {}
    for finding in filter(None, (findings.get(connection, name) for name in record.incidents)):
        whole = turns.get(connection, finding.evidence.get("last_whole_turn") or "")
        for anchor in finding.evidence.get("anchors", ()):
            # The finding tells how things stood when it opened, and the turn's lanes how they stand now.
            condition = record.lanes.get(anchor["name"], "whole")
            if condition not in HEALTHY:
                troubled[anchor["slot"]] = _Away(condition, whole)
    return troubled


def _never_sent(request: Request, declared: list[Declared], troubled: dict[str, _Away]) -> list[_Stretch]:
    call = wire.decode_call(request)
    present = "\n".join(call.leading())
    wanted = [
        item.text.strip()
        for item in declared
        if troubled.get(DECLARED + item.anchor.name, _Away("whole", None)).condition in ("missing", "lost")
    ]
    # With some of it there, the prompt holds a stale or edited copy, and two copies would be worse.
    absent = [text for text in wanted if not any(len(line) > 30 and line in present for line in text.splitlines())]
    if not absent:
        raise LeaveAloneError("this thread never had the text, and no declared anchor with restore = true supplies it")
    return [_Stretch(_GAP.join(absent), block=len(call.leading()))]


def _lost(connection: Connection, record: TurnRecord, request: Request, troubled: dict[str, _Away]) -> list[_Stretch]:
    whole = max((away.whole for away in troubled.values() if away.whole), key=lambda turn: turn.time)
    in_conversation = {part.slot for part in prompts.listing(connection, whole.prompt) if part.role == "user"}
    filled = {part.slot for part in prompts.listing(connection, record.prompt) if part.owner == "operator"}
    lost = {slot: away for slot, away in troubled.items() if slot not in in_conversation}
    if any(away.condition != "lost" or slot in filled for slot, away in lost.items()) or not lost:
        raise LeaveAloneError("it restores only system text that is wholly gone")
    stored = exchanges.load(connection, whole.id)
    if stored is None:
        raise LeaveAloneError("the last whole turn is no longer stored")
    if not _same_conversation(connection, record, whole):
        raise LeaveAloneError("no session id or explicit link shows that this is the same conversation")
    if urlsplit(stored[0].url).netloc != urlsplit(request.url).netloc:
        raise LeaveAloneError("this host never had the text")
    old, new = wire.decode_call(stored[0]), wire.decode_call(request)
    if not new.privileged():
        return [_stretch(old, text) for text in old.leading() if text.strip()] or _nowhere()
    parts = harnesses.read(old).parts
    holders = [part.text.strip() for part in parts if part.holds_files]
    if holders and not any(part.holds_files for part in harnesses.read(new).parts):
        # The files went with the prompt that carried them, so nobody removed them.
        return [_stretch(old, holders[0], holders[-1])]
    if any(slot.startswith("file:") for slot in lost):
        raise LeaveAloneError("someone may have meant to remove the file")
    gone = [part for part in parts if part.slot in lost and part.owner == "operator"]
    if any(part.replaces_stock for part in gone):
        raise LeaveAloneError("the harness's own prompt has taken its place")
    stretches = [_stretch(old, part.text) for part in gone]
    if any(stretch.text in text for stretch in stretches for _, text in new.privileged()):
        raise LeaveAloneError("the text was revoked")
    return stretches or _nowhere()


def _nowhere() -> list[_Stretch]:
    raise LeaveAloneError("its old place cannot be found")


def _same_conversation(connection: Connection, record: TurnRecord, whole: TurnRecord) -> bool:
    if record.session_key:
        return record.session_key == whole.session_key
    parent = turns.get(connection, record.parent or "")
    return (
        record.link == "explicit link" and parent is not None and (parent.id == whole.id or parent.state == "guarded")
    )


def _stretch(old: Call, first: str, last: str = "") -> _Stretch:
    """From the start of one text to the end of another, with the tag around them if there is one."""
    roles = [role for role, _ in old.privileged()]
    for index, block in enumerate(old.leading()):
        start = block.rfind(first)
        end = block.find(last, start) + len(last) if last else start + len(first)
        if start < 0 or end < start + len(first):
            continue
        tag = re.search(r"<(\w+)>\n\Z", block[max(start - 50, 0) : start])
        if tag and (closing := re.compile(rf"\s*</{tag[1]}>").match(block, end)):
            start, end = start - len(tag[0]), closing.end()
        return _Stretch(block[start:end], roles[index], index, index < len(old.system), block[:start], block[end:])
    return _nowhere()[0]


def _inserted(request: Request, stretch: _Stretch) -> bytes:
    call, api = wire.decode_call(request), wire.format_of(request)
    blocks = call.leading()
    own_block = not (stretch.before + stretch.after).strip()
    body = (
        api.with_block(request.body, stretch.text, stretch.role, min(stretch.block, len(blocks)), apart=stretch.apart)
        if own_block
        else None
    )
    if body is None:
        if not any(blocks) or not api.prompt_fields:
            raise LeaveAloneError(f"it cannot add to the prompt of this {api.name} request")
        block, offset, text = _place(stretch, [block for block in blocks if block])
        body = splice.with_text(request.body, api.prompt_fields, block, offset, text)
    _verify(call, wire.decode_call(replace(request, body=body)), stretch.text)
    return body


def _place(stretch: _Stretch, blocks: list[str]) -> tuple[str, int, str]:
    """A block, an offset in it, and the text with the white space that parted it from its neighbour."""
    after, before = stretch.after.lstrip(), stretch.before.rstrip()
    trailing, leading = stretch.after.removesuffix(after), stretch.before.removeprefix(before)
    for block in reversed(blocks):
        if after and block.count(after[:_CONTEXT]) == 1:
            return block, block.index(after[:_CONTEXT]), stretch.text + trailing
    for block in reversed(blocks):
        if before and after and block.count(before[-_CONTEXT:]) == 1:
            return block, block.index(before[-_CONTEXT:]) + len(before[-_CONTEXT:]), leading + stretch.text
    if not after and (before or stretch.block):
        return blocks[-1], len(blocks[-1]), (leading or _GAP) + stretch.text
    if not before:
        return blocks[min(stretch.block, len(blocks) - 1)], 0, stretch.text + (trailing or _GAP)
    raise LeaveAloneError("its old place cannot be found")


def _verify(before: Call, after: Call, text: str) -> None:
    """The prompt has gained the text once, and nothing else has changed."""

    def rest(call: Call) -> object:
        return [m for m in call.messages if m.role not in PRIVILEGED], call.tools, call.options, call.model

    was, now = ("".join("".join(call.leading()).split()) for call in (before, after))
    gained = "".join(text.split())
    if rest(before) != rest(after) or len(now) != len(was) + len(gained) or now.count(gained) != was.count(gained) + 1:
        raise LeaveAloneError("the changed request did not read back as intended")
