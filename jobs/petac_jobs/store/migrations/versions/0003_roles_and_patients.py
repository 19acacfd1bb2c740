"""The roles of tokens, what a job is searched by, and the options of an upload."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    """Add the columns. Every existing token could use every route, so it becomes an administrator."""
    op.add_column("tokens", sa.Column("role", sa.Text(), nullable=False, server_default="sender"))
    op.execute("UPDATE tokens SET role = 'administrator' WHERE kind = 'token'")
    for name in ("patient_id", "patient_name", "patient_words", "accession", "study_date"):
        op.add_column("jobs", sa.Column(name, sa.Text()))
    op.add_column("jobs", sa.Column("options", sa.JSON(), nullable=False, server_default="{}"))
    op.drop_index("ix_audit_job_id", "audit")
    op.create_index("audit_by_job", "audit", ["job_id", "at"])
