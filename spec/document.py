"""JSON as a spec is read from it."""

import json
from collections import Counter


def parse_json(text: str | bytes | bytearray) -> object:
    """Raises a ValueError for a repeated key too, where `json.loads` would drop the first value."""
    return json.loads(text, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r:.60} appears twice in one object")
    return dict(pairs)
