"""The steps of iterated screening, for one problem. A round is a pass over X and a search of a pool.

The criterion picks the best model, but a strict one cannot steer: if columns matter only jointly, no
model of some of them beats the empty one. So after a round that fails to better the best model, the next
one starts from a larger model, though most of its columns are probably noise.

A round is `leading_columns`, a pass, `pool_of`, `pool_gram` and `advance`. Only the pass reads X. The
steps without a loop also take NumPy arrays, with any leading axes for a batch of problems.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.products import AnyArray, matmul
from screening_kernels.penalised.families import Family
from screening_kernels.penalised.glm import Response
from screening_kernels.selection import lists
from screening_kernels.selection.criteria import Criterion
from screening_kernels.selection.evidence import supported
from screening_kernels.selection.stepwise import Limits, Subsets, stepwise
from screening_kernels.selection.subsets import (
    Fit,
    Span,
    Subset,
    adjusted,
    deviance_at,
    maximum_likelihood,
)

# The search ends after this many rounds without a better model. Each starts from a larger one.
PATIENCE = 4
# Subsets go up to this size at first, and to twice that whenever the best model takes half of it.
FIRST_DEPTH = 64
POOL_PER_DEPTH = 4
# A pass is quick beside this many columns, and they hold what the columns of X have in common.
ADJUSTING_COLUMNS = 8
# Unless the loss is quadratic, each subset needs a fit. Those may exceed twice the best size by this.
SIZES_AHEAD = 16
# An exchange of two columns must lower −2 log likelihood by this much, and a new model the criterion.
LEAST_GAIN = 0.1
LEAST_IMPROVEMENT = 1e-6
# Rows that a model predicts this surely carry no information, but must keep some weight.
LEAST_VARIANCE = 1e-12


class Task(NamedTuple):
    """One problem, and the limits on its search. D, the capacity, is the criterion's largest size."""

    response: Response
    criterion: Criterion
    most: AnyArray  # columns in a model
    narrowest: AnyArray  # the least width of a pool
    widest: AnyArray
    whole: AnyArray  # whether the widest pool is all of X

    def width(self, depth: AnyArray) -> AnyArray:
        """That of the pool for subsets of up to `depth` columns."""
        return (POOL_PER_DEPTH * depth).clip(self.narrowest, self.widest)


class Model(NamedTuple):
    """The best model so far."""

    ranking: AnyArray  # (D,): its columns, and then those that came nearest to joining them
    size: AnyArray
    fit: Fit  # of the ranking, with zeros after `size`

    @property
    def columns(self) -> AnyArray:
        return lists.first(self.ranking, self.size)


class Search(NamedTuple):
    """The state between two rounds."""

    best: Model
    null_deviance: AnyArray
    carried: AnyArray  # (D,): the columns of the model that the next round starts from
    working: Response  # the least squares whose fit is one Newton step from the best model
    residual: AnyArray  # (n,): of the working response, which the next pass scores against
    depth: AnyArray  # the size of the largest subsets that the next round tries
    failures: AnyArray  # how many rounds in a row have found no better model
    going: AnyArray  # whether another round is needed


class Trace(NamedTuple):
    """The record of a round."""

    screened: AnyArray  # (W,): the columns that the pass offered, best first
    model: AnyArray  # (D,): the best so far, in X's order
    criterion: AnyArray


def most_columns(budget: AnyArray, rows: AnyArray, covariates: int) -> AnyArray:
    """The limit on a model's size. Near as many columns as rows, any response is fitted."""
    return ((rows - covariates) // 2).clip(1, budget)


def begin(family: Family, task: Task) -> Search:
    """The state before the first round, in which the best model is empty."""
    response = task.response
    free, separable = maximum_likelihood(family, response)
    eta = matmul(free, response.basis)
    deviance = deviance_at(family, response, eta)
    nobody = jnp.full(len(task.criterion.plain) - 1, -1, int)
    zeros = jnp.zeros(len(nobody), eta.dtype)
    zero = jnp.zeros((), int)
    best = Model(nobody, zero, Fit(free, zeros, zeros, deviance, separable))
    working = _linearised(family, response, eta)
    depth = jnp.minimum(task.most, FIRST_DEPTH).astype(int)
    return Search(best, deviance, nobody, working, working.y, depth, zero, deviance > 0)


def leading_columns(search: Search) -> AnyArray:
    """(D,): the columns beside which a pass scores the others.

    They include all of the best model, so the pass that follows a success gives exact partial correlations.
    """
    kept = lists.joined(search.best.columns, search.carried)[..., : search.carried.shape[-1]]
    return lists.first(kept, search.best.size.clip(ADJUSTING_COLUMNS))


def pool_of(task: Task, search: Search, ranked: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The next pool (W,) in X's order, and those of a pass's `ranked` columns (W,) that joined it."""
    width = task.width(search.depth)
    kept = lists.joined(search.best.columns, search.carried)
    screened = lists.first(lists.packed(lists.without(ranked, kept)), width - lists.sizes(kept))
    pool = lists.first(lists.joined(kept, screened)[..., : ranked.shape[-1]], width)
    return lists.ascending(pool), screened


def pool_gram(working: Response, values: AnyArray, resolution: float) -> AnyArray:
    """(W + 1, W + 1): the partial correlations of a pool's columns (W, n) and the working response."""
    columns = adjusted(values, working, resolution)
    response = adjusted(working.y[..., None, :], working, 0.0)
    xp = values.__array_namespace__()
    vectors = xp.concatenate([columns.direction, response.direction], axis=-2)
    return matmul(vectors, vectors.mT)


class Pool(NamedTuple):
    """The columns that a round searches."""

    columns: AnyArray  # (W,)
    values: AnyArray  # (W, n), with zeros for each -1
    gram: AnyArray  # (W + 1, W + 1)


class Proposal(NamedTuple):
    """What the search of a pool found. Its lists hold places in the pool."""

    subsets: Subsets
    members: jax.Array  # (D,): the best subset, less the columns whose evidence does not hold
    fit: Fit
    rejected: jax.Array  # (W,): whether a column was one of those
    crowded: jax.Array  # whether they took room that other columns may deserve


def advance(family: Family, task: Task, search: Search, pool: Pool, resolution: float) -> Search:
    """Search a pool for a better model, and say where the next round starts."""
    found = _proposal(family, task, search, pool, resolution)
    size = lists.sizes(found.members)
    improved = _betters_best(family, task, search, found.fit.deviance, size)
    persistence = jnp.zeros(len(pool.columns) + 1, int).at[found.subsets.members].add(1)[:-1]

    order = _most_persistent(persistence, lists.only(found.members, improved), search.depth)
    slots = lists.places(found.members, order)
    coef, mean = (lists.taken(values, slots, 0) for values in (found.fit.coef, found.fit.mean))
    new = Model(lists.taken(pool.columns, order), size, found.fit._replace(coef=coef, mean=mean))
    best = jax.tree.map(lambda new, old: jnp.where(improved, new, old), new, search.best)
    # The columns that came nearest are kept even if the best model is empty.
    best = best._replace(ranking=jnp.where(best.ranking[0] < 0, new.ranking, best.ranking))

    failures = jnp.where(improved, 0, search.failures + 1)
    larger = best.size - (failures * (search.depth - best.size) // -PATIENCE)
    larger = jnp.minimum(larger, found.subsets.reached)
    order = _most_persistent(persistence, found.subsets.members[larger], larger)
    carried = jnp.where(improved, best.columns, lists.taken(pool.columns, order))

    moved = (lists.ascending(carried) != lists.ascending(search.carried)).any()
    exact = best.fit.deviance <= Limits.of(pool.gram.dtype).exact_fit * search.null_deviance
    # If the pool was all of X, another pass has nothing new to offer.
    patience = jnp.where(task.whole & (task.width(search.depth) == task.widest), 1, PATIENCE)
    following = search._replace(
        best=best,
        carried=carried,
        depth=jnp.minimum(search.depth * (1 + (2 * best.size > search.depth)), task.most),
        failures=failures,
        going=(moved | improved) & ~exact & (failures < patience),
    )
    return _ready_for_pass(family, task.response, following, pool, resolution)


def trace_of(family: Family, task: Task, search: Search, screened: AnyArray) -> Trace:
    """The record of the round that has just ended."""
    best = search.best
    misfit = task.criterion.misfit(family, best.fit.deviance[..., None], search.null_deviance)
    xp = misfit.__array_namespace__()
    charge = xp.take_along_axis(task.criterion.plain, best.size[..., None], axis=-1)
    return Trace(screened, lists.ascending(best.columns), (misfit + charge)[..., 0])


def _proposal(
    family: Family, task: Task, search: Search, pool: Pool, resolution: float
) -> Proposal:
    """Search stepwise, and search again without the rejected columns for as long as they crowd it."""
    start = lists.packed(lists.places(pool.columns, search.carried))
    width = len(pool.columns)

    def attempt(before: Proposal) -> Proposal:
        allowed = jnp.append(~before.rejected, True)
        tolerance = LEAST_GAIN / task.criterion.rows
        subsets = stepwise(pool.gram, start, search.depth, tolerance, allowed)
        size, deviance = _best_size(family, task, search, subsets, pool.values, resolution)
        # A subset that does not better the best model needs no fit, and no test.
        chosen = lists.only(
            subsets.members[size], _betters_best(family, task, search, deviance, size)
        )
        members, fit = supported(
            family, task.response, task.criterion, pool.values, chosen, empty.fit, resolution
        )
        rejected = before.rejected | lists.among(jnp.arange(width), lists.without(chosen, members))
        crowded = (lists.sizes(chosen) == search.depth) & (2 * lists.sizes(members) <= size)
        return Proposal(subsets, members, fit, rejected, crowded)

    empty = Proposal(
        Subsets.unseen(len(start), pool.gram.dtype),
        jnp.full_like(start, -1),
        search.best.fit._replace(deviance=jnp.full_like(search.null_deviance, jnp.inf)),
        jnp.zeros(width, bool),
        jnp.array(True),
    )
    return lax.while_loop(lambda found: found.crowded, attempt, empty)


class Leader(NamedTuple):
    """The best of the subsets that have been fitted, which are those of up to `tried` columns."""

    tried: jax.Array
    size: jax.Array
    deviance: jax.Array


def _best_size(
    family: Family,
    task: Task,
    search: Search,
    subsets: Subsets,
    values: jax.Array,
    resolution: float,
) -> tuple[jax.Array, jax.Array]:
    """The size of the subset that the criterion prefers, and its deviance."""
    criterion = task.criterion
    if family.least_squares:
        deviances = subsets.rss * search.null_deviance
        size = jnp.argmin(
            criterion.misfit(family, deviances, search.null_deviance) + criterion.guarded
        )
        return size, deviances[size]

    def score(deviance: jax.Array, size: jax.Array) -> jax.Array:
        return _score(family, task, search, deviance, size)

    def may_win(leader: Leader) -> jax.Array:
        perfect = score(jnp.zeros_like(leader.deviance), leader.tried + 1)
        largest = jnp.minimum(2 * search.best.size + SIZES_AHEAD, subsets.reached)
        return (leader.tried < largest) & (perfect < score(leader.deviance, leader.size))

    def try_next(leader: Leader) -> Leader:
        size = leader.tried + 1
        columns = lists.taken(values, subsets.members[size], 0)
        deviance = Subset.of(task.response, columns, resolution).fit(family).deviance
        wins = score(deviance, size) < score(leader.deviance, leader.size)
        return Leader(
            size, jnp.where(wins, size, leader.size), jnp.where(wins, deviance, leader.deviance)
        )

    first = Leader(jnp.zeros((), int), search.best.size, search.best.fit.deviance)
    leader = lax.while_loop(may_win, try_next, first)
    return leader.size, leader.deviance


def _score(
    family: Family, task: Task, search: Search, deviance: jax.Array, size: jax.Array
) -> jax.Array:
    misfit = task.criterion.misfit(family, deviance[None], search.null_deviance)[0]
    return misfit + task.criterion.guarded[size]


def _betters_best(
    family: Family, task: Task, search: Search, deviance: jax.Array, size: jax.Array
) -> jax.Array:
    before = _score(family, task, search, search.best.fit.deviance, search.best.size)
    rounding = 64 * jnp.finfo(before.dtype).eps * (jnp.abs(before) + task.criterion.rows)
    return _score(family, task, search, deviance, size) < before - LEAST_IMPROVEMENT - rounding


def _most_persistent(persistence: jax.Array, members: jax.Array, count: jax.Array) -> jax.Array:
    """(D,): the first `count` of the `members` and then the others, by how many subsets hold each."""
    slots = len(members)
    inside = lists.among(jnp.arange(len(persistence)), members)
    # Float32 holds these exactly, and has the quickest `top_k`.
    keys, order = lax.top_k((persistence + (slots + 1) * inside).astype(jnp.float32), slots)
    return lists.first(lists.only(order.astype(int), keys > 0), count)


def _ready_for_pass(
    family: Family, response: Response, search: Search, pool: Pool, resolution: float
) -> Search:
    """With the working response of the best model, and what the carried model leaves of it."""

    def values_of(columns: jax.Array) -> jax.Array:
        return lists.taken(pool.values, lists.places(pool.columns, columns), 0)

    fit = search.best.fit
    eta = matmul(fit.free, response.basis) + matmul(fit.coef, values_of(search.best.columns))
    working = _linearised(family, response, eta)

    def unexplained() -> jax.Array:
        basis = Subset.of(working, values_of(search.carried), resolution).span.basis
        return working.y - matmul(matmul(basis, working.weights * working.y), basis)

    # After a success the pass itself takes out all of the carried model.
    residual = lax.cond(search.going & (search.failures > 0), unexplained, lambda: working.y)
    return search._replace(working=working, residual=residual)


def _linearised(family: Family, response: Response, eta: jax.Array) -> Response:
    """The weighted least squares whose fit is one Newton step from the predictor `eta`."""
    if family.least_squares:
        return response
    eta = jnp.where(response.weights > 0, eta, 0)
    variance = response.curvature(family, eta).clip(LEAST_VARIANCE)
    weights = response.weights * variance
    weights /= weights.sum()
    y = eta + response.residual(family, eta) / variance
    return Response(y, weights, Span.of(response.basis, weights).basis)
