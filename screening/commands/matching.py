"""Matches the rows of a command's tables to those of X, and reports who is left out."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from screening.design import Design
from screening.errors import InputError, optional
from screening.files.delimited import kind_of
from screening.files.sheet import Sheet
from screening.tables import is_frame

LISTED = 5


class Matcher:
    """Puts tables in the order of X's rows. A sample that any of them lacks is left out."""

    def __init__(
        self, design: Design, path: Path, gaps_allowed: bool, say: Callable[[str], None]
    ) -> None:
        self.design, self.path, self.gaps_allowed, self.say = design, path, gaps_allowed, say
        self.labels, self.owner, self.rows = design.row_labels, path, design.shape[-2]
        self.absent, self.seen = np.zeros(self.rows, bool), {path}

    def table(self, sheet: Sheet, columns: list[int]) -> Any:
        if not columns:
            raise InputError(f"{sheet.path} has no columns beside its IDs; check its delimiter")
        order, frame = self._order(sheet), sheet.frame(columns).reset_index(drop=True)
        self.seen.add(sheet.path)
        for name, column in frame.iloc[order[order >= 0]].items():
            self._check_gaps(sheet, name, column)
        self.absent |= order < 0
        return frame.reindex(order).reset_index(drop=True)

    def _check_gaps(self, sheet: Sheet, name: str, column: Any) -> None:
        if not self.gaps_allowed and column.isna().any():
            raise InputError(
                f"{sheet.path} has a gap at {sheet.at(column.isna().idxmax())}, in column {name!r}; "
                'fill it, or set missing="allow" to leave that sample out'
            )
        if kind_of(self.path) == ".bed" and column.dtype.kind == "f":
            nearby = column[column.between(-11, -7)]
            if len(nearby) and (nearby == -9).all():
                raise InputError(
                    f"{sheet.path} has -9, which PLINK reads as a gap, in column {name!r}; "
                    'set na=["-9"] and missing="allow"'
                )

    def _order(self, sheet: Sheet) -> np.ndarray:
        """The row of the sheet for each of X's, or -1."""
        first = sheet.path not in self.seen
        if sheet.path == self.path:
            return np.arange(self.rows)
        if self.labels is None or sheet.labels is None:
            unnamed = self.path if self.labels is None else sheet.path
            if len(sheet.values) != self.rows:
                raise InputError(
                    f"{sheet.path} has {len(sheet.values):,} rows and {self.path} has {self.rows:,}, and "
                    f"{unnamed} has no sample IDs to match them by; "
                    "if X's samples are its columns, set features_as_rows=True"
                )
            if first:
                self.say(
                    f"{unnamed} has no sample IDs, so the rows of {sheet.path} are matched by position"
                )
            if self.labels is None and sheet.labels is not None:
                self.labels, self.owner = sheet.labels, sheet.path
            return np.arange(self.rows)
        ours, theirs = self.labels.astype(str), sheet.labels.astype(str)
        if not ours.is_unique:
            raise InputError(
                f"{self.owner} repeats the ID {ours[ours.duplicated()][0]!r}; give each sample its own"
            )
        order = theirs.get_indexer(ours)
        shifted = len(ours) == len(theirs) and set(ours) ^ set(theirs) == {"0", str(len(ours))}
        if shifted or (order < 0).all():
            raise InputError(
                f"the IDs of {self.owner}, such as {ours[0]!r}, do not match those of {sheet.path}, "
                f"such as {theirs[0]!r}; give both the same sample IDs, or if X's samples are its "
                "columns, set features_as_rows=True"
            )
        for ids, here, there in (
            (ours[order < 0], self.owner, sheet.path),
            (theirs.difference(ours), sheet.path, self.owner),
        ):
            if len(ids) and first:
                more = ", ..." * (len(ids) > LISTED)
                self.say(
                    f"left out {len(ids):,} samples of {here} that are not in {there}: "
                    f"{', '.join(ids[:LISTED])}{more}"
                )
        return order

    def finished(self, data: dict[str, Any]) -> dict[str, Any]:
        """Frames take X's labels, and a sample that is left out becomes a gap in y."""
        if self.absent.any():
            y = optional("pandas", "a table").DataFrame(data["y"])
            data["y"] = y.where(np.broadcast_to(~self.absent[:, None], y.shape))
        if self.gaps_allowed and is_frame(data["y"]):
            self._report_gaps(data["y"], data.get("covariates"))
        if is_frame(data.get("weights")):
            data["weights"] = data["weights"].fillna(0).squeeze(axis=1)
        labels = self.design.row_labels
        for role, table in data.items():
            if labels is not None and hasattr(table, "index"):
                data[role] = table.set_axis(labels)
        strictest = "rows" if self.absent.any() else "raise"
        return data | {"missing": "allow" if self.gaps_allowed else strictest}

    def _report_gaps(self, y: Any, covariates: Any) -> None:
        unknown = covariates.isna().any(axis=1).to_numpy() if is_frame(covariates) else False
        for name, column in y.items():
            if count := np.count_nonzero((column.isna().to_numpy() | unknown) & ~self.absent):
                self.say(
                    f"left out {count:,} samples from {name}, for a gap in it or in a covariate"
                )
