"""Host arrays with the rows last: padding, picking and casting."""

from collections.abc import Sequence
from typing import TypeVar

import jax
import numpy as np

from screening._runtime.buffers import to_length
from screening._runtime.compiling import padded

T = TypeVar("T")
LEAST_PADDED_ROWS = 64
LEAST_PADDED_COLUMNS = 8


def grown_rows(array: np.ndarray) -> np.ndarray:
    return to_length(array, padded(max(array.shape[-1], LEAST_PADDED_ROWS), 8))


def padded_columns(sets: Sequence[np.ndarray], per_doubling: int = 8) -> np.ndarray:
    """Sets of column numbers as the rows of a table of one of a few widths, filled up with -1."""
    width = padded(max(LEAST_PADDED_COLUMNS, *map(len, sets)), per_doubling)
    numbers = np.full((len(sets), width), -1)
    for row, columns in zip(numbers, sets, strict=True):
        row[: len(columns)] = columns
    return numbers


def picked(batch: T, which: np.ndarray | int) -> T:
    """Some problems of a batch, which is a tree of arrays that lead with the problems."""
    return jax.tree.map(lambda array: array[which], batch)


def highest(scores: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` highest scores, in ascending order."""
    return np.sort(np.argsort(-scores, kind="stable")[:count])


def in_float32(arguments: T) -> T:
    """Cast the floats of a tree to float32, for the kernels that only compare candidates or find a start."""
    return jax.tree.map(
        lambda a: np.asarray(a, np.float32) if np.result_type(a).kind == "f" else a, arguments
    )
