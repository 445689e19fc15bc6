"""Matches the rows of tables to those of X, and reports who is left out."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from screening._core.errors import InputError
from screening._core.notes import LISTED, listing, note, setting
from screening._files.dialect import Dialect
from screening._files.id_columns import check_ids, keyed, repeated_id, rival_ids, with_ids
from screening._files.keys import columns_called, find_key, read_beside
from screening._files.layouts import with_samples_as_columns
from screening._files.samples import Match, Samples, match_ids
from screening._files.sheet import Sheet


class Matched(NamedTuple):
    sheet: Sheet  # with a row for each sample
    order: np.ndarray  # its row for each of X's, or -1


class Matcher:
    """Matches one table after another to X's rows.

    If X has no IDs, it takes those of the first table that has, so that the tables match each other.
    """

    def __init__(
        self,
        name: str,
        rows: int,
        samples: Samples | None,
        dialect: Dialect,
        wanted: Collection[str],
    ) -> None:
        self.name = name
        self.rows = rows
        self.samples = samples
        self.dialect = dialect
        self.wanted = wanted

    def match(self, sheet: Sheet) -> Matched:
        id_column = self.dialect.id_column
        if self.samples is None or id_column is False:
            return self._by_position(sheet)
        key = find_key(
            sheet, self.samples, self.wanted, id_column if isinstance(id_column, str) else None
        )
        if key is None:
            # A table of PLINK's has IDs even if its FIDs keep them from matching.
            reading = (
                sheet if sheet.is_transposed else read_beside(sheet, self.samples, self.wanted)
            )
            return self._by_position(reading if reading.is_plink else sheet)
        sheet = key.sheet
        match = key.match
        if key.columns:
            sheet = keyed(sheet, key.samples, list(key.columns), columns_called(sheet, self.wanted))
        elif not sheet.is_transposed:
            sheet = with_samples_as_columns(sheet, match.order[match.order >= 0])
            match = self.samples.match(sheet.samples or key.samples)
        theirs = sheet.samples or key.samples
        self._check(sheet, self.samples, theirs, match)
        self._report(self.samples, np.flatnonzero(match.order < 0), self.name, sheet.path)
        self._report(
            theirs, np.setdiff1d(np.arange(sheet.rows), match.order), sheet.path, self.name
        )
        return Matched(sheet, match.order)

    def _check(self, sheet: Sheet, ours: Samples, theirs: Samples, match: Match) -> None:
        if match.repeat:
            raise repeated_id(sheet, theirs, *match.repeat)
        if match.found < np.count_nonzero(match.order >= 0):
            shared = np.bincount(match.order[match.order >= 0]).argmax()
            again = np.flatnonzero(match.order == shared)[:2]
            if ours.has_families and ours.shown(again[0]) != ours.shown(again[1]):
                raise InputError(
                    f"{self.name} has both {ours.shown(again[0])} and {ours.shown(again[1])}, which "
                    f"{sheet.path} cannot tell apart; give it a column FID before its IID"
                )
            raise InputError(
                f"{self.name} repeats the ID {ours.shown(again[0])}; give each sample its own"
            )
        if len(ours) == len(theirs) == match.found + 1:
            unmatched = {*ours.ids.to_pylist()} ^ {*theirs.ids.to_pylist()}
            if unmatched == {"0", str(len(ours))}:
                raise InputError(
                    f"of {self.name} and {sheet.path}, one numbers its samples from 0 and the other from 1; "
                    "give both the same sample IDs"
                )

    @staticmethod
    def _report(samples: Samples, rows: np.ndarray, here: str, there: str) -> None:
        if len(rows):
            first = samples.labels[rows[: LISTED + 1]]
            note(
                f"left out {len(rows):,} samples of {here} that are not in {there}: {listing(first)}"
            )

    def _by_position(self, sheet: Sheet) -> Matched:
        """Match by position, which is allowed only if one side has no IDs and the counts agree."""
        sheet = self._alone(sheet)
        ours = self._ids_among(self.samples)
        theirs = self._ids_among(sheet.samples)
        if ours and (rival := theirs or rival_ids(sheet, ours, columns_called(sheet, self.wanted))):
            raise self._mismatch(sheet, ours, rival)
        unnamed = self.name if ours is None else sheet.path
        if sheet.rows != self.rows:
            raise InputError(
                f"{sheet.path} has {sheet.rows:,} rows and {self.name} has {self.rows:,}, and {unnamed} "
                f"has no sample IDs to match them by; give both the same IDs{self._turning_advice()}"
            )
        if (ids := ours or theirs) and sheet.place == "row" and ids.are_shuffled_row_numbers:
            raise InputError(
                f"the rows of {sheet.path} may match those of {self.name} by position, or by the row "
                "numbers that one of them has out of order; give both the same IDs, "
                f"or set {setting('id_column', False)} for position"
            )
        note(f"{unnamed} has no sample IDs, so the rows of {sheet.path} are matched by position")
        if theirs:
            check_ids(sheet)
            self.samples = theirs
            self.name = sheet.path
        return Matched(sheet, np.arange(self.rows))

    def _ids_among(self, samples: Samples | None) -> Samples | None:
        """The samples, or None if their IDs are only row numbers in order, which add nothing."""
        if samples is None or self.dialect.id_column is False or samples.are_row_numbers:
            return None
        return samples

    def _alone(self, sheet: Sheet) -> Sheet:
        """Read a table that has no key. The count of X's rows decides whether it has a header."""
        if sheet.is_transposed:
            return sheet
        is_one_short = sheet.rows + 1 == self.rows
        if sheet.header is None and (is_one_short or sheet.rows == self.rows):
            sheet = replace(sheet, header=not is_one_short)
        # A list of classes has no header if its first line is one of them.
        if is_one_short and len(sheet.names) == 1 and sheet.names[0] in sheet.text(0).to_pylist():
            sheet = replace(sheet, header=False)
        fits = sheet.rows + (not sheet.header) == self.rows
        if self.dialect.features_as_rows and not fits and len(sheet.names) - self.rows in (0, 1):
            return with_samples_as_columns(sheet.settled())
        sheet = sheet.settled()
        return with_ids(sheet, self.dialect.id_column, columns_called(sheet, self.wanted))

    def _mismatch(self, sheet: Sheet, ours: Samples, theirs: Samples) -> InputError:
        start = (
            f"the IDs of {self.name}, such as {ours.shown(0)}, do not match those of {sheet.path}"
        )
        order = match_ids(ours.ids, theirs.ids).order
        if (order >= 0).any() and not (ours.has_families and theirs.has_families):
            return InputError(
                f"the column {theirs.heading!r} of {sheet.path} has only {np.count_nonzero(order >= 0):,} of "
                f"the IDs of {self.name}, so it may be the key or may be data; set "
                f"{setting('id_column', theirs.heading)}, or {setting('id_column', False)} to match the "
                "rows by position"
            )
        if (order >= 0).any():
            row = int((order >= 0).argmax())
            return InputError(
                f"{self.name} has {ours.shown(row)} where {sheet.path} has {theirs.shown(order[row])}, and "
                "PLINK's FID is part of a sample's ID; give both the same FIDs, or drop that column"
            )
        return InputError(
            f"{start}, such as {theirs.shown(0)}; give both the same sample IDs, or set "
            f"{setting('id_column', False)} to match the rows by position{self._turning_advice()}"
        )

    def _turning_advice(self) -> str:
        if self.dialect.features_as_rows or self.dialect.sample_columns:
            return ""
        return (
            f", or if X's samples are its columns set {setting('features_as_rows', True)}, "
            f"or {setting('sample_columns')} if their headings hold more than the IDs"
        )
