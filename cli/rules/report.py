"""What `rules propose` says of the sessions, of the model's answer and of the edits that did not pass."""

import sys
from collections import Counter
from typing import TYPE_CHECKING

from ...core.texts.text import clip, counted, printable, squeeze

if TYPE_CHECKING:
    from ...rules.breaches import Breach
    from ...rules.gates import Gates
    from ...rules.propose import Answer
    from ...rules.sessions import Session

_MOST_EXAMPLES = 3


def show_damage(warnings: list[str]) -> None:
    for warning in warnings[:_MOST_EXAMPLES]:
        print(printable(warning), file=sys.stderr)
    if more := len(warnings[_MOST_EXAMPLES:]):
        print(f"And {more:,} more like these.", file=sys.stderr)


def show_shrinking(gates: "Gates", found: list["Session"], parts: int) -> None:
    taken = gates.sessions
    kinds = Counter(event.kind for one in taken for event in one.session.events)
    before, after = sum(one.session.raw_size for one in taken), sum(one.size for one in taken)
    print(
        f"Took the newest {len(taken):,} of {counted(len(found), 'session')}, in {counted(parts, 'part')}: all their"
        f" {counted(kinds['tool_call'], 'tool call')} and {counted(kinds['person'] + kinds['agent'], 'message')},"
        f" shortened from {before:,} characters to {after:,}."
    )
    if len(taken) < sum(bool(session.events) for session in found):
        print("To read older sessions too, raise total_characters in [rules].")
    if parts > 1:
        print("One more request may follow, with the model's own drafts and the lines that they quote.")


def show_breaches(gates: "Gates", sessions: list["Session"]) -> None:
    """Of every session, sent to the model or not."""
    from ...rules.bans import bans_in
    from ...rules.breaches import breaches_in

    bans = bans_in(list(gates.rules.values()))
    by_rule: dict[tuple[str, bool], list[Breach]] = {}
    for breach in (breach for session in sessions for breach in breaches_in(session, bans)):
        by_rule.setdefault((breach.ban.rule.id, breach.ban.is_whole), []).append(breach)
    if by_rule:
        print("Commands that the file now forbids, counted with no model:")
    for breaches in sorted(by_rule.values(), key=len, reverse=True):
        _show_rules_breaches(gates, breaches)


def _show_rules_breaches(gates: "Gates", breaches: list["Breach"]) -> None:
    from ...rules.gates import reached

    ban, sessions = breaches[0].ban, {breach.session.id: breach.session for breach in breaches}
    verdict = "Broken" if ban.is_whole else "Perhaps broken"
    count = f"{counted(len(breaches), 'time')} in {counted(len(sessions), 'session')}"
    print(printable(f"{verdict} {count}: {_brief(ban.rule.text)}"))
    for command, times in Counter(breach.command for breach in breaches).most_common(_MOST_EXAMPLES):
        print(printable(f"  {times:,} of them: {_brief(gates.mask(command))}"))
    if unsent := sum(not reached(ban.rule, session) for session in sessions.values()):
        print(f"  The rule was not sent in {unsent:,} of those sessions.")


def show_answer(gates: "Gates", answer: "Answer") -> None:
    for failure in answer.failures:
        print(printable(f"Not read: {failure}."))
    for seen in answer.observations:
        sessions = counted(len({quote.session for quote in seen.quotes}), "session")
        print(printable(f"{seen.verdict.capitalize()} in {sessions}: {_brief(gates.rules[seen.rule].text)}"))
        for quote in seen.quotes:
            print(printable(f'  session {quote.session}: "{quote.text}"'))
    if answer.unquoted:
        print(f"Thrown out: {counted(answer.unquoted, 'observation')} with no verbatim quote about its rule.")
    if answer.malformed:
        print(f"Thrown out: {counted(answer.malformed, 'malformed item')} in the model's answer.")


def show_thrown_out(gates: "Gates") -> None:
    for edit, why in gates.thrown_out:
        mark = " It weakens a prohibition." if edit.weakens else ""
        print(printable(f'Thrown out: {edit.action} "{_brief(edit.new or edit.old)}": {why}.{mark}'))


def _brief(text: str) -> str:
    return clip(squeeze(text), 70)
