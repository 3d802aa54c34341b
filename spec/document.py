"""A spec as plain JSON values: parsing it, merging two, and how large one may be.

Each limit is far above real use, and is checked before the work that it bounds.
"""

import json
from collections import Counter
from typing import Any

from bnode.spec.section import Mistake, SpecError

Document = dict[str, Any]

MAX_DOCUMENT_BYTES = 1 << 20
# Room to name each of a table's 100,000 columns. A wrong value takes over a kilobyte to explain.
MAX_DOCUMENT_VALUES = 120_000
MAX_DEPTH = 40


def parse_json(text: str | bytes | bytearray) -> object:
    """Parses JSON. A repeated key raises a ValueError, where `json.loads` would drop a value."""
    return json.loads(text, object_pairs_hook=_without_repeats)


def merge(defaults: Any, overrides: Any) -> Any:
    """Merges mappings key by key. A mapping of another `type` replaces the default whole."""
    if not (isinstance(defaults, dict) and isinstance(overrides, dict)):
        return overrides
    if "type" in defaults and overrides.get("type", defaults["type"]) != defaults["type"]:
        return overrides
    return defaults | {key: merge(defaults.get(key), value) for key, value in overrides.items()}


def check_depth(node: object, allowed: int = MAX_DEPTH) -> None:
    """Raises a SpecError for a document so deeply nested that walking it could overflow."""
    if isinstance(node, dict | list):
        if not allowed:
            message = f"It is nested more than {MAX_DEPTH} deep: nest fewer blocks."
            raise SpecError(Mistake("", message))
        for child in node.values() if isinstance(node, dict) else node:
            check_depth(child, allowed - 1)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r:.60} appears twice in one object")
    return dict(pairs)
