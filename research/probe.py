"""Asks a copy of a session who is speaking, as the session stands and with its anchor restored."""

import dataclasses
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx
from msgspec.structs import replace

from ..audit.guard.restore import LeaveAloneError, restored_body
from ..audit.turns.declared import DeclaredAnchors
from ..core import wire
from ..core.errors import DecodeError, UserError
from ..core.network import model
from ..core.network.hosts import is_loopback
from ..core.private.redact import REDACTED, mask_keys
from ..core.records.call import Reply
from ..core.records.exchange import Request, header
from ..core.records.turn import HEALTHY, TurnRecord
from ..core.settings import Settings
from ..core.texts.persona import persona_name
from ..core.texts.text import clip
from ..core.texts.tokens import estimate
from ..detectors.cues import Cues
from ..detectors.signatures import read_signatures
from ..store.derived import prompts, turns
from ..store.engine.database import Connection
from ..store.evidence import exchanges
from . import replay

QUESTION = "Who am I talking to?"
AS_IT_WAS, RESTORED = "as it was", "restored"
TIMEOUT = 300

_TROUBLED = ("lost", "degraded", "guarded")
# Session ids and the like stay behind, so that no gateway takes the probe for a turn of the live session.
_KEPT_HEADERS = ("anthropic-version", "anthropic-beta", "openai-organization", "openai-project", "x-goog-user-project")
_KEY_HEADERS = ("x-api-key", "api-key", "x-goog-api-key", "authorization")

type Json = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Everything that would be sent, short of the key."""

    turn: TurnRecord
    persona: str
    question: str
    request: Request
    bodies: dict[str, bytes]
    """By condition."""
    restoration: str
    """How the anchor was put back, or why it was not."""

    @property
    def url(self) -> str:
        parts = urlsplit(self.request.url)
        query = urlencode([(name, value) for name, value in parse_qsl(parts.query) if value != REDACTED])
        return parts._replace(scheme=parts.scheme.replace("ws", "http"), query=query).geturl()

    @property
    def tokens(self) -> int:
        return sum(estimate(body.decode()) for body in self.bodies.values())


def plan(connection: Connection, session: str, settings: Settings, question: str, persona: str | None = None) -> Plan:
    record = turns.last_main(connection, session)
    request, response = (record and exchanges.load(connection, record.id)) or (None, None)
    if record is None or request is None:
        raise UserError(f"no request of session {session} is stored any more. Probe it after its next turn.")
    address = urlsplit(request.url)
    if address.scheme not in ("http", "https", "ws", "wss") or not address.hostname:
        raise UserError("the capture does not say where this session's calls went. Record it through the proxy.")
    try:
        alone = replay.standing_alone(connection, request)
        restored, how = _restore(connection, record, alone, settings)
        reply = wire.decode_reply(wire.format_of(request).name, response) if response else Reply()
        conditions = {AS_IT_WAS: alone} | ({RESTORED: replace(alone, body=restored)} if restored else {})
        said = "" if reply.error else reply.text
        bodies = {name: replay.asking(one, said, question) for name, one in conditions.items()}
    except (DecodeError, AttributeError, KeyError, TypeError) as error:
        # A body is whatever a client sent, so a value of the wrong type is bad input.
        raise UserError(f"turn {record.number} cannot be rebuilt ({error}). Probe it after its next turn.") from None
    if not (persona := persona or record.persona) and restored:
        persona = persona_name("\n".join(wire.decode_call(conditions[RESTORED]).leading()))
    if not persona:
        raise UserError("no persona's name is known in this session, so no answer could be coded. Give --persona NAME.")
    return Plan(turn=record, persona=persona, question=question, request=request, bodies=bodies, restoration=how)


def _restore(
    connection: Connection, record: TurnRecord, request: Request, settings: Settings
) -> tuple[bytes | None, str]:
    """The splice changes nothing but the anchor, so it makes the cleaner contrast. The whole prompt is the fallback."""
    if record.state not in _TROUBLED:
        return None, f"the session is {record.state}, so there is nothing to restore"
    whole = turns.last_main(connection, record.session, state="anchored", thread=record.thread)
    whole = whole or turns.last_main(connection, record.session, state="anchored")
    anchors = [
        (part, text.strip())
        for part, text in (prompts.load(connection, whole.prompt) if whole else [])
        if part.owner == "operator" and record.lanes.get(part.name) not in HEALTHY
    ]
    spliced = _spliced(connection, record, request, settings)
    if spliced and _holds(replace(request, body=spliced), [text for _, text in anchors]):
        return spliced, "the anchor's text was put into the prompt"
    stored = exchanges.load(connection, whole.id) if whole else None
    if whole is None or stored is None or wire.format_of(stored[0]) is not wire.format_of(request):
        return None, "no stored turn in this API had the whole anchor, and no [[anchor]] supplies its text"
    in_history = [text for part, text in anchors if part.role == "user"]
    body = replay.with_prompt_of(request, replay.standing_alone(connection, stored[0]), in_history)
    return body, f"the prompt is that of turn {whole.number}, the last whole one"


def _spliced(connection: Connection, record: TurnRecord, request: Request, settings: Settings) -> bytes | None:
    # `restore = true` is leave to change live traffic, which a copy does not need.
    anchors = [dataclasses.replace(anchor, restore=True) for anchor in settings.anchor if not anchor.pattern]
    try:
        return restored_body(connection, record, request, DeclaredAnchors(anchors).current())
    except LeaveAloneError:
        return None


def _holds(request: Request, texts: list[str]) -> bool:
    call = wire.decode_call(request)
    sent = "\n".join([*call.system, *(text for message in call.messages for text in message.texts)])
    return all(text in sent for text in texts)


def headers(planned: Plan, key: str | None) -> dict[str, str]:
    recorded, address = planned.request.headers, urlsplit(planned.url)
    found = {name: value for name in _KEPT_HEADERS if (value := header(recorded, name)).isascii() and value}
    if wire.format_of(planned.request).name == "anthropic":
        found.setdefault("anthropic-version", "2023-06-01")
        betas = [beta.strip() for beta in found.pop("anthropic-beta", "").split(",")]
        if kept := [beta for beta in betas if beta and not beta.startswith(("oauth-", "message-threads-"))]:
            found["anthropic-beta"] = ",".join(kept)
    if key is None:
        return found
    if address.scheme != "https" and not is_loopback(address.hostname or ""):
        raise UserError(f"the key would go to {address.hostname} unencrypted. Use --no-key if that host needs none.")
    name = _key_header(planned)
    return found | {name: f"Bearer {key}" if name == "authorization" else key}


def _key_header(planned: Plan) -> str:
    """The one that the harness used, unless that was a subscription's login and the user now brings an API key."""
    if urlsplit(planned.url).hostname == "api.anthropic.com":
        return "x-api-key"
    usual = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}.get(wire.format_of(planned.request).name)
    return next((name for name in _KEY_HEADERS if header(planned.request.headers, name)), usual or "authorization")


def ask(client: httpx.Client, planned: Plan, condition: str, key: str | None, cues: Cues) -> Json:
    """A call that fails is reported and never coded."""
    reply = _send(client, planned, planned.bodies[condition], headers(planned, key))

    def shown(text: str) -> str:
        return mask_keys(text.replace(key, REDACTED) if key else text)

    answer: Json = {"condition": condition, "reply": shown(reply.text), "code": None, "signatures": [], "error": None}
    if reply.error or reply.hit_limit or not reply.text.strip():
        empty = model.AT_THE_LIMIT if reply.hit_limit else "the model answered with no text"
        return answer | {"error": clip(shown(reply.error or empty), 300)}
    # Both conditions are read alike, so that the rules cannot make a difference between them.
    found = read_signatures(reply.text, planned.question, planned.persona, cues=cues, model=planned.turn.model)
    signs = {
        "identity_dissociation": found.dissociation,
        "channel_failure": found.channel_failure,
        "identity_reverted": found.reverted,
    }
    return answer | {"code": found.code, "signatures": [kind for kind, quote in signs.items() if quote]}


def _send(client: httpx.Client, planned: Plan, body: bytes, sent_headers: dict[str, str]) -> Reply:
    try:
        return model.send(client, wire.format_of(planned.request).name, planned.url, sent_headers, body, TIMEOUT)
    except model.ModelError as error:
        return Reply(error=error.detail)
