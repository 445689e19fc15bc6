"""MAVE from end to end: the screen, the whitening, the descent, the dimension and the refinement."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from screening_kernels.linalg.products import AnyArray, matmul, resolution_of
from screening_kernels.linalg.row_groups import centred
from screening_kernels.linalg.standardise import Scaling, standardise
from screening_kernels.reduction import relevance
from screening_kernels.reduction.bins import coarse_bins
from screening_kernels.reduction.local import spread_anchors
from screening_kernels.reduction.mave import descend, dimension_criteria, refine
from screening_kernels.reduction.transforms import level_and_spread, nested_basis, rescaled
from screening_kernels.reduction.whitening import Whitened, whitened
from screening_kernels.scan.largest import top_k

# Above this dimension MAVE's descent takes OPG passes, which cost less.
MOST_MAVE_DIM = 5
# Up to this dimension the descent visits each, for this many passes.
MOST_VISITED_DIM = 10
PASSES = 3
DESCENT_ANCHORS = 100
REFINING_ANCHORS = 1024
MOST_JUDGED_ROWS = 1024
# From this many unknowns in the direction step, L-BFGS is faster than the normal equations.
LEAST_LBFGS_UNKNOWNS = 300
# The penalty of `dimension_criteria` for a parameter. Noise that is spread over many indicators is
# harder to fit by chance.
OPTIMISM = {"mean": 4.0, "central": 1.75}
# The default keeps ⌈n / log n⌉ columns, but within these. A pass costs their square.
LEAST_KEPT = 10
MOST_KEPT = 200


class Passes(NamedTuple):
    """What is static in MAVE's passes. The first three are arguments of `screening.mave`."""

    method: str = "mave"
    anchors: int | None = None
    solver: str | None = None
    lock_step: bool = False  # as in `loops.iterate`

    def solver_for(self, unknowns: int) -> str | None:
        """None for OPG, which has no direction step."""
        if self.method == "opg":
            return None
        return self.solver or ("lbfgs" if unknowns >= LEAST_LBFGS_UNKNOWNS else "normal")


class Settings(NamedTuple):
    """What is static in a whole fit."""

    passes: Passes
    space: str
    standardize_y: bool
    resolution: float  # of the type that X was stored in
    screened_cells: int = 2**24  # the values in a tile of the screen


class Directions(NamedTuple):
    """The indices are `weights` times the columns less their `mean`. Rows beyond the dimension are 0."""

    weights: AnyArray  # (d, s)
    mean: AnyArray  # (s,)
    index: AnyArray  # (d, n): of unit variance
    distinct: AnyArray  # (n,): the rows present, without their copies
    converged: AnyArray


class Fit(NamedTuple):
    columns: AnyArray  # (s,): those that the screen kept
    directions: Directions
    rank: AnyArray  # of those columns
    criteria: AnyArray | None  # of each dimension from 0, if they chose it
    finite: AnyArray  # whether all of X is


class Mave(NamedTuple):
    basis: jax.Array  # (m, dim)
    converged: jax.Array


def mave(
    X: jax.Array,
    y: jax.Array,
    dim: int,
    *,
    method: str = "mave",
    space: str = "mean",
    anchors: int | None = None,
    keep: int | None = None,
) -> Mave:
    """Minimum average variance estimation of B in E(y | x) = g(Bᵀ x), where g is unknown.

    It is the fit of `screening.mave`, in the precision of X and y. All the other arguments are static.

    Args:
        X: (n, m).
        y: (n,), or (n, q) for several responses that share B. Each is scaled to unit variance.
        dim: the number of directions.
        method: "mave", or "opg" for the outer product of gradients.
        space: "mean", or "central" for all of y's distribution, such as its variance.
        anchors: how many rows get a local fit. By default about 100 do while the dimension falls,
            and up to 1,024 at the end.
        keep: how many columns to screen X down to. The default is ⌈n / log n⌉, within 10 to 200.

    Returns:
        `basis` (m, dim), orthonormal directions in X's units, the most important first; and whether
        they `converged`. The basis is NaN if a value is not finite, if y is constant, or if the
        columns that were kept span fewer than `dim` directions.

    >>> X = jax.random.normal(jax.random.key(0), (200, 6))
    >>> fit = jax.jit(mave, static_argnums=2)(X, (0.6 * X[:, 0] + 0.8 * X[:, 1]) ** 2, 1)
    >>> print(f"{fit.basis[0, 0]:.1f} {fit.basis[1, 0]:.1f}")
    0.6 0.8
    """
    X = jnp.asarray(X)
    n, m = X.shape
    kept = min(keep or usual_keep(n, dim), m)
    if method not in ("mave", "opg") or space not in OPTIMISM:
        raise ValueError('method must be "mave" or "opg", and space "mean" or "central"')
    if not 1 <= dim <= kept:
        raise ValueError(f"dim is {dim}; pass a number from 1 to the {kept} columns that are kept")
    responses = jnp.asarray(y, jnp.result_type(X, y, jnp.float32)).reshape(n, -1).T
    passes = Passes(method, anchors, lock_step=jax.default_backend() != "cpu")
    settings = Settings(passes, space, True, resolution_of(X.dtype))
    found = fit(X, responses, jnp.ones(n, responses.dtype), kept, dim, False, settings)
    basis = jnp.zeros((m, dim), responses.dtype)
    basis = basis.at[found.columns].set(nested_basis(found.directions.weights).T)
    varies = jnp.isfinite(responses).all() & (responses != responses[:, :1]).any()
    sound = found.finite & varies & (found.rank >= dim)
    return Mave(jnp.where(sound, basis, jnp.nan), sound & found.directions.converged)


def usual_keep(rows: int, dim: int | None) -> int:
    usual = min(
        max(math.ceil(rows / math.log(max(rows, 3))), min(LEAST_KEPT, rows // 2), 1), MOST_KEPT
    )
    return max(usual, dim or 0)


def fit(
    X: jax.Array,
    y: jax.Array,
    present: jax.Array,
    keep: int,
    dim: int,
    choose: bool,
    settings: Settings,
) -> Fit:
    """The fit on `keep` columns of X (n, m), in the precision of the responses y (q, n).

    It has `dim` directions, or if told to `choose`, the best number up to that.
    """
    columns, finite = _screened(X, y, present, keep, settings.screened_cells)
    values = X.T if keep == X.shape[1] else X[:, columns].T
    values = jnp.where(finite, values.astype(y.dtype), 0)
    passes = settings.passes
    white = prepared(values, y, present, settings)
    ends = descended(white, 1 if choose else dim, dim, passes)
    criteria = (
        judged(white, ends, settings.space, passes.anchors, passes.lock_step) if choose else None
    )
    k = dim if criteria is None else criteria.argmin()
    directions = refined(white, values, present, ends[k], passes, k * (k <= white.rank))
    return Fit(columns, directions, white.rank, criteria, finite)


def _screened(
    X: jax.Array, y: jax.Array, present: jax.Array, keep: int, cells: int
) -> tuple[jax.Array, jax.Array]:
    """The numbers of the columns that seem to matter most, in order; and whether all of X is finite."""
    n, m = X.shape
    if keep == m:
        return jnp.arange(m), jnp.isfinite(X).all()
    vectors = level_and_spread(y, present)
    width = min(max(cells // n, 1), m)
    # The last tile steps back, so that all have one shape.
    starts = np.minimum(np.arange(0, m, width), m - width)

    def measure(table: jax.Array, start: jax.Array) -> tuple[jax.Array, jax.Array]:
        tile = lax.dynamic_slice_in_dim(X, start, width, axis=1)
        z = standardise(tile, present / present.sum(), Scaling(True, True), by_column=False).values
        scores = relevance.curved(z, vectors, present)
        return lax.dynamic_update_slice_in_dim(table, scores, start, 0), jnp.isfinite(tile).all()

    table, finite = lax.scan(measure, jnp.zeros(m, y.dtype), jnp.asarray(starts))
    return jnp.sort(top_k(table, keep)[1]), finite.all()


def prepared(values: AnyArray, y: AnyArray, present: AnyArray, settings: Settings) -> Whitened:
    """The columns (s, n) and the responses, which may be NumPy's, as the next steps take them."""
    if settings.standardize_y:
        y = rescaled(centred(y, present)[0], present)[0]
    return whitened(values, y, present, settings.resolution, settings.space == "central")


def descended(
    white: Whitened, least: AnyArray, most: int, passes: Passes, rough: bool = False
) -> jax.Array:
    """(most + 1, most, s): a basis in each dimension from `least` to `most`, or a `rough` one."""
    columns, rows = white.sample.x.shape
    anchors = spread_anchors(white.sample, passes.anchors or max(DESCENT_ANCHORS, int(rows**0.5)))
    width = min(MOST_MAVE_DIM, columns)
    solver = passes.solver_for(width * columns)
    schedules = [_schedule(rank, most) for rank in range(columns + 1)]
    # The first pass is always OPG's, since there are no directions yet for MAVE to improve.
    by_opg = [1 + sum(k > width or solver is None for k in dims[1:]) for dims in schedules]

    def stage(start: jax.Array, dims: list[list[int]], solver: str | None, kept: int) -> jax.Array:
        table = np.zeros((len(dims), max(1, *map(len, dims))), np.int32)
        for row, some in zip(table, dims, strict=True):
            row[: len(some)] = some
        if isinstance(least, int):  # a loop of known length then has no idle passes
            table = table[:, : max(1, (table >= least).sum(axis=1).max())]
        bins = coarse_bins(rows) * rough
        own = jnp.asarray(table)[white.rank]
        own *= own >= least
        return descend(white.sample, anchors, start, own, kept, solver, passes.lock_step, bins)

    first = [dims[:count] for dims, count in zip(schedules, by_opg, strict=True)]
    kept = min(max(most, width + 1), columns)
    ends = stage(jnp.eye(columns, dtype=white.sample.x.dtype), first, None, kept)
    if solver is not None:
        rest = [dims[count:] for dims, count in zip(schedules, by_opg, strict=True)]
        low = stage(ends[jnp.minimum(white.rank, width), :width], rest, solver, width)
        ends = ends.at[: width + 1, :width].set(low)
    return ends[: most + 1, :most]


def descent_room(most: int, columns: int) -> int:
    """A `most` for `descended` that is enough, and lets every small dimension share one program."""
    return min(max(most, MOST_VISITED_DIM), columns)


def _schedule(rank: int, most: int) -> list[int]:
    """The dimension of each pass. The high ones only shape the weights, so most are skipped."""
    visited = {int(rank * 0.85**i) for i in range(100)} | {*range(max(most, MOST_VISITED_DIM) + 1)}
    dims = [k for k in range(rank, 0, -1) if k in visited]
    return [k for k in dims for _ in range(PASSES if k < rank and k <= MOST_VISITED_DIM else 1)]


def judged(
    white: Whitened, ends: jax.Array, space: str, count: int | None, lock_step: bool
) -> jax.Array:
    """The criterion of each dimension from 0, on `count` anchors, given the basis of each."""
    y = white.sample.y
    optimism: AnyArray = OPTIMISM[space]
    if space == "mean":
        # A parameter fits less of many unrelated responses by chance. This is one over the square
        # root of their effective number.
        gram = matmul(y, y.T) if y.shape[0] <= y.shape[1] else matmul(y.T, y)
        optimism *= jnp.linalg.norm(gram) / jnp.maximum(jnp.trace(gram), 1)
    anchors = spread_anchors(white.sample, count or MOST_JUDGED_ROWS)
    return dimension_criteria(white.sample, anchors, ends, white.rank, optimism, lock_step)


def refined(
    white: Whitened,
    values: jax.Array,
    present: jax.Array,
    start: jax.Array,
    passes: Passes,
    k: AnyArray | None = None,
) -> Directions:
    """What a basis (d, s) of the whitened `values` settles into, or its first k rows."""
    anchors = spread_anchors(white.sample, passes.anchors or REFINING_ANCHORS)
    solver = passes.solver_for(start.size)
    basis, converged = refine(white.sample, anchors, start, solver, k, passes.lock_step)
    weights = matmul(basis, white.mixing)
    index = matmul(weights, values - white.mean[:, None]) * present
    return Directions(weights, white.mean, index, white.distinct, converged)
