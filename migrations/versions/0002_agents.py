"""Agents, with their revisions and pins, and where each call came from."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _add_columns()
    _create_tables()
    # Telling whose the stored turns are takes the audit, which a migration must not depend on. This asks for it.
    op.execute("INSERT INTO recomputations (agent, since) SELECT '', 0 WHERE EXISTS (SELECT 1 FROM turns)")


def _add_columns() -> None:
    for table, names in {
        "exchanges": ("agent", "client", "credential"),
        "turns": ("named", "origin", "agent_memory"),
    }.items():
        for name in names:
            op.add_column(table, sa.Column(name, sa.Text(), nullable=False, server_default=""))
    for table in ("turns", "sessions", "findings"):
        op.add_column(table, sa.Column("agent_id", sa.Text()))
    op.add_column("exchanges", sa.Column("position", sa.Double()))
    op.add_column("receivers", sa.Column("ready_set", sa.Double()))
    op.add_column("turns", sa.Column("revision", sa.Text()))
    op.add_column("turns", sa.Column("incidents", sa.JSON(), nullable=False, server_default="[]"))
    op.create_index("turns_by_agent", "turns", ["agent_id", "time"])
    op.create_index("findings_by_agent", "findings", ["agent_id", "opened"])


def _create_tables() -> None:
    op.create_table(
        "sweepings",
        sa.Column("digest", sa.LargeBinary(), primary_key=True),
        sa.Column("sweep", sa.Text(), nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "agents",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("known_by", sa.Text(), nullable=False),
        sa.Column("harness", sa.Text(), nullable=False),
        sa.Column("harness_name", sa.Text(), nullable=False),
    )
    op.create_table(
        "memberships",
        sa.Column("agent", sa.Text(), primary_key=True),
        sa.Column("session", sa.Text(), primary_key=True),
        sa.Column("since", sa.Double(), nullable=False),
    )
    op.create_index("memberships_by_session", "memberships", ["session"])
    op.create_table(
        "revisions",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("first_seen", sa.Double(), nullable=False),
        sa.Column("turn", sa.Text(), nullable=False),
        sa.Column("session", sa.Text(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("anchors", sa.JSON(), nullable=False),
        sa.Column("prompt", sa.Text(), nullable=False),
    )
    op.create_index("revisions_by_agent", "revisions", ["agent", "first_seen"])
    op.create_index("revisions_by_session", "revisions", ["session"])
    op.create_table(
        "pins",
        sa.Column("agent", sa.Text(), primary_key=True),
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("after", sa.Double(), nullable=False),
    )
    op.create_table(
        "agent_names",
        sa.Column("agent", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False),
    )
    op.create_table(
        "assignments",
        sa.Column("agent", sa.Text(), primary_key=True),
        sa.Column("session", sa.Text(), primary_key=True),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
    )
    op.create_table(
        "recomputations",
        sa.Column("agent", sa.Text(), primary_key=True),
        sa.Column("since", sa.Double(), primary_key=True),
    )
