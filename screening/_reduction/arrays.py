"""Host arrays with the rows last, of which only those `present` count: padding, centring and ranking."""

from typing import TypeVar

import jax
import numpy as np
from scipy import special

from screening._data.ranks import midranks
from screening._runtime.buffers import to_length
from screening._runtime.compiling import padded
from screening_kernels.linalg.products import dots
from screening_kernels.linalg.row_groups import centred

T = TypeVar("T")
LEAST_PADDED_ROWS = 64


def grown_rows(array: np.ndarray) -> np.ndarray:
    return to_length(array, padded(max(array.shape[-1], LEAST_PADDED_ROWS), 8))


def picked(batch: T, which: np.ndarray) -> T:
    """Some problems of a batch, which is a tree of arrays that lead with the problems."""
    return jax.tree.map(lambda array: array[which], batch)


def highest(scores: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` highest scores, in ascending order."""
    return np.sort(np.argsort(-scores, kind="stable")[:count])


def largest_positive(rows: np.ndarray) -> np.ndarray:
    """Each row with the sign that makes its largest entry positive."""
    return rows * np.sign(np.take_along_axis(rows, np.abs(rows).argmax(axis=-1, keepdims=True), -1))


def rescaled(
    values: np.ndarray, present: np.ndarray, jointly: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Centred rows (…, k, n) at unit variance, each or `jointly`; and the gain that makes them so."""
    axes = (-2, -1) if jointly else -1
    rows = present.sum(axis=-1)[..., None, None]
    largest = np.abs(values).max(axis=axes, keepdims=True, initial=0)
    scaled = values / np.where(largest > 0, largest, 1)
    squares = dots(scaled, scaled)[..., None].sum(axis=axes, keepdims=True)
    gain = 1 / np.where(largest > 0, largest * np.sqrt(squares / rows), np.inf)
    return values * gain, gain[..., 0]


def normal_scores(y: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The normal quantiles of each response's midranks."""
    used = present > 0
    scores = np.zeros_like(y)
    scores[:, used] = special.ndtri((midranks(y[None, :, used], y.dtype)[0] + 0.5) / used.sum())
    return scores


def level_and_spread(y: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Unit vectors (2q, n) for `relevance.curved`. The spread reveals columns that only interact."""
    level = rescaled(centred(normal_scores(y, present), present)[0], present)[0]
    spread = centred(np.abs(level), present)[0]
    spread -= level * dots(level, spread)[:, None] / present.sum()
    spread *= np.abs(spread).max(axis=1, keepdims=True) > 1e-9
    return np.vstack([level, 0.7 * rescaled(spread, present)[0]]) / np.sqrt(present.sum())


def in_float32(arguments: T) -> T:
    """Cast the floats of a tree to float32, for the kernels that only compare candidates or find a start."""
    return jax.tree.map(lambda a: np.float32(a) if np.result_type(a).kind == "f" else a, arguments)
