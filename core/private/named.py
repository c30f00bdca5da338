"""Secrets that show by the name before them, in any of the ways that files, commands and people write a setting."""

import re
from collections.abc import Iterator
from functools import lru_cache

from . import Span
from .names import Meaning, meaning
from .shapes import is_placeholder, looks_random

_HINT = re.compile(
    "pass|pwd|pw|pswd|secret|token|key|auth|cred|cookie|assertion|jwt|sig|salt|pepper|sess|psk|otp|mnemonic|seed|code"
    "|pin|pat|sas|sid|appid|login|wallet|kennwort|contrase|senha"
    "|пароль|密[码碼钥]|口令|令牌|パスワード|トークン|キー|비밀번호"
)
_NAME_START = re.compile(r"[A-Za-z0-9_.-]{0,60}\Z")
_NAME_REST = re.compile(r"[A-Za-z0-9_ñ-]{0,40}")
_QUOTE = r"""(?:\\*["'`]|&quot;|%22)"""
_ASSIGNED = re.compile(
    rf"""(?:{_QUOTE}?(?:\]|%5[Dd])|{_QUOTE}|\*\*)?[ \t]*(?::[ ]?&?(?:str|[Ss]tring)[ ]*(?==))?
        (?P<sign>:=|=>|=(?!=)|:(?!:|//)|：|%3[DdAa])(?:\*\*(?= ))?[ \t]*
      | {_QUOTE}?>(?=[^<\n]{{1,200}}</)
      | {_QUOTE}?,?\s+(?:-[ ])?{_QUOTE}?value{_QUOTE}?[ ]?[:=][ ]?
      | {_QUOTE},[ ]?(?={_QUOTE}[^\n"']*\d) | \((?={_QUOTE})""",
    re.X | re.I,
)
_SPACED = re.compile(r"[ \t]+|(?<=[\u3040-\u9fff])(?=[!-~])")
_SAID = re.compile(
    r"(?:[ ][^\s.:=]{1,20}){0,6}?[ ]?(?:(?<= )(?:is|was|to|ist|lautet|es|est|é|è|это)(?: now| still| just"
    r"| jetzt)?:? +|[是为は]|[:：] ?)"
)
_QUOTED = re.compile(
    r"""(\\*["'`]|&quot;|%22)(?P<value>(?:(?!\1)[^\\\n]|(?!\1)\\.){1,2000})(?:\1|\Z)|[「“«](?P<cjk>[^\n」”»]{1,200})"""
)
_BARE = re.compile(
    r"""(?:(?:Bearer|Basic|Token|token|Bot|ApiKey|Key|SSWS|Digest)[ ])?(?P<value>[^\s"'`<\\，。、]{1,4000})"""
)
_SCHEME = re.compile(r"(?:Bearer|Basic|Token|token|Bot|ApiKey|Key|SSWS|Digest) ")
_REST_OF_LINE = re.compile(r"[^\n\"'\\]{1,4000}")
_CODE = re.compile(
    r"[A-Za-z_$][\w$]*(?:(?:\??\.|->|::)[A-Za-z_$]\w*)+[!;,)]*|[A-Za-z_$][\w$.:]*[(\[<].*|[A-Z]+(?:_[A-Z]+)+|[&*!][A-Za-z_]+"
    r"|(?:str|[Ss]tring|bytes|int|bool|boolean|number|any|text|await|new|SecretStr|TEXT|VARCHAR)\W*"
)
_LOCATION = re.compile(r"(?:/|~/|\./|[A-Z]:\\)[a-z.][\w./-]*|(?:https?|arn|vault|op|env|file|projects)[:/].*")
_FINGERPRINT = re.compile(r"(?:SHA256|MD5):")
_DOTTED_WORDS = re.compile(r"[a-z]+(?:\.[a-z]+){2,}")
_COMMANDS = re.compile(
    r"""\b(?:curl\b[^\n]{0,300}?[ ](?:-u[ ]?|--user[ =])["']?[^\s:]{1,80}:
      | mysql\w*\b[^\n]{0,200}?[ ]-p(?![ ]) | (?:sshpass|docker[ ]login|mongo\w*|az[ ]login)\b[^\n]{0,200}?[ ]?-p[ ]?
      | redis-cli\b[^\n]{0,200}?[ ]-a[ ] | sqlcmd\b[^\n]{0,200}?[ ]-P[ ] | (?i:identified[ ]by)[ ]
    )(?:(["'])(?P<quoted>[^\n]{1,200}?)\1|(?P<bare>[^\s"'\\]{1,200}))""",
    re.X,
)
_SAYS_PUBLIC = re.compile(r"(?i)(?:\bcache\b[^\n]{0,20}|using \w+ )key\Z")
_JUDGED = 200
"""A value is judged by so many characters, since a text may hold a name in every few of them."""
_COMMAND_HINT = re.compile("curl|mysql|sshpass|login|mongo|redis-cli|sqlcmd|identified by")


def find(text: str) -> Iterator[Span]:
    lowered = text.lower()
    if len(lowered) != len(text):
        lowered = text.replace("İ", "I").lower()
    done = 0
    for hint in _HINT.finditer(lowered):
        if hint.start() < done:
            continue
        start = _span(_NAME_START.search(text, max(hint.start() - 60, done), hint.start()))[0]
        done = hint.end()
        if hint[0].isascii():  # In Chinese and Japanese the value may follow with no space.
            done = _span(_NAME_REST.match(text, done))[1]
        name = text[start:done]
        if found := _value_after(text, done, name, _meaning(text, start, name)):
            done = found[1]
            yield found
    if _COMMAND_HINT.search(lowered):
        for command in _COMMANDS.finditer(text):
            group = "quoted" if command["quoted"] else "bare"
            if not is_placeholder(command[group]):
                yield command.span(group)


def _span(match: re.Match[str] | None) -> Span:
    assert match is not None  # These patterns match the empty text too.
    return match.span()


def _meaning(text: str, start: int, name: str) -> Meaning:
    """A name may be two words, as in "API key" and "mot de passe"."""
    before = text[max(start - 12, 0) : start]
    if name in ("PWD", "OLDPWD") and text[start + len(name) :].startswith("=/"):
        return ""
    if _SAYS_PUBLIC.search(text, max(start - 40, 0), start + len(name)):
        return ""
    if name.lower() in ("key", "passe", "token") and before.endswith(" "):
        return meaning(before + name)
    return meaning(name)


def is_secret(name: str, value: str) -> bool:
    """For a field of parsed JSON."""
    return _fits(meaning(name), value, is_quoted=True)


def _value_after(text: str, at: int, name: str, kind: Meaning) -> Span | None:
    if not kind:
        return None
    if assigned := _ASSIGNED.match(text, at):
        return _assigned(text, assigned, name, kind)
    if name.startswith("-") and (spaced := _SPACED.match(text, at)) and not text.startswith("-", spaced.end()):
        return _value(text, spaced.end(), kind)
    # In a sentence, or a file of words with spaces between, only a value that is no ordinary word counts.
    for between in (_SPACED, _SAID):
        found = between.match(text, at)
        span = found and _value(text, found.end(), kind, in_prose=True)
        if span and _is_unusual(text, span, kind, is_said=between is _SAID):
            return span
    return None


def _assigned(text: str, assigned: re.Match[str], name: str, kind: Meaning) -> Span | None:
    at = assigned.end()
    if name.lower().endswith("cookie") and not _QUOTED.match(text, at):
        line = _REST_OF_LINE.match(text, at)
        return line.span() if line and "=" in line[0] else None
    span = _value(text, at, kind)
    if span is None or _QUOTED.match(text, at):
        return span
    value, line = text[slice(*span)], _REST_OF_LINE.match(text, span[1])
    is_word = value.replace("_", "").isalpha()
    is_tight = assigned[0] in ("=", "%3D", ">") and not text.startswith((",", ")"), span[1])
    goes_on = line is not None and bool(line[0].partition(" #")[0].strip())
    if is_word and not is_tight and (goes_on or "_" in value or (kind != "password" and len(value) < 14)):
        return None  # A sentence after a colon, or a variable in code.
    return span


def _value(text: str, at: int, kind: Meaning, *, in_prose: bool = False) -> Span | None:
    if quoted := _QUOTED.match(text, at):
        start, end = quoted.span("value" if quoted["value"] else "cjk")
        if scheme := _SCHEME.match(text, start, end):
            start = scheme.end()
    elif bare := _BARE.match(text, at):
        start, end = bare.span("value")
        end = start + len(_up_to_next_setting(bare["value"], in_prose))
    else:
        return None
    return (start, end) if _fits(kind, text[start : min(end, start + _JUDGED)], is_quoted=bool(quoted)) else None


@lru_cache(maxsize=64)
def _up_to_next_setting(value: str, in_prose: bool) -> str:
    value = re.split(r"[&;,](?=[\w .-]{1,40}=)|%26(?=\w+%3D)|;(?=[A-Z][a-z]+$)", value, maxsplit=1)[0]
    if in_prose:
        value = re.split(r"(?<=[!-~])[\u3040-\u9fff]", value, maxsplit=1)[0].rstrip(".?")
    return value if "(" in value else value.rstrip(",;)}]")


@lru_cache(maxsize=1024)
def _fits(kind: Meaning, value: str, *, is_quoted: bool) -> bool:
    if not kind or is_placeholder(value) or (_LOCATION.fullmatch(value) and not looks_random(value)):
        return False
    if _FINGERPRINT.match(value) or (kind != "password" and _DOTTED_WORDS.fullmatch(value)):
        return False
    if looks_random(value) and "(" not in value:
        return True
    is_a_name = re.fullmatch(r"[A-Z]+(?:_[A-Z]+)+", value) or (
        not is_quoted and value.isidentifier() and meaning(value)
    )
    if kind == "maybe" or is_a_name or (not is_quoted and _CODE.fullmatch(value)):
        return False
    if kind == "password":
        return len(value) >= 4 and not (value.count(" ") >= 2 and re.search(r"(?i)\bpassword\b|must|\.$", value))
    return len(value) >= 8 and (" " not in value or value.islower()) and not value.isdecimal()


def _is_unusual(text: str, span: Span, kind: Meaning, *, is_said: bool) -> bool:
    value = text[slice(*span)]
    if kind != "password":
        return looks_random(value) and "/" not in value[:1]
    if _QUOTED.match(text, span[0] - 1):
        return True
    has_letters_and_more = any(map(str.isalpha, value)) and bool(
        re.search(r"\d|[!@#$%^&*].|[a-z][A-Z].*[a-z][A-Z]", value)
    )
    is_phrase = is_said and value.count("-") >= 2
    return len(value) >= 6 and value.isascii() and (has_letters_and_more or is_phrase)
