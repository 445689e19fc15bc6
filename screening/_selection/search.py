"""The rounds of `sis`. Each is a pass over X for a pool of columns, and a search among those.

The criterion picks the best model, but a strict one cannot steer: if columns matter only jointly, no
model of some of them beats the empty one. So after a round that fails to better the best model, the next
one starts from a larger model, though most of its columns are probably noise.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from screening._core.errors import Status
from screening._data.problems import PerResponse, Problems
from screening._marginal.method import MarginalMethod
from screening._marginal.methods import PEARSON
from screening._marginal.screen import best_columns
from screening._runtime.memory import slices
from screening._runtime.resources import Resources
from screening._runtime.threads import in_parallel, workers
from screening._selection import lists
from screening._selection.criteria import Criterion
from screening._selection.permutation import Permutations
from screening._selection.pools import best_subsets, by_persistence, pool_gram
from screening._selection.refitting import (
    gathered,
    linearised,
    picked,
    predictor,
    refit,
    refit_subsets,
)
from screening_kernels.marginal.selection import Rule
from screening_kernels.penalised.families import GAUSSIAN, Family
from screening_kernels.penalised.stepwise import EXACT_FIT, Subsets

# The search ends after this many rounds without a better model. Each starts from a larger one.
PATIENCE = 4
# Subsets go up to this size at first, and to twice that whenever the best model takes half of it.
FIRST_DEPTH = 64
POOL_PER_DEPTH = 4
# A pass is quick beside this many columns, and they hold what the columns of X have in common.
ADJUSTING_COLUMNS = 8
# Unless the loss is quadratic, each subset needs a fit. Those may exceed twice the best size by this.
SIZES_AHEAD = 16
PROBLEMS_PER_CORE = 32


class Plan(NamedTuple):
    """The checked arguments of `sis` that its search needs."""

    family: Family
    criterion: str
    gamma: float
    first_method: MarginalMethod
    permutations: Permutations | None
    iterate: bool
    max_rounds: int


class Trace(NamedTuple):
    """One round, for each of P problems."""

    ran: np.ndarray  # (P,)
    screened: np.ndarray  # (P, w)
    model: np.ndarray  # (P, w): the best so far
    criterion: np.ndarray  # (P,)


@dataclass
class Models:
    """The best model so far of each of P problems."""

    ranking: np.ndarray  # (P, k): its columns, and then those that came nearest to joining them
    size: np.ndarray  # (P,)
    deviance: np.ndarray  # (P,)
    eta: np.ndarray  # (P, n)

    @property
    def columns(self) -> np.ndarray:
        return lists.first(self.ranking, self.size)


class Search:
    """The search for a batch of P problems, each with a `budget` of columns.

    The problems are numbered from 0, replicate by replicate, and `ids` are such numbers.

    Attributes:
        best: each problem's best model so far.
        carried: (P, k), the columns of the model that the next round starts from.
        depth: (P,), the size of the largest subsets that a round tries.
        most: (P,), the limit on that size.
        failures: (P,), how many rounds in a row have found no better model.
        going: (P,), whether the problem needs another round.
    """

    def __init__(
        self, problems: Problems, budget: np.ndarray, plan: Plan, resources: Resources
    ) -> None:
        self.problems = problems
        self.budget = budget
        self.plan = plan
        self.resources = resources
        count = len(budget)
        self.rows = np.maximum(problems.used.sum(axis=2).ravel(), 2)
        covariates = 0 if problems.covariates is None else problems.covariates.shape[1]
        # Near as many columns as rows, any response is fitted.
        self.most = np.minimum(budget, np.maximum((self.rows - covariates) // 2, 1))
        self.depth = np.minimum(self.most, FIRST_DEPTH)
        self.carried = np.full((count, budget.max()), -1)
        self.failures = np.zeros(count, int)

        everyone = picked(problems, np.arange(count))
        nothing = np.empty((count, 0, problems.y.shape[2]))
        null = refit(everyone, nothing[:, None], plan.family)
        eta = predictor(everyone, null.given, null.coef, nothing)[:, 0]
        self.best = Models(
            self.carried.copy(), np.zeros(count, int), null.deviance[:, 0].copy(), eta
        )
        self.status = null.status[:, 0]
        self.going = np.ones(count, bool)
        self.criterion = Criterion(
            plan.criterion,
            plan.gamma,
            plan.family,
            problems.columns,
            covariates,
            self.rows[:, None],
            null.deviance,
        )

    def run(self) -> list[Trace]:
        traces: list[Trace] = []
        while len(traces) < self.plan.max_rounds and self.going.any():
            traces.append(self._round(first=not traces))
        return traces

    def _round(self, first: bool) -> Trace:
        ran = self.going.copy()
        working = linearised(self.problems, self.plan.family, self.best.eta)
        width = self.budget if not self.plan.iterate else POOL_PER_DEPTH * self.depth
        width = np.minimum(width, self.problems.columns)
        kept = lists.joined(self.best.columns, self.carried)
        method = self.plan.first_method if first else PEARSON
        screened = self._screened(self.problems if first else working, method, kept, width)
        pool = lists.ascending(lists.first(lists.joined(kept, screened), width))
        pool = lists.widened(pool, int(width.max()))

        ids = np.flatnonzero(ran & (self.status == Status.OK))
        self.going[:] = False
        problem_bytes = 48 * pool.shape[1] * (self.problems.y.shape[2] + pool.shape[1])
        for part in slices(len(ids), self.resources.memory.block_size(problem_bytes)):
            self._search_each(ids[part], pool[ids[part]], working)
        # If the pool was all of X, another pass has nothing new to offer.
        whole = (width == self.problems.columns) & (self.plan.permutations is None)
        self.going &= self.failures < np.where(whole, 1, PATIENCE)
        criterion = self.criterion.value(self.best.deviance[:, None], self.best.size[:, None])
        return Trace(ran, screened, lists.ascending(self.best.columns), criterion[:, 0])

    def _screened(
        self, problems: Problems, method: MarginalMethod, kept: np.ndarray, width: np.ndarray
    ) -> np.ndarray:
        """The best columns for the residual of the carried model, as many as fill each pool."""
        going = self.going.reshape(problems.y.shape[:2])
        # The pass leaves out the finished problems at the edges of the batch.
        box = tuple(
            slice(at[0], at[-1] + 1) for at in (np.flatnonzero(going.any(axis=a)) for a in (1, 0))
        )
        ids = np.arange(going.size).reshape(going.shape)[box]
        part = replace(problems.part(*box), batch=ids.shape, response_names=None)
        if (kept[ids] >= 0).any():
            part = self._beside_models(part, problems, ids, kept[ids])
        rule = Rule(int(width[ids].max()), None, None)
        hits = best_columns(part, method, rule, self.resources, inflation=False)
        least = np.array(method.no_score)
        if self.plan.permutations:
            least = self.plan.permutations.thresholds(part, method, self.resources)[0][..., None]
        found = np.full((going.size, hits.indices.shape[2]), -1)
        found[ids] = np.where(method.strength(hits._exact) > least, hits.indices, -1)
        fresh = lists.packed(np.where(lists.among(found, kept), -1, found))
        return lists.first(fresh, (width - lists.sizes(kept)) * self.going)

    def _beside_models(
        self, part: Problems, problems: Problems, ids: np.ndarray, kept: np.ndarray
    ) -> Problems:
        """The problems with the carried model's residual as y, and its leading columns as covariates.

        Those include all of the best model, so its pass gives exact partial correlations.
        """
        residual = np.array(part.y).reshape(ids.size, -1)
        larger = np.flatnonzero((self.going & (self.failures > 0))[ids])
        problem_bytes = 64 * residual.shape[1] * (int(lists.sizes(self.carried).max()) + 1)
        for some in (
            larger[p] for p in slices(len(larger), self.resources.memory.block_size(problem_bytes))
        ):
            at = ids.ravel()[some]
            chosen = picked(problems, at)
            values = gathered(problems, at, lists.first(self.carried[at], self.most[at]))
            fit = refit(chosen, values[:, None], GAUSSIAN)
            residual[some] -= predictor(chosen, fit.given, fit.coef, values)[:, 0]
        leading = lists.first(kept, np.maximum(self.best.size[ids], ADJUSTING_COLUMNS))
        return replace(
            part,
            y=residual.reshape(part.y.shape),
            per_response=PerResponse(
                part.per_response and part.per_response.weights, gathered(problems, ids, leading)
            ),
            resolution=part.x_resolution,
        )

    def _search_each(self, ids: np.ndarray, pool: np.ndarray, working: Problems) -> None:
        """Search the pools: a few at a time on each core of a CPU, or all at once on another device."""
        values = gathered(self.problems, ids, pool)
        at_once = min(PROBLEMS_PER_CORE, -(-len(ids) // workers()))
        in_parallel(
            lambda part: self._search(ids[part], pool[part], values[part], working),
            slices(len(ids), len(ids) if self.resources.placement.prefers_batches else at_once),
        )

    def _search(
        self, ids: np.ndarray, pool: np.ndarray, values: np.ndarray, working: Problems
    ) -> None:
        """Search these problems' pools, and say where their next round starts."""
        gram = pool_gram(picked(working, ids), values)
        start = lists.places(pool, lists.first(self.carried[ids], self.depth[ids]))
        improved = np.zeros(len(ids), bool)
        while True:
            subsets = best_subsets(gram, start, self.depth[ids], self.rows[ids], self.resources)
            order = by_persistence(np.asarray(subsets.members), pool.shape[1])
            improved |= self._keep_best(ids, subsets, order, pool, values)
            depth = self.depth[ids]
            deeper = (2 * self.best.size[ids] > depth) & (depth < self.most[ids])
            self.depth[ids] = np.minimum(depth * (1 + deeper), self.most[ids])
            if self.plan.iterate or not deeper.any():
                break

        self.failures[ids] = np.where(improved, 0, self.failures[ids] + 1)
        best = self.best.size[ids]
        size = best + -(self.failures[ids] * (depth - best) // -PATIENCE)
        reached = np.isfinite(subsets.rss).sum(axis=1) - 1
        members = np.asarray(subsets.members)[np.arange(len(ids)), np.minimum(size, reached)]
        larger = lists.taken(pool, lists.packed(np.where(lists.among(order, members), order, -1)))
        room = self.carried.shape[1]
        best_model = lists.widened(lists.first(self.best.ranking[ids], best), room)
        carried = np.where(improved[:, None], best_model, lists.widened(larger, room))
        moved = (lists.ascending(carried) != lists.ascending(self.carried[ids])).any(axis=1)
        exact = self.best.deviance[ids] <= EXACT_FIT * self.criterion.null_deviance[ids, 0]
        self.carried[ids] = carried
        self.going[ids] = (moved | improved) & ~exact

    def _keep_best(
        self,
        ids: np.ndarray,
        subsets: Subsets,
        order: np.ndarray,
        pool: np.ndarray,
        values: np.ndarray,
    ) -> np.ndarray:
        """Fit the subsets that may be best, and return where one of them betters the best model."""
        criterion = self.criterion.of(ids)
        each = np.arange(len(ids))
        reached = np.isfinite(subsets.rss).sum(axis=1, keepdims=True) - 1
        sizes = np.minimum(np.arange(subsets.rss.shape[1]), reached)
        if self.plan.family.least_squares:
            deviances = (
                np.take_along_axis(np.asarray(subsets.rss), sizes, axis=1) * criterion.null_deviance
            )
            sizes = criterion.guarded(deviances, sizes).argmin(axis=1, keepdims=True)
        else:
            most = np.minimum(2 * self.best.size[ids, None] + SIZES_AHEAD, self.depth[ids, None])
            sizes = np.minimum(sizes, most)[:, 1 : most.max() + 1]
        members = lists.first(
            lists.packed(np.asarray(subsets.members)[each[:, None], sizes]), sizes
        )
        some = picked(self.problems, ids)
        fits = refit_subsets(some, values, members, self.plan.family, self.resources)

        scores = criterion.guarded(fits.deviance, sizes)
        at = each, np.nan_to_num(scores, nan=np.inf).argmin(axis=1)
        before = criterion.guarded(self.best.deviance[ids, None], self.best.size[ids, None])
        better = scores[at] < before[:, 0] - 1e-6
        inside = np.where(lists.among(order, members[at]), order, -1)
        ranking = lists.first(lists.taken(pool, lists.joined(inside, order)), self.depth[ids])
        chosen = lists.taken(values, members[at], 0)
        eta = predictor(some, fits.given[at][:, None], fits.coef[at][:, None], chosen)[:, 0]

        # The columns that came nearest are kept even if the best model is empty.
        ranked = better | (self.best.ranking[ids, 0] < 0)
        ranking = lists.widened(ranking, self.best.ranking.shape[1])
        self.best.ranking[ids[ranked]] = ranking[ranked]
        self.best.size[ids[better]] = sizes[at][better]
        self.best.deviance[ids[better]] = fits.deviance[at][better]
        self.best.eta[ids[better]] = eta[better]
        return better
