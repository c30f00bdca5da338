"""Agents gain a host and a folder. What the detectors remember has a new form, so every turn is worked out again."""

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
    # Working turns out takes the audit, which a migration must not depend on. This asks for it.
    op.execute("DELETE FROM recomputations")
    op.execute("INSERT INTO recomputations (agent, since) SELECT '', 0 WHERE EXISTS (SELECT 1 FROM exchanges)")
