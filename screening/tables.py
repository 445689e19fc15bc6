"""Takes the values and the labels out of arrays, series and data frames, and matches rows by label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any, Self

import numpy as np

from screening.errors import InputError

NUMERIC_KINDS = "biuf"


@dataclass(frozen=True)
class Table:
    """An argument's numbers, with NaN for a gap, and whatever labels it came with."""

    name: str
    values: np.ndarray
    rows: Any = None  # a pandas Index
    columns: np.ndarray | None = None

    def matched(self, rows: Any, owner: str) -> Self:
        """In the order of `rows`, if both sides have labels."""
        if rows is None or self.rows is None:
            return self
        return replace(
            self, values=self.values[order_of(self.rows, rows, self.name, owner)], rows=rows
        )


def order_of(labels: Any, wanted: Any, name: str, owner: str) -> np.ndarray | slice:
    """The position in `labels` of each of `wanted`."""
    wanted = wanted if hasattr(wanted, "equals") else type(labels[:0].astype(object))(wanted)
    if labels.equals(wanted):
        return slice(None)
    advice = f"give both the same labels, or pass {name}.to_numpy() to match them by position"
    for side, index in ((name, labels), (owner, wanted)):
        if not index.is_unique:
            raise InputError(
                f"{side} repeats the label {_shown(index[index.duplicated()][0])}; {advice}"
            )
    order = labels.get_indexer(wanted)
    if (order < 0).any():
        absent = wanted[order < 0]
        raise InputError(
            f"{name} lacks {len(absent)} of the labels of {owner}, first {_shown(absent[0])}; {advice}"
        )
    return order


def label(labels: Any, position: int) -> str:
    """A row or a column as a message names it: by its label, or else by its number from 0."""
    return str(position) if labels is None else _shown(labels[position])


def _shown(value: Any) -> str:
    return repr(value.item() if isinstance(value, np.generic) else value)


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and hasattr(data, "dtypes")


def row_labels(data: Any) -> Any:
    index = getattr(data, "index", None)
    return index if hasattr(index, "get_indexer") else None


def numbers(data: Any, name: str) -> Table:
    """A table that must be all numbers. Its values are not copied if they are one NumPy array."""
    rows = row_labels(data)
    if not is_frame(data):
        values = _array(data, name)
        if _is_categorical(data) or values.dtype.kind not in NUMERIC_KINDS:
            raise InputError(f"{name} holds {_described(data, values)}; convert it to real numbers")
        return Table(name, values, rows)
    names = np.fromiter(data.columns, object) if rows is None else data.columns.to_numpy(copy=True)
    if all(map(_is_plain_number, set(data.dtypes))):
        return Table(name, data.to_numpy(), rows, names)
    series = _series(data)
    columns = [
        numbers(s, f"column {label(names, j)} of {name}").values for j, s in enumerate(series)
    ]
    return Table(name, np.stack(columns).T, rows, names)


def coded(data: Any, name: str, most_classes: int | None = None) -> Table:
    """A table in which text and categories become indicators of each class but the first in order."""
    rows = row_labels(data)
    if is_frame(data):
        names = np.fromiter(data.columns, object)
        parts = [
            _indicators(series, f"column {label(names, j)} of {name}", most_classes)
            for j, series in enumerate(_series(data))
        ]
        return Table(name, np.column_stack([np.empty((len(data), 0), "f2"), *parts]), rows, names)
    values = _array(data, name)
    if values.ndim == 2 and values.dtype.kind not in NUMERIC_KINDS:
        columns = np.asarray(data, object).T
        parts = [
            _indicators(v, f"column {j} of {name}", most_classes) for j, v in enumerate(columns)
        ]
        return Table(name, np.column_stack(parts))
    return Table(name, _indicators(data, name, most_classes), rows)


def _indicators(data: Any, name: str, most_classes: int | None) -> np.ndarray:
    values = _array(data, name)
    if not _is_categorical(data) and (values.ndim != 1 or values.dtype.kind not in "OSUT"):
        return numbers(values, name).values
    values = np.asarray(data, object)
    present = ~_gaps(values)
    try:
        classes, codes = np.unique(values[present], return_inverse=True)
    except TypeError:
        raise InputError(f"{name} mixes text with other values; make it one or the other") from None
    if most_classes and len(classes) > most_classes:
        raise InputError(
            f"{name} has {len(classes)} classes, such as {_shown(classes[0])}, and classes are not "
            "numbers; convert it if it is numeric, or else pass an indicator for each class"
        )
    if not most_classes and not _is_categorical(data) and len(classes) > 2:
        _refuse_numbers_as_text(classes, name)
    indicators = np.full((len(values), max(len(classes) - 1, 1)), np.nan)
    indicators[present] = codes[:, None] == 1 + np.arange(indicators.shape[1])
    return indicators[:, 0] if indicators.shape[1] == 1 else indicators


def _refuse_numbers_as_text(classes: np.ndarray, name: str) -> None:
    """Measurements read as text would silently become a class for each value."""
    try:
        classes.astype(float)
    except (TypeError, ValueError):
        return
    raise InputError(
        f"{name} holds numbers as text, such as {_shown(classes[0])}; "
        "convert it to numbers, or make it categorical if they are classes"
    )


def _array(data: Any, name: str) -> np.ndarray:
    if hasattr(data, "tocsr"):
        raise InputError(f"{name} is a sparse matrix; pass {name}.toarray()")
    try:
        values = np.asarray(data)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array; give every row one length") from error
    if np.ma.is_masked(data):
        gap = np.array(np.nan if values.dtype.kind in NUMERIC_KINDS else None)
        return np.where(data.mask, gap.item(), values)
    if values.dtype.name.startswith(("bfloat", "float8")):
        return values.astype(np.float32)
    if values.dtype.kind == "O":
        flat = values.ravel()
        gaps = _gaps(flat)
        if all(
            isinstance(v, Number | np.bool_) and not isinstance(v, complex) for v in flat[~gaps]
        ):
            return np.where(gaps, np.nan, flat).astype(np.float64).reshape(values.shape)
    return values


def _gaps(values: np.ndarray) -> np.ndarray:
    # Only NaN, NaT and pandas' NA do not answer True when compared with themselves.
    return np.array([v is None or not _is_true(v == v) for v in values], bool)


def _is_true(answer: Any) -> bool:
    return answer is True or answer is np.True_


def _series(frame: Any) -> Sequence[Any]:
    return frame.get_columns() if row_labels(frame) is None else [s for _, s in frame.items()]


def _is_categorical(data: Any) -> bool:
    return str(getattr(data, "dtype", "")).lower().startswith(("categor", "enum"))


def _is_plain_number(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iuf"
    return hasattr(dtype, "is_float") and (dtype.is_float() or dtype.is_integer())


def _described(data: Any, values: np.ndarray) -> str:
    if _is_categorical(data):
        return "categories"
    if values.dtype.kind not in "OSUT" or not values.size:
        return f"values of type {values.dtype}"
    odd = next((v for v in values.flat if not isinstance(v, Number)), values.flat[0])
    return f"{'text' if isinstance(odd, str | bytes) else 'objects'}, such as {_shown(odd)[:60]}"
