"""Has pyarrow cut text into cells, and keeps the number of each line for messages."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from mmap import mmap

import numpy as np

from screening._core.errors import InputError
from screening._files.cells import Cells, Positions, flags, trimmed
from screening._files.libraries import arrow_csv, pa, pc

SPACES = " "  # As a delimiter, this stands for any run of spaces and tabs.
COMMENT_MARKS = ("#", "!")
# ASCII's separators of records and of units, which no text table holds.
LINE_END = "\x1e"
UNUSED = "\x1f"
# pyarrow's cost for each column outweighs its cost for each cell beyond about this width.
MOST_COLUMNS = 2000
BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class Lines:
    """Lines of any lengths, none of them blank."""

    cells: pa.Array  # of all the lines, end to end
    starts: np.ndarray
    lengths: np.ndarray
    filled: np.ndarray  # how many cells of each are not empty
    numbers: np.ndarray
    unclosed: int | None = None  # the line of a quote that runs to the end of the text

    @classmethod
    def of(
        cls, cells: pa.Array, starts: np.ndarray, lengths: np.ndarray, numbers: np.ndarray
    ) -> Lines:
        counts = np.concatenate([[0], flags(pc.not_equal(cells, "")).cumsum()])
        lines = cls(cells, starts, lengths, counts[starts + lengths] - counts[starts], numbers)
        return lines.part(np.flatnonzero(lines.filled))

    def __len__(self) -> int:
        return len(self.starts)

    def part(self, which: Positions | slice) -> Lines:
        return replace(
            self,
            starts=self.starts[which],
            lengths=self.lengths[which],
            filled=self.filled[which],
            numbers=self.numbers[which],
        )

    def line(self, i: int) -> pa.Array:
        return self.cells.slice(self.starts[i], self.lengths[i])

    def without_comments(self, width: int) -> Lines:
        """A line of the table's width is a row, even if it starts as a comment does."""
        odd = np.flatnonzero((self.lengths != width) | ((self.filled == 1) & (width > 2)))
        firsts = self.cells.take(self.starts[odd]).to_pylist()
        comments = odd[np.array([cell.startswith(COMMENT_MARKS) for cell in firsts], bool)]
        return self.part(np.delete(np.arange(len(self)), comments))

    def rectangle(self, width: int, path: str) -> Cells:
        """Empty cells may follow the last column, as when lines end with a delimiter."""
        if self.unclosed is not None:
            raise InputError(
                f"{path} has a quote on line {self.unclosed} that is never closed; delete it"
            )
        for i in np.flatnonzero(self.lengths != width):
            if self.lengths[i] < width or any(self.line(int(i))[width:].to_pylist()):
                raise InputError(
                    f"{path} has {self.lengths[i]} cells on line {self.numbers[i]}, and {width} on "
                    "the others; complete that line if the file is truncated, or delete it if it is a note"
                )
        if width > len(self):
            return Cells([self.cells.slice(start, width) for start in self.starts], width, False)
        return Cells([self.cells.take(self.starts + j) for j in range(width)], len(self))


def split_lines(text: bytes, delimiter: str, first_number: int) -> Lines:
    """Cut lines of any length into cells, in time that does not depend on their width.

    pyarrow wants rows of one width, and is slow on very many columns. So it is given one column:
    each delimiter becomes a line break, and each line break becomes a cell that marks it.
    """
    spaced = delimiter == SPACES
    marked_end = f"\n{LINE_END}\n"
    text = (text + b"\n").replace(b"\n", marked_end.encode())
    if spaced:
        text = text.replace(b"\t", b" ")
    has_quotes = b'"' in text
    if has_quotes and not spaced:  # pyarrow sees a quote only at the very start of a cell.
        text = text.replace(f'{delimiter} "'.encode(), f'{delimiter}"'.encode())
    text = text.replace(delimiter.encode(), b"\n")
    # A quoted cell has to fit in a block, and one that is never closed runs to the end.
    block = min(len(text) + 1, 2**30) if has_quotes else 16 * BLOCK_BYTES
    parsing = arrow_csv.ParseOptions(
        delimiter=UNUSED, newlines_in_values=has_quotes, ignore_empty_lines=spaced
    )
    cells = _columns(text, [False], parsing, block)[0].combine_chunks()
    ends = np.flatnonzero(flags(pc.equal(cells, LINE_END)))
    starts = np.concatenate([[0], ends + 1])
    numbers = first_number + np.arange(len(starts))
    if has_quotes:
        breaks = np.asarray(pc.count_substring(cells, marked_end))
        numbers += np.concatenate([[0], breaks.cumsum()])[starts]
        for old, new in ((marked_end, LINE_END), ("\n", delimiter), (LINE_END, "\n")):
            cells = pc.replace_substring(cells, old, new)
    lines = Lines.of(trimmed(cells), starts[:-1], ends - starts[:-1], numbers[:-1])
    return replace(lines, unclosed=int(numbers[-1])) if starts[-1] < len(cells) else lines


def plain_rows(
    text: bytes | mmap, start: int, delimiter: str, is_numeric: list[bool]
) -> tuple[Cells, np.ndarray] | None:
    """The table from byte `start`, and each row's line from 0, if every line is just one full row.

    This is the usual table, read as pyarrow reads it fastest.
    """
    has_quotes = text.find(b'"', start) >= 0
    if not 1 < len(is_numeric) <= MOST_COLUMNS or delimiter == SPACES or not delimiter.isascii():
        return None
    if has_quotes and text.find(f'{delimiter} "'.encode(), start) >= 0:
        return None
    parsing = arrow_csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=has_quotes, ignore_empty_lines=False
    )
    for kinds in dict.fromkeys([tuple(is_numeric), (False,) * len(is_numeric)]):
        # This fails if a column of numbers has text further down, or if a line is uneven.
        with suppress(pa.ArrowInvalid):
            columns = _columns(memoryview(text)[start:], kinds, parsing, BLOCK_BYTES)
            break
    else:
        return None
    cells = Cells(columns, len(columns[0]))
    if has_quotes and (
        cells.length != text[start:].count(b"\n") + (text[-1:] != b"\n")
        or "\n" in str(columns[-1][-1].as_py())
    ):
        return None
    return _without_blank_rows(cells)


def _without_blank_rows(cells: Cells) -> tuple[Cells, np.ndarray]:
    blank = np.flatnonzero(flags(pc.equal(trimmed(cells.strips[0]), "")))
    for column in cells.strips[1:]:
        if len(blank):
            blank = blank[flags(pc.equal(trimmed(column.take(blank)), ""))]
    rows = np.delete(np.arange(cells.length), blank)
    return cells.part(rows) if len(blank) else cells, rows


def _columns(
    text: bytes | memoryview,
    is_numeric: Sequence[bool],
    parsing: arrow_csv.ParseOptions,
    block: int,
) -> list[pa.ChunkedArray]:
    kinds = {
        str(j): pa.float64() if numeric else pa.large_string()
        for j, numeric in enumerate(is_numeric)
    }
    return arrow_csv.read_csv(
        pa.py_buffer(text),
        arrow_csv.ReadOptions(column_names=list(kinds), block_size=block),
        parsing,
        arrow_csv.ConvertOptions(column_types=kinds, null_values=["", "NA"], check_utf8=False),
    ).columns
