"""No table changes. What the detectors remember has a new form, so every turn must be worked out again."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    # That takes the audit, which a migration must not depend on. This asks for it.
    op.execute("DELETE FROM recomputations")
    op.execute("INSERT INTO recomputations (agent, since) SELECT '', 0 WHERE EXISTS (SELECT 1 FROM exchanges)")
