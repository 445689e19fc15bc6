"""How well held-out rows are predicted."""

from typing import Any

import jax
import numpy as np
import scipy

from screening.compiling import compiled
from screening_kernels.losses import LOSSES
from screening_kernels.products import matmul


def fold_losses(
    family: str, measure: str, y: np.ndarray, eta: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each fold's loss (R, q, F, L) under its weights (R, q, F, n), and its share (R, q, F, 1) of them."""
    totals = weights.sum(axis=3, keepdims=True)
    shares = totals / np.maximum(totals.sum(axis=2, keepdims=True), np.finfo(float).tiny)
    if measure == "auc":
        losses = np.zeros((*weights.shape[:3], eta.shape[2]))
        for r, q, f in np.ndindex(weights.shape[:3]):
            rows = weights[r, q, f] > 0
            losses[r, q, f] = 1 - _auc(eta[r, q][:, rows], y[r, q, rows], weights[r, q, f, rows])
        return losses, shares
    y = y[:, :, None]
    each = ((eta > 0) != y) * 1.0 if measure == "error" else deviances(family, y, eta)
    each = np.where(weights.any(axis=2, keepdims=True), each, 0)
    return matmul(weights, each.mT) / np.where(totals > 0, totals, 1), shares


def _divergence(loss: Any, y: jax.Array, eta: jax.Array) -> jax.Array:
    return loss.divergence(y, eta)


def deviances(family: str, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    if family == "gaussian":
        return (y - eta) ** 2
    return 2 * np.asarray(compiled(_divergence)(LOSSES[family], y, eta))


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
