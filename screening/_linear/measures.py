"""How well held-out rows are predicted."""

import math
from typing import Any

import jax
import numpy as np
import scipy

from screening._data.row_groups import divided
from screening._runtime.buffers import to_length
from screening._runtime.compiling import compiled, padded
from screening_kernels.linalg.products import dots, matmul
from screening_kernels.penalised.losses import LOSSES


def mean_loss(
    family: str, measure: str, y: np.ndarray, eta: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The loss (R, q, L) of the predictors (R, q, L, n) of y (R, q, n), under weights like y."""
    if measure == "auc":
        losses = np.zeros(eta.shape[:3])
        for at in np.ndindex(y.shape[:2]):
            rows = weights[at] > 0
            losses[at] = 1 - _auc(eta[at][:, rows], y[at][rows], weights[at][rows])
        return losses
    y = y[:, :, None]
    each = ((eta > 0) != y) * 1.0 if measure == "error" else deviances(family, y, eta)
    shares = divided(weights, weights.sum(axis=2))[:, :, None]
    return dots(np.where(shares > 0, each, 0), shares)


def _divergence(loss: Any, y: jax.Array, eta: jax.Array) -> jax.Array:
    return loss.divergence(y, eta)


def deviances(family: str, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    if family == "gaussian":
        return (y - eta) ** 2
    # Folds differ in size, so they are padded to share compiled code.
    flat = (a.ravel() for a in np.broadcast_arrays(y, eta))
    shape = np.broadcast_shapes(y.shape, eta.shape)
    size = math.prod(shape)
    operands = (to_length(a, padded(max(size, 4096), 2)) for a in flat)
    return 2 * np.asarray(compiled(_divergence)(LOSSES[family], *operands))[:size].reshape(shape)


def _auc(scores: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The chance (L,) that a positive row outscores a negative one, with ties as halves."""
    positive, negative = weights * y, weights * (1 - y)
    if not (positive.any() and negative.any()):
        return np.full(len(scores), 0.5)
    lighter = np.pad(negative[np.argsort(scores, axis=1)].cumsum(axis=1), ((0, 0), (1, 0)))
    ends = (
        scipy.stats.rankdata(scores, "min", axis=1) - 1,
        scipy.stats.rankdata(scores, "max", axis=1),
    )
    beaten = sum(np.take_along_axis(lighter, end.astype(int), axis=1) for end in ends) / 2
    return matmul(beaten, positive) / (positive.sum() * negative.sum())
