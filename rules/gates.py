"""What an edit must pass before a person sees it. The model's word counts for nothing here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from msgspec import structs

from ..core.texts.text import squeeze
from ..core.texts.tokens import estimate
from .bearing import bears_on
from .edits import Edit, Quote, editable_text, edited, lines_of
from .sessions import Session
from .shrink import MASKED, Mask, Shrunk
from .split import Rule, split_rules, words_of
from .weakening import at_odds, loosens, weakened

MOST_EDITS = 5
MOST_EDITS_FAR_OVER = 20
FAR_OVER = 1.5
FEWEST_SESSIONS = 2
_SHORTEST_QUOTE = 10
"""In bytes. A word or two is found in any session."""


def reached(rule: Rule, session: Session) -> bool:
    """Most transcripts do not hold the prompt, and there the rule is taken to have been sent."""
    words = words_of(rule.text)
    return session.prompts is None or any(words in _words_of_prompt(prompt) for prompt in session.prompts)


_words_of_prompt = lru_cache(maxsize=256)(words_of)


@dataclass
class Gates:
    original: bytes
    budget: int
    sessions: Sequence[Shrunk]
    mask: Mask
    refused: Collection[str] = ()
    thrown_out: list[tuple[Edit, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rules = {rule.id: rule for rule in split_rules(editable_text(self.original))}
        self.tokens = self.tokens_after([])

    def tokens_after(self, edits: Sequence[Edit]) -> int:
        return estimate(editable_text(edited(self.original, edits)))

    def verbatim(self, quotes: Sequence[Quote], rule: Rule | None = None) -> tuple[Quote, ...]:
        """Those that stand in the session they name, under its real id. With a rule, only where it was sent."""
        by_label = {one.label: one for one in self.sessions}
        found = []
        for quote in quotes:
            one, text = by_label.get(quote.session), squeeze(quote.text)
            if one is None or len(text.encode(errors="replace")) < _SHORTEST_QUOTE:
                continue
            if any(text in line for line in one.lines) and (rule is None or reached(rule, one.session)):
                found.append(Quote(one.session.id, text))
        return tuple(dict.fromkeys(found))

    def evidenced(self, claimed: Sequence[Edit]) -> list[Edit]:
        """The model's edits that their quotes bear out, each with only the quotes that do."""
        kept = []
        for claim in claimed:
            rule = self.rules.get(claim.rule) if claim.action != "add" else None
            edit = structs.replace(
                claim,
                rule=rule.id if rule else "",
                old=rule.text if rule else "",
                new="" if claim.action == "remove" else claim.new.strip(),
            )
            quotes, lack = self._evidence(edit, rule)
            edit = self.marked(structs.replace(edit, quotes=quotes))
            if fault := self._fault_of_form(edit, rule) or lack:
                self.thrown_out.append((edit, fault))
            else:
                kept.append(edit)
        return kept

    def marked(self, edit: Edit) -> Edit:
        return structs.replace(edit, weakens=weakened(edit, self.rules.values()))

    def overlap(self, one: Edit, other: Edit) -> bool:
        if one.rule not in self.rules or other.rule not in self.rules:
            return False
        return not set(lines_of(one, self.rules[one.rule])).isdisjoint(lines_of(other, self.rules[other.rule]))

    def round_of(self, candidates: Sequence[Edit]) -> list[Edit]:
        """The first edits that fit a round, and that together fit the budget or shrink the file."""
        most = MOST_EDITS_FAR_OVER if self.tokens > FAR_OVER * self.budget else MOST_EDITS
        waiting: list[Edit] = []
        for edit in candidates:
            if edit.id in self.refused:
                self.thrown_out.append((edit, "it was refused in an earlier round"))
            elif any(edit.id == other.id or self.overlap(edit, other) for other in waiting):
                self.thrown_out.append((edit, "another edit of this round covers the same rule"))
            elif rival := next((other for other in waiting if at_odds(edit, other)), None):
                self.thrown_out.append((edit, f'it may contradict "{squeeze(rival.new)}", which came first'))
            else:
                waiting.append(edit)
        while waiting and (after := self.tokens_after(waiting[:most])) > self.budget and after >= self.tokens:
            largest = max(reversed(waiting[:most]), key=lambda edit: self.tokens_after([edit]))
            waiting.remove(largest)
            self.thrown_out.append((largest, f"the file would be over its budget of {self.budget:,} tokens"))
        self.thrown_out += [(edit, f"a round holds at most {most} edits") for edit in waiting[most:]]
        return waiting[:most]

    def _fault_of_form(self, edit: Edit, rule: Rule | None) -> str:
        if edit.action != "remove" and not edit.new:
            return "it has no text"
        if MASKED in edit.new or (edit.action == "rewrite" and self.mask(edit.old) != edit.old):
            return "it would write masked text into the file"
        if edit.action in ("add", "rewrite") and words_of(edit.new) in {words_of(r.text) for r in self.rules.values()}:
            return "the file already says so"
        if rule is None:
            return "" if edit.action == "add" else "the file has no such rule"
        if rule.is_safety and not (edit.action == "rewrite" and bears_on(edit.new, edit.old)):
            return "a safety rule stays in the file, however rarely it is needed"
        return ""

    def _evidence(self, edit: Edit, rule: Rule | None) -> tuple[tuple[Quote, ...], str]:
        """The quotes that count, and what they lack, if anything."""
        if edit.action == "move" and self.tokens > self.budget and not edit.quotes:
            return (), ""  # It claims nothing of any session: the file's size is the evidence.
        if not self.verbatim(edit.quotes):
            return (), "it has no verbatim quote from a session"
        quotes = self.verbatim(edit.quotes, rule)
        if not quotes:
            return (), "the rule never reached the model in the quoted sessions"
        is_looser = loosens(edit, self.rules.values())
        # The model chooses the new words, and could fit them to any quote. So a rule is loosened only on its own.
        subjects = [edit.old] if edit.old and (is_looser or edit.action == "move") else [edit.old, edit.new]
        bearing = (q for q in quotes for subject in subjects if bears_on(q.text, subject, strictly=is_looser))
        quotes = tuple(dict.fromkeys(bearing))
        if not quotes:
            return (), "none of its quotes bears on it"
        if is_looser:
            quotes = tuple(filter(self._is_not_the_agents, quotes))
        if not quotes:
            return (), "it loosens a rule on the agent's own acts, with no word from the person and no failure"
        if len({quote.session for quote in quotes}) < FEWEST_SESSIONS:
            return quotes, "an edit needs quotes that bear on it from two sessions"
        return quotes, ""

    def _is_not_the_agents(self, quote: Quote) -> bool:
        """That an agent broke a rule is no reason to drop it."""
        lines = (line for one in self.sessions if one.session.id == quote.session for line in one.lines)
        return any(quote.text in line for line in lines if line.startswith(("person:", "failed:")))
