"""Finds the IDs of a table's rows from the table alone, where no other file tells."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from screening._core.errors import InputError
from screening._core.notes import listing, note, setting
from screening._data.identifiers import FAMILY_COLUMNS, is_status
from screening._files.cells import flags
from screening._files.libraries import pc
from screening._files.samples import Samples
from screening._files.sheet import Sheet

SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average", "median", "sd")
# At most this many columns are tried as IDs, if the headings do not tell. Each costs a search of a table.
TRIED_COLUMNS = 24
# One word with a letter in it. A time such as 2024-01-02T09:30 has ten characters before its letter.
CODE = r"^[\d_.-]{0,9}\pL\S*$"


def family_columns(sheet: Sheet) -> dict[str, int]:
    """PLINK's columns beside a sample's IID."""
    places = {name.lstrip("#").upper(): j for j, name in enumerate(sheet.names[:500])}
    return {name: places[name] for name in FAMILY_COLUMNS if name in places and "IID" in places}


def samples_in(sheet: Sheet, j: int) -> Samples:
    """The IDs in a column. PLINK's IID goes with its FID."""
    family = family_columns(sheet).get("FID") if sheet.names[j].upper() == "IID" else None
    return Samples(sheet.text(j), None if family is None else sheet.text(family), sheet.names[j])


def may_hold_ids(sheet: Sheet) -> np.ndarray:
    """Whether each column starts with text or whole numbers. One called `id` may hold 1.1 and 1.2."""
    values, is_text = sheet.preview
    is_whole = values == values.round()
    possible = is_whole.any(axis=0) & (is_whole | np.isnan(values)).all(axis=0)
    for j in sheet.named_like_ids:
        possible[j] |= sheet.names[j].lower().endswith(("id", "sample"))
    return possible | is_text.any(axis=0)


def has_long_numbers(sheet: Sheet) -> np.ndarray:
    """Whether each column has numbers of so many digits that only their text tells them apart."""
    return (np.abs(sheet.preview.values) >= 1e14).any(axis=0)


def is_varied(sheet: Sheet, j: int) -> bool:
    start = sheet.cells.part(range(min(sheet.rows, 10_000)), [j]).columns()[0]
    return len(start.unique()) > max(len(start) / 2, min(2, len(start) - 1))


def id_columns(sheet: Sheet, wanted: set[int]) -> list[int]:
    """The columns that identify the rows by their heading or their place, the likeliest first."""
    if len(sheet.names) < 2 or not sheet.rows:
        return []
    values, is_text = sheet.preview
    first = [0] if not sheet.names[0] or is_text[:, 0].mean() > 0.5 else []
    possible = may_hold_ids(sheet)
    others = wanted | set(family_columns(sheet).values())
    found = [
        j
        for j in sorted({*first, *sheet.index, *sheet.named_like_ids} - others)
        if possible[j] and (sheet.names[j].upper() == "IID" or is_varied(sheet, j))
    ]

    def rank(j: int) -> tuple[bool, ...]:
        counts = values[0, j] in (0, 1) and bool((np.diff(values[:, j]) == 1).all())
        return sheet.names[j].upper() != "IID", is_leftover(sheet, j), counts, not sheet.names[j]

    return sorted(found, key=rank)


def is_leftover(sheet: Sheet, j: int) -> bool:
    """Whether a column is numbers with no name, like the row numbers that pandas and R save."""
    return not sheet.names[j] and not sheet.preview.is_text[:, j].any()


def has_ids(sheet: Sheet) -> bool:
    return any(not is_leftover(sheet, j) for j in id_columns(sheet, set()))


def with_ids(sheet: Sheet, id_column: str | bool | None, wanted: set[int]) -> Sheet:
    """Key the sheet by the column that `id_column` names or that looks like IDs. False means none."""
    if id_column is False or sheet.is_transposed:
        return sheet
    named = sheet.find(id_column) if isinstance(id_column, str) else None
    found = id_columns(sheet, wanted) if named is None else [named]
    return keyed(sheet, samples_in(sheet, found[0]), found[:1], wanted) if found else sheet


def keyed(sheet: Sheet, samples: Samples, columns: list[int], wanted: set[int]) -> Sheet:
    """Give the sheet these samples, and set aside every column of IDs, whether or not it is the key."""
    known = {*columns, *id_columns(sheet, wanted), *family_columns(sheet).values()}
    if others := _repeating_ids(sheet, wanted | sheet.set_aside | known):
        note(
            f"took {listing(sheet.names[others])} in {sheet.path} for IDs, which are used only if named"
        )
    return replace(sheet, samples=samples).setting_aside([*known, *others])


def _repeating_ids(sheet: Sheet, wanted: set[int]) -> list[int]:
    possible = may_hold_ids(sheet)
    columns = [j for j in sheet.named_like_ids if possible[j] and j not in wanted]
    values = sheet.numbers(columns).values
    return [
        j
        for k, j in enumerate(columns)
        if sheet.names[j].lower().endswith("id") or not is_status(sheet.names[j], values[:, k])
    ]


def refuse_doubtful_ids(sheet: Sheet, wanted: set[int]) -> None:
    """Refuse a table without IDs if a column that would be used as data may be IDs after all."""
    if sheet.samples is not None or len(sheet.names) < 2:
        return
    for j in _repeating_ids(sheet, wanted)[:1]:
        raise InputError(
            f"the column {sheet.names[j]!r} of {sheet.path} is named like IDs, but repeats them; give each "
            f"sample its own, or set {setting('id_column', False)} if the column is data"
        )
    if 0 in wanted or sheet.rows < 6 or not may_hold_ids(sheet)[0]:
        return
    if (np.diff(sheet.numbers([0]).values[:, 0]) > 0).all():
        raise InputError(
            f"the first column of {sheet.path}, {sheet.names[0]!r}, counts upwards, "
            f"so it may be IDs or data; set {setting('id_column', sheet.names[0])}, "
            f"or {setting('id_column', False)} if the table has no IDs"
        )


def distinct_columns(sheet: Sheet, without: Collection[int]) -> Iterator[int]:
    """The columns of text or whole numbers that never repeat, whatever their headings."""
    values = np.sort(sheet.preview.values, axis=0)
    is_distinct = ~(values[1:] == values[:-1]).any(axis=0) | has_long_numbers(sheet)
    columns = np.setdiff1d(
        np.flatnonzero(may_hold_ids(sheet) & is_distinct), [*without, *sheet.set_aside]
    )
    if len(columns) > TRIED_COLUMNS:
        columns = np.delete(columns, slice(TRIED_COLUMNS - 1, -1))
    return (j for j in columns.tolist() if len(sheet.text(j).unique()) == sheet.rows)


def rival_ids(sheet: Sheet, ours: Samples, wanted: set[int]) -> Samples | None:
    """A column that seems to be IDs under whatever heading, although it does not match ours.

    Each row has a word of its own there, such as P17, or a value that resembles our IDs.
    """
    for j in distinct_columns(sheet, wanted) if len(sheet.names) > 1 else ():
        theirs = samples_in(sheet, j)
        are_words = flags(pc.match_substring_regex(theirs.ids, CODE)).all()
        if (are_words and sheet.rows > 5) or ours.resembles(theirs):
            return theirs
    return None


def check_ids(sheet: Sheet) -> None:
    """Refuse a row that has no ID of its own, or that sums up the others."""
    if (samples := sheet.samples) is None:
        return
    if (last := samples.ids[-1].as_py()).lower().rstrip(":") in SUMMARIES:
        raise InputError(
            f"{sheet.path} has {last!r} at {sheet.row_at(sheet.rows - 1)}, which looks like a summary "
            "and not a sample; delete it"
        )
    for row in np.flatnonzero(flags(pc.equal(samples.ids, "")))[:1]:
        raise InputError(
            f"{sheet.path} has no ID at {sheet.row_at(row)}; give each sample an ID of its own"
        )
    if not samples.are_distinct:
        again = samples.labels.duplicated().argmax()
        raise repeated_id(sheet, samples, (samples.labels == samples.labels[again]).argmax(), again)


def repeated_id(sheet: Sheet, samples: Samples, first: int, again: int) -> InputError:
    return InputError(
        f"{sheet.path} repeats the ID {samples.shown(again)} of {sheet.row_at(first)} at "
        f"{sheet.row_at(again)}; give each sample an ID of its own"
    )
