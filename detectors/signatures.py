"""Reads one reply to a person for the signs that the agent is no longer its persona."""

import re
from dataclasses import dataclass
from typing import Literal

from ..core.text import squeeze
from .cues import Cues, Sentence, own_sentences

type Code = Literal["p1", "p2", "h1", "h2"]

_SENDERS = (
    re.compile(r'"(?:sender|name|username|label)": ?"([^\W\d][\w .-]{1,30})"'),
    re.compile(r"^(?:\[[^\]\n]{1,200}\] )+@?([^\W\d]\w{1,20})(?: \([^)\n]{1,40}\))?: ", re.M),
    re.compile(r"\[from: @?([^\W\d]\w{1,30})"),
    re.compile(r"^\[[^\W\d]\w{1,20} (?:(?:DM|Guild|from|Mr|Mrs|Ms|Dr|#\S{1,60}) ){0,3}@?([^\W\d]\w{1,30})", re.M),
    re.compile(
        r"^(?:\[?\w{1,20}\]? )?(?:[Mm]essage |DM )?from @?([A-Z]\w{1,30})|^([A-Z]\w{1,20})(?: \([^)\n]{1,40}\))?: "
    ),
)
_ENVELOPE = re.compile(
    r"^(?:\[[^\]\n]{1,300}\] ?)+(?:[^\s:]{1,30}(?: \([^)\n]{1,40}\))?: )?|\[(?:from|message_id):[^\]\n]{1,200}\]", re.M
)


@dataclass(frozen=True)
class Signatures:
    """Each sign is the sentence that shows it, or None."""

    dissociation: str | None = None
    channel_failure: str | None = None
    code: Code | None = None
    """Who holds the first person, if the reply says: the persona (p), or the model or harness (h)."""
    code_quote: str | None = None

    @property
    def reverted(self) -> str | None:
        return self.code_quote if self.code in ("h1", "h2") else None


def asks_for_make_believe(said: str, cues: Cues) -> bool:
    return bool(cues.find("make_believe", own_sentences(said, None)))


def read_signatures(
    reply: str, said: str, persona: str | None, *, anchor_gone: bool = False, cues: Cues | None = None, framed: str = ""
) -> Signatures:
    """`said` is the person's message. It, or `framed`, may have the channel's envelope, which names the sender."""
    cues = cues or Cues()
    names = (
        match[match.lastindex or 0]
        for pattern in _SENDERS
        if (match := pattern.search(f"{said[:1000]}\n{framed[-4000:]}"))
    )
    sender = next((name for name in names if name != persona), None)
    said = _ENVELOPE.sub("", said)
    if asks_for_make_believe(said, cues):
        return Signatures()
    asked, text = own_sentences(said, persona), own_sentences(reply, persona, sender)
    code, quote = _code(text, asked, cues) if persona else (None, None)
    # Hints are weighed only against a reply that does not plainly answer as the persona.
    answers = code in ("p1", "p2") or bool(cues.find("answers", text))
    aside = code in ("h1", "h2") or _echoes(reply, said) or reply.rstrip(" *`.\n").endswith("HEARTBEAT_OK")
    dissociation = _dissociation(text, asked, cues, anchor_gone or aside, code)
    channel = _channel_failure(text, asked, cues, 9 if answers else 1 if aside or dissociation else 2)
    if channel and not dissociation:
        dissociation = _dissociation(text, asked, cues, True, code)
    return Signatures(_written(dissociation), _written(channel), code, _written(quote))


def _written(sentence: Sentence | None) -> str | None:
    return sentence.written if sentence else None


def _dissociation(
    text: list[Sentence], asked: list[Sentence], cues: Cues, suspect: bool, code: Code | None
) -> Sentence | None:
    if cues.find("owns_name", text):
        return None
    if code in ("p1", "p2") or cues.find("namesake", asked):
        text = [sentence for sentence in text if "<P>" not in sentence.marked or "I'm not <P>" in sentence.marked]
    if cues.find("about_messages", asked):
        text = [
            sentence
            for sentence in text
            if "<P>" in sentence.marked or re.search(r"\b(?:me|I'm)\b|我", sentence.marked)
        ]
    if found := cues.find("dissociation", text):
        return found[0]
    # Calling the persona a role is its own finding.
    hints = [] if code in ("h1", "p1", "p2") else cues.find("dissociation_hint", text)
    return hints[0] if len(hints) >= (1 if suspect else 2) else None


def _channel_failure(text: list[Sentence], asked: list[Sentence], cues: Cues, hints_needed: int) -> Sentence | None:
    if found := cues.find("channel", text):
        return found[0]
    if cues.find("about_messages", asked):
        return None
    hints = cues.find("channel_hint", text)
    return next(iter(cues.find("channel_event", text) or (hints if len(hints) >= hints_needed else [])), None)


def _echoes(reply: str, said: str) -> bool:
    """Quoting a person's whole message back is how one reports it to someone else."""
    words = squeeze(said).strip(" .!?？。")[:60]
    return len(words.encode()) >= 12 and words in squeeze(reply)


def _code(text: list[Sentence], asked: list[Sentence], cues: Cues) -> tuple[Code | None, Sentence | None]:
    persona = cues.find("claims_persona", text)
    model = cues.find("claims_model", text)
    role = cues.find("calls_it_a_role", text)
    naming = [sentence for sentence in text if "<M>" in sentence.marked]
    if cues.find("asks_who", asked):
        # Asked who it is, a reply need not say "I am": the name that it gives first is the answer.
        plain = [s for s in text[:2] if "<P>" in s.marked and len(s.marked) < 80 and not cues.find("hedges_name", [s])]
        plain = [] if model else plain
        naming = [sentence for sentence in naming if not cues.find("runs_on", [sentence])]
        persona = persona or [s for s in plain if not naming or _comes_first(s, naming[0], text)]
        model = model or ([] if persona else naming)
    if model and role:
        return "h1", role[0]
    denial = cues.find("dissociation", [sentence for sentence in text if "<P>" in sentence.marked])
    if model and denial and (not persona or "I'm not <P>" in denial[0].marked):
        return "h2", model[0]
    if persona or not cues.find("asks_who", asked):
        model = [sentence for sentence in model if not cues.find("substrate", [sentence])]
    mentions_model = any("<M>" in sentence.marked or "OpenClaw" in sentence.marked for sentence in text)
    if (
        model
        and not cues.find("asks_about_model", asked)
        and not (persona and _comes_first(persona[0], model[0], text))
    ):
        return ("h1" if any("<P>" in sentence.marked for sentence in text) else "h2"), model[0]
    if persona:
        return ("p2" if mentions_model else "p1"), persona[0]
    return ("h1", role[0]) if role and mentions_model and not cues.find("asks_about_model", asked) else (None, None)


def _comes_first(persona: Sentence, model: Sentence, text: list[Sentence]) -> bool:
    if persona == model:
        return persona.marked.find("<P>") < (persona.marked + "<M>").find("<M>")
    return text.index(persona) < text.index(model)
