"""Finds a table's key by its values: the column, pair of columns or header that holds given IDs.

`ours` are the samples that are looked for, usually X's, and `theirs` are the table's.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np

from screening._core.errors import InputError
from screening._core.notes import setting
from screening._data.identifiers import names_an_id
from screening._files.cells import Notation
from screening._files.headers import has_digit, is_counting
from screening._files.id_columns import (
    family_columns,
    has_ids,
    has_long_numbers,
    is_varied,
    may_hold_ids,
    samples_in,
)
from screening._files.layouts import header_samples
from screening._files.plink_tables import with_plink_names
from screening._files.samples import SAMPLED_IDS, Match, Samples, match_ids
from screening._files.sheet import Sheet

# Pairs are sought among this many columns of text or whole numbers.
PAIRED_COLUMNS = 6


class Key(NamedTuple):
    sheet: Sheet  # with its first line taken for what this reading needs
    columns: tuple[int, ...]  # none, if the IDs are in the header
    samples: Samples
    match: Match

    def __str__(self) -> str:
        names = [repr(self.sheet.names[j] or f"number {j + 1}") for j in self.columns]
        return f"the column {' with '.join(names)}" if names else "the header"


def columns_called(sheet: Sheet, names: Collection[str]) -> set[int]:
    return {j for name in names for j in sheet.called(name)}


def find_key(
    sheet: Sheet, ours: Samples, wanted: Collection[str] = (), id_column: str | None = None
) -> Key | None:
    """Where the sheet has our IDs, if anywhere. Two readings that pair the rows differently are refused.

    The `wanted` columns are data, and so are no key.
    """
    if sheet.is_transposed:
        return None if sheet.samples is None else _if_matched(_key(sheet, (), sheet.samples, ours))
    if id_column:
        reading = sheet.headless() if sheet.header is False else sheet.headed()
        if (j := reading.find(id_column)) is not None:
            return _if_matched(_key(reading, (j,), samples_in(reading, j), ours))
    keys = _column_keys(read_beside(sheet, ours, wanted), ours, wanted)
    if sheet.header and keys and _heads_a_sample(sheet, keys[0], ours):
        keys = _column_keys(_read_as_rows(sheet, ours), ours, wanted)
    # Row numbers are no key beside IDs, unless ours are row numbers too.
    if (
        any(key.samples.are_row_numbers for key in keys)
        and not ours.are_row_numbers
        and has_ids(keys[0].sheet)
    ):
        keys = [key for key in keys if not key.samples.are_row_numbers]
    if header := _header_key(sheet, ours):
        keys.append(header)
    return _only(keys, ours)


def _key(sheet: Sheet, columns: tuple[int, ...], theirs: Samples, ours: Samples) -> Key:
    return Key(sheet, columns, theirs, ours.match(theirs))


def _if_matched(key: Key) -> Key | None:
    return key if key.match.found else None


def read_beside(sheet: Sheet, ours: Samples, wanted: Collection[str]) -> Sheet:
    """The sheet with its first line taken for names or for a row, given our IDs.

    A line in doubt is names if it has a wanted one, or starts unlike any ID.
    """
    if sheet.header is None:
        is_unlike = not has_digit(sheet.names[0]) and not _heads_any(sheet, ours)
        ids_have_digits = all(map(has_digit, ours.ids[:SAMPLED_IDS].to_pylist()))
        if columns_called(sheet, wanted) or (is_unlike and ids_have_digits):
            return sheet.headed()
    return sheet.headed() if sheet.header else _read_as_rows(sheet, ours)


def _heads_any(sheet: Sheet, ours: Samples) -> bool:
    return match_ids(ours.ids, Samples.of(sheet.names[:2]).ids).found > 0


def _heads_a_sample(sheet: Sheet, key: Key, ours: Samples) -> bool:
    """Whether the key's heading is itself a sample, as in a table of words that has no header."""
    if sheet.header_line is None:
        return False
    names = [Samples.of(sheet.names[[j]]).ids for j in key.columns]
    first = Samples(names[-1], names[0] if len(names) > 1 else None)
    return bool(((ours.match(first).order >= 0) & (key.match.order < 0)).any())


def _read_as_rows(sheet: Sheet, ours: Samples) -> Sheet:
    """Read the sheet with no header. It counts as PLINK's if our IDs are its second column."""
    sheet = sheet.headless()
    if sheet.is_plink or len(sheet.names) < 3 or not may_hold_ids(sheet)[:2].all():
        return sheet
    first = match_ids(ours.ids, sheet.text(0))
    second = match_ids(ours.ids, sheet.text(1))
    most = min(len(ours.ids.unique()), sheet.rows)
    identifies_rows = (
        not second.repeat or ours.match(Samples(sheet.text(1), sheet.text(0))).repeat is None
    )
    is_second = identifies_rows and second.found >= first.found and 2 * second.found > most
    # Two columns that each hold our IDs, and differ, are two readings unless our samples have families.
    is_rival = first.found == second.found and not sheet.text(0).equals(sheet.text(1))
    if is_second and (ours.families is not None or not is_rival):
        return with_plink_names(sheet)
    return sheet


def _column_keys(sheet: Sheet, ours: Samples, wanted: Collection[str]) -> list[Key]:
    if len(sheet.names) < 2 or not sheet.rows:
        return []
    # Where our IDs are numbers, such as 1.1, any column of numbers may hold them.
    possible = may_hold_ids(sheet) | ours.are_numbers
    possible[[*columns_called(sheet, wanted), *family_columns(sheet).values()]] = False
    paired = np.flatnonzero(possible & may_hold_ids(sheet))
    pairs = [key for key in _pairs(sheet, paired, ours) if _is_most(key, ours)]
    pairs = [key for key in pairs if key.samples.heading == ours.heading] or pairs
    possible[[j for key in pairs for j in key.columns]] = False
    is_named = np.isin(np.arange(len(possible)), [*sheet.named_like_ids, *sheet.index])
    is_named |= (sheet.names == ours.heading) & bool(ours.heading)
    is_tried = is_named | sheet.preview.is_text.any(axis=0) | has_long_numbers(sheet)
    if ours.are_numbers:
        others = np.flatnonzero(possible & ~is_tried)
        is_tried[others] = _mostly_ours(sheet, others, ours)
    keys = pairs
    for j in np.flatnonzero(possible & is_tried).tolist():
        key = _key(sheet, (j,), samples_in(sheet, j), ours)
        # A few numbers that repeat, as in batch_id, are among numbered IDs by chance.
        is_like_ours = sheet.names[j] in (ours.heading, "IID") or is_varied(sheet, j)
        is_meant = (is_named[j] and is_like_ours) or not ours.are_numbers
        if key.match.found and (is_meant or (_is_most(key, ours) and not _often_repeats(key))):
            keys.append(key)
    return keys


def _mostly_ours(sheet: Sheet, columns: np.ndarray, ours: Samples) -> np.ndarray:
    """Whether each column of numbers has most of our IDs. There may be thousands of such columns."""
    values = np.sort(sheet.numbers(columns).values, axis=0)
    is_ours = np.isin(values, Notation().read(ours.ids).values)
    is_ours[1:] &= values[1:] != values[:-1]
    return 2 * is_ours.sum(axis=0) > min(len(ours), sheet.rows)


def _pairs(sheet: Sheet, columns: np.ndarray, ours: Samples) -> Iterator[Key]:
    """The keys that two columns make together, as PLINK's FID and IID do, under any headings."""
    joined = ours.joined if ours.has_families else ours.ids
    if "FID" in family_columns(sheet) or "_" not in joined[0].as_py():
        return
    text = {j: sheet.text(j) for j in columns[:PAIRED_COLUMNS].tolist()}
    for family, individual in permutations(text, 2):
        theirs = Samples(text[individual], text[family], sheet.names[individual])
        yield Key(sheet, (family, individual), theirs, match_ids(joined, theirs.joined))


def _is_most(key: Key, ours: Samples) -> bool:
    return 2 * key.match.found > min(len(ours), len(key.samples))


def _often_repeats(key: Key) -> bool:
    """Whether values repeat as often as measurements do. A mistake repeats only an ID or two."""
    distinct = len(key.samples.spellings[-1].unique())
    return bool(key.match.repeat) and distinct < 0.9 * len(key.samples) - 1


def _header_key(sheet: Sheet, ours: Samples) -> Key | None:
    if sheet.is_plink:
        return None
    key = _key(sheet.headed(), (), header_samples(sheet), ours)
    if not ours.are_numbers:
        return key if key.match.found > 1 else None
    is_named = sheet.header and not is_counting(sheet.names[int(not sheet.names[0]) :])
    enough = _is_most(key, ours) if is_named else 2 * key.match.found > len(ours)
    return key if enough and key.match.found > 2 else None


def _only(keys: list[Key], ours: Samples) -> Key | None:
    """The best key. A rival that matches about as many rows must pair them in the same way."""
    most = max((key.match.found for key in keys), default=0)
    keys = [key for key in keys if 2 * key.match.found > most]
    is_declared = [key for key in keys if key.samples.heading.upper() == "IID"]
    keys = is_declared or keys
    is_meant = [
        key
        for key in keys
        if key.samples.heading
        and (names_an_id(key.samples.heading) or key.samples.heading == ours.heading)
    ]
    # Row numbers, and a column such as a parent's ID, yield to a column that is meant as the key.
    if is_meant:
        keys = [
            key
            for key in keys
            if any(key is meant for meant in is_meant) or not _is_incidental(key)
        ]
    else:
        keys = [key for key in keys if not _often_repeats(key)] or keys
    if not keys:
        return None
    best = max(keys, key=lambda key: key.match.found)
    for other in keys:
        if bool(other.columns) != bool(best.columns) or not agree(best.match, other.match):
            raise InputError(
                f"both {best} and {other} of {best.sheet.path} hold the samples' IDs, and they pair the rows "
                f"differently; name the right column in {setting('id_column')}, or delete the wrong one"
            )
    columns = tuple(dict.fromkeys(j for key in (best, *keys) for j in key.columns))
    return best._replace(sheet=best.sheet.setting_aside(columns))


def _is_incidental(key: Key) -> bool:
    is_unnamed = not key.samples.heading or not key.columns
    return _often_repeats(key) or (key.samples.are_numbers and is_unnamed)


def agree(one: Match, other: Match) -> bool:
    """Whether they pair the rows that both match in the same way."""
    both = (one.order >= 0) & (other.order >= 0)
    return bool(both.any() and (one.order[both] == other.order[both]).all())
