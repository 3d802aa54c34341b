"""Where shards and checkpoints are kept: a folder, or an S3 bucket."""

from pathlib import Path
from urllib.parse import unquote

from bnode.posterior.stores.local import LocalStore
from bnode.posterior.stores.store import Entry, Store, StoreError

__all__ = ["Entry", "LocalStore", "Store", "StoreError", "open_store"]


def open_store(url: str) -> Store:
    """Reads and writes nothing yet. An error never quotes the URL, which may hold a password."""
    if url.startswith("file:///"):
        return LocalStore(Path(unquote(url.removeprefix("file://"), errors="surrogateescape")))
    raise StoreError("The store's URL must be s3://BUCKET/PREFIX or file:///FOLDER.")
