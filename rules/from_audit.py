"""The edits that the audit supports with no model and no session."""

from collections.abc import Iterator, Sequence

from ..core.text import clip, sentences
from ..core.tokens import estimate
from .audit import Problem
from .edits import Edit
from .gates import MOST_EDITS_FAR_OVER, Gates
from .split import Rule, words_of


def audit_edits(problems: Sequence[Problem], gates: Gates) -> list[Edit]:
    """`problems` are those of the gates' file."""
    rules, edits = list(gates.rules.values()), dict[str, Edit]()
    for problem in problems:
        rule = next((rule for rule in rules if rule.line <= (problem.line or 0) <= rule.last_line), None)
        if rule and _removable(problem, rule, rules):
            reason = f"The audit found it {problem.kind} at line {problem.line}: {problem.message}"
            edits.setdefault(rule.id, Edit(action="remove", rule=rule.id, old=rule.text, reason=reason))
    found = list(edits.values())
    for move in _moves([rule for rule in rules if rule.id not in edits], gates):
        if len(found) >= MOST_EDITS_FAR_OVER or gates.tokens_after(found) <= gates.budget:
            break
        if move.id not in gates.refused and gates.tokens_after([move]) < gates.tokens:
            found.append(move)
    return found


def _removable(problem: Problem, rule: Rule, rules: list[Rule]) -> bool:
    if problem.kind == "duplicate":
        # A safety rule goes only if the same words stay, higher up in this file.
        above = {words_of(other.text) for other in rules if other.line < rule.line}
        return not rule.is_safety or words_of(rule.text) in above
    # A longer rule says more than the one stale thing, and needs rewriting instead.
    return problem.kind == "stale" and not rule.is_safety and rule.line == rule.last_line


def _moves(rules: list[Rule], gates: Gates) -> Iterator[Edit]:
    for rule in sorted(rules, key=lambda rule: -len(rule.text))[: 5 * MOST_EDITS_FAR_OVER]:
        if not rule.is_safety:
            opening = clip(sentences(rule.text)[0].lstrip("-*+ `"), 60)
            yield Edit(
                action="move",
                rule=rule.id,
                old=rule.text,
                new=": ".join(filter(None, [rule.heading, opening])),
                skill=f"{rule.heading[:40]} {rule.id}",
                reason=f"The file is over its {gates.budget:,}-token budget, and this takes {estimate(rule.text):,}.",
            )
