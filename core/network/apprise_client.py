"""Asks Apprise, in a process of its own, to check a URL or to send to it."""

import os
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from typing import Literal

import msgspec

from ..errors import UserError
from ..settings import Webhook

LONGEST_CALL = 40
"""Seconds: less than an alert's lease."""


class Notification(msgspec.Struct):
    """All of its text is plain."""

    title: str
    paragraphs: list[str]
    link: str | None
    tone: str
    incident: str
    """The same for an opening and its resolution."""
    still_open: int


class Request(msgspec.Struct):
    url: str
    notification: Notification | None = None


class Outcome(msgspec.Struct):
    status: Literal["ok", "failed", "bad_url"]
    text: str
    """Holds no part of the URL."""


def ask(request: Request, environment: dict[str, str]) -> Outcome:
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-W", "ignore", "-m", f"{__package__}.apprise_process"],
            input=msgspec.json.encode(request),  # Other accounts can read a command line.
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            timeout=LONGEST_CALL,
            check=True,
        )
        return msgspec.json.decode(done.stdout, type=Outcome)
    except subprocess.TimeoutExpired:
        return Outcome("failed", f"no answer in {LONGEST_CALL} seconds")
    except (OSError, subprocess.CalledProcessError, msgspec.DecodeError) as error:
        return Outcome("failed", f"Apprise could not be run ({type(error).__name__})")


def check_urls(webhooks: Sequence[Webhook]) -> None:
    """It takes half a second for each, so it is done where alerts will be sent and not whenever settings are read."""
    for number, webhook in enumerate(webhooks, 1):
        if webhook.format == "apprise" and _is_bad(webhook.url):
            raise UserError(
                f"setting webhook[{number}].url: Apprise knows no service {webhook.scheme}://, or a part of the URL is "
                "missing or wrong. docs/alerts.md gives the form for each service."
            )


@cache
def _is_bad(url: str) -> bool:
    return ask(Request(url), dict(os.environ)).status == "bad_url"
