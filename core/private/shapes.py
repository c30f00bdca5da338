"""Secrets that show by their shape: a vendor's format, a place in a URL, or sheer randomness."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib import import_module
from itertools import islice, pairwise

from ..texts import lazy
from . import Span

_SCANNERS = "aws discord github_token gitlab_token mailchimp openai pypi_token sendgrid slack square_oauth stripe"
"""The plug-ins of detect-secrets that know a token with no context. Its others need a name beside it, as `named` does.
Its rule for JWTs takes quadratic time on false starts, so we have our own.
"""

# Chiefly the model providers' formats, which that scanner lacks.
_FURTHER = lazy.pattern(
    r"""(?<![A-Za-z0-9])(?:
        (?:sk|rk)[-_](?=[\w-]*(?:[\dA-Z]|[a-z]{16}))[\w-]{16,}+ | whsec_[\w+/=]{16,}+
      | (?:gh[pousr]|github_pat|hf|npm|gsk|glpat|xai|pplx|GOCSPX)[-_](?=[\w-]*[A-Z\d]|[a-z]{20})[\w-]{20,}+
      | x(?:ox[abeprs]|app)[-.][\w.-]{10,}+ | AIza[\w-]{30,}+ | ya29\.[\w.-]{20,}+ | 1//0[\w-]{30,}+
      | pat[A-Za-z0-9]{14}\.[0-9a-f]{64} | (?:tskey-|dckr_pat_)[\w-]{20,}+
      | [0-9a-f]{32}\.[A-Za-z0-9]{16}(?![A-Za-z0-9])
      | (?:dapi|SK)[0-9a-f]{32}(?:-\d)? | AGE-SECRET-KEY-\w{20,}+ | \d{8,10}:[\w-]{32,}+
    ) | (?<=bot)\d{8,10}:[\w-]{30,}+""",
    re.X | re.A,
)
_RUN = lazy.pattern(r"[\w+/=.:~-]{18,}+", re.A)
_MORE_THAN_WORDS = lazy.pattern(r"[A-Z]|[a-z\d]{16}")
_TOKEN = lazy.pattern(r"[\w+/~-]{20,}+(?:=[\dA-F]{8}\b|={0,2})", re.A)
_PREFIXED = lazy.pattern(r"(?P<prefix>(?:[A-Za-z][A-Za-z0-9]{0,11}[_-]){1,3}?)(?P<body>[A-Za-z0-9]{20,}[\w-]*)")
_NAMES_A_RECORD = lazy.pattern(
    r"(?:msg|toolu|srvtoolu|call|req|request|resp|rs|fc|cmp|chatcmpl|cmpl|gen|run|step|thread|asst|file|batch|conv|cus"
    r"|pi|ch|in|evt|price|prod|sub|txn|org|proj|acct|user|order|trace|span|job|task|pk|id|sha\d*|md5|commit|build|cache"
    r"|etag|integrity|session|snapshot|release|checkpoint)[_-]",
    re.I,
)
_SAYS_PUBLIC = lazy.pattern(
    r"(?:sha\d*|md5|h1|base64|ssh-\w+|nistp\d+|ipfs|checksum|digest|hash|id|etag|nonce|cache .{0,20}key)\W{1,5}$", re.I
)
_PUBLIC_BLOCK = lazy.pattern(r"-----BEGIN [A-Z ]{0,12}(?:PUBLIC KEY|CERTIFICATE|SIGNATURE)[A-Z ]{0,9}-----[\w+/=\s]*+")
_BLANKED = lazy.pattern(r"[_-][xX]{12,}+\W?\Z")
_LONGEST = 300
"""A longer random run is an image, or thinking that the provider has sealed."""

_IN_CONTEXT = {
    "PRIVATE KEY": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?P<secret>(?:[^-]|-(?!----))*+)",
    # A password may hold a slash. On the web, digits before a slash are a port, and a path may have an @.
    "://": (
        r"://(?P<web>(?<=http://)|(?<=https://))?+[^\s/:\"'<>\[]{0,100}+:(?(web)(?!\d{1,5}[/?]))"
        r"(?P<secret>[^\s\"'<>]{1,200}?)@(?=[\w\[$(][^\s/@\"']{0,200}+(?!@))"
    ),
    # A line of .pgpass: host, port, database, user and password.
    ":": (
        r":(?<=[\w*]:)(?:\d{2,5}|\*)(?::(?:[A-Za-z_][\w.-]{0,62}+|\*)){2}"
        r":(?![\da-f]{1,4}:)(?P<secret>[^\s\"']{4,200})"
    ),
    "-api-key": r"-api-key[-.](?P<secret>(?=[\w+/=%-]{0,40}[\dA-Z])[\w+/=%-]{20,}+)",
    "ABSK": r"(?<![\w+/])(?P<secret>ABSK[\w+/=]{40,}+)",
    "@": r"://(?P<secret>(?=[\w-]*\d)[\w-]{20,200})@",
    "%3A": r"%3A%2F%2F[\w.-]{0,100}%3A(?P<secret>[\w.%~!*-]{1,200})%40",
    "@tcp(": r"\b\w{1,40}:(?P<secret>[^\s\"'@]{1,100})@tcp\(",
    "eyJ": r"(?<![\w-])(?P<secret>eyJ[\w-]{5,}+={0,2}\.[\w-]++={0,2}(?:\.[\w+/=-]++)*+)",
    "earer": r"[Bb]earer(?: |%20|\+)(?P<secret>(?=[\w.~+/=-]*[\dA-Z])(?![A-Z_]+\b)[\w.~+/=-]{16,}+)",
    "hooks": (
        r"(?:hooks\.slack(?:-gov)?\.com/\w+|/api/webhooks/\d+"
        r"|hooks\.zapier\.com/hooks/catch/\d+)/(?P<secret>[\w/-]{6,}+)"
    ),
    "hook": r"hooks?/(?P<secret>(?=[\w/-]{0,99}\d)[\w/-]{24,}+)",
    "key/": r"/(?:api-?)?key/(?P<secret>(?=[\w-]{0,99}[\dA-Z])[\w-]{20,}+)",
    "token/": r"/token/(?P<secret>(?=[\w-]{0,99}[\dA-Z])[\w-]{20,}+)",
    "IncomingWebhook": r"/IncomingWebhook/(?P<secret>[\w/-]{20,}+)",
}
"""Each pattern under a piece of text without which it cannot match."""
_IN_CONTEXT_PATTERNS = {needed: lazy.pattern(pattern) for needed, pattern in _IN_CONTEXT.items()}


def find(text: str, *, guess: bool = True) -> Iterator[Span]:
    """With `guess`, a token that only looks random counts too."""
    for needed, pattern in _IN_CONTEXT_PATTERNS.items():
        if needed in text:
            yield from (found.span("secret") for found in pattern.finditer(text) if not is_placeholder(found["secret"]))
    public_blocks = [block.span() for block in islice(_PUBLIC_BLOCK.finditer(text), 200)] if "-----" in text else []
    for run in _RUN.finditer(text):
        if run.end() - run.start() > 20 * _LONGEST:
            continue
        is_public = not guess or _SAYS_PUBLIC.search(text, max(run.start() - 32, 0), run.start()) is not None
        is_public = is_public or any(start <= run.start() < end for start, end in public_blocks)
        yield from ((run.start() + start, run.start() + end) for start, end in _in_run(run[0], is_public))


@lru_cache(maxsize=2048)
def _in_run(run: str, is_public: bool) -> tuple[Span, ...]:
    if _BLANKED.search(run):
        return ()
    found = [match.span() for match in _FURTHER.finditer(run)]
    if not any(map(str.isdigit, run)) and (run.islower() or len(run) < 20):
        return tuple(found)
    if len(run) >= 20 and _MORE_THAN_WORDS.search(run) and not re.fullmatch(r"[\da-f:.TZ+-]+", run):
        found += [_to_end_of_word(run, match) for match in _scanner().finditer(run)]
    for token in () if is_public else _TOKEN.finditer(run):
        if _is_random_token(token[0]) and not _SAYS_PUBLIC.search(run, max(token.start() - 32, 0), token.start()):
            found.append(token.span())
    return tuple(found)


@cache
def _scanner() -> re.Pattern[str]:
    """Loaded on first use, since most commands show no text that could hold a token."""
    from detect_secrets.plugins.base import RegexBasedDetector

    for name in _SCANNERS.split():
        import_module(f"detect_secrets.plugins.{name}")
    chosen = [
        kind for kind in RegexBasedDetector.__subclasses__() if kind.__module__.rpartition(".")[2] in _SCANNERS.split()
    ]
    patterns = [pattern.pattern for kind in chosen for pattern in kind().denylist]
    return re.compile("|".join(f"(?<![A-Za-z0-9])(?:{pattern})" for pattern in patterns))


def _to_end_of_word(run: str, match: re.Match[str]) -> Span:
    """A vendor may have lengthened its tokens since the rule was written."""
    rest = re.compile(r"[\w-]*", re.A).match(run, match.end())
    return match.start(), rest.end() if rest else match.end()


def _is_random_token(token: str) -> bool:
    if len(token) > _LONGEST or _NAMES_A_RECORD.match(token):
        return False
    if any(is_mixed_at_random(part) for part in re.split("[_-]", token) if len(part) >= 24 and "/" not in token):
        return True
    if prefixed := _PREFIXED.fullmatch(token):
        body = prefixed["body"]
        return is_mixed_at_random(body) or (len(body) >= 30 and looks_random(body))
    return len(token) >= 30 and is_mixed_at_random(token)


def is_mixed_at_random(text: str) -> bool:
    """Whether capitals, small letters and digits alternate as they do by chance, and not as in names and paths."""
    if text.islower() or text.isupper():
        return False
    in_words = sum(map(len, re.findall(r"[A-Z]?[a-z]{4,}", text)))
    return in_words < 0.55 * len(text) and _changes(text) >= 0.4 * len(text) and text.count("/") <= len(text) / 12


def looks_random(text: str) -> bool:
    """Hexadecimal and one-case values too. These are secrets only where a name or a prefix suggests it."""
    return len(text) >= 16 and (
        is_mixed_at_random(text) or (_changes(text) >= 0.17 * len(text) and _is_mostly_unworded(text))
    )


def _is_mostly_unworded(text: str) -> bool:
    pieces = re.split(r"[\W_]+", text)
    return 2 * sum(len(piece) for piece in pieces if not piece.isalpha() and not piece.isdigit()) > len(text)


def _changes(text: str) -> int:
    kinds = [(character.isdigit(), character.isupper()) for character in text if character.isalnum()]
    return sum(one != other for one, other in pairwise(kinds))


_PLACEHOLDER = lazy.pattern(
    r"\$\{.*|\$\(.*|(?-i:\$[A-Z_][A-Z\d_]*)|\$[a-z_]*(?:pass|pw|secret|token|key|auth|cred)[a-z_]*|\$env:\w+"
    r"|[{\[][a-z_ .-]*[}\]]?|\{[a-z_]\w*[.\[(].*\}|\{\{.*|<.*>|<%.*|%\w+%|%\(\w+\)s|%s|:[a-z_]+|\W+"
    r"|.{0,8}(?:x{4,}|\*{3,}|\.{3}|…).*"
    r"|(?:your|my|insert|enter|replace|paste|put)[-_ ][\w -]{0,30}(?:key|token|secret|pass\w*|me|this)|.*[-_ ]here"
    r"|redacted|placeholder|example|todo|tbd|n/a|pass(?:word|wort)?:? ?"
    r"|true|false|null|none|nil|undefined|yes|no|on|off|required|optional|include|same-origin|omit",
    re.I | re.S,
)


def is_placeholder(value: str) -> bool:
    """Whether a value stands for a secret that is kept elsewhere, or for none."""
    return bool(_PLACEHOLDER.fullmatch(value))
