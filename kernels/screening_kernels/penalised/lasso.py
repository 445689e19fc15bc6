"""Follows a penalised path down a list of penalties, on the columns at hand."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.products import AnyArray, matmul
from screening_kernels.linalg.standardise import Scaling, binary_unit, rescaled, standardise
from screening_kernels.penalised.descent import Fit, Model, Pool, Solver, is_crowded
from screening_kernels.penalised.families import FAMILIES, Family
from screening_kernels.penalised.glm import Response, null_model
from screening_kernels.penalised.penalties import Lasso
from screening_kernels.penalised.quadratic import Schedule


class Start(NamedTuple):
    """Where a segment of a path begins."""

    slots: AnyArray  # (S,), into the pool
    coef: AnyArray  # (S,), of the standardised columns
    free: AnyArray  # (c,), of the basis
    null_loss: AnyArray
    alpha_max: AnyArray  # the largest useful penalty; NaN at the null model, which then tells it


class Grid(NamedTuple):
    """The decreasing penalties of a segment."""

    values: AnyArray  # (L,)
    relative: AnyArray  # whether they are fractions of the largest useful penalty
    wanted: AnyArray  # how many of them to solve
    l2_scale: AnyArray  # y's unit over X's, if they were divided by those; the ridge term keeps it


class PathProblem(NamedTuple):
    """One response on one pool of columns, and the segment of its path that is to be solved."""

    columns: AnyArray  # (K, n) or (n, K), in X's units
    factors: AnyArray  # (K,), of the penalty; an infinite one leaves its column out
    response: Response
    grid: Grid
    start: Start


class Solution(NamedTuple):
    """The fit at one penalty."""

    slots: AnyArray  # (S,)
    coef: AnyArray  # (S,), of the standardised columns
    free: AnyArray  # (c,)
    loss: AnyArray
    gap: AnyArray
    limit: AnyArray  # the gap holds if no |dual · column| / factor outside the pool exceeds this
    dual: AnyArray  # (n,), times the weights; cut short if the pool is all of X


class PathSegment(NamedTuple):
    """The solutions at L penalties, of which only the first `done` were attempted."""

    solutions: Solution  # each field leads with L
    gain: AnyArray  # (L, S): what standardising multiplied the column in each slot by
    mean: AnyArray  # (L, S): that column's mean
    done: AnyArray
    alpha_max: AnyArray


class PathState(NamedTuple):
    """The state of the loop over a segment's penalties."""

    fit: Fit
    done: jax.Array
    going: jax.Array


def follow(
    solver: Solver, problem: PathProblem, scaling: Scaling, by_column: bool, persist: bool = False
) -> PathSegment:
    """Solve at each penalty of the grid, starting from the solution at the one before.

    Unless `persist`, the segment ends with the first solution that cannot be certified.
    """
    columns, factors, response, grid, start = problem
    solver = replace(solver, l2_ratio=solver.l2_ratio * grid.l2_scale)
    standard = standardise(columns, response.weights, scaling, by_column)
    pool = Pool(standard.values, factors, by_column)
    eta = matmul(start.free, response.basis) + matmul(start.coef, pool.take(start.slots))
    fit = solver.select(pool, response, Model(start.slots, start.coef, start.free, eta))
    alpha_max = jnp.where(
        jnp.isnan(start.alpha_max), fit.outside / solver.l1_ratio, start.alpha_max
    )
    alphas = grid.values * jnp.where(grid.relative, alpha_max, 1)
    # If no column has any gradient at the null model, that model is the solution everywhere.
    nontrivial = alpha_max > 0

    def solve(state: PathState, alpha: jax.Array) -> tuple[PathState, Solution]:
        wanted = state.going & (state.done < grid.wanted)
        null_unit = start.null_loss if solver.penalty.convex else alpha_max / alpha
        fit, certificate = solver.solve(
            pool, response, state.fit, alpha, null_unit, wanted & nontrivial
        )
        solution = Solution(
            slots=fit.model.slots,
            coef=fit.model.coef,
            free=fit.model.free,
            loss=response.loss(solver.family, fit.model.eta),
            gap=jnp.where(nontrivial, certificate.gap, 0),
            limit=certificate.limit,
            dual=(response.weights * fit.dual)[: None if solver.partial else 1],
        )
        going = wanted & (persist | (solution.gap <= solver.tol))
        return PathState(fit, state.done + wanted, going), solution

    last, solutions = lax.scan(solve, PathState(fit, jnp.asarray(0), jnp.asarray(True)), alphas)
    slots = solutions.slots
    return PathSegment(solutions, standard.gain[slots], standard.mean[slots], last.done, alpha_max)


def follow_batch(
    solver: Solver,
    problems: PathProblem,
    *,
    scaling: Scaling,
    by_column: bool,
    lock_step: int | None,
) -> PathSegment:
    """`follow` for a batch of problems, `lock_step` at a time or else all at once.

    Each array leads with the problems, but the columns and their factors lead with 1 if they are shared.
    """
    follow_one = partial(follow, solver, scaling=scaling, by_column=by_column)
    count = len(problems.start.coef)
    if count == 1:  # unbatched loops need not select each problem's state at every step
        segment = follow_one(jax.tree.map(lambda array: array[0], problems))
        return jax.tree.map(lambda array: array[None], segment)
    problems = jax.tree.map(
        lambda array: jnp.broadcast_to(array, (count, *array.shape[1:])), problems
    )
    return lax.map(follow_one, problems, batch_size=lock_step or count)


class LassoPath(NamedTuple):
    """What the kernel `lasso_path` returns, for L penalties in the order in which they were given.

    Attributes:
        coef: (L, m), in X's units. A coefficient beyond the range of its type is NaN.
        intercept: (L,).
        gap: (L,), the relative duality gap, as in `screening.lasso_path`.
        converged: (L,), whether the gap is within `tol` and `coef` has no NaN.
        full: (L,), whether a fit failed because its support filled the working set.
    """

    coef: jax.Array
    intercept: jax.Array
    gap: jax.Array
    converged: jax.Array
    full: jax.Array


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
    """The lasso or elastic net of `screening.lasso_path`, for one dense problem.

    It minimises ‖y − Xw‖² / 2n + α r ‖w‖₁ + α (1 − r) ‖w‖² / 2, in the precision of X and y.

    Args:
        X: (n, m), the columns.
        y: (n,), the response. A binomial one is 0 or 1.
        alphas: (L,), the positive penalties α, in any order.
        l1_ratio: r, above 0 and at most 1.
        tol: the bound on the relative duality gap. Float32 can certify about 1e-5.
        family: "gaussian"; or "binomial", "poisson" or a `screening.Family`, for half the mean
            deviance in place of the first term. A name is static.
        working_set: the most columns that are solved for at once, which is static. It must hold the
            support with a sixteenth to spare. The default suits any lasso; an elastic net may need more.
        fit_intercept: whether to fit an unpenalised intercept. It is static.
        standardize: whether to penalise columns scaled to unit variance. It is static.

    Returns:
        A `LassoPath`, with `coef` (L, m), and `intercept`, `gap`, `converged` and `full` (L,).

    Examples:
        >>> X = jnp.array([[1.0, 0.0], [-1.0, 1.0], [1.0, 1.0], [-1.0, 0.0]])
        >>> lasso_path(X, 3 * X[:, 0], jnp.array([4.0, 1.0])).coef.round(3)
        Array([[0., 0.],
               [2., 0.]], dtype=float32)
    """
    n, m = X.shape
    dtype = jnp.result_type(X, y, jnp.float32)
    family = FAMILIES[family] if isinstance(family, str) else family
    size = min(working_set or n + n // 8 + 10, m)
    X = jnp.asarray(X, dtype)
    y = jnp.asarray(y, dtype)

    # In units near their sizes, neither X nor y can overflow when it is squared.
    x_unit = binary_unit(X, 0 if standardize else None)
    y_unit = binary_unit(y) if family.least_squares else jnp.ones((), dtype)
    penalised_unit = 1 if standardize else x_unit
    # The barrier stops XLA from multiplying the two units first, which may overflow.
    alphas = lax.optimization_barrier(jnp.asarray(alphas, dtype) / y_unit) / penalised_unit
    l2_scale = jnp.where(l1_ratio < 1, y_unit / penalised_unit, 0)

    basis = jnp.full((1, n), fit_intercept, dtype)
    response = Response(y / y_unit, jnp.full(n, 1 / n, dtype), basis)
    null = null_model(family, response)
    order = jnp.argsort(-alphas)
    grid = Grid(alphas[order], relative=False, wanted=len(alphas), l2_scale=l2_scale)
    unknown = jnp.asarray(jnp.nan, dtype)
    start = Start(jnp.arange(size), jnp.zeros(size, dtype), null.free, null.loss, unknown)

    def followed(fast_scalar_loops: bool) -> PathSegment:
        solver = Solver(
            family,
            Lasso(),
            l1_ratio=jnp.asarray(l1_ratio, dtype),
            l2_ratio=jnp.asarray(1 - l1_ratio, dtype),
            tol=jnp.asarray(tol, dtype),
            size=size,
            schedule=Schedule.of(fast_scalar_loops, size),
            float32_models=False,
            partial=False,
        )
        problem = PathProblem(X / x_unit, jnp.ones(m, dtype), response, grid, start)
        scaling = Scaling(fit_intercept, standardize)
        return follow(solver, problem, scaling, by_column=False, persist=True)

    # The caller's `jit` picks the device, so the schedule is chosen only when this is lowered.
    segment = lax.platform_dependent(cpu=lambda: followed(True), default=lambda: followed(False))
    as_given = jnp.argsort(order)
    solutions, gain, mean = jax.tree.map(
        lambda array: array[as_given], (segment.solutions, segment.gain, segment.mean)
    )
    values = solutions.coef * gain
    coef = jnp.zeros((len(alphas), m), dtype)
    coef = coef.at[jnp.arange(len(alphas))[:, None], solutions.slots].set(values)
    coef = rescaled(coef, y_unit / x_unit)
    intercept = (solutions.free[:, 0] - (values * mean).sum(axis=1)) * fit_intercept
    return LassoPath(
        coef=coef,
        intercept=intercept * y_unit,
        gap=solutions.gap,
        converged=(solutions.gap <= tol) & ~jnp.isnan(coef).any(axis=1),
        full=(solutions.gap > tol) & is_crowded(values, m),
    )
