"""The exams that a rule with `validate` has scored, or is yet to score."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    """Add the table."""
    op.create_table(
        "scorings",
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("job_id", sa.Text(), sa.ForeignKey("jobs.id"), unique=True),
        *(sa.Column(name, sa.Text(), index=True) for name in ("study_uid", "setup_id")),
        *(sa.Column(name, sa.Text()) for name in ("lease", "setup", "content", "score", "detail")),
        sa.Column("due_at", sa.Double(), index=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("scored_at", sa.Double()),
        sa.Column("alignment", sa.JSON(), nullable=False),
    )
