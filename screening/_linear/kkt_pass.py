"""The pools of a large X: one pass checks every lane's solutions, and lists its most urgent columns."""

from functools import partial
from itertools import pairwise

import numpy as np

from screening._linear.pools import Offer
from screening._linear.settings import Settings
from screening._passes.lanes import Lanes
from screening._passes.shortlist import Candidates, Shortlist, for_sifting
from screening._runtime.buffers import aligned_empty, device_dtype, grown
from screening._runtime.compiling import compiled, padded
from screening._runtime.memory import slices
from screening._runtime.resources import Resources
from screening._runtime.shards import Block
from screening._runtime.threads import in_parallel
from screening._sources.scanning import Scan
from screening._sources.tiling import MOST_ROWS
from screening_kernels.linalg.products import AnyArray, dots
from screening_kernels.linalg.row_groups import divided
from screening_kernels.marginal.finishes import Bounds
from screening_kernels.penalised.entry import (
    CHECKED,
    DOUBTFUL,
    USELESS,
    VIOLATING,
    Urgency,
    exact_urgency,
    is_unsure,
)
from screening_kernels.scan.moments import RowVectors

# What a pool holds beyond twice the working set.
SPARE_COLUMNS = 1024
EXACT_CELLS = 2**19
# Copies of the support's columns sit at the limit, where a pass's rounding decides.
BORDERLINE = 3e-3
# The first pass only ranks the columns, under a limit that none reaches whatever its unit.
OUT_OF_REACH = 1e12


class PassPools:
    """Each lane sees its support and the columns that the last pass found most urgent."""

    partial = by_column = True

    def __init__(self, lanes: Lanes, settings: Settings, resources: Resources) -> None:
        self.lanes, self.resources = lanes, resources
        self.factors, self.scaling = settings.factors, settings.scaling
        self.design, self.spare = (
            lanes.problems.design,
            SPARE_COLUMNS // (8 if settings.enough else 1),
        )
        _, self.rows, self.count = self.design.source.shape
        # A half-sample is solved on its own rows alone.
        used = int(np.count_nonzero(lanes.weights, axis=1).max(initial=1))
        self.height, self.own_rows = padded(self.rows, 8), None
        if 0 < padded(used, 8) < 0.7 * self.rows and not self.design.source.on_device:
            self.height = padded(used, 8)
            self.own_rows = np.argsort(lanes.weights == 0, axis=1, kind="stable")[:, : self.height]
        self.listed: list[tuple[np.ndarray, np.ndarray]] = []  # each lane's columns and urgencies
        # Only the pages that are written to take memory.
        self.useless = np.zeros((len(lanes), self.count), bool)

    def width(self, size: int) -> int:
        return self.spare + 2 * size

    def offer(self, lanes: np.ndarray, support: np.ndarray) -> Offer:
        width = self.width(support.shape[1])
        numbers, slots = np.full((len(lanes), width), -1), np.empty_like(support)
        for i, lane in enumerate(lanes):
            own = support[i][support[i] >= 0]
            columns, urgency = self._outside(lane, own)
            if (excess := len(columns) + len(own) - width) > 0:
                columns = columns[np.argpartition(urgency, excess)[excess:]]
            pool = np.sort(np.concatenate([own, columns]))
            numbers[i, : len(pool)], slots[i] = pool, np.searchsorted(pool, support[i])
        factors = np.where(
            numbers < 0, np.inf, 1 if self.factors is None else self.factors[numbers]
        )
        replicates = self.lanes.replicate(lanes).repeat(width)
        values = self.design.source.gather(replicates, numbers.ravel().clip(0))
        return Offer(
            self.on_rows(values.reshape(len(lanes), width, -1), lanes), factors, numbers, slots
        )

    def on_rows(self, array: AnyArray, lanes: np.ndarray) -> AnyArray:
        """Each lane's vectors, whose last axis is X's rows, as the solver takes them."""
        shape = (*array.shape[:-1], self.height)
        if self.own_rows is None:
            return grown(array, shape)
        picked = aligned_empty(shape, device_dtype(array.dtype))
        for own, whole, rows in zip(
            picked, array, self.own_rows[self.lanes.group[lanes]], strict=True
        ):
            whole.astype(own.dtype, copy=False).take(rows, axis=-1, out=own, mode="clip")
        return picked

    def on_all_rows(self, duals: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        if self.own_rows is None:
            return duals[..., : self.rows]
        whole = np.zeros((*duals.shape[:2], self.rows))
        np.put_along_axis(whole, self.own_rows[self.lanes.group[lanes], None], duals, 2)
        return whole

    def _outside(self, lane: int, pool: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        columns, urgency = self.listed[lane]
        ordered = np.sort(np.append(pool, self.count))
        outside = ordered[np.searchsorted(ordered, columns)] != columns
        return columns[outside], urgency[outside]

    def look(self, duals: np.ndarray, size: int) -> None:
        """List the columns for the first pools, by the null models' duals (P, n)."""
        duals, everyone = np.repeat(duals[:, None], CHECKED, axis=1), np.ones(len(duals), bool)
        self.check(duals, OUT_OF_REACH * np.abs(duals).sum(axis=2), everyone, ~everyone, size)

    def check(
        self, duals: np.ndarray, reach: np.ndarray, active: np.ndarray, stuck: np.ndarray, size: int
    ) -> None:
        """One pass, for every lane's duals (P, CHECKED, n) and the bounds (P, CHECKED) on their pull.

        It lists enough columns for a working set of `size`, and every violator that it is unsure of.
        For a lane that is `stuck`, those are all of them.
        """
        self.margin = np.where(stuck, 1, BORDERLINE).astype(np.float32)
        scan = self._scan(duals, reach)
        floor = np.where(active, 0, np.inf).reshape(self.lanes.shape)
        own = partial(self._most_urgent, scan, floor, self.width(size) + 1)
        lane, column, urgency, _ = Candidates.joined(
            self.resources.placement.collect(own, about=duals)
        )
        order = np.argsort(lane * self.count + column)
        edges = pairwise(np.searchsorted(lane[order], np.arange(len(duals) + 1)))
        self.listed = [(column[order[a:b]], urgency[order[a:b]]) for a, b in edges]

    def _scan(self, duals: np.ndarray, reach: np.ndarray) -> Scan:
        lanes, problems = self.lanes, self.lanes.problems
        # The pass only discards columns, so it sums in float32 whatever X is, under the worst-case
        # bound on such a sum.
        dtype, weights = np.float32, lanes.weights[lanes.group]
        rounding = np.full((1, 1), (min(self.rows, MOST_ROWS) + 8) * np.finfo(dtype).eps / 2, dtype)
        size = np.abs(duals).max(axis=2)
        scaled = divided(duals, size)
        norm = np.sqrt(dots(scaled, scaled / np.where(weights > 0, weights, 1)[:, None]))
        unit = divided(scaled, norm)
        with np.errstate(over="ignore", divide="ignore"):
            limit = np.divide(reach, size * norm, np.full_like(reach, np.inf), where=size > 0)
            limits, totals = (
                a.reshape(*lanes.shape, CHECKED).astype(dtype)
                for a in (1 / limit, unit.sum(axis=2))
            )
            factors = None if self.factors is None else self.factors[None].astype(dtype)
        self.checked = unit, limit
        group, margin = lanes.group[None, : lanes.shape[1]], self.margin.reshape(lanes.shape)
        finish = Urgency(group, limits, totals, margin, factors, rounding, self.scaling)
        rows = lanes.weights.reshape(*lanes.groups_shape, -1).astype(dtype)
        probe = RowVectors(unit.reshape(lanes.shape[0], -1, self.rows).astype(dtype), rows, rows)
        return Scan(
            probe, finish, problems.replicates, plain=problems.unweighted and len(rows) == 1
        )

    def _most_urgent(self, scan: Scan, floor: np.ndarray, count: int) -> Candidates:
        """Of this host's columns."""
        shortlist = Shortlist(floor, count, 4 * floor.size * count, lambda found: found)
        doubts: list[Candidates] = []

        def keep(block: Block, bounds: Bounds) -> None:
            bounds = for_sifting(bounds, self.resources)
            found = shortlist.found(block, bounds, shortlist.sift(block, bounds))
            if (doubtful := found.upper == DOUBTFUL).any():
                doubts.append(found.where(doubtful & ~self.useless[found.problem, found.column]))
                found = found.where(~doubtful)
            shortlist.add(found)

        def settle(lane: int) -> None:
            columns = doubted.column[doubted.problem == lane]
            urgency = self._exact(lane, columns)
            self.useless[lane, columns[urgency == USELESS]] = True
            columns, urgency = columns[urgency > 0], urgency[urgency > 0]
            lower = urgency * ~is_unsure(urgency, self.margin[lane])
            shortlist.add(Candidates(np.full(len(columns), lane), columns, urgency, lower))

        self.design.source.scan(scan, keep, self.resources)
        doubted = Candidates.joined(doubts)
        in_parallel(settle, np.unique(doubted.problem))
        return shortlist.candidates()

    def _exact(self, lane: int, columns: np.ndarray) -> np.ndarray:
        """Gather these columns, and judge them against the last pass's duals in float64."""
        duals, limit = (part[lane] for part in self.checked)
        weights, empty = self.lanes.weights[self.lanes.group[lane]], self.design.source.zero_columns
        urgency, judge = (
            np.full(len(columns), USELESS),
            compiled(exact_urgency, scaling=self.scaling),
        )
        places = np.arange(len(columns)) if empty is None else np.flatnonzero(~empty[columns])
        for part in slices(len(places), EXACT_CELLS // self.rows):
            size = part.stop - part.start
            numbers = np.resize(columns[places[part]], padded(max(size, 64), 1))
            values = self.design.finite_columns(
                self.lanes.replicate(np.full(len(numbers), lane)), numbers
            )
            factors = np.ones(len(numbers)) if self.factors is None else self.factors[numbers]
            urgency[places[part]] = np.asarray(judge(values, factors, weights, duals, limit))[:size]
        return urgency

    def standing(self, lanes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """How many of each lane's checked solutions no column outside its pool has broken."""
        worst = np.empty(len(lanes))
        for i, lane in enumerate(lanes):
            columns, urgency = self._outside(lane, numbers[i])
            if is_unsure(urgency.max(initial=0), self.margin[lane]):
                unsure = is_unsure(urgency, self.margin[lane])
                urgency[unsure] = self._exact(lane, columns[unsure])
                listed, urgencies = self.listed[lane]
                urgencies[np.searchsorted(listed, columns)] = urgency
            worst[i] = urgency.max(initial=0)
        return np.where(worst < VIOLATING, CHECKED, CHECKED - 1 - (worst - VIOLATING).astype(int))
