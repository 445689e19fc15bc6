"""Turns the cells of a text table into numbers, and keeps the text of those that are not."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from screening.files.sheet import Dialect, Sheet
from screening.identifiers import possible_ids

GAPS = frozenset(
    ["", "na", "n/a", "#n/a", "<na>", "n.a.", "nan", "null", "none", "missing", ".", "-", "?"]
)
TRUTHS = {"true": 1.0, "false": 0.0}
# What makes a cell one that Python's float reads rightly, or not at all: it would take 1_0 for 10.
PLAIN, SWAPPED = str.maketrans("_", "!"), str.maketrans("_,.", "!.!")


class Cells:
    """Plain lines convert a block at a time, and others a row at a time. Only new text goes by cell."""

    def __init__(self, names: list[str], decimal_comma: bool, dialect: Dialect) -> None:
        self.names, self.dialect = names, dialect
        self.marks = SWAPPED if decimal_comma else PLAIN
        self.gaps = GAPS | {mark.lower() for mark in dialect.na}
        self.rows: list[np.ndarray] = []
        self.line_numbers: list[int] = []
        self.spelled: dict[int, list[str]] = {j: [] for j in possible_ids(names, dialect.id_column)}
        self.texts: dict[int, dict[int, str]] = {}
        self.nones: list[tuple[int, int, str]] = []
        self.as_nan: dict[str, str] = {}  # the spellings of a gap that have been met

    def add_row(self, line_number: int, cells: list[str]) -> None:
        apart = {j: cells[j] for j in self._apart()}
        for j in apart:
            cells[j] = "0"
        filled = map(self.as_nan.get, cells, cells) if self.as_nan else cells
        try:
            row = np.array("\0".join(filled).translate(self.marks).split("\0"), float)
        except ValueError:
            row = np.array([self._value(j, cell) for j, cell in enumerate(cells)])
        self._append(line_number, row, apart)

    def add_block(self, first_number: int, lines: list[str], delimiter: str) -> bool:
        """Whether the lines were plain enough to add: one full row each, with no new text and no gap."""
        apart = self._apart()
        if self.marks is SWAPPED or len(apart) == len(self.names) or not all(map(str.strip, lines)):
            return False
        if lines[-1].count('"') % 2:  # a quoted cell runs on
            return False
        kept: dict[int, list[str]] = {j: [] for j in apart}

        def keep(j: int, cell: str) -> float:
            if (
                '"' in cell
            ):  # the csv module would have taken a quote after a space for an opening one
                raise ValueError(cell)
            kept[j].append(cell)
            return 0.0

        try:
            block = np.loadtxt(
                lines,
                delimiter=delimiter.strip(" ") or None,
                converters={j: partial(keep, j) for j in apart},
                comments=None,
                quotechar='"',
                ndmin=2,
            )
        except ValueError:
            return False
        if block.shape != (len(lines), len(self.names)):
            return False
        for i, row in enumerate(block):
            self._append(first_number + i, row, {j: kept[j][i] for j in apart})
        return True

    def sheet(self, path: Path) -> Sheet:
        for j, row, cell in self.nones:  # among words, such as treatments, this is one of them
            if j in self.texts:
                self.texts[j][row] = cell
        values = np.array(self.rows)
        for mark in self.dialect.na:  # by value, so that -9 also covers -9.0
            with suppress(ValueError):
                values[values == self._number(mark)] = np.nan
        place = "column" if self.dialect.features_as_rows else "line"
        return Sheet(path, self.names, values, self.texts, self.spelled, place, self.line_numbers)

    def _apart(self) -> set[int]:
        """The columns that may hold IDs or text."""
        return {*self.spelled, *self.texts}

    def _append(self, line_number: int, row: np.ndarray, apart: dict[int, str]) -> None:
        for j, cell in apart.items():
            row[j] = self._value(j, cell)
        for j, ids in self.spelled.items():
            ids.append(apart[j].strip())
        self.rows.append(row)
        self.line_numbers.append(line_number)

    def _number(self, word: str) -> float:
        return float(word.replace("−", "-").translate(self.marks))

    def _value(self, j: int, cell: str) -> float:
        """Of a cell in the next row."""
        word = cell.strip().lower()
        if word == "none":
            self.nones.append((j, len(self.rows), cell.strip()))
            return np.nan
        try:
            return self._number(word)
        except ValueError:
            if word in self.gaps:
                self.as_nan[cell] = "nan"
            elif word not in TRUTHS:
                self.texts.setdefault(j, {})[len(self.rows)] = cell.strip()
        return np.nan if word in self.gaps else TRUTHS.get(word, np.nan)
