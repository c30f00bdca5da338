"""Takes the credentials out of an exchange before it is stored, or out of one that an earlier release stored."""

from msgspec.structs import replace

from ...core.private import redact
from ...core.records.exchange import Request, Response
from ...store.engine.database import Connection
from ...store.evidence import exchanges, interventions, pieces
from ...store.upkeep import deletion


def scrubbed_request(request: Request) -> Request:
    body = redact.scrub_body(request.body) if request.body else b""
    return replace(request, url=redact.scrub_url(request.url), headers=redact.scrub_headers(request.headers), body=body)


def scrubbed_reply(response: Response, *, request_had_credentials: bool) -> Response:
    is_error, body = (response.status or 0) >= 400, response.body
    if is_error or request_had_credentials:
        body = redact.scrub_reply(body, is_error=is_error)
    return replace(response, headers=redact.scrub_headers(response.headers), body=body)


def scrub_store(connection: Connection) -> int:
    """Returns how many exchanges still held a credential. Compact the store afterwards."""
    count, recent = 0, pieces.Recent()
    for exchange in exchanges.all_ids(connection):
        stored = exchanges.load(connection, exchange, recent)
        assert stored is not None
        request = scrubbed_request(stored[0])
        had_some = request.body != stored[0].body or exchanges.is_redacted(connection, exchange)
        response = stored[1] and scrubbed_reply(stored[1], request_had_credentials=had_some)
        if (request, response) == stored:
            continue
        count += 1
        exchanges.rewrite(connection, request, response)
        if guarded := interventions.body(connection, exchange):
            interventions.replace_body(connection, exchange, redact.scrub_body(guarded))
    if count:
        deletion.sweep(connection)
    return count
