"""Finds, among a table's first lines, its titles, its header and its first row."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from screening._data.identifiers import names_an_id
from screening._files.cells import MISSING_MARKS
from screening._files.lines import Lines

NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
TYPES = re.compile(
    r"<?(numeric|number|num|continuous|discrete|categorical|factor|fct|nominal|ordinal|binary|string|str|"
    r"text|character|chr|int|integer|float|double|dbl|real|bool|boolean|logical|date|object)\d*>?",
    re.IGNORECASE,
)
SAMPLED_CELLS = 500


class Header(NamedTuple):
    names: np.ndarray  # the first line's cells, whether or not they are names
    verdict: bool | None  # whether they are names, or None if the lines do not tell
    number: int  # of that line
    end: int  # how many of the lines come before the rows
    types: int | None = None  # the number of a line of types or units


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell))


def is_word(cell: str) -> bool:
    return not is_number(cell) and cell.lower() not in (
        *MISSING_MARKS,
        "true",
        "false",
        "inf",
        "-inf",
    )


def sampled(lines: Lines) -> list[list[str]]:
    return [lines.line(i)[:SAMPLED_CELLS].to_pylist() for i in range(len(lines))]


def usual_width(lines: Lines) -> int:
    return int(Counter(lines.lengths[::-1]).most_common(1)[0][0])


def find_header(lines: Lines, width: int) -> Header:
    rows = sampled(lines)
    start = next(i for i in range(len(rows)) if not _is_title(i, rows, lines, width))
    names = np.asarray(lines.line(start), object)
    rest = rows[start + 1 :]
    verdict = _is_header(rows[start], rest)
    if len(names) == width - 1 and rest:
        # R leaves the row names unnamed, and some programs end each row with a delimiter.
        ends = [lines.line(i)[-1].as_py() for i in range(start + 1, len(rows))]
        names = np.insert(names, 0 if any(ends) else len(names), "")
        verdict = True
    elif len(names) > width and not any(names[width:]):
        names = names[:width]
    number = int(lines.numbers[start])
    if verdict and rest and _is_types(rest[0], rest[1:]):
        return Header(names, True, number, start + 2, int(lines.numbers[start + 1]))
    return Header(names, verdict, number, start + 1)


def heads_numbers(row: list[str], rest: list[list[str]]) -> bool:
    """Whether the row has a word above a column of numbers."""
    for j in (j for j, cell in enumerate(row) if is_word(cell)):
        below = [line[j] for line in rest if j < len(line)]
        if sum(map(is_number, below)) > sum(map(is_word, below)):
            return True
    return False


def is_names(row: list[str], rest: list[list[str]]) -> bool:
    """Whether the row is surely a header, and not a row with a word in place of a number."""
    return not any(map(is_number, row)) and heads_numbers(row, rest)


def has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _heads_codes(row: list[str], rest: list[list[str]]) -> bool:
    """Whether the row is all words, and starts with one that is unlike the numbered IDs below."""
    are_codes = all(has_digit(line[0]) for line in rest)
    return all(map(is_word, row)) and are_codes and not has_digit(row[0])


def _is_title(i: int, rows: list[list[str]], lines: Lines, width: int) -> bool:
    if i + 1 == len(rows):
        return False
    filled = lines.filled[i]
    if not rows[i][0] and lines.lengths[i] == width == filled + 1:  # The row names have no heading.
        return False
    if filled < lines.filled[i + 1] or lines.lengths[i] != lines.lengths[i + 1]:
        following = rows[i + 1]
        rest = rows[i + 2 :]
        is_header = (
            names_an_id(following[0]) or is_names(following, rest) or _heads_codes(following, rest)
        )
        is_whole = lines.lengths[i] == width and filled >= width - 1 > 1
        if rest and is_header and not (is_whole and _is_types(following, rest)):
            return True
    most = np.median(lines.filled[i + 1 :])
    return (
        filled <= most / 2 and filled < most - 1 and not _is_row(rows[i], lines.lengths[i], width)
    )


def _is_row(row: list[str], length: int, width: int) -> bool:
    return length == width and any(map(is_number, row))


def _is_types(row: list[str], rest: list[list[str]]) -> bool:
    """Whether a line under the header gives the columns' types or units."""
    if any(map(is_number, row)):
        return False
    named = sum(bool(TYPES.fullmatch(cell)) for cell in row)
    is_marked = not row[0] or row[0].startswith("#") or row[0].lower() in ("type", "unit", "units")
    if heads_numbers(row, rest):
        return is_marked or 2 * named >= len(row)
    return row[0].startswith("#") and named > 0


def is_counting(names: list[str] | np.ndarray) -> bool:
    """Whether these are the numbers that pandas or a spreadsheet gives to what has no name."""
    first = 1 if len(names) and names[0] == "1" else 0
    return all(name == str(j) for j, name in enumerate(names, first))


def _is_header(names: list[str], rest: list[list[str]]) -> bool | None:
    words = sum(map(is_word, names))
    if words == len(names) or names_an_id(names[0]) or heads_numbers(names, rest):
        return True
    if is_counting(names) and len(names) > 2:
        return True
    if not names[0]:
        return True if words or is_counting(names[1:]) else None
    ends_with_delimiter = not names[-1]
    if words and not any(map(is_number, names)) and ends_with_delimiter:
        return True if all(not line[-1] for line in rest) else None
    return None if words else False
