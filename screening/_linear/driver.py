"""The loop around the compiled solver, for the sizes that only the data can tell.

It has no mathematics. It groups lanes into launches, grows their working sets, shares passes over X
between them, and keeps the solutions that stand.
"""

from collections.abc import Iterator
from operator import itemgetter

import jax
import numpy as np

from screening._core.errors import Status
from screening._linear.coefficients import Entries
from screening._linear.kkt_pass import SPARE_COLUMNS, PassPools
from screening._linear.pools import Attempt, Offer, Pools, WholePools, is_tiny
from screening._linear.settings import Settings, Solved
from screening._passes.lanes import Lanes
from screening._runtime.compiling import compiled, padded
from screening._runtime.placement import Launch
from screening._runtime.resources import Resources
from screening._runtime.threads import kernel_settings, one_blas_thread
from screening_kernels.penalised.descent import Solver, is_crowded
from screening_kernels.penalised.glm import Response
from screening_kernels.penalised.kkt import CHECKED
from screening_kernels.penalised.lasso import Grid, PathProblem, PathSegment, Start, follow_batch
from screening_kernels.penalised.quadratic import MOST_IN_LANES, Schedule

# An X with no more columns, or no more values, than this is its own pool.
WHOLE_COLUMNS = 2048
WHOLE_CELLS = 2**20
# Tiny paths of any length are solved in segments of this many penalties, and so share compiled code.
TINY_SEGMENT = 50
# A segment holds a working set for each of its penalties, so a longer path takes several.
LONGEST_SEGMENT = 256
# After so many passes at one penalty its violators are judged exactly, its pool grows, and it is given up.
STUCK_PASSES = 5
CRAMPED_PASSES = 12
MOST_PASSES_PER_PENALTY = 100
# Float32 quadratic models are tried for a tolerance no tighter than this.
LEAST_FLOAT32_TOL = 1e-6
# On so few columns they save no time, and in float64 the order of the rows changes no digit.
FEW_COLUMNS = 64
# A fit that leaves less than this share of the null deviance has separated the classes.
SEPARATED = 1e-3
# A null model that diverges to a loss below this leaves nothing for the columns to fit.
PERFECT_LOSS = 1e-12


def is_whole(rows: int, columns: int, settings: Settings) -> bool:
    """Whether all of X is the solver's pool, so that no pass is needed."""
    if settings.enough_columns:  # short paths come many at a time, and share their passes
        return columns <= SPARE_COLUMNS
    return columns <= WHOLE_COLUMNS or rows * columns <= WHOLE_CELLS


def first_size(rows: int) -> int:
    """The size of the first working set, which holds any lasso on few rows.

    On very many rows an empty slot costs more than compiling the next size, so it starts small.
    """
    return 32 if rows > 4096 else padded(min(max(rows + rows // 8 + 2, 16), 128), 2)


def next_size(size: int) -> int:
    """Each size is compiled anew, and its cost is cubic, so the steps shrink once that matters."""
    return 2 * size if size < 256 else padded(size + 128, 4 if size > 256 else 2)


def directly(
    lanes: Lanes, grid: np.ndarray, relative: bool, settings: Settings, resources: Resources
) -> Solved:
    """Solve each lane at its decreasing `grid` (P, L) of penalties, or of ratios if `relative`."""
    with one_blas_thread(), kernel_settings():
        return Driver(lanes, grid, relative, settings, resources).run()


class Driver:
    """Solves the paths of a panel's P lanes, a segment at a time. Its arrays lead with the lanes."""

    def __init__(
        self,
        lanes: Lanes,
        grid: np.ndarray,
        relative: bool,
        settings: Settings,
        resources: Resources,
    ) -> None:
        self.lanes = lanes
        self.grid = grid
        self.relative = relative
        self.settings = settings
        self.resources = resources
        count, self.length = grid.shape
        rows, columns = lanes.problems.design.shape[-2:]
        self.null = lanes.null_models(settings.family)
        self.pools: Pools = (
            WholePools(lanes, settings.factors)
            if is_whole(rows, columns, settings)
            else PassPools(lanes, settings, resources)
        )
        self.segment_length = self._segment_length()

        # How each lane is solved.
        size = first_size(self.pools.height if is_tiny(lanes) else rows)
        if settings.enough_columns:  # with a little room for those that enter at the last penalty
            size = min(size, padded(settings.enough_columns * 5 // 4 + 8))
        size = self._capped(size)
        self.size = np.full(count, size)  # of the working set
        float32_models = (
            settings.tol >= LEAST_FLOAT32_TOL
            and settings.penalty.convex
            and not (is_tiny(lanes) and columns <= FEW_COLUMNS)
        )
        self.float32_models = np.full(count, float32_models)

        # Where each lane is on its path.
        sound = lanes.status == Status.OK
        idle = ~sound | (self.null.diverging & (self.null.loss < PERFECT_LOSS))
        self.position = np.where(idle, self.length, 0)  # the number of its next penalty
        self.passes = np.zeros(count, int)  # since a solution last stood
        self.support = np.full((count, size), -1)
        self.coef = np.zeros((count, size))
        self.free = self.null.free.copy()

        # What is found.
        self.alpha_max = np.where(idle, 0, np.nan)
        self.status = np.where(sound & self.null.diverging, Status.SEPARABLE, lanes.status)
        self.entries: list[Entries] = []
        self.path_free = np.repeat(self.null.free[:, None], self.length, axis=1)
        self.gap = np.zeros((count, self.length))

    def run(self) -> Solved:
        """Solve a segment of every unfinished path, check them all at once, and repeat."""
        self.pools.begin(self.null.dual, self.position == 0, next_size(int(self.size[0])))
        while len(active := np.flatnonzero(self.position < self.length)):
            launched = self.resources.deal(self._attempts, list(self._launches(active)), "solving")
            attempts = [attempt for some in launched for attempt in some]
            stuck = self.passes >= STUCK_PASSES
            standing = self.pools.standing(attempts, stuck, next_size(int(self.size[active].max())))
            for attempt, counts in zip(attempts, standing, strict=True):
                self._advance(attempt, counts)
        unsolved = (self.status == Status.OK) & (self.gap > self.settings.tol).any(axis=1)
        status = np.where(unsolved, Status.NOT_CONVERGED, self.status)
        entries = Entries.joined(self.entries)
        return Solved(entries, self.path_free, self.gap, self.alpha_max, status)

    def _segment_length(self) -> int:
        if self.pools.partial or self.settings.enough_columns:
            return CHECKED
        if is_tiny(self.lanes):
            return TINY_SEGMENT
        return min(padded(self.length, 2), LONGEST_SEGMENT)

    def _capped(self, size: int) -> int:
        """A working set is no larger than all of X."""
        return size if self.pools.partial else min(size, self.pools.width(size))

    def _launches(self, active: np.ndarray) -> Iterator[Launch]:
        """Lanes share a launch if they share a compiled solver."""
        for size in np.unique(self.size[active]).tolist():
            sized = active[self.size[active] == size]
            cells = self.pools.width(size) * self.lanes.y.shape[1]
            cells += size * max(size, self.segment_length)
            # On a long segment the lanes of a larger set drift too far apart to gain by lock step.
            lock_step = size <= MOST_IN_LANES // (2 if self.segment_length > CHECKED else 1)
            for alike in (sized[~self.float32_models[sized]], sized[self.float32_models[sized]]):
                if not len(alike):
                    continue
                usual = len(alike if self.pools.partial else self.lanes)
                yield from self.resources.placement.launches(
                    self.lanes.problems.design.source,
                    alike,
                    self.lanes.replicate(alike),
                    (self.lanes.problems.replicates, len(self.lanes)),
                    affordable=self.resources.memory.panel_size(40 * cells),
                    lock_step=usual if lock_step else 0,
                )

    def _attempts(self, launch: Launch) -> list[Attempt]:
        """Run a launch. Each of its batches is padded with copies of lanes, for which nothing is solved."""
        filler = next(lanes for lanes in launch.problems if len(lanes))
        solver = self._solver(filler[0])
        offers = []
        operands = []
        for lanes in launch.problems:
            batch = np.resize(lanes if len(lanes) else filler, launch.size)
            offers.append(self.pools.offer(batch, self.support[batch, : solver.size]))
            operands.append((solver, self._problems(batch, len(lanes), offers[-1])))
        program = compiled(
            follow_batch,
            tuning="large",
            scaling=self.settings.scaling,
            by_column=self.pools.by_column,
            lock_step=self.resources.placement.vector_lanes,
        )
        found = zip(launch.problems, launch.run(program, operands), offers, strict=True)
        return [_attempt(lanes, segment, offer) for lanes, segment, offer in found if len(lanes)]

    def _solver(self, lane: int) -> Solver:
        settings = self.settings
        size = int(self.size[lane])
        return Solver(
            settings.family,
            settings.penalty,
            l1_ratio=np.float64(settings.l1_ratio),
            l2_ratio=np.float64(1 - settings.l1_ratio),
            tol=np.float64(settings.tol),
            size=size,
            schedule=Schedule.of(self.resources.placement.fast_scalar_loops, size),
            float32_models=bool(self.float32_models[lane]),
            partial=self.pools.partial,
        )

    def _problems(self, lanes: np.ndarray, genuine: int, offer: Offer) -> PathProblem:
        """The next segment of each lane, where all but the first `genuine` lanes are padding."""
        first = self.position[lanes]
        steps = np.minimum(first[:, None] + np.arange(self.segment_length), self.length - 1)
        wanted = np.minimum(self.length - first, self.segment_length)
        wanted[genuine:] = 0
        grid = Grid(
            values=self.grid[lanes[:, None], steps],
            relative=np.full(len(lanes), self.relative),
            wanted=wanted,
            l2_scale=np.broadcast_to(self.settings.y_unit, len(self.lanes))[lanes],
        )
        start = Start(
            slots=offer.slots,
            coef=self.coef[lanes, : offer.slots.shape[1]],
            free=self.free[lanes],
            null_loss=self.null.loss[lanes],
            alpha_max=self.alpha_max[lanes],
        )
        response = Response(*(self.pools.on_rows(a, lanes) for a in self.lanes.response(lanes)))
        return PathProblem(offer.columns, offer.factors, response, grid, start)

    def _advance(self, attempt: Attempt, standing: np.ndarray) -> None:
        """Keep the solutions that stand, and decide how each lane goes on."""
        lanes, segment, _ = attempt
        solutions = segment.solutions
        size = solutions.coef.shape[2]
        each = np.arange(len(lanes))
        last = segment.done - 1
        failed = solutions.gap[each, last] > self.settings.tol
        crowded = failed & is_crowded(solutions.coef[each, last], self.pools.width(size))
        # A failure gets more room, or else float64 models. After that it is kept, with its gap.
        retried = crowded | (failed & self.float32_models[lanes])
        self.float32_models[lanes] &= crowded | ~failed
        kept = np.minimum(segment.done - retried, standing)

        gap = solutions.gap.copy()
        if self.pools.partial:
            passes = np.where(kept > 0, 0, self.passes[lanes] + 1)
            crowded |= passes % CRAMPED_PASSES == CRAMPED_PASSES - 1
            abandoned = passes >= MOST_PASSES_PER_PENALTY
            kept[abandoned] = 1
            gap[abandoned, 0] = np.inf
            self.passes[lanes] = np.where(abandoned, 0, passes)
        self._record(lanes, segment, gap, kept)

        # The first solution that did not stand is the best start for the next attempt.
        at = each, np.minimum(kept, last)
        coef = solutions.coef[at]
        self.support[lanes, :size] = np.where(coef != 0, solutions.slots[at], -1)
        self.coef[lanes, :size] = coef
        self.free[lanes] = solutions.free[at]
        self.alpha_max[lanes] = segment.alpha_max
        self.position[lanes] += kept
        if enough := self.settings.enough_columns:
            columns = np.count_nonzero(solutions.coef[each, (kept - 1).clip(0)], axis=1)
            self.position[lanes[(kept > 0) & (columns >= enough)]] = self.length
        if crowded.any():
            self._grow(lanes[crowded], self._capped(next_size(size)))

    def _grow(self, lanes: np.ndarray, size: int) -> None:
        self.size[lanes] = size
        extra = ((0, 0), (0, max(size - self.coef.shape[1], 0)))
        self.support = np.pad(self.support, extra, constant_values=-1)
        self.coef = np.pad(self.coef, extra)

    def _record(
        self, lanes: np.ndarray, segment: PathSegment, gap: np.ndarray, kept: np.ndarray
    ) -> None:
        """Add each lane's first `kept` solutions to its path."""
        solutions = segment.solutions
        member, step = np.nonzero(np.arange(self.segment_length) < kept[:, None])
        lane = lanes[member]
        position = self.position[lane] + step
        self.path_free[lane, position] = solutions.free[member, step]
        self.gap[lane, position] = gap[member, step]
        if not (self.settings.penalty.convex or self.settings.family.least_squares):
            # Large counts make the null deviance large, while a sound fit still leaves about 1.
            perfect = solutions.loss[member, step] < SEPARATED * np.minimum(self.null.loss[lane], 1)
            self.status[lane[perfect]] = Status.SEPARABLE
        solution, slot = np.nonzero(solutions.coef[member, step])
        cell = member[solution], step[solution], slot
        standardised = solutions.coef[cell]
        entries = Entries(
            row=(lane * self.length + position)[solution],
            column=solutions.slots[cell].astype(int),
            coef=standardised * segment.gain[cell],
            mean=segment.mean[cell],
            size=np.abs(standardised),
        )
        self.entries.append(entries)


def _attempt(lanes: np.ndarray, segment: PathSegment, offer: Offer) -> Attempt:
    """A batch's result without its padding, and with indices into X in place of slots of the pools."""
    segment = jax.tree.map(itemgetter(slice(len(lanes))), segment)
    if offer.indices is None:
        return Attempt(lanes, segment, None)
    indices = offer.indices[: len(lanes)]
    columns = np.take_along_axis(indices[:, None], segment.solutions.slots, axis=2)
    solutions = segment.solutions._replace(slots=columns)
    return Attempt(lanes, segment._replace(solutions=solutions), indices)
