"""The spectrum of a Gram matrix, and the one rule for its rank.

A direction counts only if it stands above the *noise*: the rounding of the arithmetic that found it,
or the uncertainty of the data, whichever is greater. There are two routes to a spectrum. The Gram
matrix Zᵀ Z is small, but resolves only half as many digits of a singular value as its factor Z.

Every function takes NumPy or JAX arrays, and NumPy's may lead with a batch.
"""

from typing import NamedTuple

import numpy as np

from screening_kernels.linalg.decompositions import eigh, thin_svd
from screening_kernels.linalg.products import AnyArray, resolution_of


class Spectrum(NamedTuple):
    """A direction that does not count has the value 1 and a vector of zeros, so it is safe to divide."""

    values: AnyArray  # (k,): eigenvalues
    vectors: AnyArray  # (k, size): eigenvectors, as rows
    noise: AnyArray  # what an eigenvalue had to exceed

    @property
    def kept(self) -> AnyArray:
        """(k,): which directions count."""
        return self.vectors.any(axis=-1)


class Singular(NamedTuple):
    """The same in square roots, with the factor's vectors on both sides."""

    left: AnyArray  # (k, n), with zeros for a direction that does not count
    values: AnyArray  # (k,): singular values, largest first
    right: AnyArray  # (k, m)
    noise: AnyArray  # what a singular value had to exceed

    @property
    def spectrum(self) -> Spectrum:
        """Of Z Zᵀ."""
        return Spectrum(self.values**2, self.left, self.noise**2)


def spectrum_of_gram(matrix: AnyArray, trace: AnyArray, relative: float = 0.0) -> Spectrum:
    """Of a Gram matrix, whose `trace` was this before anything was projected out of it.

    The data may be uncertain by an amount `relative` to the norm of Z.

    >>> spectrum_of_gram(np.ones((2, 2)), 2.0).kept
    array([False,  True])
    """
    values, vectors = (np.linalg.eigh if isinstance(matrix, np.ndarray) else eigh)(matrix)
    largest = values[..., -1]
    # The first term is from forming the matrix, and the second from decomposing it.
    rounding = np.finfo(matrix.dtype).eps * (10 * trace + matrix.shape[-1] * largest)
    noise = values.__array_namespace__().maximum(rounding, relative**2 * largest)
    return _above_noise(values, vectors.mT, noise)


def singular_of_factor(
    Z: AnyArray, removed: AnyArray = 0.0, absolute: AnyArray = 0.0, relative: float = 0.0
) -> Singular:
    """Of Z (n, m), from which a part of norm `removed` has been projected out.

    The data may be uncertain by an `absolute` amount, or by one `relative` to the norm of Z.

    >>> singular_of_factor(np.diag([1.0, 1e-9]), relative=1e-7).spectrum.kept
    array([ True, False])
    """
    xp = Z.__array_namespace__()
    left, values, right = np.linalg.svd(Z, full_matrices=False) if xp is np else thin_svd(Z)
    norm = xp.hypot(values[..., 0], removed)
    noise = xp.maximum(max(factor_rounding(Z), relative) * norm, absolute)
    values, left, _ = _above_noise(values, left.mT, noise)
    return Singular(left, values, right, noise)


def storage_error(dtype: np.dtype) -> float:
    """The relative uncertainty of data that were stored in `dtype`, after a few roundings."""
    return 4 * resolution_of(dtype)


def factor_rounding(Z: AnyArray) -> float:
    """The error of a singular value decomposition of a matrix like Z, as a share of its norm."""
    return 4 * max(Z.shape[-2:]) ** 0.5 * float(np.finfo(Z.dtype).eps)


def _above_noise(values: AnyArray, vectors: AnyArray, noise: AnyArray) -> Spectrum:
    xp = values.__array_namespace__()
    kept = values > xp.asarray(noise)[..., None]
    return Spectrum(xp.where(kept, values, 1), vectors * kept[..., None], noise)
