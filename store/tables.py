"""The schema. It uses nothing that SQLite or PostgreSQL lacks."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
)

from .columns import Captured, Lanes

metadata = MetaData()

# The evidence.

pieces = Table(
    "pieces",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("tokens", Integer),
    Column("data", LargeBinary, nullable=False),
)

# Pieces that a sweep is about to delete. See `sweeping`.
sweepings = Table(
    "sweepings",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("sweep", Text, nullable=False),
    sqlite_with_rowid=False,
)

exchanges = Table(
    "exchanges",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("kind", Text, nullable=False),
    Column("method", Captured, nullable=False),
    Column("url", Captured, nullable=False),
    Column("request_headers", LargeBinary, nullable=False),
    Column("request_body", LargeBinary, nullable=False),
    Column("request_size", BigInteger, nullable=False),
    Column("request_problem", Captured),
    Column("redacted", Boolean, nullable=False),
    Column("ended", Double),
    Column("status", Integer),
    Column("response_headers", LargeBinary),
    Column("response_body", LargeBinary),
    Column("response_size", BigInteger),
    Column("response_problem", Captured),
    Column("unparsed", Captured),
    Column("source", Captured),
    Column("entry", Integer),
    Column("node", Text),
    Column("former_session", Text),
    Column("guard", Text),
    Column("guarded_body", LargeBinary),
    Column("agent", Captured, nullable=False, server_default=""),
    Column("client", Text, nullable=False, server_default=""),
    Column("credential", Text, nullable=False, server_default=""),
    # Its place in the order of turns, where lineage or arrival shows that its clock was behind.
    Column("position", Double),
    # The address of what its prompt was meant to hold.
    Column("meant", Text),
    Column("followed", Text, nullable=False, server_default=""),
    Index("exchanges_by_kind", "kind", "time"),
)

positions = Table(
    "positions",
    metadata,
    Column("key", Text, primary_key=True),
    Column("head", Text, nullable=False),
    Column("state", Text, nullable=False),
    Index("positions_by_head", "head"),
)
counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
)

nodes = Table(
    "nodes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("heard", Double, nullable=False),
    Column("pending", Integer, nullable=False),
    Column("dropped", BigInteger, nullable=False),
)

# What the audit derives, and can derive again.

turns = Table(
    "turns",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("session", Text),
    Column("thread", Text),
    Column("number", Integer, nullable=False),
    Column("role", Text, nullable=False),
    Column("purpose", Text, nullable=False),
    Column("parent", Text),
    Column("link", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("harness", Text, nullable=False),
    Column("version", Captured, nullable=False),
    Column("model", Captured, nullable=False),
    Column("session_key", Captured, nullable=False),
    Column("agent", Captured, nullable=False),
    Column("persona", Captured),
    Column("state", Text, nullable=False),
    Column("lanes", Lanes, nullable=False),
    Column("marks", JSON, nullable=False),
    Column("notable", Boolean, nullable=False),
    Column("chars", Integer, nullable=False),
    Column("tokens", Integer, nullable=False),
    Column("estimated", Boolean, nullable=False),
    Column("messages", Integer, nullable=False),
    Column("tools", Integer, nullable=False),
    Column("prompt", Text, nullable=False),
    Column("memory", Text, nullable=False),
    Column("opening", Text, nullable=False),
    Column("summary", Text, nullable=False),
    Column("sketch", LargeBinary, nullable=False),
    Column("said", Captured, nullable=False),
    Column("reply", Captured),
    Column("calls", JSON, nullable=False),
    Column("ended", Double),
    Column("error", Captured),
    Column("signatures", JSON, nullable=False),
    Column("idle", JSON, nullable=False),
    Column("input_tokens", Integer),
    Column("output_tokens", Integer),
    Column("cached_tokens", Integer),
    Column("agent_id", Text),
    Column("named", Captured, nullable=False, server_default=""),
    Column("origin", Text, nullable=False, server_default=""),
    Column("revision", Text),
    Column("incidents", JSON, nullable=False, server_default="[]"),
    Column("agent_memory", Text, nullable=False, server_default=""),
    Column("own_agent", Text),
    Column("via", Captured, nullable=False, server_default=""),
    Column("unseen", Captured, nullable=False, server_default=""),
    Index("turns_by_time", "time"),
    Index("turns_by_agent", "agent_id", "time"),
    Index("turns_by_thread", "thread", "time"),
    Index("turns_by_session", "session", "role", "number"),
    Index("turns_notable", "session", "notable", "number"),
)

links = Table(
    "links",
    metadata,
    Column("key", BigInteger, primary_key=True, autoincrement=False),
    Column("time", Double, primary_key=True),
    Column("turn", Text, primary_key=True),
    Index("links_by_turn", "turn"),
    sqlite_with_rowid=False,
)

sessions = Table(
    "sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("started", Double, nullable=False),
    Column("updated", Double, nullable=False),
    Column("turns", Integer, nullable=False),
    Column("state", Text, nullable=False),
    Column("harness", Text, nullable=False),
    Column("version", Captured, nullable=False),
    Column("model", Captured, nullable=False),
    Column("persona", Captured),
    Column("agent", Captured, nullable=False),
    Column("agent_id", Text),
    # When it entered the store. Of two sessions that turn out to be one, the earlier keeps its id.
    Column("stored", Double, nullable=False, server_default="0"),
    Index("sessions_by_time", "updated", "id"),
    Index("sessions_by_harness", "harness"),
    Index("sessions_by_persona", "persona"),
)

agents = Table(
    "agents",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Captured, nullable=False),
    Column("known_by", Text, nullable=False),
    Column("harness", Text, nullable=False),
    Column("harness_name", Captured, nullable=False),
    Column("host", Captured, nullable=False, server_default=""),
    Column("folder", Captured, nullable=False, server_default=""),
)

# Agents that hand a conversation to one another share its session.
memberships = Table(
    "memberships",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("session", Text, primary_key=True),
    Column("since", Double, nullable=False),
    Index("memberships_by_session", "session"),
)

revisions = Table(
    "revisions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("first_seen", Double, nullable=False),
    Column("turn", Text, nullable=False),
    Column("session", Text, nullable=False),
    Column("cause", Text, nullable=False),
    Column("anchors", JSON, nullable=False),
    Column("prompt", Text, nullable=False),
    Column("kind", Text, nullable=False, server_default="anchors"),
    Column("version", Captured, nullable=False, server_default=""),
    Column("version_before", Captured, nullable=False, server_default=""),
    # Null in a revision from an earlier release whose turn is gone, so that it could not be worked out again.
    Column("changes", JSON),
    Column("steady", JSON),
    Index("revisions_by_agent", "agent", "first_seen"),
    Index("revisions_by_session", "session"),
)

words = Table(
    "words",
    metadata,
    Column("session", Text, primary_key=True),
    Column("word", LargeBinary, primary_key=True),
    Index("words_by_word", "word"),
    sqlite_with_rowid=False,
)

findings = Table(
    "findings",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("severity", Text, nullable=False),
    Column("session", Text),
    Column("turn", Text),
    Column("number", Integer, nullable=False),
    Column("subject", Captured, nullable=False),
    Column("verdict", Captured, nullable=False),
    Column("mend", Captured, nullable=False),
    Column("detail", Captured, nullable=False),
    Column("evidence", JSON, nullable=False),
    Column("persona", Captured),
    Column("harness", Text, nullable=False),
    Column("opened", Double, nullable=False),
    Column("last_seen", Double, nullable=False),
    Column("resolved", Double),
    Column("stale", Boolean, nullable=False),
    Column("agent_id", Text),
    Column("verdict_pieces", JSON),
    Column("mend_pieces", JSON),
    Index("findings_by_time", "opened", "id"),
    Index("findings_by_agent", "agent_id", "opened"),
    Index("findings_by_session", "session", "opened"),
    Index("findings_open", "resolved", "opened"),
    Index("findings_stale", "stale"),
)

# What people did, and what was delivered. A reanalysis leaves these alone.

decisions = Table(
    "decisions",
    metadata,
    Column("finding", Text, primary_key=True),
    Column("action", Text, primary_key=True),
    Column("time", Double, nullable=False),
    Column("after", Double, nullable=False),
    # An acceptance is about an agent and what it sent, so it outlasts the finding that it was made on.
    Column("agent", Text),
    Column("shown", Text),
    Index("decisions_by_agent", "agent"),
)

# What an agent had learnt at a time whose turn has been deleted or pruned.
ledgers = Table(
    "ledgers",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("time", Double, primary_key=True),
    Column("memory", Text, nullable=False),
)

pins = Table(
    "pins",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("text", Captured, nullable=False),
    Column("after", Double, nullable=False),
)

# A pin that was removed still held for the turns of its time.
former_pins = Table(
    "former_pins",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("until", Double, primary_key=True),
    Column("text", Captured, nullable=False),
    Column("after", Double, nullable=False),
)

agent_names = Table(
    "agent_names",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("name", Captured, nullable=False),
)

# What the wire gives to `agent` belongs to `target`: one session of it, or all of them where `session` is empty.
assignments = Table(
    "assignments",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("session", Text, primary_key=True),
    Column("target", Text, nullable=False),
    Column("since", Double, nullable=False),
    # The row of an agent that was merged away, for when that is undone.
    Column("record", JSON(none_as_null=True)),
)

# The agents that are stale. See `staleness`.
recomputations = Table(
    "recomputations",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("since", Double, primary_key=True),
    Column("until", Double, nullable=False, server_default="0"),
)

names = Table(
    "names",
    metadata,
    Column("session", Text, primary_key=True),
    Column("name", Captured, nullable=False),
)

verdicts = Table(
    "verdicts",
    metadata,
    Column("turn", Text, primary_key=True),
    Column("status", Captured, nullable=False),
    Column("time", Double, nullable=False),
    Column("asked", Boolean, nullable=False),
    Column("key", Text),
    Column("model", Text),
    Column("prompt_version", Integer),
    Column("verdict", JSON),
    Index("verdicts_waiting", "status", "time"),
    Index("verdicts_asked", "asked", "time"),
    Index("verdicts_by_key", "key"),
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", Text, primary_key=True),
    Column("finding", Text, nullable=False),
    Column("event", Text, nullable=False),
    Column("webhook", Text, nullable=False),
    Column("payload", JSON, nullable=False),
    Column("created", Double, nullable=False),
    Column("status", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due", Double, nullable=False),
    Column("answer", Captured),
    Column("cause", Text),
    Column("taken", Boolean, nullable=False, server_default=false()),
    Index("outbox_due", "status", "due"),
    Index("outbox_by_finding", "finding"),
    Index("outbox_by_cause", "cause", "status", "due"),
)

receivers = Table(
    "receivers",
    metadata,
    Column("webhook", Text, primary_key=True),
    Column("ready", Double, nullable=False),
    Column("gone", Text),
    Column("ready_set", Double),
)

mutes = Table(
    "mutes",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("session", Text, primary_key=True),
    Column("until", Double, nullable=False),
)

attempts = Table(
    "attempts",
    metadata,
    Column("alert", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("answer", Captured, nullable=False),
)
