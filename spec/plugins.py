"""Classes that installed packages offer through entry points: custom layers and kinds of job."""

import inspect
import sys
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

from bnode.spec.section import FieldError


def offered(group: str) -> metadata.EntryPoints:
    """The entry points in `group`. They are searched for again only after an installation."""
    folders = filter(Path.exists, map(Path, sys.path))
    return _search(group, tuple((folder, folder.stat().st_mtime_ns) for folder in folders))


def load_subclass(entry: metadata.EntryPoint, base: type, key: str, expected: str) -> type[Any]:
    """Imports the class that `entry` names, which must be a concrete subclass of `base`.

    Raises a FieldError at the spec's `key`, which says that the class must be `expected`.
    """
    try:
        loaded = entry.load()
    except Exception as error:
        message = f"{entry.value} could not be imported ({error!r}): repair its package."
        raise FieldError(key, message) from error
    if not (isinstance(loaded, type) and issubclass(loaded, base)) or inspect.isabstract(loaded):
        raise FieldError(key, f"{entry.value} must be {expected}.")
    return loaded


@lru_cache(maxsize=8)
def _search(group: str, _state_of_path: object) -> metadata.EntryPoints:
    return metadata.entry_points(group=group)
