"""Float64 statistics of a few gathered columns: the arbiter of whatever a pass leaves in doubt.

These kernels take NumPy arrays as well as JAX ones.
"""

from typing import NamedTuple

import numpy as np

from screening_kernels.linalg.products import AnyArray, dots, einsum, matmul

# What float64 arithmetic alone can leave of a vector that the covariates explain.
ARITHMETIC_RESIDUE = 1e-11
# A vector that keeps less than this share of its shifted sum of squares has lost three digits.
LEAST_KEPT = 1e-3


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


def residualise(
    vectors: AnyArray, geometry: Geometry, resolution: float, only_length: bool = False
) -> Residual:
    """What is left of (..., k, n) vectors after the intercept and the covariates.

    `resolution` is the relative rounding of the stored vectors and covariates. With `only_length`
    the vector may keep its part along the basis, which no product with another residual sees.
    """
    xp = vectors.__array_namespace__()
    heaviest = xp.argmax(geometry.root, axis=-1)[..., None, None]
    # Shifting by a value of its own makes a constant vector exactly zero.
    shift = xp.take_along_axis(vectors, heaviest, axis=-1).astype(np.float64)
    d = xp.broadcast_to(vectors, (*shift.shape[:-1], vectors.shape[-1])).astype(np.float64)
    d -= shift
    if xp is not np or (geometry.root != 1).any():
        d *= geometry.root[..., None, :]
    d = d if geometry.whitener is None else matmul(d, geometry.whitener.mT)
    unit = xp.ones_like(shift)
    if vectors.dtype == np.float64:  # nothing narrower can overflow or underflow when squared
        unit = xp.maximum(xp.abs(d).max(axis=-1, keepdims=True), np.finfo(np.float64).tiny)
        d /= unit
    along = dots(d[..., None, :], geometry.basis[..., None, :, :])
    if only_length and xp is np:
        square = dots(d, d)
        rest = square - dots(along, along)
        if (rest > LEAST_KEPT * square).all():
            return Residual(d, np.sqrt(rest), unit[..., 0])
    d -= einsum("...kc,...cn->...kn", along, geometry.basis)
    length = xp.sqrt(dots(d, d))

    centred = xp.sqrt(length**2 + dots(along[..., 1:], along[..., 1:]))
    offset = xp.abs(shift[..., 0]) * xp.sqrt(dots(geometry.root, geometry.root))[..., None]
    rounding = 4 * resolution * (centred * unit[..., 0] + offset)
    explained = (length <= ARITHMETIC_RESIDUE * centred) | (
        (length * unit[..., 0] <= rounding) & (length**2 <= LEAST_KEPT * centred**2)
    )
    return Residual(d, xp.where(explained, 0.0, length), unit[..., 0])
