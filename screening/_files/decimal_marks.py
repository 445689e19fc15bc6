"""Chooses a table's decimal mark from the columns that are used, so that no other column sways it."""

import re
from dataclasses import replace

import numpy as np

from screening._core.errors import InputError
from screening._core.notes import setting
from screening._files.cells import Positions, chained, is_numeric, trimmed
from screening._files.headers import SAMPLED_CELLS, is_number
from screening._files.sheet import PREVIEW_ROWS, Sheet

# The mark in such a number may separate decimals or thousands.
MAY_GROUP = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


def with_decimal_mark(sheet: Sheet, columns: Positions) -> Sheet:
    """Give the sheet the mark that most numbers in these columns have, unless an option has set it."""
    if sheet.notation.decimal is not None:
        return sheet
    used = _marked_numbers(sheet, columns)
    mark = "," if len(used[","]) >= max(len(used["."]), 1) else "."
    if used[mark] and all(map(MAY_GROUP.fullmatch, used[mark])):
        # Any column may show what the mark means in this file.
        every = _marked_numbers(sheet, np.arange(len(sheet.names)))
        has_commas = sheet.delimiter == ";" or (sheet.delimiter in ("\t", " ") and every[","])
        if (mark == "," or has_commas) and all(map(MAY_GROUP.fullmatch, every[mark])):
            raise _ambiguous(sheet, columns, used[mark][0], mark)
    return replace(sheet, notation=replace(sheet.notation, decimal=mark))


def _marked_numbers(sheet: Sheet, columns: Positions) -> dict[str, list[str]]:
    """For each mark, the numbers among the first cells that are spelled with it."""
    start = sheet.cells.part(range(min(sheet.rows, PREVIEW_ROWS)), columns[:SAMPLED_CELLS])
    cells = trimmed(chained([strip for strip in start.strips if not is_numeric(strip)]))
    numbers = list(filter(is_number, cells.to_pylist()))
    return {mark: [cell for cell in numbers if mark in cell] for mark in ",."}


def _ambiguous(sheet: Sheet, columns: Positions, cell: str, mark: str) -> InputError:
    j = next(j for j in columns if cell in sheet.text(j)[:PREVIEW_ROWS].to_pylist())
    place = sheet.cell_at(sheet.text(j).index(cell).as_py(), j)
    return InputError(
        f"{sheet.path} has {cell} at {place}, where {mark!r} may mark decimals or thousands; "
        f"set {setting('decimal', mark)} for decimals, or save it without thousands separators"
    )
