"""What findings and diffs quote from turns, and which of it is about the user."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sqlalchemy import Connection, select

from ...core.harnesses.notes import is_about_user, pasted_in
from ...core.private.placeholders import by_sentence, sentence_spans
from ...core.private.redact import mask_keys
from ...core.private.strings import strings_in
from ...core.texts.text import squeeze
from ..derived import prompts, turns
from ..evidence import exchanges
from ..tables import findings
from .views import FindingView

_QUOTES_THE_PROMPT = ("anchor_", "cache_busted", "prompt_duplicated")
_IN_VERDICT = re.compile(r'(?:(?<=: ")|(?<= became ")|(?<=prompt, ")).*?(?=" became "|"[^"]*\Z)', re.S)
_IN_DETAIL = re.compile(
    r"(?<=What went: ).*?(?=\nWhat came: |\Z)"
    r"|(?:(?<=What came: )|(?<=text starts: )|(?<=The task: )).*|(?:(?<=They wrote: )|(?<=The reply: ))[^\n]*",
    re.S,
)
_IN_EVIDENCE = ("excerpt", "quote", "restart")


def quotes_the_prompt(finding: FindingView) -> bool:
    return finding["kind"].startswith(_QUOTES_THE_PROMPT)


def turns_quoted(finding: FindingView) -> list[str]:
    return [turn for turn in (finding["exchange"], finding["evidence"].get("last_whole_turn")) if turn]


def turns_around(connection: Connection, finding: FindingView) -> list[str]:
    """Those that may say whom a finding speaks of, when its own turn has lost the prompt that did."""
    ids = turns_quoted(finding)
    turn = turns.get(connection, finding["exchange"] or "")
    if turn is None or turn.session is None:
        return ids
    if first := turns.numbered(connection, turn.session, 1):
        ids.append(first.id)
    incidents = connection.scalars(select(findings.c.evidence).where(findings.c.id.in_(turn.incidents)))
    return ids + [evidence["last_whole_turn"] for evidence in incidents if evidence.get("last_whole_turn")]


def texts_of(connection: Connection, ids: Iterable[str]) -> Iterator[str]:
    """The strings of these turns' requests, and their prompts, which a chained call does not repeat."""
    for id in ids:
        if found := exchanges.load(connection, id):
            yield from strings_in(found[0].body)
        yield from (text for _, text in _parts(connection, id))


def notes_of(connection: Connection, ids: list[str]) -> set[str]:
    """The sentences about the user in these turns."""
    notes = [text[start:end] for text in texts_of(connection, ids) for start, end in pasted_in(text)]
    notes += [text for id in ids for name, text in _parts(connection, id) if is_about_user(name)]
    return {text[start:end] for text in notes for start, end in sentence_spans(text)}


def without_notes(connection: Connection, finding: FindingView, key: bytes) -> FindingView:
    """A quote may be cut, or older than any stored prompt. So it stays only if it is seen to be no note."""
    if not quotes_the_prompt(finding):
        return finding
    names = [anchor["name"] for anchor in finding["evidence"].get("anchors", ())]
    return _with_quotes(finding, _withholder(connection, turns_quoted(finding), names, key))


def notice_without_notes(connection: Connection, notice: dict[str, Any], ids: list[str], key: bytes) -> dict[str, Any]:
    """`ids` are the turns that it quotes."""
    shown = _withholder(connection, ids, [source["name"] for source in notice["sources"]], key)

    def withheld(quoting: dict[str, Any]) -> dict[str, Any]:
        return quoting | {side: [shown(sentence) for sentence in quoting[side]] for side in ("added", "removed")}

    return withheld(notice) | {"sources": [withheld(source) for source in notice["sources"]]}


def _withholder(connection: Connection, ids: list[str], names: list[str], key: bytes) -> Callable[[str], str]:
    """Gives a quote from these turns' sources of these names as it may leave."""
    notes = notes_of(connection, ids)
    is_stored = all(turns.get(connection, id) for id in ids)
    if is_stored and not notes and not any(map(is_about_user, names)):
        return lambda quote: quote
    others = (by_sentence(key, text, notes.__contains__) for id in ids for _, text in _parts(connection, id))
    shareable = squeeze(" ".join(map(mask_keys, others)))

    def is_withheld(sentence: str) -> bool:
        return squeeze(sentence.removesuffix("…")) not in shareable

    return lambda quote: by_sentence(key, quote, is_withheld)


def without_quotes(finding: FindingView, key: bytes) -> FindingView:
    return _with_quotes(finding, lambda quote: by_sentence(key, quote, bool))


def _with_quotes(finding: FindingView, shown: Callable[[str], str]) -> FindingView:
    changed = finding.copy()
    changed["verdict"] = _IN_VERDICT.sub(lambda quote: shown(quote[0]), finding["verdict"])
    changed["summary"] = changed["verdict"] + finding["summary"][len(finding["verdict"]) :]
    changed["detail"] = _IN_DETAIL.sub(lambda quote: shown(quote[0]), finding["detail"])
    quoted = {name: shown(finding["evidence"][name]) for name in _IN_EVIDENCE if finding["evidence"].get(name)}
    changed["evidence"] = finding["evidence"] | quoted
    return changed


def _parts(connection: Connection, id: str) -> list[tuple[str, str]]:
    turn = turns.get(connection, id)
    if turn is None or not turn.prompt:
        return []
    return [(part.name, text) for part, text in prompts.load(connection, turn.prompt)]
