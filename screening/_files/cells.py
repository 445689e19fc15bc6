"""A rectangle of cells held by Arrow, which converts to numbers only the cells that are asked for."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from screening._files.libraries import pa, pc

MISSING_MARKS = (
    "",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "n.a.",
    "nan",
    "null",
    "none",
    "missing",
    ".",
    "-",
    "?",
)
DECIMAL = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
# Shorter strips convert faster than a thread takes to start on them.
LEAST_THREADED = 2**14

Positions = Sequence[int] | np.ndarray


class Numbers(NamedTuple):
    values: np.ndarray  # NaN for a missing value and for text
    is_text: np.ndarray


@dataclass(frozen=True)
class Notation:
    """How a table spells numbers and missing values."""

    decimal: str | None = None  # None takes either mark, until it is known which columns are used
    na: Sequence[str] = ()

    @cached_property
    def missing_marks(self) -> pa.Array:
        spellings = [*MISSING_MARKS, *(str(mark).lower() for mark in self.na)]
        return texts([*spellings, *(mark.upper() for mark in spellings)])

    @cached_property
    def codes(self) -> np.ndarray:
        """The numbers that mean "missing". They go by value, so that -9 also covers -9.0."""
        marks = [str(mark).replace(self.decimal or ",", ".") for mark in self.na]
        values = Notation(".").read(texts(marks)).values if marks else np.empty(0)
        return values[~np.isnan(values)]

    def read(self, strip: pa.Array) -> Numbers:
        """The numbers of a row or a column of any type."""
        if not is_numeric(strip):
            strip = as_text(strip)
        # Most strips hold only plain numbers, or those and plain missing values.
        if self.decimal != "," or is_numeric(strip):
            with suppress(pa.ArrowInvalid):
                return _all_numbers(strip)
            with suppress(pa.ArrowInvalid):
                return _all_numbers(pc.if_else(pc.is_in(strip, self.missing_marks), None, strip))
        words = pc.utf8_lower(trimmed(strip))
        is_missing = flags(pc.is_in(words, self.missing_marks))
        swaps = {",": [(".", "!"), (",", ".")], None: [(",", ".")], ".": []}[self.decimal]
        for old, new in [*swaps, ("−", "-")]:
            words = pc.replace_substring(words, old, new)
        is_number = pc.match_substring_regex(words, DECIMAL)
        values = _all_numbers(pc.if_else(is_number, words, None)).values.copy()
        values[flags(pc.equal(words, "true"))] = 1
        values[flags(pc.equal(words, "false"))] = 0
        values[is_missing] = np.nan
        return Numbers(values, np.isnan(values) & ~is_missing)


def _all_numbers(strip: pa.Array) -> Numbers:
    values = np.asarray(strip.cast(pa.float64(), safe=False))
    return Numbers(values, np.zeros(len(values), bool))


def is_numeric(strip: pa.Array) -> bool:
    kind = strip.type
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def texts(items: Sequence[str] | np.ndarray) -> pa.Array:
    return pa.array(items, pa.large_string())


def as_text(strip: pa.Array) -> pa.Array:
    """Convert cells of any type to text, with an empty string for each null."""
    try:
        return pc.fill_null(strip.cast(pa.large_string()), "")
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # These are lists, records or bytes.
        return texts(["" if cell is None else str(cell) for cell in strip.to_pylist()])


def trimmed(strip: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(as_text(strip))


def flags(strip: pa.Array) -> np.ndarray:
    return np.asarray(strip, bool)


def chained(strips: Sequence[pa.Array]) -> pa.ChunkedArray:
    """The text of some strips, end to end."""
    chunks = [
        chunk for strip in map(as_text, strips) for chunk in getattr(strip, "chunks", [strip])
    ]
    return pa.chunked_array(chunks, pa.large_string())


@dataclass(frozen=True)
class Cells:
    """A table's cells, as a list of Arrow arrays called strips.

    Arrow has a cost for each array. So the strips are the columns of a tall table and the rows of a
    wide one, which keeps them few.
    """

    strips: list[pa.Array]
    length: int
    by_column: bool = True

    @property
    def shape(self) -> tuple[int, int]:
        count = len(self.strips)
        return (self.length, count) if self.by_column else (count, self.length)

    def transposed(self) -> Cells:
        return Cells(self.strips, self.length, not self.by_column)

    def part(self, rows: Positions | None = None, columns: Positions | None = None) -> Cells:
        """The cells in these rows and columns. None selects all of them."""
        which = columns if self.by_column else rows
        within = rows if self.by_column else columns
        strips = self.strips if which is None else [self.strips[k] for k in which]
        if within is None:
            return Cells(strips, self.length, self.by_column)
        within = np.asarray(within, int)
        if len(within) and (np.diff(within) == 1).all():
            strips = [strip.slice(within[0], len(within)) for strip in strips]
        else:
            indices = pa.array(within)
            strips = [strip.take(indices) for strip in strips]
        return Cells(strips, len(within), self.by_column)

    def columns(self) -> list[pa.Array]:
        if self.by_column:
            return self.strips
        flat = chained(self.strips).combine_chunks()
        return [flat.take(np.arange(j, len(flat), self.length)) for j in range(self.length)]

    def below(self, row: np.ndarray) -> Cells:
        """These cells, under one more row of text."""
        if not self.by_column:
            return Cells([texts(row), *self.strips], self.length, False)
        pairs = zip(row, self.strips, strict=True)
        return Cells([chained([texts([cell]), strip]) for cell, strip in pairs], self.length + 1)

    def numbers(self, notation: Notation) -> Numbers:
        values = np.empty((len(self.strips), self.length), self._precision())
        is_text = np.zeros(values.shape, bool)
        codes = notation.codes.astype(values.dtype)

        def convert(k: int) -> None:
            strip = self.strips[k]
            if strip.type == pa.float64():  # Its chunks are copied just once.
                np.concatenate([np.empty(0), *getattr(strip, "chunks", [strip])], out=values[k])
            else:
                values[k], is_text[k] = notation.read(strip)
            for code in codes:
                values[k, values[k] == code] = np.nan

        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            each = pool.map if self.length >= LEAST_THREADED else map
            list(each(convert, range(len(self.strips))))
        return Numbers(values.T, is_text.T) if self.by_column else Numbers(values, is_text)

    def _precision(self) -> type[np.floating]:
        """float32 if the table has such floats and no type that needs more, or else float64."""
        kinds = {strip.type for strip in self.strips}
        single = {pa.float16(), pa.float32()}
        small = {pa.bool_(), pa.int8(), pa.uint8(), pa.int16(), pa.uint16()}
        return np.float32 if kinds & single and kinds <= single | small else np.float64
