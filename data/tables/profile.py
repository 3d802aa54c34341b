"""What one pass over a column shows, in memory that does not grow with its length."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from bnode.data.tables.notations import CURRENCY, MISSING, NOTATIONS, Notation, is_value
from bnode.data.uploads.options import Options

# A zero in front, or more digits than a float holds, marks a code rather than a quantity.
CODE = re.compile(r"0\d+|\d{16,}")
# Such as "5.1 cm" or "<0.5": not a number, yet hardly a name.
QUANTITY = re.compile(r"[<>≤≥~]\s*-?\d+[.,]\d+|-?\d+[.,]\d+\s*[^\d\s.,-]\D{0,8}")
# How many cells say whether a column that fits no notation is mostly values.
POLLED_CELLS = 1000


class Cell(NamedTuple):
    text: str
    place: str

    def __str__(self) -> str:
        return f"{self.text!r:.60} in {self.place}"


class Block(NamedTuple):
    """A run of one column's cells."""

    sheet: str
    numbers: Sequence[int]
    cells: Sequence[str]

    def first(self, text: str) -> Cell:
        return Cell(text, f"row {self.numbers[self.cells.index(text)]} of {self.sheet}")


class Profile:
    def __init__(self, options: Options) -> None:
        self._declared_missing = {"", *options.missing}
        settings = {"number": options.decimal, "date": options.dates}
        self.candidates = [n for n in NOTATIONS if settings.get(n.type) in (None, n.setting)]
        """The notations that fit every cell so far."""
        self.misfits: dict[Notation, Cell] = {}
        """The first cell that each of the others did not fit."""
        self.ambiguous: Cell | None = None
        """The first cell that two notations read differently."""
        self.examples: dict[str, Cell] = {}
        """The first `blank`, `missing` (blank or spelt out), `code`, `unit` and `fraction`."""
        self.cells = self.blanks = self.missing = 0
        self.polled_values = self.polled_texts = 0

    def add(self, block: Block) -> None:
        counts = Counter(block.cells)
        for text in [t for t in counts if t in self._declared_missing or t.lower() in MISSING]:
            if text in self._declared_missing:
                self.blanks += counts[text]
                self._note("blank", block, text)
            self.missing += counts.pop(text)
            self._note("missing", block, text)
        self.cells += len(block.cells)
        self._poll(counts)
        self._try_notations(block, list(counts))

    def _note(self, kind: str, block: Block, text: str | None) -> None:
        if text is not None and kind not in self.examples:
            self.examples[kind] = block.first(text)

    def _poll(self, counts: Counter[str]) -> None:
        for text, count in counts.items():
            if self.polled_values + self.polled_texts >= POLLED_CELLS:
                return
            if is_value(text) or QUANTITY.fullmatch(text):
                self.polled_values += count
            else:
                self.polled_texts += count

    def _try_notations(self, block: Block, texts: list[str]) -> None:
        readings = []
        for notation in list(self.candidates):
            try:
                readings.append(notation.parse_all(texts))
            except ValueError:
                self.candidates.remove(notation)
                misfit = next(text for text in texts if notation.read(text) is None)
                self.misfits[notation] = block.first(misfit)
        if len(readings) == 2 and not self.ambiguous and readings[0] != readings[1]:
            differing = (t for t, a, b in zip(texts, *readings, strict=True) if a != b)
            self.ambiguous = block.first(next(differing))
        if any(notation.type == "number" for notation in self.candidates):
            self._note("code", block, next(filter(CODE.fullmatch, texts), None))
            if "%" in (joined := "".join(texts)) or CURRENCY.search(joined):
                marked = (text for text in texts if "%" in text or CURRENCY.search(text))
                self._note("unit", block, next(marked))
            if "." in joined or "," in joined:
                self._note("fraction", block, next(t for t in texts if "." in t or "," in t))
