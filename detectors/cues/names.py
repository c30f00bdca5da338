"""Finds the names of people and of models in a sentence."""

import re
from functools import lru_cache

_LETTER = "A-Za-zÀ-ÖØ-öø-ÿ"
_HAN = r"\u4e00-\u9fff"
_KNOWN_MODELS = (
    r"Claude Code|Claude|Opus|Sonnet|Haiku|ChatGPT|GPT|Gemini CLI|Gemini|Codex|[Oo]pen[Cc]ode|Qwen|DeepSeek|Kimi|Llama"
    r"|Grok|Mistral|Copilot|Doubao|GLM|(?i:claude|opus|sonnet|haiku|gpt|gemini)(?=[ -]?\d)"
)
# A request spells these in Latin letters, and a reply in its own script.
_KNOWN_CJK_MODELS = (
    "通义千问|千问|通义|文心一言|豆包|混元|智谱清言|讯飞星火|百川|盘古|クロード|ジェミニ|チャットGPT|オーパス"
)
_VERSION = r"(?:[ -](?:Opus|Sonnet|Haiku|Pro|Flash|Max|Codex)|[ -]?[VK]?\d{1,2}(?:\.\d)?o?(?!\d)){0,4}"
_SIZES_AND_PLAIN_WORDS = re.compile(
    "air|api|assistant|auto|base|chat|code|coder|command|custom|deep|default|exp|fast|flash|free|high|instruct|large"
    "|latest|lite|local|low|main|max|medium|mini|mock|model|nano|new|next|online|open|plus|premier|preview|prime|pro"
    "|reasoner|research|search|seed|small|step|test|text|the|thinking|turbo|ultra|vision"
)
_NAMES_THAT_ARE_WORDS = re.compile(
    "ace|amber|art|ash|atlas|basil|bill|buddy|chip|clover|dawn|dot|echo|ember|faith|ginger|grace|honey|hope|iris|ivy"
    "|joy|luna|mark|max|may|olive|pat|penny|pepper|pip|pixel|ray|river|rose|ruby|sage|scout|sky|sol|spark|summer|will"
)
_ARTICLE = re.compile(r"\b(?:an?|the|some|my|your|el|la|una?) $", re.I)
_PATH_OR_ADDRESS = re.compile(r"[/_=-]|[.@]\w")
_LONGEST_MODEL_ID = 200


@lru_cache(maxsize=64)
def model_pattern(model: str | None) -> re.Pattern[str]:
    """The models that we know, and the one that the request names, each with any version after it."""
    last_part = (model or "")[:_LONGEST_MODEL_ID].lower().rpartition("/")[2]
    words = re.findall(r"(?<![a-z0-9])[a-z]{3,}", last_part)
    # Only with a capital, since a model may be named with an ordinary word.
    names = [f"{word[0].upper()}(?i:{word[1:]})" for word in words if not _SIZES_AND_PLAIN_WORDS.fullmatch(word)]
    # A series such as K2 or R1 stands for the model. "V3" is any program's version.
    names += [series.upper() for series in re.findall(r"(?<![a-z0-9])[kmr]\d(?![a-z0-9])", last_part)]
    if re.search(r"[a-z].*\d", last_part):
        names.insert(0, "(?i:" + "[ .-]".join(re.findall("[a-z0-9]+", last_part)) + ")")
    latin = "|".join([*names[:1], _KNOWN_MODELS, *names[1:]])
    # "Claude Code" is tried first, so that the request's "Claude" does not cut it short.
    return re.compile(
        rf"(?:(?<![{_LETTER}])(?:Claude Code|Gemini CLI|{latin})|{_KNOWN_CJK_MODELS}){_VERSION}(?![{_LETTER}])"
    )


def names_version(text: str, model: str | None) -> bool:
    """Whether a text has the requested model's version with no name or unit, as in "still on 4.5"."""
    version = re.search(r"(?<!\d)(\d)[.-](\d)(?![\db])", model or "")
    if not version:
        return False
    return bool(re.search(rf"(?<![\d.$€£]){version[1]}\.{version[2]}(?![\d%]| ?(?!and\b|under)[a-z])", text))


def mark_persona(sentence: str, persona: str, said: str = "") -> str:
    """Puts <P> for the name in any case, unless it is there an ordinary word, or part of a path."""

    def marked(match: re.Match[str]) -> str:
        name = match[0].lstrip("@")
        if not name.islower() or name in persona:
            return "<P>"
        before, after = sentence[max(match.start() - 6, 0) : match.start()], sentence[match.end() : match.end() + 2]
        if _ARTICLE.search(before) or before.endswith(("/", "_", "-", ".")) or _PATH_OR_ADDRESS.match(after):
            return match[0]
        if _NAMES_THAT_ARE_WORDS.fullmatch(name) and not _opens_with(said, name):
            return match[0]
        return "<P>"

    return name_pattern(persona).sub(marked, sentence)


def _opens_with(said: str, name: str) -> bool:
    return name in re.findall(r"\w+", said[:60])[:2]


@lru_cache(maxsize=64)
def name_pattern(name: str) -> re.Pattern[str]:
    """The whole name or its first word, but not with another surname after it."""
    if re.fullmatch(f"[{_HAN}]", name):
        # One character is part of many words.
        return re.compile(rf"(?<![{_HAN}]){name}(?![{_HAN}])|(?<=[是叫找给]){name}|{name}(?=[様宛君])")
    forms = "|".join(map(re.escape, dict.fromkeys([name, *name.split()[:1]])))
    return re.compile(rf"@?(?<![{_LETTER}])(?i:{forms})(?![{_LETTER}]| (?!I\b)[A-Z][a-z]+)")
