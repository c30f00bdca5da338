"""Bounds on what one input may cost. Past one, live traffic still passes and is counted as not audited."""

MB = 1024 * 1024

BODY = 64 * MB
"""A request or reply body, as it travels."""

DECOMPRESSED = 128 * MB
"""The same body once its content coding is removed."""

EVENT = 32 * MB
"""One event of a streamed reply."""

JSON_DEPTH = 200

CAPTURE_ENTRY = 256 * MB
"""One entry or line of a capture file. The file itself is streamed and may be any size."""

PATTERN_SECONDS = 0.25
"""One search with a pattern from the settings."""

DRAIN_SECONDS = 30
"""How long model calls in flight may run on once the proxy is told to stop."""
