"""The columns that the solver sees: all of a small X, or those that a pass over a large one picks."""

import math
from typing import NamedTuple

import jax
import numpy as np

from screening.groups import divided
from screening.paths.lanes import Lanes
from screening.resources import Resources, in_parallel, slices
from screening.sources.buffers import grown
from screening.sources.source import Block, Scan
from screening.sources.tiling import MOST_ROWS, padded
from screening_kernels.entry import CHECKED, USELESS, VIOLATING, Urgency, exact_urgency
from screening_kernels.moments import Probe
from screening_kernels.products import AnyArray, dots
from screening_kernels.standardise import Scaling

# Columns with fewer rows than this are too short for a vector unit, so the pool is stored by row.
SHORT_ROWS = 48
EXACT_CELLS = 2**19
BORDERLINE = 3e-3
SLIGHT_CELLS = 2**17

_exact_urgency = jax.jit(exact_urgency, static_argnames="scaling")


class Offer(NamedTuple):
    """Pools for a few lanes. Each array leads with the lanes, or with 1 if they share it."""

    columns: AnyArray
    factors: np.ndarray
    numbers: np.ndarray | None  # of the columns in X, unless they are in X's own order
    slots: np.ndarray  # where each lane's present support lies in its pool


def is_slight(lanes: Lanes) -> bool:
    """Whether the work is so little beside compiling that coarse padding costs nothing."""
    return len(lanes) * math.prod(lanes.problems.design.shape[-2:]) <= SLIGHT_CELLS


class WholePools:
    """Every lane sees all of its X, so no pass is needed."""

    partial = False

    def __init__(self, lanes: Lanes, factors: np.ndarray | None) -> None:
        self.lanes, self.design = lanes, lanes.problems.design
        _, self.rows, self.count = self.design.source.shape
        least, steps = (64, 1) if is_slight(lanes) else (1, 8)
        self.height, self.padded = (
            padded(max(size, least), steps) for size in (self.rows, self.count)
        )
        self.by_column = self.height >= SHORT_ROWS
        self.factors = np.full((1, self.width(0)), np.inf)
        self.factors[:, : self.count] = 1 if factors is None else factors
        self.shared = self._read(lanes.replicate(np.zeros(1, int))) if lanes.shape[0] == 1 else None

    def width(self, size: int) -> int:
        return self.padded

    def offer(self, lanes: np.ndarray, support: np.ndarray) -> Offer:
        columns = self._read(self.lanes.replicate(lanes)) if self.shared is None else self.shared
        return Offer(columns, self.factors, None, support.clip(0))

    def look(self, duals: np.ndarray, idle: np.ndarray) -> None:
        """A lane with no fit to make still has its X checked."""
        for lane in np.flatnonzero(idle)[:, None]:
            self._read(self.lanes.replicate(lane))

    def _read(self, replicates: np.ndarray) -> AnyArray:
        first, end = replicates[0], replicates[0] + len(replicates)
        if np.array_equal(replicates, np.arange(first, end)):
            X = self._block(first, end)
        else:
            own = {r: self._block(r, r + 1) for r in np.unique(replicates)}
            X = own[first].__array_namespace__().concat([own[r] for r in replicates])
        shape = self.height, self.width(0)
        return grown(X.mT, (len(X), *shape[::-1])) if self.by_column else grown(X, (len(X), *shape))

    def _block(self, first: int, end: int) -> AnyArray:
        return self.design.finite_block(slice(first, end), slice(None), slice(None))


class PassPools:
    """Each lane sees its support and the columns that the last pass found most urgent."""

    partial = by_column = True

    def __init__(
        self,
        lanes: Lanes,
        factors: np.ndarray | None,
        scaling: Scaling,
        resources: Resources,
        spare: int,
    ) -> None:
        self.lanes, self.factors, self.scaling, self.resources = lanes, factors, scaling, resources
        self.design, self.spare = lanes.problems.design, spare
        _, self.rows, self.count = self.design.source.shape
        self.height = padded(self.rows, 8)
        self.urgency = np.zeros((len(lanes), self.count), np.float32)

    def width(self, size: int) -> int:
        return self.spare + 2 * size

    def offer(self, lanes: np.ndarray, support: np.ndarray) -> Offer:
        width = self.width(support.shape[1])
        count = min(width, self.count)
        numbers, slots = np.zeros((len(lanes), width), int), np.empty_like(support)
        for i, lane in enumerate(lanes):
            urgency = self.urgency[lane].copy()
            urgency[support[i][support[i] >= 0]] = np.inf
            numbers[i, :count] = np.sort(np.argpartition(urgency, -count)[-count:])
            slots[i] = np.searchsorted(numbers[i, :count], support[i])
        factors = np.ones(numbers.shape) if self.factors is None else self.factors[numbers]
        factors[:, count:] = np.inf
        with jax.enable_x64(True):
            columns = self.design.source.gather(
                self.lanes.replicate(lanes).repeat(width), numbers.ravel()
            )
            columns = grown(
                columns.reshape(len(lanes), width, -1), (len(lanes), width, self.height)
            )
        return Offer(columns, factors, numbers, slots)

    def look(self, duals: np.ndarray, idle: np.ndarray) -> None:
        """Rank the columns for the first pools, by the null models' duals (P, n)."""
        duals = np.repeat(duals[:, None], CHECKED, axis=1)
        self.check(duals, np.abs(duals).sum(axis=2))

    def check(self, duals: np.ndarray, reach: np.ndarray) -> None:
        """One pass, for every lane's duals (P, CHECKED, n) and the bounds (P, CHECKED) on their pull."""
        lanes, problems = self.lanes, self.lanes.problems
        # The pass only discards columns, so it sums in float32 whatever X is, under the worst-case
        # bound on such a sum.
        dtype, weights = np.float32, lanes.weights[lanes.group]
        rounding = np.full((1, 1), (min(self.rows, MOST_ROWS) + 8) * np.finfo(dtype).eps / 2, dtype)
        size = np.abs(duals).max(axis=2)
        scaled = divided(duals, size)
        norm = np.sqrt(dots(scaled, scaled / np.where(weights > 0, weights, 1)[:, None]))
        unit = divided(scaled, norm)
        with np.errstate(over="ignore"):
            limit = np.divide(reach, size * norm, np.full_like(reach, np.inf), where=size > 0)
            limits, totals = (
                a.reshape(*lanes.shape, CHECKED).astype(dtype) for a in (limit, unit.sum(axis=2))
            )
            factors = None if self.factors is None else self.factors[None].astype(dtype)
        group = lanes.group[None, : lanes.shape[1]]
        finish = Urgency(group, limits, totals, factors, rounding, self.scaling)
        rows = lanes.weights.reshape(*lanes.groups_shape, -1).astype(dtype)
        probe = Probe(unit.reshape(lanes.shape[0], -1, self.rows).astype(dtype), rows, rows)
        self.checked = unit, limit
        table = self.urgency.reshape(*lanes.shape, -1)
        doubts: list[tuple[np.ndarray, np.ndarray]] = []

        def keep(block: Block, urgency: jax.Array) -> None:
            useless = table[block.replicates.owned, :, block.columns.owned] == USELESS
            written = block.write(table, urgency)
            if np.isnan(written.sum()):
                written[useless] = USELESS
                r, q, j = np.nonzero(np.isnan(written))
                doubts.append(
                    ((r + block.replicates.first) * lanes.shape[1] + q, j + block.columns.first)
                )

        plain = problems.unweighted and len(rows) == 1
        self.design.source.scan(
            Scan(probe, finish, problems.replicates, plain=plain), keep, self.resources
        )
        if doubts:
            lane, column = map(np.concatenate, zip(*doubts, strict=True))
            in_parallel(lambda i: self._settle(i, column[lane == i]), np.unique(lane))

    def _settle(self, lane: int, columns: np.ndarray) -> None:
        """Gather these columns, and judge them against the last pass's duals in float64."""
        duals, limit = (part[lane] for part in self.checked)
        weights, empty = self.lanes.weights[self.lanes.group[lane]], self.design.source.empty
        if empty is not None:
            self.urgency[lane, columns[empty[columns]]], columns = USELESS, columns[~empty[columns]]
        for part in slices(len(columns), EXACT_CELLS // self.rows):
            size = part.stop - part.start
            numbers = np.resize(columns[part], padded(max(size, 64), 1))
            values = self.design.finite_columns(
                self.lanes.replicate(np.full(len(numbers), lane)), numbers
            )
            factors = np.ones(len(numbers)) if self.factors is None else self.factors[numbers]
            urgency = _exact_urgency(values, factors, weights, duals, limit, scaling=self.scaling)
            self.urgency[lane, columns[part]] = np.asarray(urgency)[:size]

    def standing(self, lanes: np.ndarray, numbers: np.ndarray, stuck: np.ndarray) -> np.ndarray:
        """How many of each lane's checked solutions no column outside its pool has broken."""
        worst = np.empty(len(lanes))
        for i, lane in enumerate(lanes):
            outside = np.ones(self.count, bool)
            outside[numbers[i, : self.count]] = False
            worst[i] = self.urgency[lane].max(where=outside, initial=0)
            # Copies of the support's columns sit at the limit, where a pass's rounding decides.
            if worst[i] >= VIOLATING and (stuck[i] or worst[i] % 1 < BORDERLINE):
                with jax.enable_x64(True):
                    self._settle(lane, np.flatnonzero(outside & (self.urgency[lane] >= VIOLATING)))
                worst[i] = self.urgency[lane].max(where=outside, initial=0)
        return np.where(worst < VIOLATING, CHECKED, CHECKED - 1 - (worst - VIOLATING).astype(int))
