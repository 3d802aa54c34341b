"""What one pass over a column shows, in memory that does not grow with its length."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnode.data.formats.tables.notations import (
    CURRENCY_SIGNS,
    MISSING,
    UNSAVED_FORMULA,
    Notation,
    allowed_notations,
    is_value,
)
from bnode.data.uploads.options import Options

# A zero in front, or more digits than a float holds, marks a code rather than a quantity.
CODE = re.compile(r"^(0\d+|\d{16,})$", re.MULTILINE)
# Such as "5.1 cm" or "<0.5": not a number, yet hardly a name.
QUANTITY = re.compile(r"[<>≤≥~]\s*-?\d+[.,]\d+|-?\d+[.,]\d+\s*[^\d\s.,-]\D{0,8}")
SUBTOTAL = re.compile(r"(.* )?((sub-?)?totals?|sum|summe|gesamt|mean|average)\b.*", re.IGNORECASE)
# Instruments and older programs write these where there is no value.
FILL_VALUE = re.compile(r"-9{3,}([.,](0+|9+))?")
UNIT_SIGNS = frozenset(f"%{CURRENCY_SIGNS}")
# How many cells say whether a column that fits no notation is mostly values.
POLLED_CELLS = 1000


class Cell(NamedTuple):
    """A cell's text and where it stands, for a message."""

    text: str
    place: str

    def __str__(self) -> str:
        return f"{self.text!r:.60} in {self.place}"


class Block(NamedTuple):
    """Consecutive cells of one column, with the numbers of their rows."""

    sheet: str
    numbers: Sequence[int]
    cells: Sequence[str]

    def first(self, text: str) -> Cell:
        """The first cell that holds `text`."""
        return Cell(text, f"row {self.numbers[self.cells.index(text)]} of {self.sheet}")


class Profile:
    """The first pass over a column: which notations fit it, and examples of odd cells."""

    def __init__(self, options: Options) -> None:
        self.blank_texts = frozenset({"", *options.missing})
        """The cells that are missing even in a column of text."""
        self.candidates = allowed_notations(options)
        """The notations that fit every cell so far, apart from stray texts."""
        self.misfits: dict[Notation, Cell] = {}
        """For each notation that was ruled out, the first cell that did not fit it."""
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

    def gaps_among(self, cells: Sequence[str]) -> frozenset[str]:
        """The cells that stand for no value, if the column is not one of text."""
        return MISSING.intersection(cells) | self.blank_texts.intersection(cells)

    def add(self, block: Block) -> None:
        texts = block.cells
        self.cells += len(texts)
        if gaps := self.gaps_among(texts):
            for gap in sorted(gaps, key=texts.index):
                self.missing += texts.count(gap)
                self._note("missing", block, gap)
                if gap in self.blank_texts:
                    self.blanks += texts.count(gap)
                    self._note("blank", block, gap)
            texts = [text for text in texts if text not in gaps]
        if UNSAVED_FORMULA in "".join(texts):
            texts = self._without_unsaved(block, texts)
        if not self._poll_is_over:
            self._poll(Counter(texts))
        self._try_notations(block, texts)

    def _without_unsaved(self, block: Block, texts: Sequence[str]) -> list[str]:
        if unsaved := [text for text in texts if text.startswith(UNSAVED_FORMULA)]:
            first = self.unsaved[0] if self.unsaved else block.first(unsaved[0])
            self.unsaved = [first, block.first(unsaved[-1])]
            self.unsaved_count += len(unsaved)
        return [text for text in texts if not text.startswith(UNSAVED_FORMULA)]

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

    def _try_notations(self, block: Block, texts: Sequence[str]) -> None:
        fits = self._read_all(texts)
        if not fits and self.candidates and (self.mostly_values or not self._poll_is_over):
            texts = self._without_strays(block, texts)
            fits = self._read_all(texts)
        for notation in (n for n in self.candidates if n not in fits):
            self.misfits[notation] = block.first(next(t for t in texts if notation.read(t) is None))
        self.candidates, readings = list(fits), list(fits.values())
        if len(readings) == 2 and (differ := readings[0] != readings[1]).any():
            self.ambiguous = self.ambiguous or block.first(texts[differ.argmax()])
        if any(notation.type == "number" for notation in self.candidates):
            self._note_kinds_of_number(block, texts)

    def _note_kinds_of_number(self, block: Block, texts: Sequence[str]) -> None:
        joined = "\n".join(texts)
        if "." in joined or "," in joined:
            self._note("fraction", block, next(t for t in texts if "." in t or "," in t))
        elif code := CODE.search(joined):
            self._note("code", block, code[0])
        if any(sign in joined for sign in UNIT_SIGNS):
            self._note("unit", block, next(t for t in texts if UNIT_SIGNS.intersection(t)))
        if "-999" in joined:
            self._note("fill value", block, next(filter(FILL_VALUE.fullmatch, texts), None))

    def _read_all(self, texts: Sequence[str]) -> dict[Notation, NDArray[np.float64]]:
        """The values in each candidate notation that fits all the texts."""
        fits = {}
        for notation in self.candidates:
            with suppress(ValueError):
                fits[notation] = notation.parse_all(texts)
        return fits

    def _without_strays(self, block: Block, texts: Sequence[str]) -> list[str]:
        unread = (
            t for t in dict.fromkeys(texts) if all(n.read(t) is None for n in self.candidates)
        )
        strays = dict.fromkeys(text for text in unread if not is_value(text))
        self._note("stray", block, next(iter(strays), None))
        self._note("subtotal", block, next(filter(SUBTOTAL.fullmatch, strays), None))
        return [text for text in texts if text not in strays]
