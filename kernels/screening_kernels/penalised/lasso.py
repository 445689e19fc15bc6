"""Follows a penalised path down a list of penalties, on the columns at hand."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.products import AnyArray, matmul
from screening_kernels.linalg.standardise import Scaling, binary_unit, rescaled, standardise
from screening_kernels.penalised.descent import Fit, Pool, Solver, is_crowded
from screening_kernels.penalised.families import FAMILIES, Family
from screening_kernels.penalised.glm import Response, null_model
from screening_kernels.penalised.penalties import Lasso
from screening_kernels.penalised.quadratic import Mix


class Start(NamedTuple):
    """Where a stretch of path begins."""

    slots: AnyArray  # (S,), into the pool
    coef: AnyArray  # (S,), of the standardised columns
    free: AnyArray  # (c,), of the basis
    null_loss: AnyArray
    largest: AnyArray  # the largest useful penalty; NaN at the null model, which then tells it


class Grid(NamedTuple):
    values: AnyArray  # (L,)
    relative: AnyArray  # whether they are fractions of the largest useful penalty
    wanted: AnyArray  # how many of them to solve
    l2_scale: AnyArray  # y's unit over X's, if they were divided by those; the ridge term keeps it


class Stretch(NamedTuple):
    """The solutions at L penalties, of which the first `done` are meant."""

    slots: AnyArray  # (L, S)
    coef: AnyArray  # (L, S), of the standardised columns
    gain: AnyArray  # (L, S), as in `Standard`
    mean: AnyArray  # (L, S)
    free: AnyArray  # (L, c)
    loss: AnyArray  # (L,)
    gap: AnyArray  # (L,)
    reach: AnyArray  # (L,): the gap holds if no |dual · column| / factor off the pool exceeds this
    dual: AnyArray  # (L, n), weighted; cut short if the pool is all of X
    done: AnyArray
    largest: AnyArray


def follow(
    solver: Solver,
    columns: jax.Array,
    factors: jax.Array,
    response: Response,
    grid: Grid,
    start: Start,
    scaling: Scaling,
    by_column: bool,
    persist: bool = False,
) -> Stretch:
    """Solve at each penalty from the last solution. An infinite factor leaves a column out.

    Unless `persist`, the stretch ends with the first solution that cannot be certified.
    """
    solver = replace(solver, l2_ratio=solver.l2_ratio * grid.l2_scale)
    standard = standardise(columns, response.weights, scaling, by_column)
    pool = Pool(standard.values, factors, by_column)
    eta = matmul(start.free, response.basis) + matmul(start.coef, pool.take(start.slots))
    fit = solver.select(pool, response, start.slots, start.coef, start.free, eta)
    largest = jnp.where(jnp.isnan(start.largest), fit.outside / solver.l1_ratio, start.largest)
    alphas = grid.values * jnp.where(grid.relative, largest, 1)

    def solve(state: tuple[Fit, jax.Array, jax.Array], step: tuple[jax.Array, jax.Array]) -> tuple:
        (fit, done, sound), (i, alpha) = state, step
        go = sound & (i < grid.wanted)
        unit = start.null_loss if solver.shape.convex else largest / alpha
        fit, gap, reach = solver.solve(pool, response, fit, alpha, unit, go & (largest > 0))
        gap, loss = jnp.where(largest > 0, gap, 0), response.loss(solver.family, fit.eta)
        dual = (response.weights * fit.dual)[: None if solver.partial else 1]
        state = fit, done + go, go & (persist | (gap <= solver.tol))
        return state, (fit.slots, fit.coef, fit.free, loss, gap, reach, dual)

    begin = fit, jnp.asarray(0), jnp.asarray(True)
    found: tuple[jax.Array, ...]
    (_, done, _), found = lax.scan(solve, begin, (jnp.arange(len(alphas)), alphas))
    slots, coef, free, loss, gap, reach, dual = found
    return Stretch(
        slots,
        coef,
        standard.gain[slots],
        standard.mean[slots],
        free,
        loss,
        gap,
        reach,
        dual,
        done,
        largest,
    )


class LassoPath(NamedTuple):
    coef: jax.Array  # (L, m), in X's units; NaN if beyond the range of its type
    intercept: jax.Array  # (L,)
    gap: jax.Array  # (L,): the relative duality gap, as in `screening.lasso_path`
    converged: jax.Array  # (L,): whether the gap is within `tol`, and `coef` has no NaN
    full: jax.Array  # (L,): whether it is not because the support filled the working set


def lasso_path(
    X: jax.Array,
    y: jax.Array,
    alphas: jax.Array,
    *,
    l1_ratio: float = 1.0,
    tol: float = 1e-5,
    family: str | Family = "gaussian",
    working_set: int | None = None,
    fit_intercept: bool = True,
    standardize: bool = True,
) -> LassoPath:
    """The lasso or elastic net of `screening.lasso_path`, for one dense X (n, m) and y (n,).

    `family`, `working_set`, `fit_intercept` and `standardize` are static. The working set must hold
    the support with a sixteenth to spare; the default suits any lasso, and an elastic net may need
    more. A binomial y is 0 or 1. The precision is that of X and y, and float32 can certify a gap of
    about 1e-5.

    >>> X = jnp.array([[1.0, 0.0], [-1.0, 1.0], [1.0, 1.0], [-1.0, 0.0]])
    >>> lasso_path(X, 3 * X[:, 0], jnp.array([4.0, 1.0])).coef.round(3)
    Array([[0., 0.],
           [2., 0.]], dtype=float32)
    """
    n, m = X.shape
    dtype = jnp.result_type(X, y, jnp.float32)
    family = FAMILIES[family] if isinstance(family, str) else family
    size = min(working_set or n + n // 8 + 10, m)
    basis = jnp.full((1, n), fit_intercept, dtype)
    X = jnp.asarray(X, dtype)
    y = jnp.asarray(y, dtype)
    x_unit = binary_unit(X, 0 if standardize else None)
    y_unit = binary_unit(y) if family.least_squares else jnp.ones((), dtype)
    penalised_unit = 1 if standardize else x_unit
    response = Response(y / y_unit, jnp.full(n, 1 / n, dtype), basis)
    null = null_model(family, response)
    # The barrier stops XLA from multiplying the two units first, which may overflow.
    alphas = lax.optimization_barrier(jnp.asarray(alphas, dtype) / y_unit) / penalised_unit
    l2_scale = jnp.where(l1_ratio < 1, y_unit / penalised_unit, 0)
    order = jnp.argsort(-alphas)
    start = Start(
        jnp.arange(size), jnp.zeros(size, dtype), null.free, null.loss, jnp.asarray(jnp.nan, dtype)
    )

    def on(cpu: bool) -> Stretch:
        l1, l2, bound = jnp.asarray([l1_ratio, 1 - l1_ratio, tol], dtype)
        solver = Solver(family, Lasso(), l1, l2, bound, size, Mix.on(cpu, size), False, False)
        grid = Grid(alphas[order], False, len(alphas), l2_scale)
        scaling = Scaling(fit_intercept, standardize)
        factors = jnp.ones(m, dtype)
        return follow(
            solver, X / x_unit, factors, response, grid, start, scaling, False, persist=True
        )

    found = lax.platform_dependent(cpu=lambda: on(True), default=lambda: on(False))
    back = jnp.argsort(order)
    values, slots, gap = (found.coef * found.gain)[back], found.slots[back], found.gap[back]
    coef = (
        jnp.zeros((len(alphas), m), dtype).at[jnp.arange(len(alphas))[:, None], slots].set(values)
    )
    intercept = (found.free[back, 0] - (values * found.mean[back]).sum(axis=1)) * fit_intercept
    coef = rescaled(coef, y_unit / x_unit)
    converged = (gap <= tol) & ~jnp.isnan(coef).any(axis=1)
    return LassoPath(coef, intercept * y_unit, gap, converged, (gap > tol) & is_crowded(values, m))
