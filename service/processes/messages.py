"""The messages between a helper process and its parent: JSON, with NumPy arrays anywhere in it.

A message is one line, followed by the raw bytes of its arrays in order. The line has a random key
and then the JSON, in which each array stands as `{key: [dtype, shape]}`. The key is random so that
no user's document can pass for an array.
"""

import json
import secrets
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_jsonable_python


def send(pipe: IO[bytes], message: object) -> None:
    """Writes a message. Pydantic models, dataclasses and paths in it are sent as their JSON."""
    key, arrays = secrets.token_hex(8), list[NDArray[Any]]()

    def encode_numpy(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
            raise TypeError(f"Only JSON and arrays of numbers can be sent, not {value!r:.60}.")
        arrays.append(value)
        return {key: [value.dtype.str, value.shape]}

    text = json.dumps(message, default=partial(to_jsonable_python, fallback=encode_numpy))
    pipe.write(f"{key} {text}\n".encode())
    for array in arrays:
        pipe.write(array.ravel().view(np.uint8).data)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    """Reads the next message. Raises EOFError if the pipe closes before the message is whole."""
    key, _, text = pipe.readline().decode().partition(" ")
    if not text.endswith("\n"):
        raise EOFError

    def decode(document: dict[str, Any]) -> object:
        if key not in document:
            return document
        dtype, shape = document[key]
        array = np.empty(shape, dtype)
        if pipe.readinto(array.ravel().view(np.uint8)) < array.nbytes:  # type: ignore[attr-defined]
            raise EOFError
        return array

    return json.loads(text, object_hook=decode)
