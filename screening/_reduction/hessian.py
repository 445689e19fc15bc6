"""A sparse principal Hessian direction (Li 1992), which starts the search for a symmetric link.

A column of an index such as (x₁ + x₂ + x₃)² says little alone, so a marginal screen often misses it.
Its products with the other columns of the index say much more.
"""

from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from screening._reduction.arrays import highest
from screening_kernels.linalg.products import dots, matmul
from screening_kernels.linalg.row_groups import centred, divided
from screening_kernels.reduction.transforms import rescaled

SEEDS = 64
SUPPORT = 4
ITERATIONS = 4
# In deviations. A few extreme rows must not choose the direction.
CLIP = 3.0
DEGREE = 3


def residuals(y: np.ndarray, index: np.ndarray, present: np.ndarray) -> np.ndarray:
    """What a polynomial in the indices (d, n), of unit variance, leaves of the responses (q, n)."""
    factors = [present, *np.clip(index, -CLIP, CLIP) * present]
    terms = np.array([np.prod(t, axis=0) for t in combinations_with_replacement(factors, DEGREE)])
    return y - matmul(np.linalg.lstsq(terms.T, y.T)[0].T, terms)


def hessian_index(z: np.ndarray, y: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The index (n,) on a few of the standardised columns z (p, n) whose square follows y (q, n) most.

    It is the best end of truncated power iterations on z diag(y) zᵀ, each from one column.
    """
    y = centred(np.clip(rescaled(y, present)[0], -CLIP, CLIP), present)[0].astype(z.dtype)
    rows = float(present.sum())

    def curvatures(index: np.ndarray) -> np.ndarray:
        """(k, q): the products of y with the standardised squares of indices of any variance."""
        squares = index**2
        fourth = dots(squares, squares)
        spread = fourth - dots(index, index) ** 2 / rows
        # The square of an index of two values may be constant, but for rounding.
        deviation = np.sqrt(np.where(spread > 1e-4 * fourth, spread, np.inf) / rows)
        return matmul(squares, y.T) / deviation[:, None]

    index = z[highest((curvatures(z) ** 2).sum(axis=1), SEEDS)]
    for _ in range(ITERATIONS):
        weights = matmul(matmul(curvatures(index), y) * index, z.T)
        sizes = np.abs(weights)
        least = np.sort(sizes, axis=1)[:, -min(SUPPORT, len(z)), None]
        weights = divided(weights * (sizes >= least), sizes.max(axis=1))
        index = sparse.csr_array(weights) @ z
    found = curvatures(index)
    return rescaled(index[dots(found, found).argmax(), None], present)[0][0]
