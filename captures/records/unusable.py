"""Records that are found unasked but do not hold the prompt, so that `scan` can say what would help."""

from functools import partial

from .base import Place, home

GEMINI_CHATS = Place(
    title="Gemini CLI's chats",
    folder=lambda environment: home(environment, "GEMINI_CLI_HOME") / ".gemini",
    patterns=("tmp/*/chats/session-*.json*",),
    why_unusable="They do not hold the system prompt. Have Gemini CLI send its telemetry to `anchorwatch watch`, with "
    "GEMINI_TELEMETRY_ENABLED=true and GEMINI_TELEMETRY_OTLP_PROTOCOL=http, or start it with `anchorwatch run`.",
)
OPENCODE_DATABASE = Place(
    title="opencode's database",
    folder=partial(home, variable="XDG_DATA_HOME", usual=".local/share"),
    patterns=("opencode/opencode.db",),
    why_unusable="It holds neither the prompt nor the rule files. Start opencode with `anchorwatch run`.",
)
UNUSABLE = (GEMINI_CHATS, OPENCODE_DATABASE)
