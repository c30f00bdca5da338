"""Text for chat services. It fits their limits, and captured text in it pings nobody and links nowhere."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import Any
from urllib.parse import quote, urlsplit

from ..core.texts.text import printable, squeeze
from .message import Message

_PARAGRAPH = 760  # A message has five at most, and Discord's description takes 4,096.
_COLOURS = {"critical": 0xD92D20, "warning": 0xF79009, "resolved": 0x12B76A, "notice": 0x98A2B3}
_SUPPRESS_NOTIFICATIONS = 1 << 12
_LINKABLE = re.compile(r":(?=//)|(?<=mailto):|(?<=www)\.|\.(?=[a-z]{2,}/)", re.IGNORECASE)
_BARE_LINK = re.compile(r"(?<=\w)\.(?=[^\W\d]{2})|(?<!\S)/(?=\w+(?![\w/]))")


def slack(message: Message) -> dict[str, Any]:
    # Slack has no silent message, so a notice only goes without the large type.
    blocks = [{"type": "section" if message.tone == "notice" else "header", "text": _plain(message.title, 150)}]
    blocks += [{"type": "section", "text": _plain(paragraph, _PARAGRAPH)} for paragraph in message.paragraphs]
    if message.link:
        link = f"<{_slack_escape(address(message.link))}|Open in anchorwatch>"
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": True}})
    # The notification's text cannot be marked as plain, and Slack makes a link of any bare domain in it.
    notification = re.sub(r"\.(?=\w)", ".\u200b", " · ".join([message.title, message.paragraphs[0]]))
    return {
        "text": _fit(notification, 300, _slack_escape),
        "blocks": blocks,
        "mrkdwn": False,
        "parse": "none",
        "unfurl_links": False,
        "unfurl_media": False,
    }


def discord(message: Message) -> dict[str, Any]:
    embed = {
        "description": "\n\n".join(_fit(paragraph, _PARAGRAPH, _discord_escape) for paragraph in message.paragraphs),
        "color": _COLOURS.get(message.tone, _COLOURS["warning"]),
    }
    if message.link and "." in (urlsplit(message.link).hostname or ""):
        embed |= {"title": "Open in anchorwatch", "url": address(message.link)}
    elif message.link:
        # Discord refuses an embed whose URL has a host with no dot, such as localhost.
        embed["description"] = f"{embed['description']}\n\n`{address(message.link)}`"
    # A phone's notification shows the content, so the title goes there.
    content = f"**{_fit(message.title, 250, _discord_escape)}**"
    body: dict[str, Any] = {"content": content, "embeds": [embed], "allowed_mentions": {"parse": []}}
    if message.tone == "notice":
        body["flags"] = _SUPPRESS_NOTIFICATIONS
    return body


CHAT: dict[str, Callable[[Message], dict[str, Any]]] = {"slack": slack, "discord": discord}


def plain_text(text: str) -> str:
    return _fit(text, _PARAGRAPH, str)


def telegram_text(text: str) -> str:
    """Telegram makes a link of a bare domain or a /command. Elsewhere, a file's name stays fit to be copied."""
    return plain_text(_BARE_LINK.sub("\\g<0>\u200b", text))


def _plain(text: str, limit: int) -> dict[str, Any]:
    return {"type": "plain_text", "text": _fit(text, limit, _slack_escape), "emoji": False}


def _slack_escape(text: str) -> str:
    return html.escape(text, quote=False)


def _discord_escape(character: str) -> str:
    return f"\\{character}" if character in "\\*_~`|<>[]#" else character


def address(url: str) -> str:
    return quote(url, safe=":/%[]@?&=#")


def _fit(text: str, limit: int, escape: Callable[[str], str]) -> str:
    """Defuse, escape and clip, never inside an escape. Length is in UTF-16 units, the strictest way to count."""
    defused = _LINKABLE.sub(r"[\g<0>]", printable(squeeze(text))).replace("@", "@\u200b").replace("<", "<\u200b")
    pieces = [escape(character) for character in defused[: limit + 1]]
    ends = list(accumulate(len(piece.encode("utf-16-le")) // 2 for piece in pieces))
    if not ends or ends[-1] <= limit:
        return "".join(pieces)
    return "".join(pieces[: bisect_right(ends, limit - 1)]) + "…"
