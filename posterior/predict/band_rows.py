"""A forecast's document as a table. The command line uses this, so it imports no NumPy."""

from collections.abc import Mapping
from typing import Any

BAND_FIELDS = ("mean", "median", "lower", "upper")
BANDS = {
    "state": "states",
    "quantity": "quantities",
    "observation": "observations",
    "term": "terms",
}


def band_rows(forecast: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The columns of a table with a row for each time of each band."""
    rows = [
        (time, name, band, *(each[key][place] for key in BAND_FIELDS))
        for band, group in BANDS.items()
        for name, each in forecast[group].items()
        for place, time in enumerate(forecast["times"])
    ]
    titles = "time", "name", "band", *BAND_FIELDS
    return {title: [row[place] for row in rows] for place, title in enumerate(titles)}
