"""Finds the IDs of a table's rows from the table alone, where no other file tells."""

from dataclasses import replace

import numpy as np

from screening._core.errors import InputError
from screening._core.notes import listing, note, setting
from screening._data.identifiers import FAMILY_COLUMNS, ID_HEADING, is_status
from screening._files.cells import flags, texts
from screening._files.libraries import pc
from screening._files.samples import Samples
from screening._files.sheet import Sheet

SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average", "median", "sd")


def named_like_ids(sheet: Sheet) -> list[int]:
    return np.flatnonzero(flags(pc.match_substring_regex(texts(sheet.names), ID_HEADING))).tolist()


def family_columns(sheet: Sheet) -> dict[str, int]:
    """PLINK's columns beside a sample's own ID."""
    places = {name.lstrip("#").upper(): j for j, name in enumerate(sheet.names[:500])}
    return {name: places[name] for name in FAMILY_COLUMNS if name in places and "IID" in places}


def samples_in(sheet: Sheet, j: int) -> Samples:
    """The IDs in a column. PLINK's IID goes with its FID."""
    family = family_columns(sheet).get("FID") if sheet.names[j].upper() == "IID" else None
    return Samples(sheet.text(j), None if family is None else sheet.text(family), sheet.names[j])


def may_hold_ids(sheet: Sheet) -> np.ndarray:
    """Whether each column starts with text or whole numbers."""
    values, is_text = sheet.probe
    is_whole = values == values.round()
    return is_text.any(axis=0) | (is_whole.any(axis=0) & (is_whole | np.isnan(values)).all(axis=0))


def is_varied(sheet: Sheet, j: int) -> bool:
    start = sheet.cells.part(range(min(sheet.rows, 10_000)), [j]).columns()[0]
    return len(start.unique()) > max(len(start) / 2, min(2, len(start) - 1))


def id_columns(sheet: Sheet, wanted: set[int]) -> list[int]:
    """The columns that identify the rows by their heading or their place, the likeliest first."""
    if len(sheet.names) < 2 or not sheet.rows:
        return []
    values, is_text = sheet.probe
    first = [0] if not sheet.names[0] or is_text[:, 0].mean() > 0.5 else []
    possible = may_hold_ids(sheet)
    others = wanted | set(family_columns(sheet).values())
    found = [
        j
        for j in sorted({*first, *sheet.index, *named_like_ids(sheet)} - others)
        if possible[j] and (sheet.names[j].upper() == "IID" or is_varied(sheet, j))
    ]

    def rank(j: int) -> tuple[bool, ...]:
        counts = values[0, j] in (0, 1) and bool((np.diff(values[:, j]) == 1).all())
        return sheet.names[j].upper() != "IID", is_leftover(sheet, j), counts, not sheet.names[j]

    return sorted(found, key=rank)


def is_leftover(sheet: Sheet, j: int) -> bool:
    """Whether a column is numbers with no name, like the row numbers that pandas and R save."""
    return not sheet.names[j] and not sheet.probe.is_text[:, j].any()


def has_own_ids(sheet: Sheet) -> bool:
    return any(not is_leftover(sheet, j) for j in id_columns(sheet, set()))


def with_own_ids(sheet: Sheet, id_column: str | bool | None, wanted: set[int]) -> Sheet:
    """With the IDs, if any, that `id_column` names or the table shows. False says that there are none."""
    if id_column is False or sheet.is_transposed:
        return sheet
    named = sheet.find(id_column) if isinstance(id_column, str) else None
    found = id_columns(sheet, wanted) if named is None else [named]
    return keyed(sheet, samples_in(sheet, found[0]), found[:1], wanted) if found else sheet


def keyed(sheet: Sheet, samples: Samples, columns: list[int], wanted: set[int]) -> Sheet:
    """With these samples. No column of IDs is data, whether or not it is the key."""
    known = {*columns, *id_columns(sheet, wanted), *family_columns(sheet).values()}
    if others := [j for j in _repeating_ids(sheet, wanted | sheet.set_aside) if j not in known]:
        note(
            f"took {listing(sheet.names[others])} in {sheet.path} for IDs, which are used only if named"
        )
    return replace(sheet, samples=samples).setting_aside([*known, *others])


def _repeating_ids(sheet: Sheet, wanted: set[int]) -> list[int]:
    possible = may_hold_ids(sheet)
    columns = [j for j in named_like_ids(sheet) if possible[j] and j not in wanted]
    values = sheet.numbers(columns).values
    return [
        j
        for k, j in enumerate(columns)
        if sheet.names[j].lower().endswith("id") or not is_status(sheet.names[j], values[:, k])
    ]


def refuse_doubtful_ids(sheet: Sheet, wanted: set[int]) -> None:
    """For a table that has no IDs and whose other columns are all to be used."""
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


def codes_in(sheet: Sheet, wanted: set[int]) -> Samples | None:
    """A column in which each row has a word of its own, such as P17, under whatever heading."""
    for j in np.flatnonzero(sheet.probe.is_text.all(axis=0)).tolist():
        text = sheet.text(j)
        are_codes = flags(pc.match_substring_regex(text, r"^\pL\S*$")).all()
        if j not in wanted and are_codes and len(text.unique()) == sheet.rows > 5:
            return samples_in(sheet, j)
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
    if not samples.labels.is_unique:
        again = samples.labels.duplicated().argmax()
        raise repeated_id(sheet, samples, (samples.labels == samples.labels[again]).argmax(), again)


def repeated_id(sheet: Sheet, samples: Samples, first: int, again: int) -> InputError:
    return InputError(
        f"{sheet.path} repeats the ID {samples.shown(again)} of {sheet.row_at(first)} at "
        f"{sheet.row_at(again)}; give each sample an ID of its own"
    )
