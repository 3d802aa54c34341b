"""Where shards and checkpoints are kept: a folder, or an S3 bucket."""

import re
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

from bnode.posterior.stores.local import LocalStore
from bnode.posterior.stores.store import Entry, Store, StoreError

__all__ = ["Entry", "LocalStore", "Store", "StoreError", "open_store"]

S3_URL = re.compile(r"s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])((?:/\w[\w.=-]*)*)/?", re.ASCII)


def open_store(url: str) -> Store:
    """The store at `file:///FOLDER` or `s3://BUCKET/PREFIX`. Opening it reads and writes nothing.

    A bad URL is a StoreError, which never quotes it, since it may hold a password.
    """
    if url.startswith("file:///"):
        return LocalStore(Path(unquote(url.removeprefix("file://"), errors="surrogateescape")))
    if (match := S3_URL.fullmatch(url)) is None:
        raise StoreError(
            "The store's URL must be file:///FOLDER, or s3://BUCKET/PREFIX with letters, digits "
            "and . _ - = in the prefix. An endpoint and credentials go in AWS's usual variables."
        )
    if find_spec("obstore") is None:
        raise StoreError("S3 needs bnode's s3 extra: run pip install '.[s3]' in bnode's folder.")
    from bnode.posterior.stores.s3 import S3Store

    return S3Store(match[1], f"{match[2]}/".removeprefix("/"))
