"""The edits that the audit supports with no model and no session."""

import re
from collections.abc import Sequence

from .audit import Problem
from .edits import Edit, editable_text
from .gates import MOST_EDITS_FAR_OVER, Gates
from .skills import section_moves
from .split import Rule, words_of


def audit_edits(problems: Sequence[Problem], gates: Gates) -> list[Edit]:
    """`problems` are those of the gates' file."""
    rules, edits = list(gates.rules.values()), dict[str, Edit]()
    for rule in rules:
        own = [problem for problem in problems if rule.line <= (problem.line or 0) <= rule.last_line]
        if edit := _removal(rule, own, rules) or _new_paths(rule, own):
            edits[rule.id] = edit
    found = list(edits.values())
    for move in sorted(section_moves(editable_text(gates.original)), key=lambda move: -len(move.old)):
        if len(found) >= MOST_EDITS_FAR_OVER or gates.tokens_after(found) <= gates.budget:
            break
        if any(gates.overlap(move, other) or move.skill_path == other.skill_path for other in found):
            continue
        if move.id not in gates.refused:
            found.append(gates.marked(move))
    return found


def _removal(rule: Rule, problems: list[Problem], rules: list[Rule]) -> Edit | None:
    """Only of a rule whose words stay, and still cover it: in its own section, or in the file's first.

    A stale rule is never removed. Its path may be wrong and its lesson right.
    """
    duplicate = next((problem for problem in problems if problem.kind == "duplicate"), None)
    if duplicate is None:
        return None
    covering = (
        other for other in rules if other.line < rule.line and other.heading in (rule.heading, rules[0].heading)
    )
    if not any(words_of(other.text) == words_of(rule.text) for other in covering):
        return None
    return Edit(action="remove", rule=rule.id, old=rule.text, reason=_reason(duplicate))


def _new_paths(rule: Rule, problems: list[Problem]) -> Edit | None:
    text, reasons = rule.text, []
    for problem in problems:
        if problem.moved:
            old, new = problem.moved
            text = new.join(re.split(rf"(?<![\w./-]){re.escape(old)}(?![\w/-]|\.\w)", text))
            reasons.append(_reason(problem))
    if text == rule.text:
        return None
    return Edit(action="rewrite", rule=rule.id, old=rule.text, new=text, reason=" ".join(reasons))


def _reason(problem: Problem) -> str:
    return f"The audit found it {problem.kind} at line {problem.line}: {problem.message}"
