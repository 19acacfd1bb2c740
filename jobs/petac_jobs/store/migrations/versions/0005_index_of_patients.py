"""An index that holds all that a search by patient reads."""

from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    """Add the index."""
    op.create_index(
        "jobs_by_patient", "jobs", ["erased", "number", "patient_words", "patient_id", "accession", "study_date"]
    )
