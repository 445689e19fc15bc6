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
    classes: tuple[np.ndarray | None, ...] | None = None  # of each given column, if any was coded

    def coded_names(self, count: int) -> list[str]:
        """A name for each of the `count` columns of numbers, where text became indicators."""
        given = (
            range(len(self.classes) if self.classes else count)
            if self.columns is None
            else self.columns
        )
        names = [name if isinstance(name, str) else f"{self.name}[{name}]" for name in given]
        pairs = zip(names, self.classes or [None] * len(names), strict=True)
        return [
            n if c is None else f"{n}={one}"
            for n, c in pairs
            for one in ([0] if c is None else c[min(len(c) - 1, 1) :])
        ]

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


def _unwrapped(data: Any) -> Any:
    """Arrow's tables go through pandas."""
    return (
        data.to_pandas() if hasattr(data, "column_names") and hasattr(data, "to_pandas") else data
    )


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and hasattr(data, "dtypes")


def row_labels(data: Any) -> Any:
    index = getattr(data, "index", None)
    return index if hasattr(index, "get_indexer") else None


def numbers(data: Any, name: str) -> Table:
    """A table that must be all numbers. Its values are not copied if they are one NumPy array."""
    data = _unwrapped(data)
    rows = row_labels(data)
    if not is_frame(data):
        values = _array(data, name)
        if is_categorical(data) or values.dtype.kind not in NUMERIC_KINDS:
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


def coded(
    data: Any, name: str, most_classes: int | None = None, like: Table | None = None
) -> Table:
    """A table in which text and categories become indicators of each class but the first in order.

    With `like`, its columns and classes are those of that table.
    """
    data = _unwrapped(data)
    rows, names = row_labels(data), None
    if is_frame(data):
        names, given = np.fromiter(data.columns, object), _series(data)
        if like and like.columns is not None:
            names, given = like.columns, [given[j] for j in positions(names, like.columns, name)]
    else:
        values = _array(data, name)
        plain = values.dtype.kind not in "OSUT" and not is_categorical(data)
        if values.ndim == 0 or (plain and not (like and like.classes)):
            return replace(numbers(values, name), rows=rows)
        if values.ndim > 2 or (values.ndim == 2 and most_classes):  # one set of classes for all
            flat, classes = _indicators(
                np.asarray(data, object).ravel(), name, most_classes or 2, None
            )
            return Table(name, flat.reshape(values.shape), classes=(classes,))
        given = [data] if values.ndim == 1 else list(np.asarray(data, object).T)
    known = like.classes if like and like.classes else [None] * len(given)
    if len(known) != len(given):
        raise InputError(
            f"{name} has {len(given)} columns, but the fit had {len(known)}; pass the same"
        )
    whole = names is None and len(given) == 1 and given[0] is data
    parts = [
        _indicators(
            column, name if whole else f"column {label(names, j)} of {name}", most_classes, known[j]
        )
        for j, column in enumerate(given)
    ]
    values = np.column_stack([np.empty((len(data), 0), "f2"), *(part for part, _ in parts)])
    values = values[:, 0] if whole and values.shape[1] == 1 else values
    every = tuple(classes for _, classes in parts)
    return Table(name, values, rows, names, every if any(c is not None for c in every) else None)


def numbered(data: Any, name: str) -> Table:
    """A table of classes, with a number for each of them."""
    values, names = (
        _array(data, name),
        np.fromiter(data.columns, object) if is_frame(data) else None,
    )
    if values.dtype.kind not in NUMERIC_KINDS:
        flat = np.asarray(data, object).ravel()
        present, codes = ~_gaps(flat), np.full(flat.shape, np.nan)
        codes[present] = np.unique(flat[present].astype(str), return_inverse=True)[1]
        values = codes.reshape(values.shape)
    return Table(name, values, row_labels(data), names)


def positions(names: np.ndarray, wanted: np.ndarray, name: str) -> np.ndarray:
    """Where each of the `wanted` column names is."""
    if len(names) == len(wanted) and (names == wanted).all():
        return np.arange(len(names))
    place = {column: j for j, column in enumerate(names)}
    if len(place) < len(names) or len(set(wanted)) < len(wanted):
        raise InputError(f"{name} repeats a column name; order its columns as in the fit")
    if absent := [column for column in wanted if column not in place]:
        raise InputError(f"{name} lacks the column {_shown(absent[0])}, which the fit had; add it")
    return np.array([place[column] for column in wanted], int)


def _indicators(
    data: Any, name: str, most_classes: int | None, classes: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    values = _array(data, name)
    if classes is None and not is_categorical(data) and values.dtype.kind not in "OSUT":
        return numbers(values, name).values, None
    values = np.asarray(data, object)
    present = ~_gaps(values)
    if classes is None:
        classes = _classes(values[present], name, most_classes)
        if not most_classes and not is_categorical(data) and len(classes) > 2:
            _refuse_numbers_as_text(classes, name)
    code = {value: i for i, value in enumerate(classes)}
    if unseen := [value for value in values[present] if value not in code]:
        raise InputError(
            f"{name} has the class {_shown(unseen[0])}, which the fit never saw; drop it"
        )
    codes = np.array([code[value] for value in values[present]], int)
    indicators = np.full((len(values), max(len(classes) - 1, 1)), np.nan)
    indicators[present] = codes[:, None] == 1 + np.arange(indicators.shape[1])
    return indicators, classes


def _classes(values: np.ndarray, name: str, most: int | None) -> np.ndarray:
    try:
        classes = np.unique(values)
    except TypeError:
        raise InputError(f"{name} mixes text with other values; make it one or the other") from None
    if most and len(classes) > most:
        raise InputError(
            f"{name} has {len(classes)} classes, such as {_shown(classes[0])}, and classes are not "
            "numbers; convert it if it is numeric, or else pass an indicator for each class"
        )
    return classes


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


def is_categorical(data: Any) -> bool:
    return str(getattr(data, "dtype", "")).lower().startswith(("categor", "enum"))


def _is_plain_number(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iuf"
    return hasattr(dtype, "is_float") and (dtype.is_float() or dtype.is_integer())


def _described(data: Any, values: np.ndarray) -> str:
    if is_categorical(data):
        return "categories"
    if values.dtype.kind not in "OSUT" or not values.size:
        return f"values of type {values.dtype}"
    odd = next((v for v in values.flat if not isinstance(v, Number)), values.flat[0])
    return f"{'text' if isinstance(odd, str | bytes) else 'objects'}, such as {_shown(odd)[:60]}"
