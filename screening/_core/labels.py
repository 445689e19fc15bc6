"""Takes the values and the labels out of arrays, series and data frames, and matches rows by label."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Number
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from screening._core.errors import InputError
from screening._core.frames import (
    as_numpy,
    column_names,
    columns_of,
    is_categorical,
    is_frame,
    row_labels,
    unwrapped,
)

if TYPE_CHECKING:
    import pandas as pd

NUMERIC_KINDS = "biuf"


@dataclass(frozen=True)
class Table:
    """An argument's numbers, with NaN for a missing value, and whatever labels it came with."""

    name: str
    values: np.ndarray
    rows: pd.Index | None = None
    columns: np.ndarray | None = None
    classes: tuple[np.ndarray | None, ...] | None = None  # of each given column, if any was coded

    def coded_names(self, count: int) -> list[str]:
        """A name for each of the `count` columns of numbers, where text became indicators."""
        classes = self.classes or [None] * count
        given = range(len(classes)) if self.columns is None else self.columns
        names = []
        for column, levels in zip(given, classes, strict=True):
            name = column if isinstance(column, str) else f"{self.name}[{column}]"
            if levels is None:
                names.append(name)
            else:  # The first class has no indicator, unless it is the only one.
                names += [f"{name}={level}" for level in list(levels[1:]) or levels]
        return names

    def matched(self, rows: pd.Index | None, owner: str) -> Self:
        """The table with its rows in the order of `rows`, if both sides have labels."""
        if rows is None or self.rows is None:
            return self
        return replace(
            self, values=self.values[order_of(self.rows, rows, self.name, owner)], rows=rows
        )


def order_of(labels: pd.Index, wanted: pd.Index, name: str, owner: str) -> np.ndarray | slice:
    """The position in `labels` of each of `wanted`."""
    wanted = wanted if hasattr(wanted, "equals") else type(labels[:0].astype(object))(wanted)
    if labels.equals(wanted):
        return slice(None)
    advice = f"give both the same labels, or pass {name}.to_numpy() to match them by position"
    for side, index in ((name, labels), (owner, wanted)):
        if not index.is_unique:
            raise InputError(
                f"{side} repeats the label {shown(index[index.duplicated()][0])}; {advice}"
            )
    order = labels.get_indexer(wanted)
    if (order < 0).any():
        absent = wanted[order < 0]
        if len(absent) < len(wanted) and name in ("y", "covariates"):
            advice = f"screening.join leaves those rows out; or else {advice}"
        raise InputError(
            f"{name} lacks {len(absent)} of the labels of {owner}, first {shown(absent[0])}; {advice}"
        )
    return order


def label(labels: pd.Index | np.ndarray | None, position: int) -> str:
    """A row or a column as a message names it: by its label, or else by its number from 0."""
    return str(position) if labels is None else shown(labels[position])


def shown(value: object) -> str:
    """A value as a message quotes it."""
    return repr(value.item() if isinstance(value, np.generic) else value)


def numbers(data: object, name: str) -> Table:
    """A table that must be all numbers. Its values are not copied if they are one NumPy array."""
    rows = row_labels(data)
    data = unwrapped(data)
    if not is_frame(data):
        values = as_array(data, name)
        if is_categorical(data) or values.dtype.kind not in NUMERIC_KINDS:
            raise InputError(f"{name} holds {_described(data, values)}; convert it to real numbers")
        return Table(name, values, rows)
    names = column_names(data)
    if all(map(_is_plain_number, set(data.dtypes))):
        return Table(name, data.to_numpy(), rows, names)
    series = columns_of(data)
    columns = [
        numbers(s, f"column {label(names, j)} of {name}").values for j, s in enumerate(series)
    ]
    return Table(name, np.stack(columns).T, rows, names)


def positions(names: np.ndarray, wanted: np.ndarray, name: str) -> np.ndarray:
    """Where each of the `wanted` column names is."""
    if len(names) == len(wanted) and (names == wanted).all():
        return np.arange(len(names))
    place = {column: j for j, column in enumerate(names)}
    counts = Counter(names)
    if len(set(wanted)) < len(wanted) or any(counts[column] > 1 for column in wanted):
        raise InputError(f"{name} repeats a column name; order its columns as in the fit")
    if absent := [column for column in wanted if column not in place]:
        raise InputError(f"{name} lacks the column {shown(absent[0])}, which the fit had; add it")
    return np.array([place[column] for column in wanted], int)


def as_array(data: Any, name: str) -> np.ndarray:
    """Convert to NumPy. Masked values become missing, and objects that are all numbers become floats."""
    if hasattr(data, "tocsr"):
        raise InputError(f"{name} is a sparse matrix; pass {name}.toarray()")
    try:
        values = as_numpy(data)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array; give every row one length") from error
    if np.ma.is_masked(data):
        blank = np.array(np.nan if values.dtype.kind in NUMERIC_KINDS else None)
        return np.where(data.mask, blank.item(), values)
    if values.dtype.name.startswith(("bfloat", "float8")):
        return values.astype(np.float32)
    if values.dtype.kind == "O":
        flat = values.ravel()
        missing = missing_in(flat)
        if all(
            isinstance(v, Number | np.bool_) and not isinstance(v, complex) for v in flat[~missing]
        ):
            return np.where(missing, np.nan, flat).astype(np.float64).reshape(values.shape)
    return values


def missing_in(values: np.ndarray) -> np.ndarray:
    # Only NaN, NaT and pandas' NA do not answer True when compared with themselves.
    return np.array([v is None or not _is_true(v == v) for v in values], bool)


def _is_true(answer: object) -> bool:
    return answer is True or answer is np.True_


def _is_plain_number(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iuf"
    return hasattr(dtype, "is_float") and (dtype.is_float() or dtype.is_integer())


def _described(data: object, values: np.ndarray) -> str:
    if is_categorical(data):
        return "categories"
    if values.dtype.kind not in "OSUT" or not values.size:
        return f"values of type {values.dtype}"
    # One word turns a whole column into text, and that word is the one to show.
    words = (v for v in values.flat if not _spells_a_number(v))
    others = (v for v in values.flat if not isinstance(v, Number))
    odd = next(chain(words, others, values.flat))
    return f"{'text' if isinstance(odd, str | bytes) else 'objects'}, such as {shown(odd)[:60]}"


def _spells_a_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True
