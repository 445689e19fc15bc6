"""CSV and TSV files as people save them: finds the delimiter, the header and the decimal mark."""

import bz2
import csv
import gzip
import lzma
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from screening.errors import InputError, reading
from screening.files.cells import GAPS, Cells
from screening.files.plink_tables import plink_names
from screening.files.sheet import Dialect, Sheet
from screening.identifiers import names_an_id

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
DELIMITERS = "\t;,| "
NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
SAMPLED_LINES, SAMPLED_CELLS = 40, 500
BLOCK_CELLS = 2**15


class Line(NamedTuple):
    number: int
    cells: list[str]


def kind_of(path: Path) -> str:
    """The suffix, under that of any compression."""
    suffix = path.suffix.lower()
    return path.with_suffix("").suffix.lower() if suffix in OPENERS else suffix


def read_delimited(path: Path, dialect: Dialect) -> Sheet:
    opener = OPENERS.get(path.suffix.lower(), open)
    with (
        reading(path, "its lines"),
        opener(path, "rt", encoding=dialect.encoding, newline="") as file,
    ):
        try:
            return _read(file, path, dialect).sheet(path)
        except UnicodeError as error:
            raise InputError(
                f"{path} is not {dialect.encoding.removesuffix('-sig')} text; save it as UTF-8, "
                'or set its encoding, as in encoding="cp1252" or encoding="utf-16"'
            ) from error


def _read(file: Iterator[str], path: Path, dialect: Dialect) -> Cells:
    head = list(islice(file, SAMPLED_LINES))
    delimiter, text = dialect.delimiter or _delimiter(head), chain(head, file)
    lines = _lines(text, delimiter, path)
    sample = list(islice(lines, SAMPLED_LINES))
    if not sample:
        raise InputError(f"{path} is empty; write or copy it again")
    done = sample[-1].number
    header, sample, width = _header(sample, path, dialect)
    comma = _has_decimal_commas(sample, path, dialect, delimiter, header)
    rows: Iterable[Line] = _even(sample, width, path)
    if dialect.features_as_rows:
        header, rows = _turned(header, chain(rows, _even(lines, width, path)))
    cells = Cells(header, comma, dialect)
    for row in rows:
        cells.add_row(*row)
    while block := list(islice(text, BLOCK_CELLS // width + 1)):
        end = done + len(block)
        if not cells.add_block(done + 1, block, delimiter):
            # A quoted cell may run on past the block.
            for row in _even(_lines(chain(block, text), delimiter, path, done), width, path):
                cells.add_row(*row)
                if row.number >= end:
                    end = row.number
                    break
        done = end
    return cells


def _turned(header: list[str], rows: Iterable[Line]) -> tuple[list[str], list[Line]]:
    """The names and the rows of a table whose samples are its columns."""
    numbers, cells = zip(*rows, strict=True)
    turned = [
        Line(j + 1, list(column)) for j, column in enumerate(zip(header, *cells, strict=True))
    ]
    corner, *first = turned[0].cells
    if not any(map(_is_number, first)) or not corner or names_an_id(corner):
        return ["", *first], turned[1:]
    return ["", *map(str, numbers)], turned


def _lines(text: Iterable[str], delimiter: str, path: Path, before: int = 0) -> Iterator[Line]:
    """Those that are not blank. `before` lines of the file have been read."""
    spaced = delimiter == " "
    reader = csv.reader(
        map(str.strip, text) if spaced else text, delimiter=delimiter, skipinitialspace=True
    )
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Line(before + reader.line_num, cells)
    except csv.Error as error:
        raise InputError(
            f"{path} cannot be read from line {before + reader.line_num}: {error}; look for a stray quote"
        ) from error


def _delimiter(head: list[str]) -> str:
    """The first that cuts most lines into one number of cells."""
    bare = [re.sub(r'"[^"]*"', "q", line) for line in head if line.strip()]
    for delimiter in DELIMITERS:
        widths = Counter(
            len(line.split()) if delimiter == " " else line.count(delimiter) + 1 for line in bare
        )
        if widths and (usual := widths.most_common(1)[0])[0] > 1 and 2 * usual[1] >= widths.total():
            return delimiter
    return "\t"


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip()))


def _header(sample: list[Line], path: Path, dialect: Dialect) -> tuple[list[str], list[Line], int]:
    """The columns' names, the lines below them, and how many cells those have."""
    width = Counter(len(line.cells) for line in reversed(sample)).most_common(1)[0][0]
    filled = [sum(map(bool, map(str.strip, line.cells))) for line in sample]

    def is_title(i: int) -> bool:
        words = not any(map(_is_number, sample[i + 1].cells[:SAMPLED_CELLS]))
        if words and (filled[i] < filled[i + 1] or len(sample[i].cells) > width):
            return i + 2 < len(sample)
        return (
            filled[i] <= max(filled) / 2
            and filled[i] < max(filled) - 1
            and not any(map(_is_number, sample[i].cells[1:]))
        )

    start = next((i for i in range(len(sample) - 1) if not is_title(i)), len(sample) - 1)
    names, rest = [cell.strip() for cell in sample[start].cells], sample[start + 1 :]
    # R leaves the row names unnamed, and some programs end rows with a delimiter.
    if len(names) == width - 1 and rest:
        row_names = any(line.cells[-1].strip() for line in rest)
        return ["", *names] if row_names else [*names, ""], rest, width
    cells = [line.cells for line in sample[start:]]
    fixed = None if dialect.id_column is False else plink_names(kind_of(path), cells)
    if not _is_header(names, rest, path, dialect, bool(fixed)):
        return fixed or [f"x{j}" for j in range(width)], sample[start:], width
    if not rest:
        raise InputError(f"{path} has a header and no rows; add a row for each sample")
    return next(_even([Line(sample[start].number, names)], width, path)).cells, rest, width


def _is_header(
    names: list[str], rest: list[Line], path: Path, dialect: Dialect, plink: bool
) -> bool:
    if dialect.header is not None:
        return dialect.header
    if plink and kind_of(path) == ".fam":
        return False
    words = [j for j, name in enumerate(names) if not _is_number(name) and name.lower() not in GAPS]
    counting = [[str(j + first) for j in range(len(names))] for first in (0, 1)]
    if len(words) == len(names) or names_an_id(names[0]) or (names in counting and len(names) > 2):
        return True
    if any(j < len(line.cells) and _is_number(line.cells[j]) for j in words for line in rest[:5]):
        return True
    if names[0] and (not words or (plink and max(words) < 2)):
        return False
    if not names[0] and (words or names[1:] in ([*numbers[:-1]] for numbers in counting)):
        return True
    raise InputError(
        f"the first row of {path} may be names or may be data; set header=True or header=False, "
        "or give every column a name that is not a number"
    )


def _has_decimal_commas(
    sample: list[Line], path: Path, dialect: Dialect, delimiter: str, header: list[str]
) -> bool:
    if dialect.decimal:
        return dialect.decimal == ","
    cells = [
        (line.number, cell.strip())
        for line in sample
        for cell in line.cells[:SAMPLED_CELLS]
        if _is_number(cell)
    ]
    if (
        delimiter == ","
        and len(header) == 2
        and not header[0]
        and all(c.lstrip("-").isdigit() for _, c in cells)
    ):
        starts = [line.cells[0] for line in sample]
        if not dialect.delimiter and not all(
            s.isdigit() and int(s) == int(starts[0]) + i for i, s in enumerate(starts)
        ):
            raise InputError(
                f'{path} may be one column with decimal commas; set delimiter=";" if so, '
                'or else delimiter=","'
            )
    for mark in ",." if delimiter == ";" else ",":
        marked = [(number, cell) for number, cell in cells if mark in cell]
        if marked and all(re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell) for _, cell in marked):
            raise InputError(
                f"{path} has {marked[0][1]} on line {marked[0][0]}, where {mark!r} may mark decimals or "
                f'thousands; set decimal="{mark}" for decimals, or save it without thousands separators'
            )
        if marked:
            return mark == ","
    return False


def _even(lines: Iterable[Line], width: int, path: Path) -> Iterator[Line]:
    for number, cells in lines:
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{path} has {len(cells)} cells on line {number}, and {width} on the others; "
                "complete that line if the file is truncated, or delete it if it is a note"
            )
        yield Line(number, cells[:width])
