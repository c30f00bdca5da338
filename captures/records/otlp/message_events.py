"""The older GenAI conventions: a log event for each message of a call, and one for its reply."""

from dataclasses import dataclass, field

from ....core.bodies.digest import short_id
from ...entry import as_bytes
from ..shapes import Json, parsed
from .content import NOT_CAPTURED, Content
from .items import Item

CHOICE = "gen_ai.choice"
ROLES = {f"gen_ai.{role}.message": role for role in ("system", "developer", "user", "assistant", "tool")}
_BEGUN_EARLIER = "The record begins in the middle of this call's events, so its first messages may be missing."


@dataclass
class Gathering:
    """The events of one call, so far."""

    first: Item
    may_lack_start: bool
    messages: dict[str, Json] = field(default_factory=dict)
    """By time, place and content, since a batch may be sent again."""

    def add(self, item: Item, position: int) -> None:
        body = _body(item)
        message = {"role": ROLES[item.name]} | body
        self.messages[short_id(item.started, position, as_bytes(message))] = message

    def content(self, choice: Item) -> Content:
        messages = list(self.messages.values())
        answer = _body(choice).get("message") or {}
        found = Content(request={"messages": messages}, answer={"role": "assistant"} | answer)
        if not any(message.get("content") for message in messages):
            return Content(request={"messages": []}, unseen=NOT_CAPTURED)
        if self.may_lack_start and self.first.name != "gen_ai.system.message":
            found.unseen = _BEGUN_EARLIER
        return found


def _body(item: Item) -> Json:
    body = parsed(item.body)
    return body if isinstance(body, dict) else {}
