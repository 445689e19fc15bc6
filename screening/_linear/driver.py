"""The host's loop around the solver. It has no mathematics: it regroups lanes, grows their working
sets, shares passes over X between them, and keeps the solutions that stand."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from screening._core.errors import Status
from screening._linear.coefficients import Entries
from screening._linear.kkt_pass import SPARE_COLUMNS, PassPools
from screening._linear.launches import follow_lanes
from screening._linear.pools import WholePools, is_slight
from screening._linear.settings import Settings, Solved
from screening._passes.lanes import Lanes
from screening._runtime.compiling import compiled, padded
from screening._runtime.placement import Launch
from screening._runtime.resources import Resources
from screening._runtime.threads import kernel_settings, one_blas_thread
from screening_kernels.penalised.descent import Solver, is_crowded
from screening_kernels.penalised.entry import CHECKED
from screening_kernels.penalised.glm import Response
from screening_kernels.penalised.lasso import Grid, Start, Stretch
from screening_kernels.penalised.quadratic import MOST_IN_LANES, Mix

# An X with no more columns, or no more values, than this is its own pool.
WHOLE_COLUMNS = 2048
WHOLE_CELLS = 2**20
# Slight paths of any length are solved in stretches of this many penalties.
SLIGHT_STEPS = 50
# A stretch holds a working set for each of its penalties, so a longer path takes several.
MOST_STEPS = 256
# After this many passes at one penalty its violators are judged exactly, and then its pool grows.
STUCK_PASSES = 5
CRAMPED_PASSES = 12
MOST_PASSES_PER_PENALTY = 100
# Float32 quadratic models are tried for a tolerance no tighter than this.
LEAST_ROUGH_TOL = 1e-6
# On so few columns they save no time, and in float64 the order of the rows changes no digit.
TINY_COLUMNS = 64
# A fit that leaves less than this share of the null deviance has separated the classes.
SEPARATED = 1e-3


class Attempt(NamedTuple):
    lanes: np.ndarray
    stretch: Stretch  # with indices into X
    pool: np.ndarray | None


def is_whole(rows: int, columns: int, settings: Settings) -> bool:
    if settings.enough:  # short paths come many at a time, and share their passes
        return columns <= SPARE_COLUMNS
    return columns <= WHOLE_COLUMNS or rows * columns <= WHOLE_CELLS


def first_size(rows: int) -> int:
    """Room for any lasso on few rows. On very many, an empty place costs more than compiling."""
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
    def __init__(
        self,
        lanes: Lanes,
        grid: np.ndarray,
        relative: bool,
        settings: Settings,
        resources: Resources,
    ) -> None:
        self.lanes, self.grid, self.relative = lanes, grid, relative
        self.settings, self.resources = settings, resources
        (count, length), (_, rows, columns) = grid.shape, lanes.problems.design.source.shape
        self.null = lanes.null_models(settings.family)
        self.pools: WholePools | PassPools = (
            WholePools(lanes, settings.factors)
            if is_whole(rows, columns, settings)
            else PassPools(lanes, settings, resources)
        )
        self.status = np.where(
            (lanes.status == Status.OK) & self.null.diverging, Status.SEPARABLE, lanes.status
        )
        hopeless = (lanes.status != Status.OK) | (self.null.diverging & (self.null.loss < 1e-12))
        self.steps = SLIGHT_STEPS if is_slight(lanes) else min(padded(length, 2), MOST_STEPS)
        self.steps = CHECKED if self.pools.partial or settings.enough else self.steps

        room = self.pools.height if is_slight(lanes) else rows
        self.next = np.where(hopeless, length, 0)
        size = first_size(room)
        if settings.enough:  # with a little room for those that enter at the last penalty
            size = min(size, padded(settings.enough * 5 // 4 + 8))
        self.size = np.full(count, self._capped(size))
        tiny = is_slight(lanes) and columns <= TINY_COLUMNS
        rough = settings.tol >= LEAST_ROUGH_TOL and settings.shape.convex and not tiny
        self.rough = np.full(count, rough)
        self.passes = np.zeros(count, int)
        self.support, self.coef = (
            np.full((count, self.size[0]), -1),
            np.zeros((count, self.size[0])),
        )
        self.free, self.largest = self.null.free.copy(), np.where(hopeless, 0, np.nan)

        self.entries: list[Entries] = []
        self.path_free = np.repeat(self.null.free[:, None], length, axis=1)
        self.gap = np.zeros((count, length))

    def run(self) -> Solved:
        if isinstance(self.pools, PassPools):
            self.pools.look(self.null.dual, next_size(int(self.size[0])))
        else:
            self.pools.check_idle(self.next > 0)
        while len(active := np.flatnonzero(self.next < self.grid.shape[1])):
            launched = self.resources.deal(self._attempts, list(self._launches(active)), "solving")
            attempts = [attempt for some in launched for attempt in some]
            if isinstance(self.pools, PassPools):
                self._check(self.pools, attempts)
            for attempt in attempts:
                self._keep(attempt)
        stuck = (self.status == Status.OK) & (self.gap > self.settings.tol).any(axis=1)
        status = np.where(stuck, Status.NOT_CONVERGED, self.status)
        return Solved(Entries.joined(self.entries), self.path_free, self.gap, self.largest, status)

    def _capped(self, size: int) -> int:
        return size if self.pools.partial else min(size, self.pools.width(size))

    def _launches(self, active: np.ndarray) -> Iterator[Launch]:
        kinds = 2 * self.size[active] + self.rough[active]
        for kind in np.flatnonzero(np.bincount(kinds)):
            alike, size = active[kinds == kind], int(kind) // 2
            cells = self.pools.width(size) * self.lanes.y.shape[1] + size * max(size, self.steps)
            # On a long path the lanes of a larger set drift too far apart to gain.
            abreast = size <= MOST_IN_LANES // (2 if self.steps > CHECKED else 1)
            usual = len(alike if self.pools.partial else self.lanes)
            yield from self.resources.placement.launches(
                self.lanes.problems.design.source,
                alike,
                self.lanes.replicate(alike),
                (self.lanes.problems.replicates, len(self.lanes)),
                affordable=self.resources.memory.panel_size(40 * cells),
                lock_step=usual if abreast else 0,
            )

    def _attempts(self, launch: Launch) -> list[Attempt]:
        some = next(lanes for lanes in launch.problems if len(lanes))
        operands, pools = zip(
            *(
                self._operands(np.resize(own if len(own) else some, launch.size), len(own))
                for own in launch.problems
            ),
            strict=True,
        )
        program = compiled(
            follow_lanes,
            tuning="large",
            scaling=self.settings.scaling,
            by_column=self.pools.by_column,
            lock_step=self.resources.placement.vector_lanes,
        )
        found, attempts = launch.run(program, operands), []
        for lanes, padded_stretch, pool in zip(launch.problems, found, pools, strict=True):
            stretch = Stretch(*(field[: len(lanes)] for field in padded_stretch))
            if pool is not None:
                pool = pool[: len(lanes)]
                stretch = stretch._replace(
                    slots=np.take_along_axis(pool[:, None], stretch.slots, 2)
                )
            attempts += [Attempt(lanes, stretch, pool)] * bool(len(lanes))
        return attempts

    def _operands(self, lanes: np.ndarray, meant: int) -> tuple[tuple, np.ndarray | None]:
        """Of `follow_lanes`, where all but the first `meant` lanes are padding; and the pools' numbers."""
        settings, pools, size = self.settings, self.pools, int(self.size[lanes[0]])
        offer = pools.offer(lanes, self.support[lanes, :size])
        length, first = self.grid.shape[1], self.next[lanes]
        steps = np.minimum(first[:, None] + np.arange(self.steps), length - 1)
        wanted = np.minimum(length - first, self.steps) * (np.arange(len(lanes)) < meant)
        relative = np.full(len(lanes), self.relative)
        y_unit = np.broadcast_to(settings.y_unit, len(self.lanes))[lanes]
        grid = Grid(self.grid[lanes[:, None], steps], relative, wanted, y_unit)
        own = (field[lanes] for field in (self.free, self.null.loss, self.largest))
        start = Start(offer.slots, self.coef[lanes, :size], *own)
        response = Response(*(pools.on_rows(a, lanes) for a in self.lanes.response(lanes)))
        l1, l2, tol = np.array([settings.l1_ratio, 1 - settings.l1_ratio, settings.tol])
        mix, rough = (
            Mix.on(self.resources.placement.fast_scalar_loops, size),
            bool(self.rough[lanes[0]]),
        )
        solver = Solver(
            settings.family, settings.shape, l1, l2, tol, size, mix, rough, pools.partial
        )
        return (solver, offer.columns, offer.factors, response, grid, start), offer.numbers

    def _check(self, pools: PassPools, attempts: list[Attempt]) -> None:
        rows = self.lanes.y.shape[1]
        duals, reach = (
            np.zeros((len(self.lanes), CHECKED, rows)),
            np.ones((len(self.lanes), CHECKED)),
        )
        for lanes, stretch, _ in attempts:
            # The last solution stands in for those that were not reached.
            at = (
                np.arange(len(lanes))[:, None],
                np.minimum(np.arange(CHECKED), stretch.done[:, None] - 1),
            )
            useful = (stretch.largest > 0)[:, None]
            duals[lanes], reach[lanes] = (
                pools.on_all_rows(stretch.dual[at], lanes) * useful[..., None],
                stretch.reach[at],
            )
        active, stuck = self.next < self.grid.shape[1], self.passes >= STUCK_PASSES
        pools.check(duals, reach, active, stuck, next_size(int(self.size[active].max())))

    def _keep(self, attempt: Attempt) -> None:
        lanes, stretch, pool = attempt
        each, last, size = np.arange(len(lanes)), stretch.done - 1, stretch.coef.shape[2]
        failed = stretch.gap[each, last] > self.settings.tol
        crowded = failed & is_crowded(stretch.coef[each, last], self.pools.width(size))
        # A failure gets more room, or else float64 models. After that it is kept, with its gap.
        kept = stretch.done - (crowded | (failed & self.rough[lanes]))
        self.rough[lanes] &= crowded | ~failed
        gap = stretch.gap.copy()
        if isinstance(self.pools, PassPools) and pool is not None:
            kept = np.minimum(kept, self.pools.standing(lanes, pool))
            self.passes[lanes] = np.where(kept > 0, 0, self.passes[lanes] + 1)
            crowded |= self.passes[lanes] % CRAMPED_PASSES == CRAMPED_PASSES - 1
            abandoned = self.passes[lanes] >= MOST_PASSES_PER_PENALTY
            kept[abandoned], gap[abandoned, 0], self.passes[lanes[abandoned]] = 1, np.inf, 0
        self._record(lanes, stretch._replace(gap=gap), kept)

        at = each, np.minimum(kept, last)
        coef = stretch.coef[at]
        self.support[lanes, :size] = np.where(coef != 0, stretch.slots[at], -1)
        self.coef[lanes, :size], self.free[lanes] = coef, stretch.free[at]
        self.largest[lanes] = stretch.largest
        self.next[lanes] += kept
        if self.settings.enough:
            sizes = np.count_nonzero(stretch.coef[each, (kept - 1).clip(0)], axis=1)
            self.next[lanes[(kept > 0) & (sizes >= self.settings.enough)]] = self.grid.shape[1]
        if crowded.any():
            self.size[lanes[crowded]] = grown = self._capped(next_size(size))
            extra = ((0, 0), (0, max(grown - self.coef.shape[1], 0)))
            self.support, self.coef = (
                np.pad(self.support, extra, constant_values=-1),
                np.pad(self.coef, extra),
            )

    def _record(self, lanes: np.ndarray, stretch: Stretch, kept: np.ndarray) -> None:
        i, step = at = np.nonzero(np.arange(self.steps) < kept[:, None])
        lane, penalty = lanes[i], self.next[lanes[i]] + step
        self.path_free[lane, penalty], self.gap[lane, penalty] = stretch.free[at], stretch.gap[at]
        if not (self.settings.shape.convex or self.settings.family.least_squares):
            # Large counts make the null deviance large, while a sound fit still leaves about 1.
            perfect = stretch.loss[at] < SEPARATED * np.minimum(self.null.loss[lane], 1)
            self.status[lane[perfect]] = Status.SEPARABLE
        solution, slot = np.nonzero(stretch.coef[at])
        cell, row = (i[solution], step[solution], slot), lane * self.grid.shape[1] + penalty
        size = stretch.coef[cell]
        values = size * stretch.gain[cell], stretch.mean[cell], np.abs(size)
        self.entries.append(Entries(row[solution], stretch.slots[cell].astype(int), *values))
