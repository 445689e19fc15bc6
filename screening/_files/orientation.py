"""Finds the samples of X's table from the IDs that it shares with the other tables."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, NoReturn

import numpy as np

from screening._core.errors import InputError
from screening._core.notes import note, setting
from screening._files.cells import Notation
from screening._files.dialect import Dialect
from screening._files.headers import is_counting
from screening._files.id_columns import (
    distinct_columns,
    has_ids,
    id_columns,
    is_leftover,
    keyed,
    may_hold_ids,
    samples_in,
    with_ids,
)
from screening._files.keys import PAIRED_COLUMNS, Key, agree, columns_called, find_key
from screening._files.layouts import header_samples, with_samples_as_columns
from screening._files.opening import identified
from screening._files.samples import Samples
from screening._files.sheet import Sheet


def oriented(
    sheet: Sheet, others: Sequence[Sheet], dialect: Dialect, wanted: Collection[str]
) -> Sheet:
    """X's table with a row for each sample. The first of the `others` that shares its IDs decides."""
    if sheet.is_transposed or dialect.sample_columns or dialect.id_column is False:
        return identified(sheet, dialect, wanted)
    is_named = isinstance(dialect.id_column, str) and not dialect.features_as_rows
    if is_named and sheet.find(str(dialect.id_column)) is not None:
        return identified(sheet, dialect, wanted)
    for other in others:
        if (found := _by_other(sheet, other, dialect, wanted)) is not None:
            return found
    sheet = identified(sheet, dialect, wanted)
    for other in others if sheet.samples is None and not sheet.is_transposed else ():
        _refuse_unmatched_ids(sheet, other, wanted)
    return sheet


def _by_other(
    sheet: Sheet, other: Sheet, dialect: Dialect, wanted: Collection[str]
) -> Sheet | None:
    id_column = dialect.id_column if isinstance(dialect.id_column, str) else None
    header = header_samples(sheet)
    if dialect.features_as_rows:
        if dialect.header is False or not (key := find_key(other, header, wanted, id_column)):
            return None
        return with_samples_as_columns(sheet.headed(), np.flatnonzero(key.match.order >= 0))
    by_rows = _by_rows(sheet, other, wanted, id_column)
    key = (
        None
        if sheet.is_plink or dialect.header is False
        else _header_key(sheet, other, header, by_rows, wanted)
    )
    if key is None:
        return by_rows
    if by_rows is not None:
        raise InputError(
            f"{other.path} has IDs for both the rows and the header of {sheet.path}, so either "
            f"may be the samples; set {setting('features_as_rows', True)} for the header, "
            f"or name the rows' IDs in {setting('id_column')}"
        )
    note(f"the samples of {sheet.path} are its columns, because {key} of {other.path} names them")
    return with_samples_as_columns(sheet.headed(), np.flatnonzero(key.match.order >= 0))


def _header_key(
    sheet: Sheet, other: Sheet, header: Samples, by_rows: Sheet | None, wanted: Collection[str]
) -> Key | None:
    """The other table's key to X's header, unless chance or shared column names explain it."""
    if sheet.header is False:
        return None
    is_numbered = header.are_numbers and is_counting(
        sheet.names[1:] if sheet.names[0] != "0" else sheet.names
    )
    if is_numbered and by_rows is None and not sheet.preview.is_text[:, 0].any():
        return None
    key = find_key(other, header, wanted)
    if key is None or key.match.found < 3:
        return None
    if by_rows is not None and by_rows.samples is not None and header.are_numbers:
        # Numbered features hold some IDs by chance, and so do rows that are numbered genes.
        rival = find_key(other, by_rows.samples, wanted)
        if rival is not None and rival.match.found >= key.match.found:
            return None
    is_column = key.columns or other.is_transposed
    sizes = len(header), len(key.samples)
    if is_column and by_rows is None and not header.are_numbers:
        return key
    if is_column:
        return key if 2 * key.match.found > min(sizes) else None
    # Two headers may just name the same variables, as they surely do if one of those is wanted.
    return key if 2 * key.match.found > max(sizes) and not columns_called(other, wanted) else None


class _Shared(NamedTuple):
    """Columns of X's table whose values are a key of the other table."""

    columns: list[int]
    samples: Samples
    key: Key


def _by_rows(
    sheet: Sheet, other: Sheet, wanted: Collection[str], id_column: str | None
) -> Sheet | None:
    """Key X's rows by the column whose IDs the other table has too, trying the likeliest first."""
    is_doubtful = sheet.header is None
    sheet = sheet.headed() if sheet.header else sheet.headless()
    if len(sheet.names) < 2 or not sheet.rows:
        return None
    taken = columns_called(sheet, wanted)
    likely = id_columns(sheet, taken)

    def shared(candidates: Iterable[list[int]], need_most: bool) -> list[_Shared]:
        found = []
        for columns in candidates:
            samples = samples_in(sheet, columns[-1])
            if len(columns) == 2:
                samples = replace(samples, families=sheet.text(columns[0]))
            key = find_key(other, samples, wanted, id_column)
            if key is None or (is_doubtful and (key.match.order[0] < 0 or key.match.found < 3)):
                continue
            if not need_most or 2 * key.match.found > min(len(samples), len(key.samples)):
                found.append(_Shared(columns, samples, key))
        return found

    # Row numbers come late, because they would match another table's whatever its order.
    leftovers = [j for j in likely if is_leftover(sheet, j)]
    found = shared(([j] for j in likely if j not in leftovers), False)
    found = [one for one in found if not is_counting(np.asarray(one.samples.ids))] or found
    if not found:
        distinct = ([j] for j in distinct_columns(sheet, {*likely, *taken}))
        found = _plausible(shared(distinct, True), sheet)
    # A subject's ID repeats if there is a row for each visit, and then a second column completes it.
    if not any(one.samples.are_distinct for one in found):
        pairs = shared(_distinct_pair(sheet, other, taken), True)
        found = [
            one for one in pairs if one.key.match.found > len(one.samples.ids.unique())
        ] or found
    if not found and not (has_ids(sheet) and has_ids(other)):
        found = shared(([j] for j in leftovers), True)
    if not found:
        return None
    best = max(found, key=lambda one: one.key.match.found)
    for one in found:
        if 2 * one.key.match.found > best.key.match.found and not agree(
            one.key.match, best.key.match
        ):
            first, second = (sheet.names[which.columns[-1]] for which in (best, one))
            raise InputError(
                f"both the columns {first!r} and {second!r} of {sheet.path} hold IDs of {other.path}, "
                f"and they pair the rows differently; name the right one in {setting('id_column')}"
            )
    return keyed(sheet, best.samples, [j for one in found for j in one.columns], taken)


def _plausible(found: list[_Shared], sheet: Sheet) -> list[_Shared]:
    """Drop columns of small numbers that nothing else marks as IDs, since they may be ranks."""

    def is_plausible(one: _Shared) -> bool:
        if (
            not one.samples.are_numbers
            or one.columns == [0]
            or one.samples.heading == one.key.samples.heading
        ):
            return True
        return bool(np.abs(Notation().read(one.samples.ids).values).max() >= 2 * len(one.samples))

    plausible = list(filter(is_plausible, found))
    doubted = [one for one in found if not one.key.samples.are_row_numbers]
    if doubted and not plausible:
        _refuse_doubtful_key(sheet, doubted[0].samples.heading, doubted[0].key.sheet)
    return plausible


def _distinct_pair(sheet: Sheet, other: Sheet, without: set[int]) -> Iterator[list[int]]:
    """Two columns that together tell the rows apart: the index, those that both tables name, or the first."""
    columns = np.flatnonzero(may_hold_ids(sheet))[:PAIRED_COLUMNS].tolist()
    columns = [j for j in columns if j not in without]
    named = [j for j in columns if sheet.names[j] and other.called(sheet.names[j])]
    index = [*sheet.index[:1], *sheet.index[1:][-1:]]
    for pair in (index, named[:2], columns[:2]):
        if len(pair) == 2 and Samples(sheet.text(pair[1]), sheet.text(pair[0])).are_distinct:
            yield pair
            return


def _refuse_doubtful_key(sheet: Sheet, name: str, other: Sheet) -> NoReturn:
    raise InputError(
        f"the column {name!r} of {sheet.path} may hold the IDs of {other.path}, "
        f"or may be a feature; set {setting('id_column', name)}, "
        f"or {setting('id_column', False)} to match the rows by position"
    )


def _refuse_unmatched_ids(sheet: Sheet, other: Sheet, wanted: Collection[str]) -> None:
    """Refuse an X without IDs if its first column resembles the other table's IDs."""
    if other.header is None or len(sheet.names) < 2:
        return
    other = with_ids(other.settled(), None, columns_called(other, wanted))
    if other.samples is None or other.samples.are_row_numbers:
        return
    is_distinct = 0 in distinct_columns(sheet, columns_called(sheet, wanted))
    if is_distinct and other.samples.resembles(samples_in(sheet, 0)):
        _refuse_doubtful_key(sheet, sheet.names[0], other)
