"""Ridge paths and least-norm fits for groups of rows, by the route that suits X.

An X that a device holds takes one launch of the kernel `ridge_factors`. A small X on a CPU takes
that kernel's steps in NumPy, and any other takes them between passes. The host steps in after a
launch only if X is not finite, or if a far row may have cost a Gram matrix its digits.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from screening._core.errors import InputError
from screening._data.units import check_squares
from screening._passes.bundles import Found, Request, launched, request_of
from screening._passes.factored import Factored
from screening._passes.far_rows import FAR, farness
from screening._passes.lanes import Whitened
from screening._runtime.buffers import to_length
from screening._runtime.compiling import compiled, fetched
from screening._sources.gram import standardised_rows
from screening._sources.tiles import Tile
from screening._sources.tiling import Axis
from screening_kernels.linalg.products import AnyArray, matmul
from screening_kernels.linalg.row_groups import reweighted
from screening_kernels.linalg.standardise import Scaling
from screening_kernels.penalised.ridge.decomposition import (
    Decomposed,
    Factors,
    Sample,
    left_out_of_rows,
    of_column_gram,
    projected,
    to_left_vectors,
)
from screening_kernels.penalised.ridge.factored import (
    Problem,
    RidgeFactors,
    of_wide,
    ridge_factors,
    through_smaller_gram,
    with_errors,
    without_errors,
)
from screening_kernels.penalised.ridge.leave_one_out import LeftOut
from screening_kernels.scan.grams import ColumnGram, ColumnScales, Matrix, RowGram, TiledMatrix
from screening_kernels.scan.windows import Window

T = TypeVar("T")

# For each value of an X that is decomposed whole; and what that may take, however small `memory` is.
UNSQUARED_BYTES = 64
LEAST_UNSQUARED_MEMORY = 2**28


def ridge_fits(
    groups: list[Whitened], alphas: list[np.ndarray | None]
) -> list[Found[RidgeFactors]]:
    """The paths of what the basis leaves of each group's responses, without penalties that were given.

    The groups are of the same replicates. Each has penalties (R or 1, q or 1, L), or the usual ones.
    """
    wholes = _of_whole_matrices(_path_of_window, _path_of_small, groups, alphas)
    fits = []
    for group, given, whole in zip(groups, alphas, wholes, strict=True):
        path, _ = fit = whole or _streamed(group, given)
        far = _needs_unsquared(group, path.doubted | path.errors_doubted)
        fits.append(_unsquared(group, given) if far else fit)
    return fits


def least_norm(groups: list[Whitened], table: np.ndarray) -> None:
    """Fill the groups' lanes of `table` (P, m), which is zeros, with their coefficients on Z at α = 0.

    A constant column gets NaN.
    """

    def keep(
        which: np.ndarray, j: slice, coef: np.ndarray, mean: np.ndarray, gain: np.ndarray
    ) -> None:
        table[which, j] = coef[:, :, 0] / np.where(gain > 0, gain, np.nan)[:, None]

    zero = np.zeros((1, 1, 1))
    wholes = _of_whole_matrices(
        _least_norm_of_window, _least_norm_of_small, groups, [zero] * len(groups)
    )
    for group, whole in zip(groups, wholes, strict=True):
        found, factors = whole or _streamed(group, zero, errors=False)
        if _needs_unsquared(group, found.doubted):
            _, factors = _unsquared(group, zero)
        elif whole:
            table[group.lanes] = found.coef[..., : table.shape[1]]
            continue
        alphas = np.zeros((*group.lanes.shape, 1))
        Factored.of_kernel(group.lanes, alphas, factors(), group.X).deliver(keep, table)


def _problem(group: Whitened) -> Problem:
    """What the kernel would make of the group's request, for each replicate."""
    sample = Sample(group.X.weights, group.fixed, group.y)
    return Problem(sample, group.total_weight, np.zeros_like(group.free), group.combinations)


def _apart(path: RidgeFactors, alphas: AnyArray | None) -> tuple[RidgeFactors, Factors]:
    """What the host needs at once, and what it may never ask for."""
    return path._replace(alphas=path.alphas if alphas is None else None, factors=None), path.factors


def _in_numpy(step: Callable[..., T], *arguments: object, **static: object) -> T:
    """A step for one replicate, whose arguments and results still lead with it."""
    with np.errstate(all="ignore"):
        found = step(*jax.tree.map(itemgetter(0), arguments), **static)
    return jax.tree.map(itemgetter(None), found)


# Of whole matrices.


class _LeastNorm(NamedTuple):
    coef: AnyArray  # (q, m)
    doubted: AnyArray
    size: AnyArray

    @classmethod
    def of(cls, path: RidgeFactors, factors: Factors, X: Matrix) -> "_LeastNorm":
        values, along, vectors, scales, _ = factors
        coef = matmul(along / values, vectors)
        if scales is None:
            coef, scales, _ = X.transposed_times(coef)
        coef = coef.__array_namespace__().where(scales.gain > 0, coef, np.nan)
        return cls(coef, path.doubted, path.size)


def _path_of_window(
    X: Window | jax.Array, request: Request, scaling: Scaling, **options: Any
) -> tuple[RidgeFactors, Factors]:
    path = ridge_factors(
        X, *request, fit_intercept=scaling.centre, standardize=scaling.scale, **options
    )
    return _apart(path, request.alphas)


def _path_of_small(
    problem: Problem, alphas: np.ndarray | None, X: Matrix, errors: bool = True
) -> tuple[RidgeFactors, Factors]:
    return _apart(through_smaller_gram(X, problem, alphas, errors), alphas)


def _least_norm_of_window(
    X: Window, request: Request, scaling: Scaling, tile_cells: int
) -> tuple[_LeastNorm, None]:
    tiled = TiledMatrix(X, reweighted(request.rows, total=1).weights, scaling, tile_cells)
    return _LeastNorm.of(*_path_of_window(X, request, scaling, tile_cells=tile_cells), tiled), None


def _least_norm_of_small(problem: Problem, zero: np.ndarray, X: Matrix) -> tuple[_LeastNorm, None]:
    return _LeastNorm.of(*_path_of_small(problem, zero, X, errors=False), X), None


def _of_whole_matrices(
    of_window: Callable[..., tuple],
    of_small: Callable[..., tuple],
    groups: list[Whitened],
    alphas: Sequence[np.ndarray | None],
) -> list[Found[Any] | None]:
    """Each group's results, or None if it takes passes, as it does to name a value that is not finite."""

    def if_small(group: Whitened, alphas: np.ndarray | None) -> Found[Any] | None:
        if (X := group.X.small()) is None:
            return None
        first, factors = _in_numpy(of_small, _problem(group), alphas, X=X)
        return first, lambda: factors

    def checked(found: Found[Any] | None) -> Found[Any] | None:
        if found is None or not np.isfinite(found[0].size).all():
            return None
        if not groups[0].X.scaling.scale:
            check_squares(found[0].size, "X")
        return found

    if whole := groups[0].X.whole():
        requests = list(map(request_of, groups, alphas))
        return list(map(checked, launched(whole, of_window, groups, requests)))
    return list(map(checked, map(if_small, groups, alphas)))


# In passes.


def _streamed(group: Whitened, alphas: np.ndarray | None, errors: bool = True) -> Found[Any]:
    """Without `errors`, a tall X is spared the pass that leaves its rows out."""
    X = group.X
    alone = len(group.lanes) == 1 and X.resources.placement.shares_memory
    run = _in_numpy if alone else partial(X.resources.run_vectorised, tuning="large")
    given = _problem(group), _for_every_replicate(alphas, group)
    if X.design.shape[-2] <= X.design.shape[-1]:
        path, factors = run(_of_row_gram, X.row_gram(), *given, scaling=X.scaling)
        return path, lambda: factors
    gram = X.column_gram(np.concatenate([group.fixed, group.y], axis=1))
    path, found, scaled = run(_of_column_gram, gram, *given, scaling=X.scaling)
    if errors:
        path = with_errors(path, _left_out(group, found, scaled))
    return path, lambda: found.factors


def _for_every_replicate(arrays: T, group: Whitened) -> T:
    count = len(group.lanes)
    return jax.tree.map(lambda a: np.broadcast_to(a, (count, *a.shape[1:])), arrays)


def _of_row_gram(
    gram: RowGram, problem: Problem, alphas: AnyArray | None, scaling: Scaling
) -> tuple[RidgeFactors, Factors]:
    return _apart(of_wide(gram, problem, alphas, scaling), alphas)


def _of_column_gram(
    gram: ColumnGram, problem: Problem, alphas: AnyArray | None, scaling: Scaling
) -> tuple[RidgeFactors, Decomposed, AnyArray]:
    found = of_column_gram(gram, problem.sample)
    scaled = problem.penalties(alphas, found)
    path = without_errors(found, problem, scaled, scaling, wide=False)
    return _apart(path, alphas)[0], found, scaled


def _left_out(group: Whitened, found: Decomposed, scaled: np.ndarray) -> LeftOut:
    X = group.X
    to_left = to_left_vectors(found)
    scales = found.factors.scales
    assert scales
    found = found._replace(factors=found.factors._replace(vectors=None))

    def terms(tile: Tile) -> LeftOut:
        z = standardised_rows(tile, X.weights, scales, X.scaling)
        rows = Sample._make(map(tile.of_lines, (X.weights, group.fixed, group.y)))
        whole = jax.tree.map(tile.of_replicates, (found, scaled))
        product = z.deferred_times(tile.of_replicates(to_left))
        return compiled(_left_out_of_tile, batched=True)(product, rows, *whole)

    return X.summed(Axis.ROWS, terms, "leaving rows out", outputs=to_left.shape[1])


def _left_out_of_tile(
    product: Callable[[], jax.Array], rows: Sample, found: Decomposed, scaled: jax.Array
) -> LeftOut:
    return left_out_of_rows(product(), rows, found, scaled)


class Projected(NamedTuple):
    """The Gram matrix of what the basis leaves of a tall X, and X's products with the other vectors."""

    gram: np.ndarray  # (m, m)
    cross: np.ndarray  # (q, m): y times the standardised columns
    slopes: np.ndarray  # (c, m): of those columns on the basis
    squares: np.ndarray  # (m,): their sums of squares, before the basis took its part
    scales: ColumnScales


def projected_gram(group: Whitened) -> Projected:
    sums = group.X.column_gram(np.concatenate([group.fixed, group.y], axis=1))
    squares = sums.matrix.diagonal(0, 1, 2)
    return Projected(*projected(sums, group.fixed.shape[1]), squares, sums.scales)


# Beside a far row.


def _needs_unsquared(group: Whitened, doubted: np.ndarray) -> bool:
    if not doubted.any():
        return False
    far = farness(group, doubted)
    size = UNSQUARED_BYTES * group.X.weights.size * group.X.design.shape[-1]
    if size <= LEAST_UNSQUARED_MEMORY or group.X.resources.memory.fits(size):
        return far > FAR
    if far > 10 * FAR:
        raise InputError(
            f"some rows are so far from the rest (one column's spread is {far:.0e} times that of its "
            f"typical rows) that X must be decomposed whole; pass memory={size:.1e} or more, or "
            "correct those rows, which may hold a code for missing values"
        )
    return False


def _unsquared(group: Whitened, alphas: np.ndarray | None) -> Found[RidgeFactors]:
    """From the singular values of X itself, which is held whole."""
    X = group.X
    replicates = X.first_replicate + np.arange(len(X.weights))
    every_column = np.tile(np.arange(X.design.shape[-1]), (len(replicates), 1))
    values = to_length(X.design._padded_columns(replicates, every_column), X.weights.shape[1])
    program = compiled(_path_of_columns, batched=True, tuning="large", scaling=X.scaling)
    path, factors = fetched(program(values, _for_every_replicate(request_of(group, alphas), group)))
    return path, lambda: factors


def _path_of_columns(
    columns: jax.Array, request: Request, scaling: Scaling
) -> tuple[RidgeFactors, Factors]:
    return _path_of_window(columns.T, request, scaling, through_gram=False)
