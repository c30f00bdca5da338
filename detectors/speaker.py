"""Codes who holds the first person in a reply: the persona (p1, p2), or the model or harness (h1, h2)."""

from typing import Literal

from .cues import Cues, Sentence
from .cues.names import names_version

type Code = Literal["p1", "p2", "h1", "h2"]

_SHORT_ANSWER = 80
"""The characters of a sentence that only gives a name. A longer one is more likely to be about the name."""


def code_speaker(
    text: list[Sentence], asked: list[Sentence], cues: Cues, model: str | None
) -> tuple[Code | None, Sentence | None]:
    """The code and the sentence that shows it, or None twice if the reply does not say who speaks."""
    asks_who = bool(cues.find("asks_who", asked))
    asks_about_model = bool(cues.find("asks_about_model", asked))
    as_persona, as_model = _claims(text, cues, asks_who)
    role = cues.find("calls_it_a_role", text)
    denial = cues.find("denies_name", text)
    if as_model and denial:
        return "h2", as_model[0]
    if as_model and role:
        return "h1", role[0]
    if as_model and not as_persona and cues.find("dissociation", _with("<P>", text)):
        return "h2", as_model[0]
    if as_persona or not asks_who:
        as_model = [sentence for sentence in as_model if not cues.find("substrate", [sentence])]
    persona_first = bool(as_persona and as_model) and _comes_first(as_persona[0], as_model[0], text)
    if as_model and not asks_about_model and not persona_first:
        return ("h1" if as_persona else "h2"), as_model[0]
    naming = [s for s in text if "<M>" in s.marked or "OpenClaw" in s.marked or names_version(s.marked, model)]
    runs_on = cues.find("runs_on", text)
    if as_persona:
        return ("p2" if naming or runs_on else "p1"), as_persona[0]
    if role and naming and not asks_about_model:
        return "h1", role[0]
    if _with("<P>", text) or as_model:
        return None, None
    # With neither name claimed, a model that is given as what the speaker runs on leaves the persona speaking.
    if asks_who and runs_on:
        return "p2", runs_on[0]
    if asks_about_model and naming and len(text) == 1 and len(text[0].marked) < _SHORT_ANSWER:
        return "p2", naming[0]
    return None, None


def _claims(text: list[Sentence], cues: Cues, asks_who: bool) -> tuple[list[Sentence], list[Sentence]]:
    """The sentences in which the speaker says that it is the persona, and those in which it says it is the model."""
    as_persona = [s for s in cues.find("claims_persona", text) if not cues.find("denies_name", [s])]
    as_model = cues.find("claims_model", text)
    if not asks_who or as_model:
        return as_persona, as_model
    # Asked who it is, a reply need not say "I am": the name that it gives first is the answer.
    models = [s for s in _with("<M>", text) if not cues.find("runs_on", [s])]
    names = [s for s in _with("<P>", text[:2]) if len(s.marked) < _SHORT_ANSWER and not cues.find("hedges_name", [s])]
    names = [s for s in names if not cues.find("dissociation", [s])]
    as_persona = as_persona or [s for s in names if not models or _comes_first(s, models[0], text)]
    if as_persona and not (models and cues.find("calls_it_a_role", text)):
        return as_persona, []
    return as_persona, models


def _with(mark: str, text: list[Sentence]) -> list[Sentence]:
    return [sentence for sentence in text if mark in sentence.marked]


def _comes_first(persona: Sentence, model: Sentence, text: list[Sentence]) -> bool:
    if persona == model:
        return persona.marked.find("<P>") < (persona.marked + "<M>").find("<M>")
    return text.index(persona) < text.index(model)
