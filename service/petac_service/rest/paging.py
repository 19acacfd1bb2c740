"""Lists come newest first, a page at a time, at a cost that does not grow with the table."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import Query
from sqlalchemy import ColumnElement, select

from petac_jobs.site import Site
from petac_jobs.store.tables import AuditEntry, Job

Limit = Annotated[int, Query(ge=1, le=1000)]
Before = Annotated[int | None, Query(ge=0, lt=2**31, description="The `next` of the page before")]
Identifier = Annotated[str | None, Query(pattern=r"^[ -~]*$")]


def page(
    site: Site,
    table: type[Job] | type[AuditEntry],
    limit: int,
    before: int | None,
    *conditions: ColumnElement[bool],
    **filters: str | None,
) -> tuple[Sequence[Any], int | None]:
    """Return one page of the rows that meet the conditions and filters, and the `before` of the next page, if any."""
    given = {column: value for column, value in filters.items() if value is not None}
    query = select(table).filter_by(**given).where(*conditions)
    if before is not None:
        query = query.where(table.number < before)
    with site.db.read() as session:
        rows: Sequence[Any] = session.scalars(query.order_by(table.number.desc()).limit(limit + 1)).all()
    return rows[:limit], rows[limit - 1].number if rows[limit:] else None
