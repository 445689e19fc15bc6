"""Finds the samples of X's table from the IDs that it shares with the other tables."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from screening.errors import InputError
from screening.files.cells import Notation
from screening.files.dialect import Dialect
from screening.files.headers import is_counting
from screening.files.keys import PAIRED_COLUMNS, Key, columns_called, find_key
from screening.files.layouts import header_samples, with_samples_as_columns
from screening.files.opening import identified
from screening.files.own_ids import id_columns, keyed, may_hold_ids, samples_in
from screening.files.samples import Samples
from screening.files.sheet import Sheet
from screening.notes import note, setting

# So many columns of X are tried as IDs, if its headings do not tell. Each costs a search of a table.
TRIED_COLUMNS = 4 * PAIRED_COLUMNS


def oriented(sheet: Sheet, others: Sequence[Sheet], dialect: Dialect, wanted: Collection[str]) -> Sheet:
    """X's table with a row for each sample. The first of the `others` that shares its IDs decides."""
    if sheet.is_transposed or dialect.sample_columns or dialect.id_column is False:
        return identified(sheet, dialect, wanted)
    is_named = isinstance(dialect.id_column, str) and not dialect.features_as_rows
    if is_named and sheet.find(str(dialect.id_column)) is not None:
        return identified(sheet, dialect, wanted)
    for other in others:
        if (found := _by_other(sheet, other, dialect, wanted)) is not None:
            return found
    return identified(sheet, dialect, wanted)


def _by_other(sheet: Sheet, other: Sheet, dialect: Dialect, wanted: Collection[str]) -> Sheet | None:
    id_column = dialect.id_column if isinstance(dialect.id_column, str) else None
    header = header_samples(sheet)
    if dialect.features_as_rows:
        if dialect.header is False or not (key := find_key(other, header, wanted, id_column)):
            return None
        return with_samples_as_columns(sheet.headed(), np.flatnonzero(key.match.order >= 0))
    by_rows = _by_rows(sheet, other, wanted, id_column)
    key = None if sheet.is_plink or dialect.header is False else _header_key(sheet, other, header, by_rows, wanted)
    if key is None:
        return by_rows
    if by_rows is not None:
        raise InputError(
            f"{other.path} has IDs for both the rows and the header of {sheet.path}, so either may be the samples; "
            f"set {setting('features_as_rows', True)} for the header, or name the rows' IDs in {setting('id_column')}"
        )
    note(f"the samples of {sheet.path} are its columns, because {key} of {other.path} names them")
    return with_samples_as_columns(sheet.headed(), np.flatnonzero(key.match.order >= 0))


def _header_key(
    sheet: Sheet, other: Sheet, header: Samples, by_rows: Sheet | None, wanted: Collection[str]
) -> Key | None:
    """The other table's key to X's header, unless chance or shared column names explain it."""
    if sheet.header is False or (by_rows is not None and header.are_numbers):
        return None
    is_numbered = header.are_numbers and is_counting(sheet.names[1:] if sheet.names[0] != "0" else sheet.names)
    if is_numbered and not sheet.probe.is_text[:, 0].any():
        return None
    key = find_key(other, header, wanted)
    if key is None or key.match.count < 3:
        return None
    is_column = key.columns or other.is_transposed
    sizes = len(header), len(key.samples)
    if is_column and by_rows is None and not header.are_numbers:
        return key
    if is_column:
        return key if 2 * key.match.count > min(sizes) else None
    return key if by_rows is None and 2 * key.match.count > max(sizes) else None


def _by_rows(sheet: Sheet, other: Sheet, wanted: Collection[str], id_column: str | None) -> Sheet | None:
    """With the column of IDs that the other table has too."""
    is_doubtful = sheet.header is None
    sheet = sheet.headed() if sheet.header else sheet.headless()
    taken = columns_called(sheet, wanted)
    found: list[tuple[int, Samples, Key]] = []
    for j, is_likely in _candidates(sheet, taken):
        if found and not is_likely and sheet.names[j] == "":
            break
        samples = samples_in(sheet, j)
        key = find_key(other, samples, wanted, id_column)
        if key is None or (is_doubtful and key.match.order[0] < 0):
            continue
        if is_likely:
            return keyed(sheet, samples, [j], taken)
        if 2 * key.match.count > min(len(samples), len(key.samples)) and _is_plausible(samples, key, j):
            found.append((j, samples, key))
    for j, _, key in found[1:]:
        if not np.array_equal(key.match.order, found[0][2].match.order):
            raise InputError(
                f"both the columns {sheet.names[found[0][0]]!r} and {sheet.names[j]!r} of {sheet.path} hold IDs of "
                f"{other.path}, and they pair the rows differently; name the right one in {setting('id_column')}"
            )
    return keyed(sheet, found[0][1], [j for j, _, _ in found], taken) if found else None


def _is_plausible(samples: Samples, key: Key, j: int) -> bool:
    """Whole numbers that are data may be a table's row numbers too, so they need more in their favour."""
    if not samples.are_numbers:
        return True
    is_complete = key.match.count == min(len(samples), len(key.samples))
    is_dense = np.ptp(Notation().read(samples.ids).values) < 2 * len(samples)
    return j == 0 or samples.heading == key.samples.heading or (is_complete and not is_dense)


def _candidates(sheet: Sheet, taken: set[int]) -> Iterator[tuple[int, bool]]:
    """The columns to try, and whether each one's heading or place says that it is the IDs."""
    if len(sheet.names) < 2 or not sheet.rows:
        return
    likely = id_columns(sheet, taken)
    # Row numbers come last, because they would match another table's whatever its order.
    leftovers = [j for j in likely if not sheet.names[j] and not sheet.probe.is_text[:, j].any()]
    yield from ((j, True) for j in likely if j not in leftovers)
    values = np.sort(sheet.probe.values, axis=0)
    is_distinct = ~(values[1:] == values[:-1]).any(axis=0)
    others = np.flatnonzero(may_hold_ids(sheet) & is_distinct)
    others = others[~np.isin(others, [*likely, *taken, *sheet.set_aside])]
    if len(others) > TRIED_COLUMNS:
        others = np.delete(others, slice(TRIED_COLUMNS - 1, -1))
    yield from ((j, False) for j in others.tolist() if len(sheet.text(j).unique()) == sheet.rows)
    yield from ((j, False) for j in leftovers)
