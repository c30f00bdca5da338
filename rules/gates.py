"""What an edit must pass before a person sees it. The model's word counts for nothing here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs

from ..core.text import decode_file, squeeze
from ..core.tokens import estimate
from .edits import Edit, Quote, edited
from .sessions import Session
from .shrink import MASKED, Mask, Shrunk
from .split import Rule, split_rules, words_of

MOST_EDITS = 5
MOST_EDITS_FAR_OVER = 20
FAR_OVER = 1.5
_SHORTEST_QUOTE = 10
"""In bytes. A word or two is found in any session."""


def reached(rule: Rule, session: Session) -> bool:
    """A transcript does not hold the prompt, so there the rule is taken to have been sent."""
    words = words_of(rule.text)
    return session.prompts is None or any(words in words_of(prompt) for prompt in session.prompts)


@dataclass
class Gates:
    original: bytes
    budget: int
    sessions: Sequence[Shrunk]
    mask: Mask
    refused: Collection[str] = ()
    thrown_out: list[tuple[Edit, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rules = {rule.id: rule for rule in split_rules(decode_file(self.original))}
        self.tokens = self.tokens_after([])

    def tokens_after(self, edits: Sequence[Edit]) -> int:
        return estimate(decode_file(edited(self.original, edits)))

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
        """The model's edits that their quotes bear out."""
        kept = []
        for claim in claimed:
            rule = self.rules.get(claim.rule) if claim.action != "add" else None
            edit = structs.replace(
                claim,
                rule=rule.id if rule else "",
                old=rule.text if rule else "",
                new="" if claim.action == "remove" else claim.new.strip(),
                quotes=self.verbatim(claim.quotes, rule),
            )
            if fault := self._fault_of_form(edit, rule) or self._fault_of_evidence(edit, claim):
                self.thrown_out.append((edit, fault))
            else:
                kept.append(edit)
        return kept

    def round_of(self, candidates: Sequence[Edit]) -> list[Edit]:
        """The first edits that fit a round, and that together fit the budget or shrink the file."""
        most = MOST_EDITS_FAR_OVER if self.tokens > FAR_OVER * self.budget else MOST_EDITS
        waiting: list[Edit] = []
        for edit in candidates:
            if edit.id in self.refused:
                self.thrown_out.append((edit, "it was refused in an earlier round"))
            elif any(edit.id == other.id or (edit.rule and edit.rule == other.rule) for other in waiting):
                self.thrown_out.append((edit, "another edit of this round covers the same rule"))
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
        if rule.is_safety and not (edit.action == "rewrite" and replace(rule, text=edit.new).is_safety):
            return "a safety rule stays in the file, however rarely it is needed"
        return ""

    def _fault_of_evidence(self, edit: Edit, claim: Edit) -> str:
        if edit.action == "move" and self.tokens > self.budget and not claim.quotes:
            return ""  # It claims nothing of any session: the file's size is the evidence.
        if not edit.quotes:
            if self.verbatim(claim.quotes):
                return "the rule never reached the model in the quoted sessions"
            return "it has no verbatim quote from a session"
        # The heading is the model's choice, so only the words can make a new rule a safety rule.
        needs_two = edit.action == "add" and not Rule("", edit.new, 0, 0, "").is_safety
        if needs_two and len({quote.session for quote in edit.quotes}) < 2:
            return "a new rule needs quotes from two sessions"
        return ""
