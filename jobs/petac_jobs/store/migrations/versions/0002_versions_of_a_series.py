"""The instances of each series, superseding, waiting for the sender, and how many images each archive has."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Add the table and the columns, and fill them in for the jobs that are receiving or delivered."""
    op.create_table(
        "instances",
        sa.Column("job_id", sa.Text(), sa.ForeignKey("jobs.id"), primary_key=True),
        sa.Column("name", sa.Text(), primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("image", "place", "shared", "transfer")),
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("slices", "turn", "burst", "times_sent")),
        sa.Column("doubted", sa.Boolean(), nullable=False),
    )
    for name in ("turns", "bursts", "least_slices"):
        op.add_column("jobs", sa.Column(name, sa.Integer(), nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("arrived_at", sa.Double()))
    op.add_column("jobs", sa.Column("heard_at", sa.Double()))
    op.add_column("jobs", sa.Column("superseded_by", sa.Text()))
    op.create_index("jobs_by_sender_heard", "jobs", ["heard_at"])
    op.add_column("deliveries", sa.Column("arrived", sa.JSON(), nullable=False, server_default="{}"))
    op.execute("UPDATE jobs SET arrived_at = due_at, heard_at = due_at WHERE status = 'receiving'")

    jobs = sa.table("jobs", sa.column("id"), sa.column("report", sa.JSON))
    columns = (
        sa.column("outputs", sa.JSON),
        sa.column("arrived", sa.JSON),
        *map(sa.column, ("id", "job_id", "status")),
    )
    deliveries, connection = sa.table("deliveries", *columns), op.get_bind()
    delivered = sa.select(deliveries.c.id, deliveries.c.outputs, jobs.c.report).where(
        deliveries.c.job_id == jobs.c.id, deliveries.c.status == "delivered"
    )
    for delivery_id, names, report in connection.execute(delivered).all():
        outputs = [output for name, output in report.get("outputs", {}).items() if name in names]
        arrived = {output["series_uid"]: output["files"] for output in outputs}
        connection.execute(sa.update(deliveries).where(deliveries.c.id == delivery_id).values(arrived=arrived))
