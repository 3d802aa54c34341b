"""Jobs as they are listed and shown, which is most of what a server is asked for.

A job's report is ten times the size of the rest, and parsing and writing out its spec would take
longer than all else. So the report is not read, and the spec stays the JSON text that is stored.
"""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import CursorResult, Text, bindparam, cast, select
from sqlalchemy.orm import Session

from bnode.service.database.tables import Job, State

Listed = dict[str, Any]


class Listing:
    """Its rows have the columns that were named, `number`, `checkpoint_step` and `spec_json`."""

    def __init__(self, names: Iterable[str]) -> None:
        columns = Job.__table__.c
        self._all = select(
            *(columns[name] for name in {"number", *names} if name in columns),
            columns.checkpoint["step"].as_integer().label("checkpoint_step"),
            cast(columns.spec, Text).label("spec_json"),
        )
        self._one = self._all.where(Job.id == bindparam("id"))

    def find(self, session: Session, job_id: str) -> Listed | None:
        found = _as_listed(session.connection().execute(self._one, {"id": job_id}))
        return found[0] if found else None

    def newest(
        self,
        session: Session,
        state: State | None,
        before: int | None,
        limit: int,
        search: str = "",
    ) -> list[Listed]:
        query = self._all.order_by(Job.number.desc()).limit(limit)
        if state is not None:
            query = query.where(Job.state == state)
        for word in search.split():
            in_name = Job.name.icontains(word, autoescape=True)
            query = query.where(in_name | Job.id.istartswith(word, autoescape=True))
        if before is not None:
            query = query.where(Job.number < before)
        return _as_listed(session.connection().execute(query))


def _as_listed(result: CursorResult[Any]) -> list[Listed]:
    names = list(result.keys())
    return [dict(zip(names, row, strict=True)) for row in result.all()]
