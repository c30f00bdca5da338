"""Sends a message to one of the services that Apprise knows."""

from ..core.network import apprise_client
from ..core.network.apprise_client import Notification, Request
from ..core.network.client import child_environment
from . import formats
from .answers import Answer
from .message import Message


def send(url: str, message: Message, incident: str, still_open: int, own_port: int) -> Answer:
    notification = Notification(
        title=formats.plain_text(message.title),
        paragraphs=[formats.plain_text(paragraph) for paragraph in message.paragraphs],
        link=message.link and formats.address(message.link),
        tone=message.tone,
        incident=incident,
        still_open=still_open,
    )
    outcome = apprise_client.ask(Request(url, notification), child_environment(own_port))
    if outcome.status == "bad_url":
        return Answer("failed", outcome.text, gone=True)
    return Answer("delivered" if outcome.status == "ok" else "pending", outcome.text)
