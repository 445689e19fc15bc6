"""SIMPLS in the space of the rows, and the products with a tile of X that it needs.

A weight on the standardised, active columns Z is kept as the row vector u that makes it, Zᵀ u. Its
scores are then K u, where K = Z Zᵀ. One pass over X multiplies by K for every fold and threshold.

The functions of a tile take NumPy or JAX arrays. x is (n, w), and F is the number of folds. Means
cancel in the products, so x needs a `shift` only if its offsets would cost digits.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from screening_kernels.linalg.products import AnyArray, dots, matmul
from screening_kernels.linalg.row_groups import LEAST_KEPT, divided
from screening_kernels.reduction.spls import EXHAUSTED

# Deflation leaves rounding of about this share of the first product with K.
ROUNDING = 1e-14


class Scales(NamedTuple):
    """Each (F, w). The gain is one over the deviation, 0 for a constant, and NaN if it is in doubt."""

    mean: AnyArray
    gain: AnyArray


def _shifted(x: AnyArray) -> tuple[AnyArray, AnyArray]:
    """In float64, less the median of three rows, which one outlier cannot move; and that shift."""
    xp = x.__array_namespace__()
    a, b, c = (x[i].astype(np.float64) for i in (0, len(x) // 2, -1))
    shift = xp.clip(a, xp.minimum(b, c), xp.maximum(b, c))
    shifted = x.astype(np.float64)
    shifted -= shift
    return shifted, shift


def fold_scales(x: AnyArray, training: AnyArray) -> Scales:
    """Of the columns, on each fold's `training` rows (F, n)."""
    xp = x.__array_namespace__()
    d, shift = _shifted(x)
    unit = xp.maximum(d.max(axis=0), -d.min(axis=0))
    d /= xp.where(unit > 0, unit, 1)
    shares = training / training.sum(axis=1, keepdims=True)
    mean = matmul(shares, d)
    squares = matmul(shares, d * d)
    variance = squares - mean**2
    sound = variance > LEAST_KEPT * squares + np.finfo(np.float64).tiny ** 0.5
    gain = 1 / xp.where(sound, unit * xp.sqrt(xp.abs(variance)), np.nan)
    return Scales(shift + mean * unit, xp.where(unit > 0, gain, 0))


def _operand(x: AnyArray, shift: bool) -> AnyArray:
    return _shifted(x)[0] if shift else x.astype(np.float64, copy=False)


def column_products(x: AnyArray, gain: AnyArray, vectors: AnyArray, shift: bool) -> AnyArray:
    """Zᵀ v, (F, L, V, w), for vectors (F, L, V, n) that are centred on their fold's rows."""
    products = matmul(vectors, _operand(x, shift))
    products *= gain[:, None, None]
    return products


def row_products(
    x: AnyArray, gain: AnyArray, active: AnyArray, vectors: AnyArray, shift: bool
) -> AnyArray:
    """K v on all the rows, but for a constant, where each lane has its `active` columns (F, L, w)."""
    x = _operand(x, shift)
    weights = column_products(x, gain, vectors, shift=False)
    weights *= active[:, :, None]
    weights *= gain[:, None, None]
    return matmul(weights, x.T)


class Dual(NamedTuple):
    """k components in each lane. One that adds nothing is zeros."""

    vectors: np.ndarray  # (F, L, k, n): each u
    scores: np.ndarray  # (F, L, k, n): each K u, on all the rows; orthonormal on the training rows

    def extended(self, vector: np.ndarray, score: np.ndarray, training: np.ndarray) -> "Dual":
        """With one more (F, L, 1, n), less its part along the others."""
        overlap = matmul(score * training[:, None, None], self.scores.mT)
        score = score - matmul(overlap, self.scores)
        vector = vector - matmul(overlap, self.vectors)
        length = np.sqrt(dots(score**2, training[:, None, None]))
        pairs = zip(self, (vector, score), strict=True)
        return Dual(*(np.concatenate([old, divided(new, length)], axis=2) for old, new in pairs))


def simpls(
    times_k: Callable[[np.ndarray], np.ndarray], Y: np.ndarray, training: np.ndarray, count: int
) -> Dual:
    """`count` components for centred responses Y (F, L, q, n), from as many calls of `times_k`."""
    rows = training[:, None, None]
    # Yᵀ Z, less its part along the loadings so far, is `left` times Z. Each image is a product with K.
    left, image = Y, times_k(Y)
    rounding = ROUNDING * np.linalg.norm(image * rows, axis=(2, 3))
    least = EXHAUSTED**2 * dots(left, image).sum(axis=2)
    fit = Dual(Y[:, :, :0], Y[:, :, :0])
    loadings, loading_images = fit
    while True:
        values, vectors = np.linalg.eigh(matmul(left, image.mT))
        noise = least + rounding * np.linalg.norm(left, axis=(2, 3))
        mix = vectors[..., None, :, -1] * (values[..., -1] > noise)[..., None, None]
        fit = fit.extended(matmul(mix, left), matmul(mix, image), training)
        if fit.scores.shape[2] == count:
            return fit
        loading = fit.scores[:, :, -1:] * rows
        loading_image = times_k(loading)
        for _ in range(2):
            overlap = matmul(loading, loading_images.mT)
            loading = loading - matmul(overlap, loadings)
            loading_image = loading_image - matmul(overlap, loading_images)
        length = np.sqrt(np.maximum(dots(loading, loading_image), 0))
        loading = divided(loading, length)
        loading_image = divided(loading_image, length)
        along = matmul(left, loading_image.mT)
        left = left - along * loading
        image = image - along * loading_image
        loadings = np.concatenate([loadings, loading], axis=2)
        loading_images = np.concatenate([loading_images, loading_image], axis=2)
