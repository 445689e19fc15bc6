"""How near an estimate is to the truth. Ties count against the method, and NaN gives NaN."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import numpy as np

from screening._core.arguments import whole
from screening._core.errors import InputError
from screening._core.tables import numbers
from screening._core.types import Numbers
from screening._data.results import Batch
from screening._linear.results import LinearFit, Path
from screening._marginal.hits import Screen
from screening._runtime.compiling import compiled, fetched
from screening._runtime.placement import shares_memory
from screening_kernels.linalg.products import AnyArray, dots, matmul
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
    return _judged(_minimum_model_size, scores, truth)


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
    return _judged(_coverage, scores, truth, k=None if k is None else whole(k, "k"))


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
    return _judged(_false_discoveries, scores, truth, k=None if k is None else whole(k, "k"))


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
    tables = _table(estimate, "estimate"), _table(theta, "theta")
    _check_shapes(*tables, "estimate and theta", 1)
    return _beside_tables(_angle, *tables)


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
    a, b = (_table(getattr(given, "basis", given), "a basis") for given in (estimate, basis))
    a, b = (array[:, None] if array.ndim == 1 else array for array in (a, b))
    _check_shapes(a, b, "the two bases", 2)
    return _beside_tables(_subspace_distance, a, b)


def _is_on_device(given: object, kinds: str = "f") -> bool:
    """Whether this is a table of these kinds of number that NumPy would have to fetch."""
    return (
        isinstance(given, jax.Array)
        and given.ndim > 0
        and given.dtype.kind in kinds
        and not shares_memory(given.devices())
    )


def _beside_tables(
    measure: Callable[..., AnyArray], *tables: AnyArray, **static: Any
) -> np.ndarray:
    """Computed where the tables are, so that only the measure leaves a device."""
    if any(isinstance(table, jax.Array) for table in tables):
        return fetched(compiled(measure, **static)(*tables))[()]
    return measure(*tables, **static)[()]


def _table(given: object, name: str) -> AnyArray:
    if isinstance(given, Screen | LinearFit | Path):
        return given.dense()
    if isinstance(given, Batch):
        raise InputError(
            f"{name} is a {type(given).__name__}; pass the part of it to be judged, "
            "such as .best, .support or .frequencies"
        )
    if _is_on_device(given):
        return given
    values = numbers(given, name).values
    if not values.ndim:
        raise InputError(f"{name} is one number; pass an entry for each column")
    return values if values.dtype.kind == "f" else values.astype(float)


def _judged(
    measure: Callable[..., AnyArray], scores: Scores, truth: Numbers, **static: Any
) -> np.ndarray:
    table = _table(scores, "scores")
    true = truth if _is_on_device(truth, "fb") else _true_columns(truth, table.shape[-1])
    _check_shapes(table, true, "scores and truth", 1)
    return _beside_tables(_of_sizes, table, true, of_sizes=measure, **static)


def _true_columns(truth: Numbers, columns: int) -> np.ndarray:
    given = np.atleast_1d(numbers(truth, "truth").values)
    if given.size and given.dtype.kind not in "iu":
        return given != 0
    true = np.zeros((*given.shape[:-1], columns), bool)
    if ((given >= 0) & (given < columns)).all():
        np.put_along_axis(true, given.astype(int), True, axis=-1)
    if (true.sum(axis=-1) != given.shape[-1]).any():
        raise InputError(
            f"truth holds integers, so it must list distinct columns from 0 to {columns - 1}; "
            "pass coefficients as floats, or a mask as booleans"
        )
    return true


def _check_shapes(a: AnyArray, b: AnyArray, names: str, axes: int) -> None:
    pairs = zip(a.shape[:-axes], b.shape[:-axes], strict=False)
    if a.shape[-axes] != b.shape[-axes] or any(i != j and 1 not in (i, j) for i, j in pairs):
        raise InputError(
            f"{names} have shapes {a.shape} and {b.shape}; give both the same columns and batch"
        )


# The rest takes NumPy's arrays or JAX's.


def _lined_up(a: AnyArray, b: AnyArray, axes: int) -> list[AnyArray]:
    """Batch axes line up from the left, so that (R, m) serves (R, q, m). `axes` follow them."""
    rank = max(a.ndim, b.ndim)
    return [x.reshape(*x.shape[:-axes], *[1] * (rank - x.ndim), *x.shape[-axes:]) for x in (a, b)]


def _of_sizes(
    table: AnyArray, truth: AnyArray, of_sizes: Callable[..., AnyArray], **options: Any
) -> AnyArray:
    xp = table.__array_namespace__()
    size, true = _lined_up(abs(table), truth != 0, 1)
    return xp.where(xp.isnan(size).any(axis=-1), np.nan, of_sizes(size, true, **options))


def _minimum_model_size(size: AnyArray, true: AnyArray) -> AnyArray:
    return (size >= _weakest(size, true)).sum(axis=-1)


def _coverage(size: AnyArray, true: AnyArray, k: int | None) -> AnyArray:
    found = _weakest(size, true)[..., 0] > 0
    return found if k is None else found & (_minimum_model_size(size, true) <= k)


def _false_discoveries(size: AnyArray, true: AnyArray, k: int | None) -> AnyArray:
    if k is None:
        return ((size > 0) & ~true).sum(axis=-1)
    xp = size.__array_namespace__()
    k = min(k, size.shape[-1])
    least = xp.partition(size, -k, axis=-1)[..., -k, None]
    sure = ((size > least) & true).sum(axis=-1)
    return xp.minimum(k - sure, ((size >= least) & ~true).sum(axis=-1))


def _weakest(size: AnyArray, true: AnyArray) -> AnyArray:
    return size.__array_namespace__().where(true, size, np.inf).min(axis=-1, keepdims=True)


def _angle(estimate: AnyArray, theta: AnyArray) -> AnyArray:
    xp = estimate.__array_namespace__()
    u, v = map(_unit, _lined_up(estimate, theta, 1))
    along = dots(u, v)
    across = xp.linalg.norm(u - along[..., None] * v, axis=-1)
    return xp.where(along == 0, np.pi / 2, xp.arctan2(across, along))


def _subspace_distance(estimate: AnyArray, basis: AnyArray) -> AnyArray:
    xp = estimate.__array_namespace__()
    a, b = _lined_up(estimate, basis, 2)
    p = _orthonormal(a)
    q = _orthonormal(b)
    overlap = matmul(p.mT, q)
    apart = (p - matmul(q, overlap.mT), q - matmul(p, overlap))
    distance = xp.sqrt(sum((part**2).sum(axis=(-2, -1)) for part in apart))
    finite = xp.isfinite(a).all(axis=(-2, -1)) & xp.isfinite(b).all(axis=(-2, -1))
    return xp.where(finite, distance, np.nan)


def _unit(vectors: AnyArray) -> AnyArray:
    xp = vectors.__array_namespace__()
    largest = abs(vectors).max(axis=-1, keepdims=True).astype(float)
    scaled = vectors / xp.where(largest == 0, 1, xp.where(xp.isinf(largest), np.nan, largest))
    return scaled / xp.maximum(xp.sqrt(dots(scaled, scaled)), 1)[..., None]


def _orthonormal(basis: AnyArray) -> AnyArray:
    """With zeros for the columns that add nothing to the others, to float32's resolution."""
    xp = basis.__array_namespace__()

    def left(matrix: AnyArray) -> AnyArray:
        return singular_of_factor(matrix, absolute=1e-6).left

    each = left if xp is np else xp.vectorize(left, signature="(m,d)->(k,m)")
    return each(xp.nan_to_num(_unit(basis.mT).mT)).mT
