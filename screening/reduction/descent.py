"""Drives MAVE's kernels from all the columns down to a few directions, for problems of one shape."""

from dataclasses import dataclass

import numpy as np

from screening.reduction.joint import Joint
from screening.reduction.smoother import MOST_JUDGED_ROWS, spread_anchors
from screening.reduction.whitening import Whitened
from screening_kernels import mave

# Above this dimension MAVE's descent takes OPG passes, which cost less.
MOST_MAVE_DIM = 5
PASSES = 3
DESCENT_ANCHORS = 100
REFINING_ANCHORS = 1024
# From this many unknowns in the direction step, L-BFGS is faster than the normal equations.
LEAST_LBFGS_UNKNOWNS = 300


@dataclass(frozen=True)
class Descent:
    joint: Joint  # for its resources
    method: str = "mave"
    solver: str | None = None
    anchors: int | None = None

    def ends(self, data: list[Whitened], least: int, most: int) -> list[np.ndarray]:
        """Each problem's basis (most + 1, most, p) in each dimension from `least` to `most`."""
        columns, rows = data[0].sample.x.shape
        count = self.anchors or max(DESCENT_ANCHORS, int(rows**0.5))
        given = [(d.sample, spread_anchors(d.sample, count)) for d in data]
        k, width = np.arange(columns + 1), min(MOST_MAVE_DIM, columns)
        passes = [_schedule(k, d.rank, most) * (k >= least) for d in data]
        by_mave = self.method == "mave" and least <= width
        by_opg = [
            n * ((k > width) | (k == d.rank)) if by_mave else n
            for d, n in zip(data, passes, strict=True)
        ]
        kept = min(max(most, width + 1), columns)
        starts = [(*g, np.eye(columns), n) for g, n in zip(given, by_opg, strict=True)]
        ends = [np.array(e) for e in self.joint.each(mave.descend, starts, kept=kept, solver=None)]
        if by_mave:
            starts = [
                (*g, e[width, :width], (n - done)[: width + 1])
                for g, e, n, done in zip(given, ends, passes, by_opg, strict=True)
            ]
            lower = self.joint.each(
                mave.descend, starts, kept=width, solver=self._solver(width * columns)
            )
            for table, own in zip(ends, lower, strict=True):
                table[: width + 1, :width] = own
        return [table[: most + 1, :most] for table in ends]

    def dimensions(
        self, data: list[Whitened], ends: list[np.ndarray], optimism: float
    ) -> np.ndarray:
        """Each problem's criteria (most + 1,). Wider kernels cost more, so a narrow one is tried first."""
        most, todo = ends[0].shape[1], list(range(len(data)))
        criteria = np.full((len(data), most + 1), np.inf)
        for width in sorted({min(MOST_MAVE_DIM, most), most}):
            given = [
                (
                    data[i].sample,
                    spread_anchors(data[i].sample, self.anchors or MOST_JUDGED_ROWS),
                    ends[i][: width + 1, :width],
                    min(width, data[i].rank),
                    optimism,
                )
                for i in todo
            ]
            for i, found in zip(todo, self.joint.each(mave.dimension_criteria, given), strict=True):
                criteria[i, : width + 1] = found
            todo = [i for i in todo if criteria[i].argmin() == width]
        return criteria

    def refined(
        self, data: list[Whitened], bases: list[np.ndarray]
    ) -> list[tuple[np.ndarray, bool]]:
        """Each basis once it has settled, and whether it did."""
        found = [(basis, True) for basis in bases]
        for d in {len(basis) for basis in bases} - {0}:
            alike = [i for i, basis in enumerate(bases) if len(basis) == d]
            given = [
                (
                    data[i].sample,
                    spread_anchors(data[i].sample, self.anchors or REFINING_ANCHORS),
                    bases[i],
                )
                for i in alike
            ]
            solver = self._solver(bases[alike[0]].size) if self.method == "mave" else None
            for i, (basis, settled) in zip(
                alike, self.joint.each(mave.refine, given, solver=solver), strict=True
            ):
                found[i] = np.asarray(basis), bool(settled)
        return found

    def _solver(self, unknowns: int) -> str:
        return self.solver or ("lbfgs" if unknowns >= LEAST_LBFGS_UNKNOWNS else "normal")


def _schedule(k: np.ndarray, rank: int, most: int) -> np.ndarray:
    """The passes in each dimension k. The high ones only shape the weights, so most are skipped."""
    visited = np.isin(k, (rank * 0.85 ** np.arange(100)).astype(int)) | (k <= max(most, 10))
    return np.where(k == rank, 1, np.where(k <= 10, PASSES, 1) * (visited & (k < rank))) * (k > 0)
