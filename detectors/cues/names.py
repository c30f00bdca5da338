"""Finds the names of people and of models in a sentence."""

import re
from functools import lru_cache

from ...core.texts import lazy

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
_SIZES_AND_PLAIN_WORDS = lazy.pattern(
    "air|api|assistant|auto|base|chat|code|coder|command|custom|deep|default|exp|fast|flash|free|high|instruct|large"
    "|latest|lite|local|low|main|max|medium|mini|mock|model|nano|new|next|online|open|plus|premier|preview|prime|pro"
    "|reasoner|research|search|seed|small|step|test|text|the|thinking|turbo|ultra|vision"
)
_JOB = lazy.pattern(r"(?:er|or|ist|ant|ent|yst|ian|ect|ert|bot|coach|guide|desk|lead|rep|clerk|support|service)$", re.I)
_ARTICLE = lazy.pattern(r"\b(?:an?|the|some|my|y?our|th[ai][ts]|el|la|una?) $", re.I)
_GIVES_A_NAME = lazy.pattern(r"\b(?:I'm(?: not)?|it's|name is|named|called|soy|bin(?: nicht)?) $|[是叫] ?$", re.I)
_GREETING = r"\b(?:hey|hi|hello|yo|morning|evening|thanks|hola|oye|hallo|moin)"
_PATH_OR_ADDRESS = lazy.pattern(r"[/_=-]|[.@]\w")
_LONGEST_MODEL_ID = 200
_LONGEST_ADDRESS = 600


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
    """Puts <P> where the name is used as one. Any name may be an ordinary word too: Sage, Support, Code Reviewer."""
    return name_pattern(persona).sub(lambda match: "<P>" if _is_name(match, persona, said) else match[0], sentence)


def _is_name(match: re.Match[str], persona: str, said: str) -> bool:
    word = match[0]
    before, after = match.string[max(match.start() - 20, 0) : match.start()], match.string[match.end() :]
    if word.startswith("@") or word.lower() == word.upper():
        return True  # A script with no capitals gives nothing to go by.
    if len(word) < len(persona) and not _is_first_name(word, before, persona, said):
        return False
    if word.split()[-1].islower():
        return _is_name_in_lower_case(word, before, after, persona, said)
    if re.search(r"\w", before):
        return True
    # Any word has a capital at the start of a sentence, so it is taken as the person used it.
    return word.lower() not in re.findall(r"\w+", said)[1:] or _calls(said, word)


def _is_first_name(word: str, before: str, persona: str, said: str) -> bool:
    """The first word of "Wren Halloway" is a name, and that of "Support Agent" is a topic."""
    if _ARTICLE.search(before):
        return False
    if not _JOB.search(persona):
        return True
    # A surname may look like a job, as Baker does.
    return not word.islower() and (_calls(said, word) or bool(_GIVES_A_NAME.search(before)))


def _is_name_in_lower_case(word: str, before: str, after: str, persona: str, said: str) -> bool:
    if before.endswith(("/", "_", "-", ".")) or _PATH_OR_ADDRESS.match(after):
        return False
    if _ARTICLE.search(before):
        return False
    if word == persona or _calls(said, word):
        return True
    if re.match(rf"\W*{re.escape(persona)}\b", said, re.I):
        return True  # In haste, people open with the name and no comma.
    return bool(_GIVES_A_NAME.search(before)) and not re.match(" [a-z]", after)


@lru_cache(maxsize=16)
def _calls(said: str, name: str) -> bool:
    """Whether the person addresses the agent by this name."""
    name = re.escape(name)
    greeted = rf"(?:{_GREETING},? |@){name}\b"
    set_apart = rf"(?:^\W*|[,.!?:\]，] ?){name}(?: ?[^ {_LETTER}'-]|$| (?:(?:are|can|could|do) )?(?:you|u)\b)"
    return bool(re.search(f"{greeted}|{set_apart}", said[:_LONGEST_ADDRESS], re.I | re.M))


@lru_cache(maxsize=64)
def name_pattern(name: str) -> re.Pattern[str]:
    """The whole name or its first word, but not with another surname after it."""
    if re.fullmatch(f"[{_HAN}]", name):
        # One character is part of many words.
        return re.compile(rf"(?<![{_HAN}]){name}(?![{_HAN}])|(?<=[是叫找给]){name}|{name}(?=[様宛君])")
    forms = "|".join(map(re.escape, dict.fromkeys([name, *name.split()[:1]])))
    return re.compile(rf"@?(?<![{_LETTER}])(?i:{forms})(?![{_LETTER}]| (?!I\b)[A-Z][a-z]+)")
