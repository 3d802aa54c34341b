"""The body of a request to predict, from whatever form the inputs have."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from bnode.client.documents import Document
from bnode.client.errors import ClientError
from bnode.client.file_parts import file_parts
from bnode.data.files import as_paths
from bnode.tasks.prediction import ARRAY_TYPE


@contextmanager
def prediction_body(
    inputs: Any, dataset: str | None, split: str | None, options: Mapping[str, Any] | None
) -> Iterator[Document]:
    """As arguments for httpx."""
    paths = as_paths(inputs)
    check_sources(inputs is not None, dataset, split, stray_options=bool(options and not paths))
    if paths:
        with file_parts(paths) as files:
            yield {"files": files, "data": {"options": json.dumps(dict(options or {}))}}
    elif dataset is not None:
        yield json_body({"dataset": dataset, "split": split})
    elif hasattr(inputs, "items"):  # A data frame's columns, a mapping, or one row.
        yield json_body({"inputs": {str(name): cells for name, cells in inputs.items()}})
    elif hasattr(inputs, "__array__") and (array := np.asarray(inputs)).dtype.kind in "biuf":
        np.save(file := io.BytesIO(), array, allow_pickle=False)
        yield {"content": file.getvalue(), "headers": {"Content-Type": ARRAY_TYPE}}
    else:
        yield json_body({"inputs": inputs})


def check_sources(
    has_inputs: bool, dataset: str | None, split: str | None, *, stray_options: bool
) -> None:
    if has_inputs == (dataset is not None):
        raise ClientError("Give either inputs to predict from, or the name of a data set.")
    if split is not None and dataset is None:
        raise ClientError("A split is a part of a data set: name one, or leave the split out.")
    if stray_options:
        raise ClientError("Options say how to read files: give paths, or leave them out.")


def json_body(document: Document) -> Document:
    # NaN goes through, for the server to say which example holds it.
    body = json.dumps(document, default=_plain, separators=(",", ":"))
    return {"content": body, "headers": {"Content-Type": "application/json"}}


def _plain(value: Any) -> Any:
    """A column of dates, which no model uses, must not stand in the way of the others."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
