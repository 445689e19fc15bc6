"""How near an estimate is to the truth. Ties count against the method, and NaN gives NaN."""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from screening._core.arguments import whole
from screening._core.errors import InputError
from screening._core.tables import numbers
from screening._core.types import Numbers
from screening._data.results import Batch
from screening._linear.results import LinearFit, Path
from screening._marginal.hits import Screen
from screening_kernels.linalg.products import dots, matmul
from screening_kernels.linalg.spectrum import singular_of_factor

if TYPE_CHECKING:
    from screening._reduction.results import Subspace

# A number for each column, or a result that has one.
Scores: TypeAlias = Numbers | Screen | LinearFit | Path


def minimum_model_size(scores: Scores, truth: Numbers) -> np.ndarray:
    """How many of the best columns it takes to hold all the true ones.

    Args:
        scores: (…, m) scores or coefficients, or a `Screen`, a `LinearFit` or a `Path`.
        truth: the numbers of the true columns as integers, or (…, m) booleans or real coefficients.

    Returns:
        The size for each problem, (…). Ties count against the method.

    >>> minimum_model_size([[9, -7, 1, 0], [9, 1, 1, 5], [0, 0, 0, 0]], [0, 1])
    array([2., 4., 4.])
    """
    size, true = _sizes(scores, truth)
    return _unless_nan((size >= _weakest(size, true)).sum(axis=-1), size)


def coverage(scores: Scores, truth: Numbers, k: int | None = None) -> np.ndarray:
    """Whether every true column has a nonzero score and is among the best k.

    Args:
        scores: (…, m) scores or coefficients, or a `Screen`, a `LinearFit` or a `Path`.
        truth: the numbers of the true columns as integers, or (…, m) booleans or real coefficients.
        k: how many columns are kept. By default all with a nonzero score are.

    Returns:
        1 or 0 for each problem, (…).

    >>> coverage([[9, -7, 1, 0], [9, 1, 2, 5]], [0, 1], k=2)
    array([1., 0.])
    """
    size, true = _sizes(scores, truth)
    weakest = _weakest(size, true)
    within = True if k is None else (size >= weakest).sum(axis=-1) <= whole(k, "k")
    return _unless_nan((weakest[..., 0] > 0) & within, size)


def false_discoveries(scores: Scores, truth: Numbers, k: int | None = None) -> np.ndarray:
    """How many false columns are kept.

    Args:
        scores: (…, m) scores or coefficients, or a `Screen`, a `LinearFit` or a `Path`.
        truth: the numbers of the true columns as integers, or (…, m) booleans or real coefficients.
        k: how many of the best columns are kept. By default all with a nonzero score are.

    Returns:
        The count for each problem, (…).

    >>> false_discoveries([[9, -7, 1, 0], [9, 1, 2, 5]], [0, 1])
    array([1., 2.])
    """
    size, true = _sizes(scores, truth)
    if k is None:
        return _unless_nan(((size > 0) & ~true).sum(axis=-1), size)
    k = min(whole(k, "k"), size.shape[-1])
    least = np.partition(size, -k, axis=-1)[..., -k, None]
    sure = ((size > least) & true).sum(axis=-1)
    return _unless_nan(np.minimum(k - sure, ((size >= least) & ~true).sum(axis=-1)), size)


def angle(estimate: Scores, theta: Scores) -> np.ndarray:
    """The angle between an estimate and the true coefficients.

    Args:
        estimate: (…, m), or a `Screen`, a `LinearFit` or a `Path`.
        theta: (…, m), the true coefficients.

    Returns:
        The angle (…), from 0 to π. A vector of zeros makes a right angle.

    >>> print(f"{np.degrees(angle([1, 1], [1, 0])):.0f}")
    45
    """
    u, v = _lined_up(_table(estimate, "estimate"), _table(theta, "theta"), "estimate and theta", 1)
    u = _unit(u)
    v = _unit(v)
    along = dots(u, v)
    across = np.linalg.norm(u - along[..., None] * v, axis=-1)
    return np.where(along == 0, np.pi / 2, np.arctan2(across, along))[()]


def subspace_distance(estimate: "Numbers | Subspace", basis: "Numbers | Subspace") -> np.ndarray:
    """The Frobenius norm of the difference of the projectors on two subspaces.

    The two sets of directions need not be orthonormal, nor as many. No m × m matrix is formed.

    Args:
        estimate: (…, m, d) directions, one direction (m,), or a `Subspace`.
        basis: the true directions, likewise.

    Returns:
        The distance, (…), which is 0 if both span the same subspace.

    >>> print(f"{subspace_distance([1, 0, 0], [0, 2, 0]):.3f}")
    1.414
    """
    given = (_table(getattr(b, "basis", b), "a basis").astype(float) for b in (estimate, basis))
    a, b = (array[:, None] if array.ndim == 1 else array for array in given)
    a, b = _lined_up(a, b, "the two bases", 2)
    p = _orthonormal(a)
    q = _orthonormal(b)
    overlap = matmul(p.mT, q)
    apart = (p - matmul(q, overlap.mT), q - matmul(p, overlap))
    distance = np.sqrt(sum((part**2).sum(axis=(-2, -1)) for part in apart))
    finite = np.isfinite(a).all(axis=(-2, -1)) & np.isfinite(b).all(axis=(-2, -1))
    return np.where(finite, distance, np.nan)[()]


def _table(given: object, name: str) -> np.ndarray:
    if isinstance(given, Screen | LinearFit | Path):
        return given.dense()
    if isinstance(given, Batch):
        raise InputError(
            f"{name} is a {type(given).__name__}; pass the part of it to be judged, "
            "such as .best, .support or .frequencies"
        )
    values = numbers(given, name).values
    if not values.ndim:
        raise InputError(f"{name} is one number; pass an entry for each column")
    return values if values.dtype.kind == "f" else values.astype(float)


def _sizes(scores: Scores, truth: Numbers) -> tuple[np.ndarray, np.ndarray]:
    size = np.abs(_table(scores, "scores"))
    given = np.atleast_1d(numbers(truth, "truth").values)
    columns = size.shape[-1]
    true = given != 0
    if given.dtype.kind in "iu" or not given.size:
        true = np.zeros((*given.shape[:-1], columns), bool)
        if ((given >= 0) & (given < columns)).all():
            np.put_along_axis(true, given.astype(int), True, axis=-1)
        if (true.sum(axis=-1) != given.shape[-1]).any():
            raise InputError(
                f"truth holds integers, so it must list distinct columns from 0 to {columns - 1}; "
                "pass coefficients as floats, or a mask as booleans"
            )
    return _lined_up(size, true, "scores and truth", 1)


def _lined_up(a: np.ndarray, b: np.ndarray, names: str, axes: int) -> tuple[np.ndarray, np.ndarray]:
    """Batch axes line up from the left, so that (R, m) serves (R, q, m). `axes` follow them."""
    rank = max(a.ndim, b.ndim)
    lined = [x.reshape(*x.shape[:-axes], *[1] * (rank - x.ndim), *x.shape[-axes:]) for x in (a, b)]
    pairs = zip(lined[0].shape[:-axes], lined[1].shape[:-axes], strict=True)
    if a.shape[-axes] != b.shape[-axes] or any(i != j and 1 not in (i, j) for i, j in pairs):
        raise InputError(
            f"{names} have shapes {a.shape} and {b.shape}; give both the same columns and batch"
        )
    return lined[0], lined[1]


def _weakest(size: np.ndarray, true: np.ndarray) -> np.ndarray:
    return np.where(true, size, np.inf).min(axis=-1, keepdims=True)


def _unless_nan(values: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(size).any(axis=-1), np.nan, values)[()]


def _unit(vectors: np.ndarray) -> np.ndarray:
    largest = np.abs(vectors).max(axis=-1, keepdims=True).astype(float)
    scaled = vectors / np.where(largest == 0, 1, np.where(np.isinf(largest), np.nan, largest))
    return scaled / np.maximum(np.sqrt(dots(scaled, scaled)), 1)[..., None]


def _orthonormal(basis: np.ndarray) -> np.ndarray:
    """With zeros for the columns that add nothing to the others, to float32's resolution."""
    return singular_of_factor(np.nan_to_num(_unit(basis.mT).mT), absolute=1e-6).left.mT
