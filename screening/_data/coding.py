"""Turns text and categories into numbers: an indicator for each class, or a number for each."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from screening._core.errors import InputError
from screening._core.frames import (
    as_numpy,
    categories_of,
    columns_of,
    is_categorical,
    is_frame,
    row_labels,
    unwrapped,
)
from screening._core.labels import (
    NUMERIC_KINDS,
    Table,
    as_array,
    label,
    missing_in,
    numbers,
    positions,
    shown,
)


def coded(
    data: Any, name: str, most_classes: int | None = None, like: Table | None = None
) -> Table:
    """A table in which text and categories become indicators of each class but the first in order.

    That order is a categorical's own, or else sorted. With `like`, its columns and classes are
    those of that table.
    """
    rows = row_labels(data)
    data = unwrapped(data)
    names = None
    if is_frame(data):
        names, given = np.fromiter(data.columns, object), columns_of(data)
        if like and like.columns is not None:
            names, given = like.columns, [given[j] for j in positions(names, like.columns, name)]
    else:
        values = as_array(data, name)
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
    rows = row_labels(data)
    data = unwrapped(data)
    if is_frame(data):
        columns = [numbered(column, name).values for column in columns_of(data)]
        values = np.column_stack([np.empty((len(data), 0), "f2"), *columns])
        return Table(name, values, rows, np.fromiter(data.columns, object))
    values = as_array(data, name)
    if values.dtype.kind not in NUMERIC_KINDS:
        flat = as_numpy(data, object).ravel()
        present = ~missing_in(flat)
        codes = np.full(flat.shape, np.nan)
        classes, codes[present] = np.unique(flat[present].astype(str), return_inverse=True)
        _warn_of_spellings(classes, name)
        values = codes.reshape(values.shape)
    return Table(name, values, rows)


def positive_classes(y: Table, responses: np.ndarray) -> np.ndarray | None:
    """(q,): the class of each response (R, q, n) that is coded higher, or None if it has not two."""
    count = responses.shape[1]
    given = y.classes or (None,)
    positive = np.full(count, None)
    least = np.fmin.reduce(responses, axis=(0, 2), initial=np.inf)[:, None]
    most = np.fmax.reduce(responses, axis=(0, 2), initial=-np.inf)[:, None]
    has_third = ((least < responses) & (responses < most)).any(axis=(0, 2))
    for j in np.flatnonzero((least < most)[:, 0] & ~has_third):
        classes = given[j if len(given) == count else 0]
        number = most[j, 0].item()
        if classes is not None:
            positive[j] = classes[1]
        else:
            positive[j] = int(number) if number.is_integer() else number
    return positive if any(one is not None for one in positive) else None


def _indicators(
    data: Any, name: str, most_classes: int | None, classes: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    values = as_array(data, name)
    if classes is None and not is_categorical(data) and values.dtype.kind not in "OSUT":
        return numbers(values, name).values, None
    values = as_numpy(data, object)
    present = ~missing_in(values)
    if classes is None:
        classes = _classes(values[present], name, most_classes, categories_of(data))
        if not most_classes and not is_categorical(data) and len(classes) > 2:
            _refuse_numbers_as_text(classes, name)
    code = {value: i for i, value in enumerate(classes)}
    if unseen := [value for value in values[present] if value not in code]:
        raise InputError(
            f"{name} has the class {shown(unseen[0])}, which the fit never saw; drop it"
        )
    codes = np.array([code[value] for value in values[present]], int)
    indicators = np.full((len(values), max(len(classes) - 1, 1)), np.nan)
    indicators[present] = codes[:, None] == 1 + np.arange(indicators.shape[1])
    return indicators, classes


def _classes(
    values: np.ndarray, name: str, most: int | None, categories: list[Any] | None
) -> np.ndarray:
    """Those that occur, in the order of `categories` or else sorted."""
    if categories is not None:
        seen = set(values)
        classes = np.fromiter((one for one in categories if one in seen), object)
    else:
        try:
            classes = np.unique(values)
        except TypeError:
            raise InputError(
                f"{name} mixes text with other values; make it one or the other"
            ) from None
    if most and len(classes) > most:
        if spellings := _two_spellings(classes):
            raise InputError(f"{name} has {len(classes)} classes, among them {spellings}")
        raise InputError(
            f"{name} has {len(classes)} classes, such as {shown(classes[0])}, and classes are not "
            "numbers; convert it if it is numeric, or else pass an indicator for each class"
        )
    _warn_of_spellings(classes, name)
    return classes


def _two_spellings(classes: np.ndarray) -> str | None:
    """Words about two classes that may be one, if there are such."""
    first_spelling: dict[str, str] = {}
    for text in (one for one in classes if isinstance(one, str)):
        first = first_spelling.setdefault(" ".join(text.casefold().split()), text)
        if first != text:
            return (
                f"{shown(first)} and {shown(text)}, which differ only in case or spacing; "
                "if they are one class, spell them alike"
            )
    return None


def _warn_of_spellings(classes: np.ndarray, name: str) -> None:
    """They are not merged or refused, because AA, Aa and aa are three genotypes."""
    if spellings := _two_spellings(classes):
        warnings.warn(f"{name} has the classes {spellings}", UserWarning, stacklevel=2)


def _refuse_numbers_as_text(classes: np.ndarray, name: str) -> None:
    """Measurements read as text would silently become a class for each value."""
    try:
        classes.astype(float)
    except (TypeError, ValueError):
        return
    raise InputError(
        f"{name} holds numbers as text, such as {shown(classes[0])}; "
        "convert it to numbers, or make it categorical if they are classes"
    )
