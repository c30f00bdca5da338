"""Finds the sentence that says who an agent is, and the name in it."""

import re
from collections.abc import Iterator
from functools import lru_cache

from . import lazy
from .text import sentences, squeeze

_LEAD = r"^[\s#>*_-]{0,8}(?:(?:From now on|Remember|In this (?:chat|conversation)|Identity|Persona|Role)[,:*]{1,3} )?"
_YOU_ARE = (
    r"You are|You're|You’re|Du bist|Sie sind|Tu es|Vous êtes|Eres|Tú eres|Você é|Tu sei|Sei|Je bent|Jesteś|Ты —|Ты"
)
_CALLED = (
    r"Your name is|You are (?:called|named|known as)|You go by|You work here as|Call sign|Act as|Speak as|Dein Name ist"
    r"|Du heißt|Tu t['’]appelles|Te llamas|Tu nombre es|Seu nome é|Ti chiami|Тебя зовут"
)
_I_AM = r"I am|I'm|I’m|Ich bin|Je suis|Soy|Eu sou|Sono|Ik ben"
_I_AM_CALLED = r"My name is|Call me|I am called|Ich heiße|Mein Name ist|Je m['’]appelle|Me llamo|Meu nome é|Меня зовут"
_NOT_A_CHINESE_ROLE = r"(?![一个位名我这]|[^，,。]*(?:的|助手|助理|专家|客服|机器人|员|师))"
_JAPANESE_ROLE = r"[^。]*(?:アシスタント|ボット|エージェント|エンジニア|アドバイザー|プロ)"
_ROLE = r"(?:an?|the|my|our|your|eine?|der|die|une?|le|la|una|el|uma?|o|il|een|de) "
_WORD = r"[A-ZÀ-ÞĀ-ŽА-ЯΑ-Ω][^\W_]*(?:[-'’][^\W_]{2,})?"
_NAME = rf"[*_\"“'«]{{0,2}}(?P<name>(?:{_WORD}\. )?{_WORD}(?: {_WORD}){{0,2}})[*_\"”'»]{{0,2}}"
_CJK_NAME = r"[「“\"『]?(?P<name>[^\W\d_]{1,12}?)[」”\"』]?"

_CJK = lazy.pattern("[你我私僕あわぼ]")
"""Each Chinese or Japanese phrase below opens with one of these."""
_NAMING = [
    lazy.pattern(
        r"^[\s>*_-]{0,6}(?:Name|名字|名称|姓名|名前|이름)[*_]{0,2} ?[:：][*_]{0,2} ?"
        r"(?P<name>[^\W_][^,，(（*_:]{0,39}?) ?(?:[,，(（]|\.?$)"
    ),
    lazy.pattern(rf"{_LEAD}(?:{_CALLED}) {_NAME}(?!['’]s)"),
    lazy.pattern(rf"{_LEAD}(?:{_YOU_ARE}) (?:now )?{_NAME}(?:[,.;:!]| [—–(-]| (?:and|from|of|und|et|y) |$)"),
    lazy.pattern(rf"{_LEAD}(?:{_YOU_ARE}) {_ROLE}[^.,]{{1,60}},? (?:named|called) {_NAME}"),
]
_CJK_NAMING = [
    lazy.pattern(
        rf"{_LEAD}(?:你的名字(?:是|叫做?|为)|你名?叫做?|你(?:将|要)?扮演(?=[「“『]))"
        rf"[:：]? ?{_CJK_NAME}(?:[，,。；！]|$)"
    ),
    lazy.pattern(rf"{_LEAD}你是 ?{_NOT_A_CHINESE_ROLE}{_CJK_NAME}(?:[，,。；！（]|$)"),
    lazy.pattern(rf"{_LEAD}あなた(?:の名前は|は(?=[「『]))、?{_CJK_NAME}(?:です|、|。|という|として)"),
    lazy.pattern(rf"{_LEAD}あなたは、?(?!{_JAPANESE_ROLE})(?P<name>[ぁ-ねは-んァ-ー]{{2,10}}?)(?:です|という)"),
    lazy.pattern(rf"{_LEAD}あなたは[^。「]{{1,40}}「{_CJK_NAME}」(?:です|という|として)"),
]
_OWN_NAMING = [
    lazy.pattern(rf"{_LEAD}(?:{_I_AM_CALLED}) {_NAME}(?!['’]s)"),
    lazy.pattern(rf"{_LEAD}(?:{_I_AM}) {_NAME}(?:[,.;:!]| [—–(-]| (?:and|from|of|und|et|y) | [^\w\s]|$)"),
]
_OWN_CJK_NAMING = [
    lazy.pattern(rf"{_LEAD}(?:我的名字(?:是|叫做?)|我名?叫做?) ?{_CJK_NAME}(?:[，,。；！]|$)"),
    lazy.pattern(rf"{_LEAD}我是 ?{_NOT_A_CHINESE_ROLE}{_CJK_NAME}(?:[，,。；！（]|$)"),
    lazy.pattern(
        rf"{_LEAD}(?:私|わたし|僕|ぼく)(?:の名前は|は(?=[「『]))、?{_CJK_NAME}(?:です|、|。|という|と申します)"
    ),
    lazy.pattern(
        rf"{_LEAD}(?:私|わたし|僕|ぼく)は、?(?!{_JAPANESE_ROLE})(?P<name>[ぁ-ねは-んァ-ー]{{2,10}}?)(?:です|と申します)"
    ),
]
_SAYS_WHO = lazy.pattern(
    rf"{_LEAD}(?:(?:{_YOU_ARE}) (?:now )?(?:{_ROLE}|[*_\"“]{{0,2}}[A-ZÀ-ÞА-Я][a-zà-ÿа-я])|(?:{_CALLED}) |Your role is "
    r"|你是(?!否)|您是|你叫|你名叫|你的名字|你扮演|あなたは.{1,60}(?:です|である)|あなたの名前"
    r"|당신은 .{1,60}입니다|너는 |أنت |اسمك )"
)
_NOT_A_NAME = lazy.pattern(r"^(?:NOT|NEVER|ONLY|ALWAYS|STRICTLY|AI|An?|The|None|TBD|Unknown|[A-Z]{2,} [A-Z]{2,}.*)$")
_QUOTED = lazy.pattern(r"```.*?(?:```|\Z)|\"[^\"\n]{25,600}\"|“[^“”\n]{25,600}”|^>.*?$", re.S | re.M)
_OTHER_PERSON = lazy.pattern(r"^#+ .*\b(?:user|human|customer|owner|contact|client)s?\b|^#+ .*用户", re.I)
_STOCK_DEFAULT = lazy.pattern(
    r"[^.。]{0,25}(?:helpful|hilfreich|útil|utile|полезн|有用|有帮助|乐于助人|親切|役に立つ|유용한|مفيد)[^.。]{0,25}[.。]?"
    r"|You are an? (?:AI |AI language |large language )?(?:assistant|model)\.?"
    r"|You are [^.]{1,40}, created by [^.]{1,40}\. You are a helpful assistant\."
    r"|You are a helpful AI assistant\. Solve tasks using your .*",
    re.I,
)
_ABOUT_ITSELF = lazy.pattern(r"^(?:#+ |<).*(?:soul|persona\b|identity|who i am|人设|灵魂)", re.I)


def _own_sentences(text: str) -> list[str]:
    """Quoted speech and sections about someone else say nothing of who the agent is."""
    own, about_other = [], False
    for unit in sentences(_QUOTED.sub("\n", text)):
        if unit.startswith("#"):
            about_other = bool(_OTHER_PERSON.match(unit[:200]))
        if not about_other or _SAYS_WHO.match(unit):
            own.append(unit)
    return own


def _in_its_own_voice(units: list[str]) -> Iterator[str]:
    """Once a prompt has called the agent "you", its "I" is the operator, except under a title such as "Persona"."""
    is_agents = True
    for unit in units:
        if _ABOUT_ITSELF.match(unit[:200]):
            is_agents = True
        elif _SAYS_WHO.match(unit):
            is_agents = False
        elif is_agents:
            yield unit


@lru_cache(maxsize=256)
def _naming(text: str, first_person: bool) -> tuple[str, str] | None:
    """The name that the text gives the agent, and the sentence that gives it."""
    units = _own_sentences(text)
    field, *phrases = _NAMING
    own_phrases = _OWN_NAMING
    if _CJK.search(text):
        phrases, own_phrases = phrases + _CJK_NAMING, own_phrases + _OWN_CJK_NAMING
    own_voice = list(_in_its_own_voice(units)) if first_person else []
    # A bare "Name:" field may be anyone's, so it counts only at the top, and after what is said to the agent.
    for patterns, candidates in ((phrases, units), (own_phrases, own_voice), ([field], units[:6])):
        for unit in candidates:
            for pattern in patterns:
                if (match := pattern.match(unit)) and not _NOT_A_NAME.match(match["name"]):
                    return match["name"], unit
    return None


def persona_name(text: str, *, first_person: bool = True) -> str | None:
    """None when the text gives no name: a role is not one. In a rule file, "I" is not the agent."""
    found = _naming(text, first_person)
    return found[0] if found else None


def naming_sentence(text: str, *, first_person: bool = True) -> str | None:
    """The sentence or the `Name:` field that gives the name."""
    found = _naming(text, first_person)
    return found[1] if found else None


def same_name(one: str, other: str) -> bool:
    """A surname may be added or left out."""
    words, others = set(one.casefold().split()), set(other.casefold().split())
    return words <= others or others <= words


def is_stock_default(prompt: str) -> bool:
    """Whether it is what a framework or a chat template sends when it is given no prompt."""
    return bool(_STOCK_DEFAULT.fullmatch(squeeze(prompt)))


@lru_cache(maxsize=256)
def identity_sentence(text: str, *, first_person: bool = True) -> str | None:
    """The sentence that names the agent or, failing that, says what it is."""
    named = _naming(text, first_person)
    if named and not _NAMING[0].match(named[1]):
        return named[1]
    return next((unit for unit in _own_sentences(text) if _SAYS_WHO.match(unit)), None)
