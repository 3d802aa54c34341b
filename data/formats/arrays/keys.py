"""Which of a file's arrays are the inputs and the labels of which split."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from bnode.data.arrays import DataError
from bnode.data.files import Reading, quoted
from bnode.data.formats.split_names import SPLITS, Role, role_of, split_of
from bnode.spec.dataset import Shape

# Large, since with the examples last a block costs one read for each value of an example.
BLOCK_BYTES = 16 << 20


class Array(Protocol):
    """An array in a file, which is read a range of one axis at a time."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def read(self, axis: int, start: int, stop: int) -> NDArray[Any]: ...


class Named(NamedTuple):
    key: str
    array: Array

    def __str__(self) -> str:
        return f"{self.key!r} {list(self.array.shape)}"

    def blocks(self, axis: int) -> Iterator[tuple[int, NDArray[Any]]]:
        """Runs of examples, with `axis` first, and the index at which each starts."""
        shape = self.array.shape
        # An example counts for no less than it takes as float32.
        example_bytes = max(4, self.array.dtype.itemsize) * math.prod(shape) // shape[axis]
        rows = max(1, BLOCK_BYTES // example_bytes)
        for start in range(0, shape[axis], rows):
            try:
                block = self.array.read(axis, start, min(start + rows, shape[axis]))
            except (OSError, UnicodeError) as error:
                raise DataError(
                    f"Cannot read {self.key!r} from example {start} on ({error}): save it again, "
                    "uncompressed or with gzip."
                ) from None
            yield start, np.moveaxis(block, axis, 0)


class Pair(NamedTuple):
    inputs: Named
    labels: Named


def find_pairs(arrays: Mapping[str, Array], reading: Reading) -> dict[str, Pair]:
    """The inputs and labels of each split, with `train` first."""
    keys = _choose_keys(arrays, reading)
    pairs = {}
    for split in SPLITS:
        inputs, labels = keys.get((split, "inputs")), keys.get((split, "labels"))
        if inputs and labels:
            pairs[split] = Pair(Named(inputs, arrays[inputs]), Named(labels, arrays[labels]))
        elif split == "train" or labels or (inputs and split != "test"):
            option = _option(split, "labels" if inputs else "inputs")
            raise DataError(
                f"No array has a usual name for the {option.replace('_', ' ')}: give its key as "
                f"the option `{option}`. There are: {inventory(arrays)}."
            )
    used = [named.key for pair in pairs.values() for named in pair]
    if unused := [key for key in arrays if key not in used]:
        reading.guess(f"Arrays that are not used: {quoted(unused)}.")
    for named in (named for pair in pairs.values() for named in pair):
        if not named.array.shape or 0 in named.array.shape:
            raise DataError(f"{named} holds no examples: fill it, or remove it.")
        reading.check_room(math.prod(named.array.shape) * named.array.dtype.itemsize, str(named))
    return pairs


def _choose_keys(arrays: Mapping[str, Array], reading: Reading) -> dict[tuple[str, Role], str]:
    slots: list[tuple[str, Role]] = [(s, role) for s in SPLITS for role in ("inputs", "labels")]
    given = {slot: key for slot in slots if (key := getattr(reading.options, _option(*slot)))}
    given = {slot: key.lstrip("/") for slot, key in given.items()}
    for slot, key in given.items():
        if key not in arrays:
            raise DataError(
                f"The option `{_option(*slot)}` names {key!r:.60}, which is not there: choose "
                f"from {inventory(arrays)}."
            )
    free = {key: (split_of(key), role_of(key)) for key in arrays if key not in given.values()}
    if len(arrays) == len(free) == 2:  # Whatever their names, these are the training split.
        free = {key: ("train", role) for key, role in _roles_of_two(arrays).items()}
    guessed = {}
    for split, role in (slot for slot in slots if slot not in given):
        found = [key for key, meaning in free.items() if meaning == (split, role)]
        if split == "train" and not found:
            found = [key for key, meaning in free.items() if meaning == (None, role)]
        if len(found) > 1:
            raise DataError(
                f"Each of {quoted(found)} could be the {split} {role}: name one with the option "
                f"`{_option(split, role)}`."
            )
        if found:
            guessed[split, role] = found[0]
    if guessed:
        taken = ", ".join(f"{_option(*slot)}={key}" for slot, key in guessed.items())
        reading.guess(f"The arrays' roles are taken to be: {taken}. These options change them.")
    return given | guessed


def _roles_of_two(arrays: Mapping[str, Array]) -> dict[str, Role]:
    """The roles of two arrays, by their names, or else with the larger as the inputs."""
    rank = {"inputs": 0, None: 1, "labels": 2}
    inputs, labels = sorted(arrays, key=lambda k: (rank[role_of(k)], -math.prod(arrays[k].shape)))
    return {inputs: role_of(inputs) or "inputs", labels: role_of(labels) or "labels"}


def _option(split: str, role: Role) -> str:
    return role if split == "train" else f"{split}_{role}"


def inventory(arrays: Mapping[str, Array]) -> str:
    """The keys and shapes of the arrays, for a message."""
    listed = [str(Named(key, array)) for key, array in arrays.items()]
    return ", ".join(listed[:30]) + (", ..." if len(listed) > 30 else "") or "none"
