"""Finds a command's X, response, covariates and weights among its files, and matches their rows by ID."""

import argparse
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from screening.design import Design
from screening.errors import InputError, optional
from screening.files.npy import map_npy
from screening.files.opening import is_table, kind_of, open_matrix, open_sheet
from screening.files.sheet import Dialect, Sheet
from screening.second_order import interactions

ROLES = ("y", "covariates", "weights")
LISTED = 5


def is_file(item: str) -> bool:
    return is_table(Path(item)) or kind_of(Path(item)) == ".npy"


def load(
    arguments: argparse.Namespace, say: Callable[[str], None]
) -> tuple[Design, dict[str, Any]]:
    """X, and the other data as keyword arguments, with `missing`."""
    given = {role: _items(getattr(arguments, role, None)) for role in ROLES}
    picked = _items(arguments.response)
    files = {role: [Path(item) for item in items if is_file(item)] for role, items in given.items()}
    names = {role: [item for item in items if not is_file(item)] for role, items in given.items()}
    names["y"] += picked
    if not (files["y"] or names["y"]):
        raise InputError("no response is given; name a file, or a column of X's table, after X")
    wanted = [name for own in names.values() for name in own]

    dialect = Dialect(
        **{
            f.name: v
            for f in fields(Dialect)
            if (v := getattr(arguments, f.name, None)) is not None
        }
    )
    beside = replace(dialect, features_as_rows=False, header=None, id_column=None)
    sheets = {
        p: open_sheet(p, beside, wanted) for own in files.values() for p in own if is_table(p)
    }
    elsewhere = {name for sheet in sheets.values() for name in sheet.names}
    own: Sheet | None
    if is_table(arguments.X):
        own = open_sheet(arguments.X, dialect, wanted)
        # A column of X that is also the response, from whichever file, must not predict itself.
        responses = (
            []
            if picked
            else [
                s.names[j] for p, s in sheets.items() if p in files["y"] for j in s.data_columns()
            ]
        )
        design = own.design(
            without={*wanted, *(name for name in responses if not name[1:].isdigit())}
        )
    else:
        design = open_matrix(arguments.X, arguments.dataset, arguments.features_as_rows)
        own = (
            None
            if design.samples is None
            else Sheet.of_frame(arguments.X, design.samples, None).identify(None, wanted)
        )
    holders = [*sheets.values(), *([own] if own else [])]
    if not holders and wanted:
        raise InputError(
            f"{wanted[0]!r} is neither a .npy file nor a table, and there is no table to have such a column"
        )

    rows, data = _Matcher(design, arguments.X, arguments.missing == "allow", say), {}
    for role in ROLES:
        whole = [] if role == "y" and picked else files[role]
        parts = [
            rows.table(sheets[p], sheets[p].data_columns(wanted)) if p in sheets else map_npy(p)
            for p in whole
        ]
        for name in names[role]:
            holder = next(
                (s for s in holders if name in s.names), holders[0 if name in elsewhere else -1]
            )
            parts.append(rows.table(holder, [holder.position(name)]))
        if parts:
            data[role] = _joined(parts)
    return interactions(design) if arguments.interactions else design, rows.finished(data)


def _items(given: Any) -> list[str]:
    items = [given] if isinstance(given, str) else given or []
    return [part for item in items for part in ([item] if is_file(item) else item.split(","))]


def _joined(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    pandas = optional("pandas", "a table")
    if len(set(map(len, parts))) > 1 or any(np.ndim(part) > 2 for part in parts):
        raise InputError(
            "the files to be joined differ in their rows; give each one row for each sample"
        )
    return pandas.concat([pandas.DataFrame(part) for part in parts], axis=1)


class _Matcher:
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
        used = frame.iloc[order[order >= 0]]
        for name, column in used.items():
            where = sheet.path, sheet.place
            if not self.gaps_allowed and column.isna().any():
                raise InputError(
                    f"{where[0]} has a gap at {where[1]} "
                    f"{sheet.numbers[column.index[column.isna()][0]]}, in column "
                    f'{name!r}; fill it, or set missing="allow" to leave that sample out'
                )
            coded = (
                column.dtype.kind == "f"
                and (column == -9).any()
                and not column.between(-11, -7)[column != -9].any()
            )
            if coded and kind_of(self.path) == ".bed":
                raise InputError(
                    f"{sheet.path} has -9, which PLINK reads as a gap, in column {name!r}; "
                    'set na=["-9"] and missing="allow"'
                )
        self.absent |= order < 0
        return frame.reindex(order).reset_index(drop=True)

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
                f"the IDs of {self.owner} ({ours[0]!r}, ...) and of {sheet.path} ({theirs[0]!r}, "
                "...) do not match; "
                "give both the same sample IDs, or if X's samples are its columns, set features_as_rows=True"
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
            data["y"] = optional("pandas", "a table").DataFrame(data["y"]).copy()
            data["y"] = data["y"].where(np.broadcast_to(~self.absent[:, None], data["y"].shape))
        if hasattr(data.get("weights"), "columns"):
            data["weights"] = data["weights"].fillna(0).squeeze(axis=1)
        for role, table in data.items():
            if hasattr(table, "index") and self.design.row_labels is not None:
                data[role] = table.set_axis(self.design.row_labels)
        if self.gaps_allowed and hasattr(data["y"], "columns"):
            known = (
                data["covariates"].notna().all(axis=1).to_numpy()
                if hasattr(data.get("covariates"), "columns")
                else True
            )
            for name, column in data["y"].items():
                if gaps := np.count_nonzero(~(column.notna().to_numpy() & known) & ~self.absent):
                    self.say(
                        f"left out {gaps:,} samples from {name}, for a gap in it or in a covariate"
                    )
        return data | {
            "missing": "allow" if self.gaps_allowed else "rows" if self.absent.any() else "raise"
        }
