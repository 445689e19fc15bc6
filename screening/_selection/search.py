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
LANES_PER_CORE = 32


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
    """For a batch of problems, numbered flat, each with its own `budget` of columns."""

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

        lanes = np.flatnonzero(ran & (self.status == Status.OK))
        self.going[:] = False
        lane_bytes = 48 * pool.shape[1] * (self.problems.y.shape[2] + pool.shape[1])
        for part in slices(len(lanes), self.resources.memory.block_size(lane_bytes)):
            self._search_each(lanes[part], pool[lanes[part]], working)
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
        lanes = np.arange(going.size).reshape(going.shape)[box]
        part = replace(problems.part(*box), batch=lanes.shape, response_names=None)
        if (kept[lanes] >= 0).any():
            part = self._beside_models(part, problems, lanes, kept[lanes])
        rule = Rule(int(width[lanes].max()), None, None)
        hits = best_columns(part, method, rule, self.resources, inflation=False)
        least = np.array(method.no_score)
        if self.plan.permutations:
            least = self.plan.permutations.thresholds(part, method, self.resources)[0][..., None]
        found = np.full((going.size, hits.indices.shape[2]), -1)
        found[lanes] = np.where(method.strength(hits._exact) > least, hits.indices, -1)
        fresh = lists.packed(np.where(lists.among(found, kept), -1, found))
        return lists.first(fresh, (width - lists.sizes(kept)) * self.going)

    def _beside_models(
        self, part: Problems, problems: Problems, lanes: np.ndarray, kept: np.ndarray
    ) -> Problems:
        """With the carried model's residual as the response, and the leading columns as covariates.

        Those include all of the best model, so its pass gives exact partial correlations.
        """
        residual = np.array(part.y).reshape(lanes.size, -1)
        larger = np.flatnonzero((self.going & (self.failures > 0))[lanes])
        lane_bytes = 64 * residual.shape[1] * (int(lists.sizes(self.carried).max()) + 1)
        for some in (
            larger[p] for p in slices(len(larger), self.resources.memory.block_size(lane_bytes))
        ):
            at = lanes.ravel()[some]
            chosen = picked(problems, at)
            values = gathered(problems, at, lists.first(self.carried[at], self.most[at]))
            fit = refit(chosen, values[:, None], GAUSSIAN)
            residual[some] -= predictor(chosen, fit.given, fit.coef, values)[:, 0]
        leading = lists.first(kept, np.maximum(self.best.size[lanes], ADJUSTING_COLUMNS))
        return replace(
            part,
            y=residual.reshape(part.y.shape),
            per_response=PerResponse(
                part.per_response and part.per_response.weights, gathered(problems, lanes, leading)
            ),
            resolution=part.x_resolution,
        )

    def _search_each(self, lanes: np.ndarray, pool: np.ndarray, working: Problems) -> None:
        """A CPU's cores each take a few problems at a time, and another device takes them all."""
        values = gathered(self.problems, lanes, pool)
        at_once = min(LANES_PER_CORE, -(-len(lanes) // workers()))
        in_parallel(
            lambda part: self._search(lanes[part], pool[part], values[part], working),
            slices(len(lanes), len(lanes) if self.resources.placement.prefers_batches else at_once),
        )

    def _search(
        self, lanes: np.ndarray, pool: np.ndarray, values: np.ndarray, working: Problems
    ) -> None:
        """Search these problems' pools, and say where their next round starts."""
        gram = pool_gram(picked(working, lanes), values)
        start = lists.places(pool, lists.first(self.carried[lanes], self.depth[lanes]))
        improved = np.zeros(len(lanes), bool)
        while True:
            subsets = best_subsets(gram, start, self.depth[lanes], self.rows[lanes], self.resources)
            order = by_persistence(np.asarray(subsets.members), pool.shape[1])
            improved |= self._keep_best(lanes, subsets, order, pool, values)
            depth = self.depth[lanes]
            deeper = (2 * self.best.size[lanes] > depth) & (depth < self.most[lanes])
            self.depth[lanes] = np.minimum(depth * (1 + deeper), self.most[lanes])
            if self.plan.iterate or not deeper.any():
                break

        self.failures[lanes] = np.where(improved, 0, self.failures[lanes] + 1)
        best = self.best.size[lanes]
        size = best + -(self.failures[lanes] * (depth - best) // -PATIENCE)
        reached = np.isfinite(subsets.rss).sum(axis=1) - 1
        members = np.asarray(subsets.members)[np.arange(len(lanes)), np.minimum(size, reached)]
        larger = lists.taken(pool, lists.packed(np.where(lists.among(order, members), order, -1)))
        room = self.carried.shape[1]
        best_model = lists.widened(lists.first(self.best.ranking[lanes], best), room)
        carried = np.where(improved[:, None], best_model, lists.widened(larger, room))
        moved = (lists.ascending(carried) != lists.ascending(self.carried[lanes])).any(axis=1)
        exact = self.best.deviance[lanes] <= EXACT_FIT * self.criterion.null_deviance[lanes, 0]
        self.carried[lanes] = carried
        self.going[lanes] = (moved | improved) & ~exact

    def _keep_best(
        self,
        lanes: np.ndarray,
        subsets: Subsets,
        order: np.ndarray,
        pool: np.ndarray,
        values: np.ndarray,
    ) -> np.ndarray:
        """Fit the subsets that may be best, and return where one of them betters the best model."""
        criterion = self.criterion.of(lanes)
        each = np.arange(len(lanes))
        reached = np.isfinite(subsets.rss).sum(axis=1, keepdims=True) - 1
        sizes = np.minimum(np.arange(subsets.rss.shape[1]), reached)
        if self.plan.family.least_squares:
            deviances = (
                np.take_along_axis(np.asarray(subsets.rss), sizes, axis=1) * criterion.null_deviance
            )
            sizes = criterion.guarded(deviances, sizes).argmin(axis=1, keepdims=True)
        else:
            most = np.minimum(
                2 * self.best.size[lanes, None] + SIZES_AHEAD, self.depth[lanes, None]
            )
            sizes = np.minimum(sizes, most)[:, 1 : most.max() + 1]
        members = lists.first(
            lists.packed(np.asarray(subsets.members)[each[:, None], sizes]), sizes
        )
        some = picked(self.problems, lanes)
        fits = refit_subsets(some, values, members, self.plan.family, self.resources)

        scores = criterion.guarded(fits.deviance, sizes)
        at = each, np.nan_to_num(scores, nan=np.inf).argmin(axis=1)
        before = criterion.guarded(self.best.deviance[lanes, None], self.best.size[lanes, None])
        better = scores[at] < before[:, 0] - 1e-6
        inside = np.where(lists.among(order, members[at]), order, -1)
        ranking = lists.first(lists.taken(pool, lists.joined(inside, order)), self.depth[lanes])
        chosen = lists.taken(values, members[at], 0)
        eta = predictor(some, fits.given[at][:, None], fits.coef[at][:, None], chosen)[:, 0]

        # The columns that came nearest are kept even if the best model is empty.
        ranked = better | (self.best.ranking[lanes, 0] < 0)
        ranking = lists.widened(ranking, self.best.ranking.shape[1])
        self.best.ranking[lanes[ranked]] = ranking[ranked]
        self.best.size[lanes[better]] = sizes[at][better]
        self.best.deviance[lanes[better]] = fits.deviance[at][better]
        self.best.eta[lanes[better]] = eta[better]
        return better
