"""What is derived from the dashboard's token: a browser's cookie, and a pass for links that may end up in a log."""

import hmac
import time

PASS_MINUTES = 15


def is_same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


def cookie_for(token: str) -> str:
    return _signature(token, "dashboard login")


def new_pass(token: str) -> str:
    return _pass(token, int(time.time()) + PASS_MINUTES * 60)


def is_valid_pass(given: str, token: str) -> bool:
    try:
        expires = int(given.partition(".")[0])
    except ValueError:
        return False
    if expires < time.time():
        return False
    return is_same(given, _pass(token, expires))


def _pass(token: str, expires: int) -> str:
    return f"{expires}.{_signature(token, f'link until {expires}')[:32]}"


def _signature(token: str, purpose: str) -> str:
    return hmac.new(token.encode(), purpose.encode(), "sha256").hexdigest()
