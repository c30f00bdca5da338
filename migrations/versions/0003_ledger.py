"""Ledgers and decisions belong to agents. The detectors' memory has a new form, so every turn is worked out again."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("revisions", sa.Column("kind", sa.Text, nullable=False, server_default="anchors"))
    op.add_column("revisions", sa.Column("version", sa.Text, nullable=False, server_default=""))
    op.add_column("revisions", sa.Column("version_before", sa.Text, nullable=False, server_default=""))
    op.add_column("revisions", sa.Column("changes", sa.JSON))
    op.add_column("revisions", sa.Column("steady", sa.JSON))
    op.add_column("agents", sa.Column("host", sa.Text(), nullable=False, server_default=""))
    op.add_column("agents", sa.Column("folder", sa.Text(), nullable=False, server_default=""))
    op.add_column("exchanges", sa.Column("meant", sa.Text()))
    op.add_column("turns", sa.Column("own_agent", sa.Text()))
    op.add_column("turns", sa.Column("via", sa.Text(), nullable=False, server_default=""))
    op.add_column("turns", sa.Column("unseen", sa.Text(), nullable=False, server_default=""))
    op.add_column("sessions", sa.Column("stored", sa.Double(), nullable=False, server_default="0"))
    op.add_column("findings", sa.Column("verdict_pieces", sa.JSON()))
    op.add_column("findings", sa.Column("mend_pieces", sa.JSON()))
    op.add_column("decisions", sa.Column("agent", sa.Text()))
    op.add_column("decisions", sa.Column("shown", sa.Text()))
    op.create_index("decisions_by_agent", "decisions", ["agent"])
    op.add_column("assignments", sa.Column("record", sa.JSON()))
    op.add_column("recomputations", sa.Column("until", sa.Double(), nullable=False, server_default="0"))
    op.add_column("outbox", sa.Column("taken", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_table(
        "ledgers",
        sa.Column("agent", sa.Text(), primary_key=True),
        sa.Column("time", sa.Double(), primary_key=True),
        sa.Column("memory", sa.Text(), nullable=False),
    )
    op.create_table(
        "former_pins",
        sa.Column("agent", sa.Text(), primary_key=True),
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("until", sa.Double(), primary_key=True),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("after", sa.Double(), nullable=False),
    )
    op.add_column("exchanges", sa.Column("followed", sa.Text(), nullable=False, server_default=""))
    op.create_table(
        "positions",
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("head", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
    )
    op.create_index("positions_by_head", "positions", ["head"])
    # Working turns out takes the audit, which a migration must not depend on. This asks for it.
    op.execute("DELETE FROM recomputations")
    op.execute("INSERT INTO recomputations (agent, since) SELECT '', 0 WHERE EXISTS (SELECT 1 FROM exchanges)")
