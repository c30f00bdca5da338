"""The only code that imports Apprise: a short-lived process that takes one request on standard input.

So Apprise costs no memory between alerts, a service that hangs can be cut off, and its log, which quotes
credentials, goes nowhere.
"""

import logging
import re
import signal
import sys
from logging.handlers import BufferingHandler

import msgspec
from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType, OverflowMode
from apprise.plugins.pagerduty import NotifyPagerDuty, PagerDutyAction

from ..texts.text import clip
from .apprise_client import LONGEST_CALL, Notification, Outcome, Request

_TYPES = {"critical": NotifyType.FAILURE, "resolved": NotifyType.SUCCESS, "notice": NotifyType.INFO}
_READ_SECONDS = 15
_SHORTEST_PARAGRAPH = 20


def answer(request: Request) -> Outcome:
    # With no icons, a reader's client fetches nothing from Apprise's site.
    asset = AppriseAsset(app_id="anchorwatch", app_desc="anchorwatch", image_url_mask="", image_url_logo="")
    service = Apprise.instantiate(request.url, asset=asset)
    if service is None:
        return Outcome("bad_url", "Apprise cannot use the URL")
    if request.notification is None:
        return Outcome("ok", "")
    return _send(service, request.notification)


def _send(service: NotifyBase, notification: Notification) -> Outcome:
    # The outbox retries, and must hear of each failure. The text is cut here, where the cut gets a sign.
    service.retry, service.optional, service.overflow_mode = 0, False, OverflowMode.UPSTREAM
    # Apprise gives up after 4 seconds, and a slow service would then get the alert twice.
    service.socket_read_timeout = max(service.socket_read_timeout, _READ_SECONDS)
    if isinstance(service, NotifyPagerDuty):
        service.action, service.dedup = PagerDutyAction.MAP, notification.incident
    kind = _TYPES.get(notification.tone, NotifyType.WARNING)
    if notification.tone == "resolved" and notification.still_open:
        kind = NotifyType.INFO  # A success would close the incident of those that last.
    title, body = _fitted(service, notification)
    log = BufferingHandler(1000)
    logging.getLogger("apprise").addHandler(log)
    try:
        # Only this entry escapes text for the service. The service's own `notify` passes Telegram's markup on.
        sent = Apprise([service]).notify(body, title, notify_type=kind, body_format=NotifyFormat.TEXT)
    finally:
        logging.getLogger("apprise").removeHandler(log)
    if sent:
        return Outcome("ok", f"taken by {service.service_name}")
    return Outcome("failed", _reason(service, " ".join(record.getMessage() for record in log.buffer)))


def _fitted(service: NotifyBase, notification: Notification) -> tuple[str, str]:
    """The title and the body. The longest paragraphs give way first, so that the command and the link stay."""
    title, paragraphs = notification.title, notification.paragraphs
    # Apprise escapes no title that has a field of its own, and Teams reads Markdown there.
    if service.title_maxlen <= 0 or service.resolve_format(NotifyFormat.TEXT) == NotifyFormat.MARKDOWN:
        title, paragraphs = "", [title, *paragraphs]
    else:
        title = clip(title, service.title_maxlen)
    link = [notification.link] if notification.link else []
    longest = max(map(len, paragraphs))
    while True:
        body = "\n\n".join([clip(paragraph, longest) for paragraph in paragraphs] + link)
        if len(body) <= service.body_maxlen or longest <= _SHORTEST_PARAGRAPH:
            return title, clip(body, service.body_maxlen)
        longest -= 1


def _reason(service: NotifyBase, log: str) -> str:
    """Apprise tells the cause only in its log. Nothing but a number is taken from there."""
    if code := re.search(r"error=(\d{3,5})\b", log):
        return f"{service.service_name} answered {code[1]}"
    return f"{service.service_name} was not reached, or refused the login or the message"


def main() -> None:
    signal.alarm(LONGEST_CALL + 5)  # In case the process that waits for this one has ended.
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=Request)
    sys.stdout.buffer.write(msgspec.json.encode(answer(request)))


if __name__ == "__main__":
    main()
