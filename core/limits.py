"""Bounds on what one input may cost. Past one, live traffic still passes and is counted as not audited."""

MB = 1024 * 1024

BODY = 64 * MB
"""A request or reply body, as it travels."""

DECOMPRESSED = 128 * MB
"""The same body once its content coding is removed."""

EVENT = 32 * MB
"""One event of a streamed reply."""

JSON_DEPTH = 200

JSON_VALUES = 1_000_000
"""In one body or event, however small each is. Parsed, a value takes up to a hundred times its bytes."""

FIELDS = 256
"""Top-level fields of a request. Each may cost a pass over the body."""

MESSAGES = 50_000
"""Items in the history of one request."""

CAPTURE_ENTRY = 256 * MB
"""One entry or line of a capture file. The file itself is streamed and may be any size."""

CAPTURE_VALUES = 3_000_000
"""JSON values in one such entry, which may hold a whole WebSocket's messages."""

POSTED = 64 * MB
"""A batch that is posted to an ingest route, both as it travels and decompressed."""

POSTED_SECONDS = 30
"""How long its body may take to arrive."""

OTLP_FIELDS = 1_000_000
"""Fields in one batch of OTLP as protobuf."""

TABLE = 256 * MB
"""A table for `stats` or `coding score`, once unzipped. It is held in memory."""

TABLE_LINES = 2_000_000
"""Lines of such a table, or rows in Parquet. Each takes most of a kilobyte, however short it is."""

TOML_DEPTH = 100

PATTERN_SECONDS = 0.25
"""One search with a pattern from the settings."""

DRAIN_SECONDS = 30
"""How long model calls in flight may run on once the proxy is told to stop."""

PAST_BODY = f"the body is over the limit of {BODY // MB} MB"
PAST_DECOMPRESSED = f"larger than the limit of {DECOMPRESSED // MB} MB once decompressed"
PAST_POSTED = f"it is over the limit of {POSTED // MB} MB, as sent or once decompressed"
PAST_EVENT = f"an event is larger than the limit of {EVENT // MB} MB"
PAST_DEPTH = f"JSON nested deeper than the limit of {JSON_DEPTH}"
PAST_VALUES = f"more JSON values than the limit of {JSON_VALUES:,}"
PAST_ANY = (PAST_BODY, PAST_DECOMPRESSED, PAST_EVENT, PAST_DEPTH, PAST_VALUES)
"""A reason crosses the spool and the store as text, so its wording is what tells a limit from a reply that was cut."""
