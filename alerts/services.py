"""Sends a message to one of the services that Apprise knows."""

from ..core.network import apprise_client
from ..core.network.apprise_client import Notification, Request
from ..core.network.client import child_environment
from . import formats
from .answers import Answer
from .message import Message


def send(url: str, message: Message, incident: str, still_open: int, own_port: int) -> Answer:
    defused = formats.telegram_text if url.lower().startswith(("tgram:", "telegram:")) else formats.plain_text
    notification = Notification(
        title=defused(message.title),
        paragraphs=[defused(paragraph) for paragraph in message.paragraphs],
        link=message.link and formats.address(message.link),
        tone=message.tone,
        incident=incident,
        still_open=still_open,
    )
    outcome = apprise_client.ask(Request(url, notification), child_environment(own_port))
    if outcome.status == "bad_url":
        return Answer("failed", outcome.text, gone=True)
    return Answer("delivered" if outcome.status == "ok" else "pending", outcome.text)
