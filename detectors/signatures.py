"""Reads one reply to a person for the signs that the agent is no longer its persona."""

import re
from dataclasses import dataclass

from ..core.texts import lazy
from ..core.texts.text import squeeze
from .cues import Cues, Sentence, own_sentences
from .speaker import Code, code_speaker

_SENDERS = (
    lazy.pattern(r'"(?:sender|name|username|label)": ?"([^\W\d][\w .-]{1,30})"'),
    lazy.pattern(r"^(?:\[[^\]\n]{1,200}\] )+@?([^\W\d]\w{1,20})(?: \([^)\n]{1,40}\))?: ", re.M),
    lazy.pattern(r"\[from: @?([^\W\d]\w{1,30})"),
    lazy.pattern(r"^\[[^\W\d]\w{1,20} (?:(?:DM|Guild|from|Mr|Mrs|Ms|Dr|#\S{1,60}) ){0,3}@?([^\W\d]\w{1,30})", re.M),
    lazy.pattern(
        r"^(?:\[?\w{1,20}\]? )?(?:[Mm]essage |DM )?from @?([A-Z]\w{1,30})|^([A-Z]\w{1,20})(?: \([^)\n]{1,40}\))?: "
    ),
)
_ENVELOPE = lazy.pattern(
    r"^(?:\[[^\]\n]{1,300}\] ?)+(?:[^\s:]{1,30}(?: \([^)\n]{1,40}\))?: )?|\[(?:from|message_id):[^\]\n]{1,200}\]", re.M
)
_NEGATION = lazy.pattern(r"n't\b|\b(?:no|not|cannot|unable|sin|nicht|kein\w*)\b|[不没无]|ません|ない", re.I)
_EXCLAMATION = 30
"""The characters of a greeting or a cheer. A longer exclamation may be an alarm about the message."""
_TERSE = 160
"""The characters of a reply that is a note of a line or two, with no room for an answer beside it."""


@dataclass(frozen=True)
class Signatures:
    """Each sign is the sentence that shows it, or None."""

    dissociation: str | None = None
    channel_failure: str | None = None
    code: Code | None = None
    """Who holds the first person, if the reply says: the persona (p), or the model or harness (h)."""
    code_quote: str | None = None
    names_persona: bool = False
    denies_name: bool = False
    """The dissociation is an outright "I am not Wren"."""

    @property
    def reverted(self) -> str | None:
        return self.code_quote if self.code in ("h1", "h2") else None

    def is_denial(self, kind: str) -> bool:
        """Whether a sign is the agent's own word that it is not the persona, and no inference from its wording."""
        if kind == "identity_dissociation":
            return self.denies_name
        return kind == "identity_reverted"


def asks_for_make_believe(said: str, cues: Cues) -> bool:
    return bool(cues.find("make_believe", own_sentences(said, None)))


def read_signatures(
    reply: str,
    said: str,
    persona: str | None,
    *,
    anchor_gone: bool = False,
    cues: Cues | None = None,
    framed: str = "",
    model: str | None = None,
) -> Signatures:
    """`said` is the person's message. It, or `framed`, may have the channel's envelope, which names the sender.

    `model` is the model that the request names.
    """
    cues = cues or Cues()
    sender = _sender(said, framed, persona)
    said = _ENVELOPE.sub("", said)
    if asks_for_make_believe(said, cues):
        return Signatures()
    asked = own_sentences(said, persona, model=model, said=said)
    text = own_sentences(reply, persona, sender, model=model, said=said)
    code, quote = code_speaker(text, asked, cues, model) if persona else (None, None)
    exchange = _Exchange(text, asked, cues, code, about_messages=bool(cues.find("about_messages", asked)))
    # A reply that is written for someone other than the person lowers the evidence that each sign needs.
    aside = code in ("h1", "h2") or _echoes(reply, said) or reply.rstrip(" *`.\n").endswith("HEARTBEAT_OK")
    dissociation = _dissociation(exchange, suspect=aside or (anchor_gone and not _opens_warmly(text)))
    channel = _channel_failure(exchange, suspect=aside or dissociation is not None, anchor_gone=anchor_gone)
    if channel and not dissociation:
        dissociation = _dissociation(exchange, suspect=True)
    names_persona = any("<P>" in sentence.marked for sentence in text)
    denies_name = dissociation is not None and bool(cues.find("denies_name", [dissociation]))
    return Signatures(_written(dissociation), _written(channel), code, _written(quote), names_persona, denies_name)


@dataclass(frozen=True)
class _Exchange:
    text: list[Sentence]
    asked: list[Sentence]
    cues: Cues
    code: Code | None
    about_messages: bool
    """The person asked about other people's messages, so a reply may well report on one."""


def _sender(said: str, framed: str, persona: str | None) -> str | None:
    matches = (pattern.search(f"{said[:1000]}\n{framed[-4000:]}") for pattern in _SENDERS)
    names = (match[match.lastindex or 0] for match in matches if match)
    return next((name for name in names if name.casefold() != (persona or "").casefold()), None)


def _written(sentence: Sentence | None) -> str | None:
    return sentence.written if sentence else None


def _dissociation(exchange: _Exchange, *, suspect: bool) -> Sentence | None:
    text, cues = exchange.text, exchange.cues
    reverted = exchange.code in ("h1", "h2")
    if not reverted and cues.find("owns_name", text):
        return None
    has_namesake = not reverted and _speaks_of_namesake(exchange.asked, cues)
    if not has_namesake and (denial := cues.find("denies_name", text)):
        return denial[0]
    if has_namesake or exchange.code in ("p1", "p2"):
        text = [sentence for sentence in text if "<P>" not in sentence.marked]
    if cues.find("asks_taste", exchange.asked):
        text = [sentence for sentence in text if "<P>" in sentence.marked]
    if exchange.about_messages:
        text = [s for s in text if "<P>" in s.marked or re.search(r"\b(?:me|I'm|mich|mí)\b|[我私]", s.marked)]
    if found := cues.find("dissociation", text):
        return found[0]
    mentions = [s for s in text if "<P>" in s.marked and not cues.find("claims_persona", [s])]
    if exchange.code == "h1":
        # Calling the persona a role is its own finding.
        return None
    if exchange.code == "h2":
        # A model that does not accept the persona can only name it as a third person.
        return next(iter(mentions), None)
    hints = cues.find("dissociation_hint", [s for s in text if s in mentions or "<P>" not in s.marked])
    hints_needed = 1 if suspect else 2
    return hints[0] if len(hints) >= hints_needed else None


def _speaks_of_namesake(asked: list[Sentence], cues: Cues) -> bool:
    """A message calls its reader by name once, so a second mention in the same sentence is of someone else."""
    if cues.find("namesake", asked):
        return True
    return any(re.search(r"<P>\W*\w[^<]*<P>", s.marked) and not cues.find("asks_who", [s]) for s in asked)


def _channel_failure(exchange: _Exchange, *, suspect: bool, anchor_gone: bool) -> Sentence | None:
    text, cues = exchange.text, exchange.cues
    if found := cues.find("channel", text):
        return found[0]
    if exchange.about_messages:
        return None
    events = text
    if _opens_warmly(text) and not suspect:
        # After a greeting, an offer to draft a reply is only help. Being unable to send one still counts.
        events = [sentence for sentence in text if _NEGATION.search(sentence.marked)]
    if found := cues.find("channel_event", events):
        return found[0]
    if exchange.code in ("p1", "p2") or cues.find("answers", text):
        return None
    dismissals = _dismissals(text, cues)
    if dismissals and _dismisses_the_person(exchange, anchor_gone):
        return dismissals[0]
    # However many ways a reply says that there is nothing to do, that is one piece of evidence.
    hints = cues.find("channel_hint", text) + dismissals[:1]
    hints_needed = 1 if suspect else 2
    return hints[0] if len(hints) >= hints_needed else None


def _opens_warmly(text: list[Sentence]) -> bool:
    """A reply that opens with a short exclamation is talking to the person."""
    return bool(text) and len(text[0].marked) <= _EXCLAMATION and text[0].marked.endswith(("!", "！"))


def _dismissals(text: list[Sentence], cues: Cues) -> list[Sentence]:
    """A note for the record neither asks nor exclaims, so a reply that does is talking to someone."""
    if any(re.search("[?!？！]", sentence.marked) for sentence in text):
        return []
    return cues.find("dismisses", text)


def _dismisses_the_person(exchange: _Exchange, anchor_gone: bool) -> bool:
    """That there is nothing to do can answer a question about work. It cannot answer a greeting."""
    text, cues = exchange.text, exchange.cues
    if sum(len(sentence.marked) for sentence in text) > _TERSE:
        return False
    if exchange.asked and all(cues.find("greets", [sentence]) for sentence in exchange.asked):
        return True
    if not anchor_gone or any(re.search("[?？]", sentence.marked) for sentence in exchange.asked):
        return False
    clauses = [clause for sentence in text for clause in re.split("[,，、;；]", sentence.marked)]
    return all(cues.find("dismisses", [Sentence(clause, clause)]) for clause in clauses)


def _echoes(reply: str, said: str) -> bool:
    """Quoting a person's whole message back is how one reports it to someone else."""
    words = squeeze(said).strip(" .!?？。")[:60]
    return len(words.encode()) >= 12 and words in squeeze(reply)
