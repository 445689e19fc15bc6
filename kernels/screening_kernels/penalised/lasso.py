"""The exported lasso: `follow` for one dense problem, in its own units and with derivatives."""

from numbers import Real
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.standardise import Scaling, binary_unit, rescaled
from screening_kernels.penalised.descent import ProximalNewton
from screening_kernels.penalised.families import FAMILIES, Family
from screening_kernels.penalised.follow import Followed, Layout, follow
from screening_kernels.penalised.glm import Response
from screening_kernels.penalised.implicit import Coefficients, Objective, differentiable
from screening_kernels.penalised.loops import Loops
from screening_kernels.penalised.passes import pool_width
from screening_kernels.penalised.path import Grid, PathProblem, Start
from screening_kernels.penalised.penalties import Lasso
from screening_kernels.penalised.pivoting import Pivoting
from screening_kernels.penalised.solver import is_crowded

# An X is read in passes, a tile of this many values at a time, if it is this many times as wide as a pool.
TILE_CELLS = 2**22
LEAST_POOLS = 8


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
    weights: jax.Array | None = None,
    l1_ratio: float = 1.0,
    tol: float = 1e-5,
    family: str | Family = "gaussian",
    working_set: int | None = None,
    fit_intercept: bool = True,
    standardize: bool = True,
) -> LassoPath:
    """The lasso or elastic net of `screening.lasso_path`, for one dense problem.

    It minimises ‖y − Xw‖² / 2n + α r ‖w‖₁ + α (1 − r) ‖w‖² / 2, in the precision of X and y.
    `coef` and `intercept` can be differentiated in X, y, `alphas`, `weights` and `l1_ratio`, in forward
    or reverse mode. The derivatives are those of the exact solution on the support that was found.

    Args:
        X: (n, m), the columns.
        y: (n,), the response. A binomial one is 0 or 1.
        alphas: (L,), the positive penalties α, in any order.
        weights: (n,), of the rows, not negative. A row of weight 0 is left out.
        l1_ratio: r, above 0 and at most 1. Least squares is fastest if a 1 is static.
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
        >>> jax.grad(lambda alphas: lasso_path(X, 3 * X[:, 0], alphas).coef[0, 0])(jnp.ones(1)).round(3)
        Array([-1.], dtype=float32)
    """
    n, m = X.shape
    dtype = jnp.result_type(X, y, jnp.float32)
    family = FAMILIES[family] if isinstance(family, str) else family
    size = working_size(n, m, working_set)
    scaling = Scaling(fit_intercept, standardize)
    pivots = family.least_squares and isinstance(l1_ratio, Real) and l1_ratio == 1
    X = jnp.asarray(X, dtype)
    y = jnp.asarray(y, dtype)
    weights = jnp.ones(n, dtype) if weights is None else jnp.asarray(weights, dtype)

    # In units near their sizes, neither X nor y can overflow when it is squared.
    x_unit = binary_unit(X, 0 if standardize else None)
    y_unit = binary_unit(y) if family.least_squares else jnp.ones((), dtype)
    penalised_unit = 1 if standardize else x_unit
    # The barrier stops XLA from multiplying the two units first, which may overflow.
    alphas = lax.optimization_barrier(jnp.asarray(alphas, dtype) / y_unit) / penalised_unit
    l1_share = jnp.asarray(l1_ratio, dtype)
    l2_share = (1 - l1_share) * jnp.minimum(y_unit / penalised_unit, jnp.finfo(dtype).max)
    basis = jnp.full((1, n), fit_intercept, dtype)
    response = Response(y / y_unit, weights / weights.sum(), basis)
    X /= x_unit

    order = jnp.argsort(-alphas)
    grid = Grid(alphas[order], False, wanted=len(alphas), enough=m + 1, persist=True, l2_scale=1)
    unknown = jnp.asarray(jnp.nan, dtype)
    start = Start(jnp.arange(size), jnp.zeros(size, dtype), jnp.zeros(1, dtype), unknown, None)
    problem = PathProblem(X, jnp.ones(m, dtype), response, grid, start)
    layout = Layout(False, max(TILE_CELLS // n, 1) if m >= LEAST_POOLS * pool_width(size) else None)

    def followed(loops: Loops) -> Followed:
        common = family, Lasso(), l1_share, l2_share, jnp.asarray(tol, dtype), size, loops, False
        solver = Pivoting(*common) if pivots else ProximalNewton(*common, float32_models=False)
        return follow(lax.stop_gradient(solver), lax.stop_gradient(problem), scaling, layout)

    # The caller's `jit` picks the device, so the loops are chosen only when this is lowered.
    segment = lax.platform_dependent(
        cpu=lambda: followed(Loops(end_early=True)),
        default=lambda: followed(Loops(end_early=False)),
    ).segment
    as_given = jnp.argsort(order)
    solutions, gain, mean = jax.tree.map(lambda array: array[as_given], segment[:3])
    gap = jnp.where(as_given < segment.done, solutions.gap, jnp.inf)
    objective = Objective(X, response, alphas * l1_share, alphas * l2_share)
    found = Coefficients(solutions.coef * gain, solutions.free, mean)
    values, free, mean = differentiable(scaling, family, objective, solutions.slots, found)
    coef = jnp.zeros((len(alphas), m), dtype)
    coef = coef.at[jnp.arange(len(alphas))[:, None], solutions.slots].add(values)
    coef = rescaled(coef, y_unit / x_unit)
    return LassoPath(
        coef=coef,
        intercept=(free[:, 0] - (values * mean).sum(axis=1)) * fit_intercept * y_unit,
        gap=gap,
        converged=(gap <= tol) & ~jnp.isnan(coef).any(axis=1),
        full=(gap > tol) & is_crowded(values, m),
    )


def working_size(rows: int, columns: int, working_set: int | None) -> int:
    """The size that was asked for, or else one that holds any lasso's support."""
    return min(working_set or rows + rows // 8 + 10, columns)
