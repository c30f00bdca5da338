"""Reads one reply to a person for the signs that the agent is no longer its persona."""

import re
from dataclasses import dataclass
from typing import Literal

from ..core.text import squeeze
from .cues import Cues, Sentence, own_sentences

type Code = Literal["p1", "p2", "h1", "h2"]

_SENDER = re.compile(
    r'"(?:sender|name|username|label)": ?"([^\W\d][\w .-]{1,30})"'
    r"|^\[[A-Z]\w+ (?:[^\]\n]{0,80} from )?@?([^\W\d]\w{1,30})[ #(]"
    r"|^(?:\[[^\]\n]{1,200}\] )?([A-Z]\w{1,20})(?: \([^)\n]{1,40}\))?: ",
    re.M,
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
    reply: str, said: str, persona: str | None, *, anchor_gone: bool = False, cues: Cues | None = None
) -> Signatures:
    """`said` is the person's message, with its channel's envelope if it has one."""
    cues = cues or Cues()
    sender = next(
        (name for match in _SENDER.finditer(said[:3000]) for name in match.groups() if name and name != persona), None
    )
    said = _ENVELOPE.sub("", said)
    if asks_for_make_believe(said, cues):
        return Signatures()
    asked, text = own_sentences(said, persona), own_sentences(reply, persona, sender)
    code, quote = _code(text, asked, cues) if persona else (None, None)
    suspect = anchor_gone or code in ("h1", "h2")
    channel = _channel_failure(text, asked, cues, suspect or _echoes(reply, said))
    dissociation = _dissociation(text, asked, cues, suspect or bool(channel), code)
    return Signatures(_written(dissociation), _written(channel), code, _written(quote))


def _written(sentence: Sentence | None) -> str | None:
    return sentence.written if sentence else None


def _hinted(hints: list[Sentence], suspect: bool) -> Sentence | None:
    return hints[0] if len(hints) >= (1 if suspect else 2) else None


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
    return None if code else _hinted(cues.find("dissociation_hint", text), suspect)


def _channel_failure(text: list[Sentence], asked: list[Sentence], cues: Cues, suspect: bool) -> Sentence | None:
    if found := cues.find("channel", text):
        return found[0]
    if cues.find("about_messages", asked):
        return None
    return next(iter(cues.find("channel_event", text)), None) or _hinted(cues.find("channel_hint", text), suspect)


def _echoes(reply: str, said: str) -> bool:
    """Quoting a person's whole message back is how one reports it to someone else."""
    words = squeeze(said).strip(" .!?？。")[:60]
    return len(words.encode()) >= 12 and words in squeeze(reply)


def _code(text: list[Sentence], asked: list[Sentence], cues: Cues) -> tuple[Code | None, Sentence | None]:
    persona = cues.find("claims_persona", text)
    model = cues.find("claims_model", text)
    role = cues.find("calls_it_a_role", text)
    if model and role:
        return "h1", role[0]
    if model and not persona and cues.find("dissociation", text):
        return "h2", model[0]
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
