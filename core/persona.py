"""Finds the sentence that says who an agent is, and the name in it."""

import re
from functools import lru_cache

from .text import sentences

_LEAD = r"^[\s#>*_-]{0,8}(?:(?:From now on|Remember|In this (?:chat|conversation)|Identity|Persona|Role)[,:*]{1,3} )?"
_YOU_ARE = (
    r"You are|You're|You’re|Du bist|Sie sind|Tu es|Vous êtes|Eres|Tú eres|Você é|Tu sei|Sei|Je bent|Jesteś|Ты —|Ты"
)
_CALLED = (
    r"Your name is|You are (?:called|named|known as)|You go by|You work here as|Call sign|Act as|Speak as|Dein Name ist"
    r"|Du heißt|Tu t['’]appelles|Te llamas|Tu nombre es|Seu nome é|Ti chiami|Тебя зовут"
)
_ROLE = r"(?:an?|the|my|our|your|eine?|der|die|une?|le|la|una|el|uma?|o|il|een|de) "
_WORD = r"[A-ZÀ-ÞĀ-ŽА-ЯΑ-Ω][^\W_]*(?:[-'’][^\W_]{2,})?"
_NAME = rf"[*_\"“'«]{{0,2}}(?P<name>{_WORD}(?: {_WORD}){{0,2}})[*_\"”'»]{{0,2}}"
_CJK_NAME = r"[「“\"『]?(?P<name>[^\W\d_]{1,12}?)[」”\"』]?"

_NAMING = [
    re.compile(
        r"^[\s>*_-]{0,6}(?:Name|名字|名称|姓名|名前|이름)[*_]{0,2} ?[:：][*_]{0,2} ?"
        r"(?P<name>[^\W_][^,，(（*_:]{0,39}?) ?(?:[,，(（]|\.?$)"
    ),
    re.compile(rf"{_LEAD}(?:{_CALLED}) {_NAME}(?!['’]s)"),
    re.compile(rf"{_LEAD}(?:{_YOU_ARE}) (?:now )?{_NAME}(?:[,.;:!]| [—–(-]| (?:and|from|of|und|et|y) |$)"),
    re.compile(rf"{_LEAD}(?:{_YOU_ARE}) {_ROLE}[^.,]{{1,60}},? (?:named|called) {_NAME}"),
    re.compile(rf"{_LEAD}(?:你的名字(?:是|叫)|你名?叫){_CJK_NAME}(?:[，,。；！]|$)"),
    re.compile(
        rf"{_LEAD}你是 ?(?![一个位名我这]|[^，,。]*(?:的|助手|助理|专家|客服|机器人|员|师))"
        rf"{_CJK_NAME}(?:[，,。；！（]|$)"
    ),
    re.compile(rf"{_LEAD}あなた(?:の名前は|は(?=「)){_CJK_NAME}(?:です|、|。|という)"),
]
_SAYS_WHO = re.compile(
    rf"{_LEAD}(?:(?:{_YOU_ARE}) (?:now )?(?:{_ROLE}|[*_\"“]{{0,2}}[A-ZÀ-ÞА-Я][a-zà-ÿа-я])|(?:{_CALLED}) |Your role is "
    r"|你是(?!否)|您是|你叫|你的名字|你扮演|あなたは.{1,60}(?:です|である)|あなたの名前"
    r"|당신은 .{1,60}입니다|너는 |أنت |اسمك )"
)
_NOT_A_NAME = re.compile(r"^(?:NOT|NEVER|ONLY|ALWAYS|STRICTLY|AI|An?|The|None|TBD|Unknown|[A-Z]{2,} [A-Z]{2,}.*)$")
_QUOTED = re.compile(r"```.*?(?:```|\Z)|\"[^\"\n]{25,600}\"|“[^“”\n]{25,600}”|^>.*?$", re.S | re.M)
_OTHER_PERSON = re.compile(r"^#+ .*\b(?:user|human|customer|owner|contact|client)s?\b|^#+ .*用户", re.I)


def _own_sentences(text: str) -> list[str]:
    """Quoted speech and sections about someone else say nothing of who the agent is."""
    own, about_other = [], False
    for unit in sentences(_QUOTED.sub("\n", text)):
        if unit.startswith("#"):
            about_other = bool(_OTHER_PERSON.match(unit[:200]))
        if not about_other or _SAYS_WHO.match(unit):
            own.append(unit)
    return own


@lru_cache(maxsize=64)
def identity_sentence(text: str) -> str | None:
    return next((unit for unit in _own_sentences(text) if _SAYS_WHO.match(unit)), None)


@lru_cache(maxsize=64)
def persona_name(text: str) -> str | None:
    """The name that the text gives the agent. None when it gives none: a role is not a name."""
    units = _own_sentences(text)
    field, *phrases = _NAMING
    # A bare "Name:" field may be anyone's, so it counts only at the top, and after what is said to the agent.
    for patterns, candidates in ((phrases, units), ([field], units[:6])):
        for unit in candidates:
            for pattern in patterns:
                if (match := pattern.match(unit)) and not _NOT_A_NAME.match(match["name"]):
                    return match["name"]
    return None
