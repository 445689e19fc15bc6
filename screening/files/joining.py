"""`join`: X with its responses, covariates and weights, each from its own file and matched by ID."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from screening.arguments import one_of
from screening.design import Design, as_design
from screening.errors import InputError, require
from screening.files import plink_tables
from screening.files.dialect import Dialect
from screening.files.keys import columns_called
from screening.files.libraries import pd
from screening.files.matching import Matched, Matcher
from screening.files.matrices import BED_READERS, is_matrix
from screening.files.opening import read_features, read_matrix, read_table, refuse_options
from screening.files.orientation import oriented
from screening.files.own_ids import samples_in
from screening.files.requests import Items, Reader, Request, as_list
from screening.files.samples import Samples
from screening.files.sheet import Sheet, find_column
from screening.files.typed_tables import frame_sheet
from screening.files.variables import to_design, to_frame, unnamed_leftovers
from screening.notes import listing, note, setting


class Picked(NamedTuple):
    """Some columns of one table."""

    table: Matched
    columns: Sequence[int]


def join(
    X: Any,
    y: Items = None,
    *,
    response: str | Sequence[str] | None = None,
    covariates: Items = None,
    weights: Items = None,
    missing: str = "raise",
    **options: Any,
) -> dict[str, Any]:
    """Match files of responses, covariates and weights to the rows of X, as the command does.

    Each table's key is whichever column, pair of columns, index or header holds X's sample IDs. A
    sample that a table lacks is left out, with a note to the logger "screening". Rows go by position
    only if there are no IDs and the counts agree.

    Args:
        X: a file that `open_design` reads, or anything else that is taken as X.
        y: a table's path, a pandas frame, a .npy file, or names of columns in X's own table.
        response: which columns are the responses; by default all of y's. One string gives one problem.
        covariates: a list of tables, and of names of columns in any of the tables.
        weights: a table of one column, or a column's name.
        missing: "allow" leaves out a sample for which a response or a covariate is missing.
        **options: those of `open_design`. `classes` may name columns of any table.

    Returns:
        The arguments `X`, `y` and `missing`, with `covariates` and `weights` if they were given.

    >>> import pandas as pd
    >>> import screening
    >>> X = pd.DataFrame({"a": [0.0, 1, 0, 1, 1], "b": [1.0, 2, 3, 4, 9]}, index=list("pqrst"))
    >>> traits = pd.DataFrame({"who": list("srqp"), "height": [4.1, 2.9, 2.0, 1.1]})
    >>> screening.screen(**screening.join(X, traits, response="height"), k=1).names.tolist()
    ['b']
    """
    one_of(missing, "missing", ("raise", "allow", "rows"))
    dialect = Dialect(**options)
    name = os.fspath(X) if isinstance(X, str | os.PathLike) else "X"
    design, own = _open(X, dialect)
    beside = replace(dialect, dataset=None, sample_columns=None, header=None if design is None else dialect.header)
    reader = Reader(beside)
    given = {"y": y, "covariates": covariates, "weights": weights}
    requests = {role: reader.request(role, items, filter(None, [own])) for role, items in given.items()}
    if response is not None:
        requests["y"] = Request(names=[*requests["y"].names, *map(str, as_list(response))])
    if not (requests["y"].sheets or requests["y"].arrays or requests["y"].names):
        raise InputError("no response is given; name a file, or a column of X's table, after X")
    wanted = [column for request in requests.values() for column in request.names]

    if design is None and own is not None:
        own = oriented(own, reader.sheets, dialect, [*wanted, *dialect.classes])
    rows = own.rows if own is not None else as_design(design).shape[-2]
    samples = own.samples if own is not None and own.samples else _labelled(design, reader.sheets)
    matcher = Matcher(name, rows, samples, dialect, wanted)
    tables = {sheet: matcher.match(sheet) for sheet in reader.sheets}
    if own is not None:
        tables[own] = Matched(own, np.arange(rows))
    picks = _picked(requests, tables, dialect)
    is_kept = np.all([np.ones(rows, bool), *(pick.table.order >= 0 for role in picks.values() for pick in role)], axis=0)
    if not is_kept.any():
        raise InputError(f"no sample of {name} is in all the tables; check that they are of one study")

    # The rows of a table that are left out are not even converted. Other kinds of X keep theirs.
    held = np.arange(rows)
    if design is None and own is not None:
        held = held if own.holds_genotypes else held[is_kept]
        design = to_design(own.only_rows(held), dialect, _not_features(own, picks))
    design = as_design(design)
    data: dict[str, Any] = {}
    for role, request in requests.items():
        parts = [_frame(pick, is_kept, role, missing, dialect, matcher).iloc[held] for pick in picks[role]]
        parts += [array[held] if len(array) == rows > len(held) else array for array in request.arrays]
        if parts:
            data[role] = _side_by_side(parts)
    is_single = isinstance(response, str) or (response is None and isinstance(y, str) and requests["y"].names)
    return _finished(design, data, is_kept[held], missing, bool(is_single))


def _open(X: Any, dialect: Dialect) -> tuple[Design | None, Sheet | None]:
    """A matrix and its table about the samples, or else no matrix yet and the table that is to be X."""
    is_path = isinstance(X, str | os.PathLike)
    if is_path and not is_matrix(X):
        return None, read_features(Path(X), dialect)
    if hasattr(X, "iloc") and X.ndim == 2:
        return None, frame_sheet("X", X, dialect)
    if is_path and Path(X).suffix.lower() == ".bed":
        require("a .bed file", *BED_READERS, "pyarrow")
    unused = [] if is_path else ["dataset", "layer", "features_as_rows"]
    refuse_options(X if is_path else "X", dialect, ["sample_columns", "text_as_classes", *unused])
    design = read_matrix(Path(X), dialect) if is_path else as_design(X)
    file = Path(getattr(design.source, "name", ""))
    if file.suffix.lower() == ".bed":
        fam = (Path(X) if is_path else file).with_suffix(".fam")
        own = read_table(fam, Dialect(delimiter=" ", header=False, na=dialect.na))
    elif design.samples is not None:
        frame = design.samples.reset_index(drop=True)
        own = plink_tables.recognised(frame_sheet(os.fspath(X) if is_path else "X", frame, dialect))
    else:
        return design, None
    return design, replace(own, samples=samples_in(own, 1) if own.is_plink else None)


def _labelled(design: Design | None, sheets: list[Sheet]) -> Samples | None:
    if design is None or design.row_labels is None or not sheets:
        return None
    return Samples.of(design.row_labels, str(design.row_labels.name or ""))


def _picked(requests: dict[str, Request], tables: dict[Sheet, Matched], dialect: Dialect) -> dict[str, list[Picked]]:
    """The columns of each role. One that is named for a role is not also taken with its whole table."""
    by_sheet = {table.sheet: table for table in tables.values()}
    names = [name for request in requests.values() for name in request.names]
    for name in names if not tables else ():
        raise InputError(f"{name!r} is neither a file nor a column of a table; check the path")
    places = {name: find_column(name, list(by_sheet)) for name in (*names, *dialect.classes)}
    picks: dict[str, list[Picked]] = {}
    for role, request in requests.items():
        picks[role] = []
        for table in (tables[sheet] for sheet in request.sheets):
            sheet = table.sheet
            named = [places[name][1] for name in names if places[name][0] is sheet]
            if role == "y" and plink_tables.has_pedigree(sheet):
                named += columns_called(sheet, ["SEX"])
            columns = sheet.data_columns([*named, *unnamed_leftovers(sheet)]).tolist()
            if not columns and not (named and request.names):
                raise InputError(f"{sheet.path} has no columns left for {role} beside its IDs; check its delimiter")
            if role == "y" and len(columns) > 1:
                note(
                    f"the responses are {len(columns):,} columns of {sheet.path}: "
                    f"{listing(sheet.names[columns])}; {setting('response')} picks fewer"
                )
            picks[role].append(Picked(table, columns))
        picks[role] += [Picked(by_sheet[places[name][0]], [places[name][1]]) for name in request.names]
    return picks


def _not_features(own: Sheet, picks: dict[str, list[Picked]]) -> set[int]:
    """X's columns that have another role, or the name of a column that has."""
    every = [pick for role in picks.values() for pick in role]
    used = {j for pick in every if pick.table.sheet is own for j in pick.columns}
    names = {pick.table.sheet.names[j] for pick in every if pick.table.sheet is not own for j in pick.columns}
    names = {name for name in names if name and not re.fullmatch(r"x\d+", name)}
    shared = [j for j in own.data_columns(used).tolist() if own.names[j] in names]
    if shared:
        note(f"left {listing(own.names[shared])} out of the features of {own.path}, as another table has that name")
    return used | set(shared)


def _frame(pick: Picked, is_kept: np.ndarray, role: str, missing: str, dialect: Dialect, matcher: Matcher) -> pd.DataFrame:
    """The columns in X's order, with gaps for the samples that are left out."""
    sheet = pick.table.sheet.only_rows(pick.table.order[is_kept])
    beside_plink = matcher.samples is not None and matcher.samples.families is not None
    # PLINK 2 also takes a table that starts with IID alone.
    if beside_plink and sheet.names[0] == "IID" and sheet.delimiter in (" ", "\t"):
        sheet = replace(sheet, is_plink=True)
    frame = to_frame(sheet, pick.columns, columns_called(sheet, dialect.classes), role == "y")
    if missing == "raise" and not sheet.is_plink:
        for row, k in np.argwhere(frame.isna().to_numpy())[:1]:
            raise InputError(
                f"{sheet.path} has a gap at {sheet.cell_at(row, pick.columns[k])}; fill it, or set "
                f"{setting('missing', 'allow')} to leave that sample out"
            )
    if beside_plink and not sheet.is_plink:
        _refuse_plinks_gap(frame, sheet)
    return frame.set_axis(np.flatnonzero(is_kept)).reindex(range(len(is_kept)))


def _refuse_plinks_gap(frame: pd.DataFrame, sheet: Sheet) -> None:
    """A table that is not PLINK's may still use its code, which then stands apart from the data."""
    numbers = frame.select_dtypes("number")
    values = numbers.to_numpy()
    is_code = values == plink_tables.MISSING
    is_near = (np.abs(values - plink_tables.MISSING) <= 2) & ~is_code
    for name in numbers.columns[is_code.any(axis=0) & ~is_near.any(axis=0)][:1]:
        raise InputError(
            f"{sheet.path} has -9, which PLINK reads as a gap, in column {name!r}; "
            f"set {setting('na', ['-9'])} and {setting('missing', 'allow')}"
        )


def _side_by_side(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if len(set(map(len, parts))) > 1 or any(np.ndim(part) > 2 for part in parts):
        raise InputError("the files to be joined differ in their rows; give each one row for each sample")
    return pd.concat([pd.DataFrame(part).reset_index(drop=True) for part in parts], axis=1)


def _finished(design: Design, data: dict[str, Any], is_kept: np.ndarray, missing: str, is_single: bool) -> dict[str, Any]:
    """Frames take X's labels, and a sample that is left out is a gap in y."""
    if not is_kept.all() and isinstance(data["y"], np.ndarray) and len(data["y"]) == len(is_kept):
        data["y"] = np.where(is_kept, data["y"].T, np.nan).T
    frames = {role: part for role, part in data.items() if not isinstance(part, np.ndarray)}
    has_gaps = any(frame.isna().any(axis=None) for frame in frames.values())
    if "y" in frames and has_gaps:
        _report_gaps(frames["y"], frames.get("covariates"), is_kept)
    for role, frame in frames.items():
        labels = pd.RangeIndex(len(frame)) if design.row_labels is None else design.row_labels
        data[role] = frame.set_axis(labels)
    if "weights" in frames:
        data["weights"] = _weights(data["weights"])
    if is_single:
        data["y"] = data["y"].squeeze(axis=1)
    return {"X": design, **data, "missing": "rows" if has_gaps and missing == "raise" else missing}


def _report_gaps(y: pd.DataFrame, covariates: pd.DataFrame | None, is_kept: np.ndarray) -> None:
    is_unknown = y.isna().to_numpy(bool)
    if covariates is not None:
        is_unknown = is_unknown | covariates.isna().to_numpy(bool).any(axis=1, keepdims=True)
    counts = is_unknown[is_kept].sum(axis=0)
    losses = [f"{count:,} samples from {name}" for name, count in zip(y.columns, counts, strict=True) if count]
    if losses:
        note(f"left out {listing(losses)}, for a gap in it or in a covariate")


def _weights(frame: pd.DataFrame) -> pd.Series:
    """A missing weight leaves its sample out."""
    if frame.shape[1] != 1 or frame.dtypes.iloc[0].kind != "f":
        raise InputError(f"the weights are {listing(frame.columns)}; name one column of numbers")
    return frame.iloc[:, 0].fillna(0)
