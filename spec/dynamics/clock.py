"""Times as users write them, and as numbers."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from bnode.spec.dynamics.dataset import TimeUnit
from bnode.spec.section import FieldError

SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Clock:
    unit: TimeUnit | None
    """Dates count these from 1970, in UTC. None if the times are numbers."""

    def read(self, time: float | str, key: str) -> float:
        """Raises a FieldError for `key`."""
        if self.unit is None:
            if isinstance(time, str):
                raise FieldError(key, f"The table's times are numbers, unlike {time!r:.60}.")
            return float(time)
        try:
            moment = datetime.fromisoformat(time if isinstance(time, str) else "")
        except ValueError:
            message = f"The table's times are dates: write {time!r:.60} like '2024-03-31T12:00'."
            raise FieldError(key, message) from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / SECONDS[self.unit]

    def write(self, time: float) -> float | str:
        if self.unit is None:
            return float(time)
        moment = EPOCH + timedelta(milliseconds=round(1000 * time * SECONDS[self.unit]))
        return moment.isoformat().removesuffix("+00:00").removesuffix("T00:00:00")

    def show(self, time: float) -> str:
        return written if isinstance(written := self.write(time), str) else f"{written:.10g}"
