"""Secrets that show by the name before them, in any of the ways that files, commands and people write a setting."""

import re
from collections.abc import Iterator
from functools import lru_cache
from keyword import iskeyword
from string import ascii_letters, digits

from ..texts import lazy
from . import Span, tables
from .names import Meaning, meaning
from .shapes import is_placeholder, looks_random

_HINT = lazy.pattern(
    "pass|pwd|pw|pswd|secret|token|key|auth|cred|cookie|assertion|jwt|sig|salt|pepper|sess|psk|otp|mnemonic|seed|code"
    "|pin|pat|sas|sid|appid|login|wallet|kennwort|contrase|senha"
    "|пароль|密[码碼钥鑰]|秘钥|私[钥鑰]|金[钥鑰]|口令|令牌|凭证|憑證|授权码|授權碼"
    "|パスワード|暗証番号|トークン|キー|비밀번호"
)
_IN_A_NAME = f"{ascii_letters}{digits}_.-"
_NAME_REST = lazy.pattern(r"[A-Za-z0-9_ñ-]{0,40}")
_QUOTE = r"""(?:\\*["'`]|&quot;|%22)"""
_ASSIGNED = lazy.pattern(
    rf"""(?:{_QUOTE}?(?:\]|%5[Dd])|{_QUOTE}|\*\*)?[ \t]*(?::[ ]?&?(?:str|[Ss]tring)[ ]*(?==))?
        (?P<sign>:=|=>|=(?!=)|:(?!:|//)|：|%3[DdAa])(?:\*\*(?= ))?[ \t]*
      | {_QUOTE}?>(?=[^<\n]{{1,200}}</)
      | {_QUOTE}?,?\s+(?:-[ ])?{_QUOTE}?value{_QUOTE}?[ ]?[:=][ ]?
      | {_QUOTE},\s{{0,40}}(?={_QUOTE}[^\n"']*\d) | \((?={_QUOTE})
      | </\w{{1,10}}>\s{{0,40}}<(?:string|value|td|dd)>""",
    re.X | re.I,
)
_NEXT_LINE = r"[ \t\r]*+\n(?:\s{0,4}```\w*\n)?\s{0,40}+(?:-[ ])?"
_BELOW = lazy.pattern(rf"(?P<block>[|>][+-]?|\\)?{_NEXT_LINE}")
_ENDS_THE_LINE = lazy.pattern(rf"{_QUOTE}?[,;]?[ \t\r]*(?:\n|\Z)")
_NEXT_ARGUMENT = lazy.pattern(
    rf"(?:{_QUOTE},\s{{0,40}}+(?={_QUOTE})|{_QUOTE}?(?:[ ]\\)?{_NEXT_LINE}(?<=[ ])|[ \t]++)(?!{_QUOTE}?[\[<-])"
)
_SPACED = lazy.pattern(rf"(?:\*\*|`)?[ ]+[|│][ ]+|(?<!pass){_NEXT_LINE}(?=\S{{1,200}}+[ \r]*(?:\n|\Z))|[ \t]+")
# Chinese and Japanese put no space before a value, which is the first thing after the name in another script.
_UP_TO_LATIN = lazy.pattern(r"(?<=[\u3040-\u9fff])[\u3040-\u9fff（）]{0,10}[：:＝= ]{0,3}\s{0,2}(?=[!-~「“])")
_SAID = lazy.pattern(
    r"(?:[ ][^\s.:=]{1,20}){0,6}?[ ]?(?:(?<= )(?:is|was|to|ist|lautet|es|est|é|è|это)(?: now| still| just"
    r"| jetzt)?:?\s+|[是为は][:：]? ?|[:：]\s?)(?:\s{0,4}```\w*\n)?\s{0,40}"
)
_QUOTED = lazy.pattern(
    r"""(\\*["'`]|&quot;|%22)(?P<value>(?:(?!\1)[^\\\n]|(?!\1)\\.){1,2000})(?:\1|\Z)|[「“«](?P<cjk>[^\n」”»]{1,200})"""
)
_BARE = lazy.pattern(
    r"(?:(?:Bearer|Basic|Token|token|Bot|ApiKey|Key|SSWS|Digest)[ ])?"
    r"""(?P<value>(?!<)(?:[^\s"'`<\\，。、]|<(?!/|br\b)){1,4000}+)"""
)
_SCHEME = lazy.pattern(r"(?:Bearer|Basic|Token|token|Bot|ApiKey|Key|SSWS|Digest) ")
_REST_OF_LINE = lazy.pattern(r"[^\n\"'\\]{1,4000}")
_TYPE = lazy.pattern(
    r"(?:str|[Ss]tring|bytes|int|bool|boolean|number|any|text|await|new|SecretStr|TEXT|VARCHAR|Optional)(?:[\W_].*)?"
    r"|[&*!][A-Za-z_]+"
)
_EXPRESSION = lazy.pattern(r"(?P<path>[A-Za-z_$][\w$]*(?:(?:\??\.|->|::)[A-Za-z_$]\w*)*)(?P<brackets>[(\[<].*)?[!;,)]*")
_HOLDS_SETTINGS = lazy.pattern(
    r"\$?(?:self|this|process|os|env|settings|conf\w*|cfg|args|opt\w*|params|props|req\w*|form|data|var|user"
    r"|auth|cred\w*|[a-z]+_[a-z_]+)",
    re.I,
)
_CALL = lazy.pattern(r"[(\[]$|\(\)|[(\[][a-z_.]+(?:=.*|[)\],]*$)")
_WORD = r"""(?![#-])(?:[^\s"'`=(),;:.]|\.(?=\S)){1,60}+"""
_WORDS = lazy.pattern(rf"{_WORD}(?: {_WORD}){{1,7}}+(?=\.?[ \r]*+(?:$|#)|[.,] )", re.M)
_READS_AS_A_SENTENCE = lazy.pattern(
    r"^(?:an?|the|y?our|their|its|in|on|at|for|from|to|as|of|no|too|only|also|still|now|just|what|same|see|use|set|new"
    r"|await|\w{3,}(?:ed|ly|ing))\b|\b(?:is|are|was|be|has|have|must|should|can|will|not|never|if|or|and|when|characters)\b",
    re.I,
)
_LOCATION = lazy.pattern(r"(?:/|~/|\./|[A-Z]:\\)[a-z.][\w./-]*|(?:https?|arn|vault|op|env|file|projects)[:/].*")
_FINGERPRINT = lazy.pattern(r"(?:SHA256|MD5):")
_DOTTED_WORDS = lazy.pattern(r"[a-z]+(?:\.[a-z]+){2,}")
_COMMANDS = lazy.pattern(
    r"""\b(?:curl\b[^\n]{0,300}?[ ](?:-u[ ]?|--user[ =])["']?[^\s:]{1,80}:
      | mysql\w*\b[^\n]{0,200}?[ ]-p(?![ ]) | (?:sshpass|docker[ ]login|mongo\w*|az[ ]login)\b[^\n]{0,200}?[ ]?-p[ ]?
      | redis-cli\b[^\n]{0,200}?[ ]-a[ ] | sqlcmd\b[^\n]{0,200}?[ ]-P[ ] | (?i:identified[ ]by)[ ]
    )(?:(["'])(?P<quoted>[^\n]{1,200}?)\1|(?P<bare>[^\s"'\\]{1,200}))""",
    re.X,
)
_SAYS_PUBLIC = lazy.pattern(r"(?i)(?:\bcache\b[^\n]{0,20}|using \w+ )key\Z")
_JUDGED = 200
"""A value is judged by so many characters, since a text may hold a name in every few of them."""
_COMMAND_HINT = lazy.pattern("curl|mysql|sshpass|login|mongo|redis-cli|sqlcmd|identified by")


def find(text: str) -> Iterator[Span]:
    lowered = text.lower()
    if len(lowered) != len(text):
        lowered = text.replace("İ", "I").lower()
    done, is_named = 0, False
    for hint in _HINT.finditer(lowered):
        if hint.start() < done:
            continue
        earliest = max(hint.start() - 60, done)
        start = earliest + len(text[earliest : hint.start()].rstrip(_IN_A_NAME))
        done = hint.end()
        if hint[0].isascii():  # In Chinese and Japanese the value may follow with no space.
            done = _span(_NAME_REST.match(text, done))[1]
        name = text[start:done]
        kind = _meaning(text, start, name)
        is_named = is_named or bool(kind)
        if found := _value_after(text, done, name, kind):
            done = found[1]
            yield found
    if is_named:
        yield from (span for kind, span in tables.cells(text, meaning) if _is_secret_cell(kind, text[slice(*span)]))
    if _COMMAND_HINT.search(lowered):
        for command in _COMMANDS.finditer(text):
            group = "quoted" if command["quoted"] else "bare"
            if not is_placeholder(command[group]):
                yield command.span(group)


def _span(match: re.Match[str] | None) -> Span:
    assert match is not None  # The pattern matches the empty text too.
    return match.span()


def _meaning(text: str, start: int, name: str) -> Meaning:
    """A name may be two words, as in "API key" and "mot de passe"."""
    before = text[max(start - 12, 0) : start]
    if name in ("PWD", "OLDPWD") and text.startswith("=/", start + len(name)):
        return ""
    if name.endswith("-----"):
        return ""  # The first line of a PEM block, which its shape decides.
    if name.lower().endswith("key") and _SAYS_PUBLIC.search(text, max(start - 40, 0), start + len(name)):
        return ""
    if name.lower() in ("key", "passe", "token") and before.endswith(" "):
        return meaning(before + name)
    return meaning(name)


def is_secret(name: str, value: str) -> bool:
    """For a field of parsed JSON."""
    return _fits(meaning(name), value, is_quoted=True)


def _is_secret_cell(kind: Meaning, value: str) -> bool:
    return _fits(kind, value[:_JUDGED], is_quoted=True)


def _value_after(text: str, at: int, name: str, kind: Meaning) -> Span | None:
    if not kind:
        return None
    if name.startswith("-") and (argument := _NEXT_ARGUMENT.match(text, at)):
        return _value(text, argument.end(), kind)
    if assigned := _ASSIGNED.match(text, at):
        if below := _BELOW.match(text, assigned.end()):
            return _value_below(text, below, kind)
        return _assigned(text, assigned, name, kind)
    # In a sentence, or a file of words with spaces between, only a value that is no ordinary word counts.
    for between in (_SPACED, _UP_TO_LATIN, _SAID):
        found = between.match(text, at)
        if found is None:
            continue
        # "Pass" is an ordinary word too, and an ordinary sentence follows it.
        is_introduced = between is _SAID and found[0].endswith(" is ") and name.lower() != "pass"
        if is_introduced and (phrase := _phrase(text, found.end(), kind, 3)):
            return phrase
        span = _value(text, found.end(), kind, in_prose=True)
        if span and _is_unusual(text, span, kind, is_said=between is not _SPACED):
            return span
    return None


def _value_below(text: str, below: re.Match[str], kind: Meaning) -> Span | None:
    """It has the line to itself. Any other line is the next setting, or the body of a block of code."""
    if below["block"] and (phrase := _phrase(text, below.end(), kind, 2)):
        return phrase
    span = _value(text, below.end(), kind)
    if span is None or not _ENDS_THE_LINE.match(text, span[1]):
        return None
    value = text[slice(*span)]
    if iskeyword(value) or re.fullmatch(r"[\w.-]+:|[A-Z_\d]+=.*|[a-z_.]+=.*|\[\w+", value):
        return None
    return span


def _phrase(text: str, at: int, kind: Meaning, least: int) -> Span | None:
    """A password of several words with no quotes around it, which runs to the end of its line or sentence."""
    words = _WORDS.match(text, at) if kind == "password" else None
    if words is None or words[0].count(" ") + 1 < least or not words[0].isascii():
        return None
    if _READS_AS_A_SENTENCE.search(words[0]) or is_placeholder(words[0].partition(" ")[0]):
        return None
    if _is_code(words[0].partition(" ")[0], kind):
        return None
    return words.span()


def _assigned(text: str, assigned: re.Match[str], name: str, kind: Meaning) -> Span | None:
    at = assigned.end()
    if _QUOTED.match(text, at):
        return _value(text, at, kind)
    if name.lower().endswith("cookie"):
        line = _REST_OF_LINE.match(text, at)
        return line.span() if line and "=" in line[0] else None
    if name != "pass" and (phrase := _phrase(text, at, kind, 2)):
        return phrase
    # The shell and dotenv files have no expressions, so what stands there is the value itself.
    span = _value(text, at, kind, is_literal=name.isupper() and assigned[0] == "=")
    if span is None:
        return None
    value, line = text[slice(*span)], _REST_OF_LINE.match(text, span[1])
    is_word = value.replace("_", "").isalpha()
    is_tight = assigned[0] in ("=", "%3D") or assigned[0].endswith(">")
    is_tight = is_tight and not text.startswith((",", ")"), span[1])
    goes_on = line is not None and bool(line[0].partition(" #")[0].strip())
    if is_word and not is_tight and (goes_on or "_" in value or (kind != "password" and len(value) < 14)):
        return None  # A sentence after a colon, or a variable in code.
    return span


def _value(text: str, at: int, kind: Meaning, *, in_prose: bool = False, is_literal: bool = False) -> Span | None:
    if quoted := _QUOTED.match(text, at):
        start, end = quoted.span("value" if quoted["value"] else "cjk")
        if scheme := _SCHEME.match(text, start, end):
            start = scheme.end()
    elif bare := _BARE.match(text, at):
        start, end = bare.span("value")
        end = start + len(_up_to_next_setting(bare["value"], in_prose))
    else:
        return None
    value = text[start : min(end, start + _JUDGED)]
    is_literal = is_literal and not value.endswith(("(", "["))
    return (start, end) if _fits(kind, value, is_quoted=bool(quoted) or is_literal) else None


@lru_cache(maxsize=64)
def _up_to_next_setting(value: str, in_prose: bool) -> str:
    value = re.split(r"[&;,](?=[\w .-]{1,40}=)|%26(?=\w+%3D)|;(?=[A-Z][a-z]+$)", value, maxsplit=1)[0]
    if in_prose:
        value = re.split(r"(?<=[!-~])[\u3040-\u9fff]", value, maxsplit=1)[0].rstrip(".?")
    if "(" in value:
        return value
    return value.rstrip(",;)" + "".join(closer for opener, closer in ("{}", "[]") if opener not in value))


@lru_cache(maxsize=1024)
def _fits(kind: Meaning, value: str, *, is_quoted: bool) -> bool:
    if not kind or is_placeholder(value) or (_LOCATION.fullmatch(value) and not looks_random(value)):
        return False
    if _FINGERPRINT.match(value) or (kind != "password" and _DOTTED_WORDS.fullmatch(value)):
        return False
    if looks_random(value) and "(" not in value:
        return True
    if kind == "maybe" or re.fullmatch(r"[A-Z]+(?:_[A-Z]+)+", value):
        return False
    if not is_quoted and _is_code(value, kind):
        return False
    if kind == "password":
        return len(value) >= 4 and not (
            value.count(" ") >= 2 and re.search(r"(?i:\bpassword\b|must)|^[A-Z].*\.$", value)
        )
    return len(value) >= 8 and (" " not in value or value.islower()) and not value.isdecimal()


def _is_code(value: str, kind: Meaning) -> bool:
    """People put dots and brackets in passwords too, so there the words must show that a secret is being fetched."""
    if _TYPE.fullmatch(value):
        return True
    expression = _EXPRESSION.fullmatch(value)
    if expression is None:
        return False
    path = re.split(r"[?.:>-]+", expression["path"])
    if expression["brackets"]:
        return kind != "password" or bool(_CALL.search(expression["brackets"]) or _HOLDS_SETTINGS.fullmatch(path[0]))
    if len(path) > 1 and (kind != "password" or _HOLDS_SETTINGS.fullmatch(path[0])):
        return True
    return _is_variable_for_a_secret(path[-1])


def _is_variable_for_a_secret(word: str) -> bool:
    """Such as `db_password` or `apiKey`. `Password123` and `mysecretpassword` are passwords."""
    last = re.split(r"_|(?<=[a-z])(?=[A-Z])", word)[-1]
    return last.isalpha() and bool(_HINT.match(last.lower())) and bool(meaning(word))


def _is_unusual(text: str, span: Span, kind: Meaning, *, is_said: bool) -> bool:
    value = text[slice(*span)]
    if kind != "password":
        return looks_random(value) and "/" not in value[:1]
    if _QUOTED.match(text, span[0] - 1):
        return True
    has_letters_and_more = any(map(str.isalpha, value)) and bool(
        re.search(r"\d|[!@#$%^&*(\[{].|[a-z][A-Z].*[a-z][A-Z]", value)
    )
    is_phrase = is_said and (value.isdecimal() or value.count("-") + value.count(".") >= 2)
    return len(value) >= 6 and value.isascii() and (has_letters_and_more or is_phrase)
