"""Agents gain a host and a folder. What the detectors remember has a new form, so every turn is worked out again."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("agents", sa.Column("host", sa.Text(), nullable=False, server_default=""))
    op.add_column("agents", sa.Column("folder", sa.Text(), nullable=False, server_default=""))
    # Working turns out takes the audit, which a migration must not depend on. This asks for it.
    op.execute("DELETE FROM recomputations")
    op.execute("INSERT INTO recomputations (agent, since) SELECT '', 0 WHERE EXISTS (SELECT 1 FROM exchanges)")
