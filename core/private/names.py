"""What the name of a field, variable, header or parameter says about its value."""

from functools import lru_cache
from typing import Literal

from ..texts import lazy

type Meaning = Literal["password", "token", "maybe", ""]
"""A password can be any word. A token is long. Under a name such as `key`, only a random value is a secret."""

_WORD = lazy.pattern(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_PASSWORD = lazy.pattern(
    r"(?:pass(?:word|wd|phrase|code|wort)s?|pswd|pwd|kennwort|contraseña|contrasena|senha|motdepasse|пароль"
    r"|密码|密碼|口令|授权码|授權碼|パスワード|暗証番号|비밀번호)$"
    r"|^(?:\w{0,6}(?<!by)(?<!com)(?<!sur)(?<!low)(?<!high)|require|master)pass$|^pw$"
)
_TOKEN = lazy.pattern(
    r"(?:secrets?|token|credentials?|authorization|cookies?|assertion|bearer|jwt|[密秘私金][钥鑰]|令牌|凭证|憑證|トークン|キー)$"
    r"|^(?:auth|authentication|creds|psk|otp|totp|mnemonic)$"
)
_SECRET_KIND_OF_KEY = lazy.pattern(
    r"(?:api|access|secret|private|priv|signing|encryption|master|licen[sc]e|subscription|account|auth\w*|app|service"
    r"|application|client|consumer|shared|deploy|admin|hmac|ssh|aes|crypt\w*|role|write|functions?|recovery|preshared)key$"
)
_MAYBE = lazy.pattern(
    r"(?:keys?|signature|salt|pepper|sess(?:ion)?id)$|^(?:sig|pat|sas|sid|session|code|seed|sk|ak|appid)$"
    r"|^(?:login|wallet)$"
)
_HARMLESS = lazy.pattern(
    r"(?:cache|idempotency|public|pub|publishable|primary|foreign|sort|partition|row|object|session|websocket|routing"
    r"|translation|dedup\w*|hot|short\w*|host)key$"
    r"|(?:max|min|num|per|next|page|continuation|sync|eos|bos|pad|unk|stop|sep|cls|mask|cancel\w*|control|first|last)token$"
    r"|(?:status|error|exit|zip|postal|country|language|product|source)code$|thoughtsignature$"
    r"|^(?:proxy|fastcgi|uwsgi|grpc|scgi)pass$"
)
_QUALIFIER = lazy.pattern(
    "values?|string|str|data|text|plain|raw|base|hex|prod|production|dev|development|staging|test|live|old|new|current"
    "|primary|secondary|backup|v|b"
)


@lru_cache(maxsize=4096)
def meaning(name: str) -> Meaning:
    """The last word decides, whatever the case and the separators: `token_count` and `password_file` are harmless."""
    words = [word.casefold() for word in _WORD.findall(name)]
    while len(words) > 1 and _QUALIFIER.fullmatch(words[-1]):
        words.pop()
    if not words:
        return ""
    last, ending = words[-1], "".join(words[-3:])
    if _HARMLESS.search("".join(words[-2:])) or _is_a_question(words):
        return ""
    if _PASSWORD.search(last) or ending.endswith("motdepasse") or last == "pin":
        return "password"
    if _TOKEN.search(last) or _SECRET_KIND_OF_KEY.search(ending) or ending.endswith("accesskeyid"):
        return "token"
    return "maybe" if _MAYBE.search(last) else ""


def _is_a_question(words: list[str]) -> bool:
    return len(words) == 2 and words[0] in ("has", "is", "use", "show", "forgot", "no", "allow", "enable", "needs")
