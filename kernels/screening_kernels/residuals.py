"""Float64 statistics of a few gathered columns: the arbiter of whatever a pass leaves in doubt.

These kernels take NumPy arrays as well as JAX ones.
"""

from typing import NamedTuple

import numpy as np

from screening_kernels.products import AnyArray, einsum, matmul

# What float64 arithmetic alone can leave of a vector that the covariates explain.
ARITHMETIC_RESIDUE = 1e-11
# Rounding of stored values is blamed only for a residual under this share of the centred norm.
LARGEST_RESIDUE = 0.03


class Geometry(NamedTuple):
    """How a group of rows measures a vector v: by `whitener @ (root * v)`, off the span of `basis`.

    The leading axes of all fields are the same.
    """

    root: AnyArray  # (..., n): square roots of the row weights
    basis: AnyArray  # (..., c, n): orthonormal or zero rows, the intercept first
    whitener: AnyArray | None  # (..., n, n), where the noise is correlated


class Residual(NamedTuple):
    """A residual is `unit * vector`, and its norm is `unit * length`; 0 if nothing is left."""

    vector: AnyArray
    length: AnyArray
    unit: AnyArray


def whiten(vectors: AnyArray, geometry: Geometry) -> AnyArray:
    """(..., k, n) vectors in the coordinates where the group's noise is white."""
    weighted = vectors * geometry.root[..., None, :]
    return weighted if geometry.whitener is None else matmul(weighted, geometry.whitener.mT)


def unwhiten(vectors: AnyArray, geometry: Geometry) -> AnyArray:
    """The transpose of `whiten`: `unwhiten(a) · x` is `a · whiten(x)`."""
    mixed = vectors if geometry.whitener is None else matmul(vectors, geometry.whitener)
    return mixed * geometry.root[..., None, :]


def residualise(vectors: AnyArray, geometry: Geometry, resolution: float) -> Residual:
    """What is left of (..., k, n) vectors after the intercept and the covariates.

    `resolution` is the relative rounding of the stored vectors and covariates.
    """
    xp = vectors.__array_namespace__()
    heaviest = xp.argmax(geometry.root, axis=-1)[..., None, None]
    # Shifting by a value of its own makes a constant vector exactly zero.
    shift = xp.take_along_axis(vectors, heaviest, axis=-1).astype(np.float64)
    d = whiten(vectors - shift, geometry)
    unit = xp.ones_like(shift)
    if vectors.dtype == np.float64:  # nothing narrower can overflow or underflow when squared
        unit = xp.maximum(xp.abs(d).max(axis=-1, keepdims=True), np.finfo(np.float64).tiny)
        d = d / unit
    along = einsum("...kn,...cn->...kc", d, geometry.basis)
    d = d - einsum("...kc,...cn->...kn", along, geometry.basis)
    length = xp.sqrt(einsum("...n,...n->...", d, d))

    centred = xp.sqrt(length**2 + (along[..., 1:] ** 2).sum(axis=-1))
    offset = xp.abs(shift[..., 0]) * xp.linalg.vector_norm(geometry.root, axis=-1, keepdims=True)
    rounding = 4 * resolution * (centred * unit[..., 0] + offset)
    explained = (length <= ARITHMETIC_RESIDUE * centred) | (
        (length * unit[..., 0] <= rounding) & (length <= LARGEST_RESIDUE * centred)
    )
    return Residual(d, xp.where(explained, 0.0, length), unit[..., 0])
