"""What one pass over a column shows, in memory that does not grow with its length."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from bnode.data.formats.tables.notations import (
    CURRENCY,
    MISSING,
    UNSAVED_FORMULA,
    Notation,
    allowed_notations,
    is_value,
)
from bnode.data.uploads.options import Options

# A zero in front, or more digits than a float holds, marks a code rather than a quantity.
CODE = re.compile(r"0\d+|\d{16,}")
# Such as "5.1 cm" or "<0.5": not a number, yet hardly a name.
QUANTITY = re.compile(r"[<>≤≥~]\s*-?\d+[.,]\d+|-?\d+[.,]\d+\s*[^\d\s.,-]\D{0,8}")
SUBTOTAL = re.compile(r"(.* )?((sub-?)?totals?|sum|summe|gesamt|mean|average)\b.*", re.IGNORECASE)
# Instruments and older programs write these where there is no value.
FILL_VALUE = re.compile(r"-9{3,}([.,](0+|9+))?")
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
        self.candidates = allowed_notations(options)
        """The notations that fit every cell so far, apart from stray texts."""
        self.misfits: dict[Notation, Cell] = {}
        """The first cell that each of the others did not fit."""
        self.ambiguous: Cell | None = None
        """The first cell that two notations read differently."""
        self.examples: dict[str, Cell] = {}
        """The first cell of each kind: `blank`, `missing` (blank or spelt out), `code`, `unit`,
        `fraction`, `fill value`, `stray` (a text among values) and `subtotal` (a row's label)."""
        self.unsaved: list[Cell] = []
        """The first and the last formula that has no saved value."""
        self.cells = self.blanks = self.missing = self.unsaved_count = 0
        self._polled_values = self._polled_texts = 0

    @property
    def mostly_values(self) -> bool:
        return self._polled_values > self._polled_texts

    def add(self, block: Block) -> None:
        counts = Counter(block.cells)
        for text in [t for t in counts if t in self._declared_missing or t.lower() in MISSING]:
            if text in self._declared_missing:
                self.blanks += counts[text]
                self._note("blank", block, text)
            self.missing += counts.pop(text)
            self._note("missing", block, text)
        if unsaved := [text for text in counts if text.startswith(UNSAVED_FORMULA)]:
            self.unsaved = [
                *(self.unsaved[:1] or [block.first(unsaved[0])]),
                block.first(unsaved[-1]),
            ]
            self.unsaved_count += sum(map(counts.pop, unsaved))
        self.cells += len(block.cells)
        self._poll(counts)
        self._try_notations(block, list(counts))

    def _note(self, kind: str, block: Block, text: str | None) -> None:
        if text is not None and kind not in self.examples:
            self.examples[kind] = block.first(text)

    @property
    def _poll_is_over(self) -> bool:
        return self._polled_values + self._polled_texts >= POLLED_CELLS

    def _poll(self, counts: Counter[str]) -> None:
        for text, count in counts.items():
            if self._poll_is_over:
                return
            if is_value(text) or QUANTITY.fullmatch(text):
                self._polled_values += count
            else:
                self._polled_texts += count

    def _try_notations(self, block: Block, texts: list[str]) -> None:
        fits = self._read_all(texts)
        if not fits and self.candidates and (self.mostly_values or not self._poll_is_over):
            texts = self._without_strays(block, texts)
            fits = self._read_all(texts)
        for notation in (n for n in self.candidates if n not in fits):
            self.misfits[notation] = block.first(next(t for t in texts if notation.read(t) is None))
        self.candidates, readings = list(fits), list(fits.values())
        if len(readings) == 2 and not self.ambiguous and readings[0] != readings[1]:
            differing = (t for t, a, b in zip(texts, *readings, strict=True) if a != b)
            self.ambiguous = block.first(next(differing))
        if any(notation.type == "number" for notation in self.candidates):
            self._note("code", block, next(filter(CODE.fullmatch, texts), None))
            if "%" in (joined := "".join(texts)) or CURRENCY.search(joined):
                marked = (text for text in texts if "%" in text or CURRENCY.search(text))
                self._note("unit", block, next(marked))
            if "-999" in joined:
                self._note("fill value", block, next(filter(FILL_VALUE.fullmatch, texts), None))
            if "." in joined or "," in joined:
                self._note("fraction", block, next(t for t in texts if "." in t or "," in t))

    def _read_all(self, texts: list[str]) -> dict[Notation, list[float]]:
        """The values in each candidate notation that fits all the texts."""
        fits = {}
        for notation in self.candidates:
            with suppress(ValueError):
                fits[notation] = notation.parse_all(texts)
        return fits

    def _without_strays(self, block: Block, texts: list[str]) -> list[str]:
        unread = (t for t in texts if all(n.read(t) is None for n in self.candidates))
        strays = dict.fromkeys(text for text in unread if not is_value(text))
        self._note("stray", block, next(iter(strays), None))
        self._note("subtotal", block, next(filter(SUBTOTAL.fullmatch, strays), None))
        return [text for text in texts if text not in strays]
