"""Counts what a JSON text holds, without parsing it.

Parsed, JSON takes up to thirty times its bytes, so a limit on bytes alone does not bound memory.
The counts take one pass over the text's punctuation, a piece at a time.
"""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PIECE_BYTES = 1 << 20
# Each level of nesting costs a pass over a piece, so those below this one are counted as one.
DEEPEST_LEVEL = 32
OPEN, CLOSE, COMMA, QUOTE = b'[],"'
_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b'{}[],"'))


@dataclass
class JsonSize:
    """An empty list or object counts as if it had one member."""

    values: int = 0
    """The members of all lists and objects."""
    longest: int = 0
    """The members of the longest list or object."""
    compounds: int = 0
    """The lists, objects, texts and keys, each of which takes several times a number's memory."""


def measure_json(text: bytes) -> JsonSize:
    """The counts of a text that is not JSON hold for as much of it as a parser would read."""
    size, depth = JsonSize(), 0
    unfinished: Counter[int] = Counter()  # By level, the members so far of the last list there.
    for marks in _punctuation(text):
        size.compounds += int(np.count_nonzero((marks == OPEN) | (marks == QUOTE)))
        steps = (marks == OPEN).view(np.int8) - (marks == CLOSE).view(np.int8)
        levels = depth + np.cumsum(steps, dtype=np.int32)
        depth += int(steps.sum())
        # Every member follows either an opening bracket or a comma.
        is_member = (marks == OPEN) | (marks == COMMA)
        marks, levels = marks[is_member], levels[is_member].clip(0, DEEPEST_LEVEL)
        size.values += len(marks)
        for level in np.flatnonzero(np.bincount(levels)).tolist():
            own = marks[levels == level]
            starts = np.flatnonzero(own == OPEN)
            lengths = np.diff(starts, prepend=-unfinished[level], append=len(own))
            size.longest = max(size.longest, int(lengths.max()))
            unfinished[level] = int(lengths[-1])
    return size


def _punctuation(text: bytes) -> Iterator[NDArray[np.uint8]]:
    """The brackets and commas outside strings, and one quote for each string."""
    if not (encoding := json.detect_encoding(text)).startswith("utf-8"):
        text = text.decode(encoding, "replace").encode()
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    in_string = False
    for start in range(0, len(unescaped), PIECE_BYTES):
        piece = unescaped[start : start + PIECE_BYTES]
        marks = np.frombuffer(piece.translate(_BRACES_AS_BRACKETS, _NOT_PUNCTUATION), np.uint8)
        if len(marks):
            inside = np.logical_xor.accumulate(marks == QUOTE) ^ in_string
            in_string = bool(inside[-1])
            yield marks[~inside]
