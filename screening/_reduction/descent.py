"""Drives MAVE's kernels from all the columns down to a few directions, for problems of one shape."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from screening._core.errors import Status
from screening._reduction.arrays import picked
from screening._reduction.joint import Joint, gathered
from screening._reduction.smoother import MOST_JUDGED_ROWS, Projection, Smoother, spread_anchors
from screening._reduction.whitening import Whitened, whitened
from screening_kernels.linalg.products import matmul, resolution_of
from screening_kernels.reduction import mave
from screening_kernels.reduction.local import Sample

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

    def ends(self, data: Whitened, least: int, most: int) -> np.ndarray:
        """Each problem's basis (B, most + 1, most, p) in each dimension from `least` to `most`."""
        problems, columns, rows = data.sample.x.shape
        anchors = spread_anchors(data.sample, self.anchors or max(DESCENT_ANCHORS, int(rows**0.5)))
        k = np.arange(columns + 1)
        width = min(MOST_MAVE_DIM, columns)
        ranks, which = np.unique(data.rank, return_inverse=True)
        passes = np.array([_schedule(k, rank, most) * (k >= least) for rank in ranks])[which]
        by_mave = self.method == "mave" and least <= width
        by_opg = passes * ((k > width) | (k == data.rank[:, None])) if by_mave else passes
        start = np.broadcast_to(np.eye(columns), (problems, columns, columns))
        kept = min(max(most, width + 1), columns)
        given = (data.sample, anchors)
        ends = self.joint.batch(mave.descend, (*given, start, by_opg), kept=kept, solver=None)
        if by_mave:
            rest = ends[:, width, :width], (passes - by_opg)[:, : width + 1]
            ends[:, : width + 1, :width] = self.joint.batch(
                mave.descend, (*given, *rest), kept=width, solver=self._solver(width * columns)
            )
        return ends[:, : most + 1, :most]

    def dimensions(self, data: Whitened, ends: np.ndarray, optimism: np.ndarray) -> np.ndarray:
        """Each problem's criteria (B, most + 1). Wider kernels cost more, so a narrow one is tried first."""
        most = ends.shape[2]
        todo = np.arange(len(ends))
        anchors = spread_anchors(data.sample, self.anchors or MOST_JUDGED_ROWS)
        criteria = np.full((len(ends), most + 1), np.inf)
        for width in sorted({min(MOST_MAVE_DIM, most), most}):
            limits = np.minimum(width, data.rank), optimism
            given = data.sample, anchors, ends[:, : width + 1, :width], *limits
            criteria[todo, : width + 1] = self.joint.batch(
                mave.dimension_criteria, picked(given, todo)
            )
            if not len(todo := todo[criteria[todo].argmin(axis=1) == width]):
                break
        return criteria

    def refined(self, data: Whitened, bases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bases (B, d, p) once they have settled, and whether each did."""
        if not bases.size:
            return bases, np.ones(len(bases), bool)
        anchors = spread_anchors(data.sample, self.anchors or REFINING_ANCHORS)
        solver = self._solver(bases[0].size) if self.method == "mave" else None
        return self.joint.batch(mave.refine, (data.sample, anchors, bases), solver=solver)

    def _solver(self, unknowns: int) -> str:
        return self.solver or ("lbfgs" if unknowns >= LEAST_LBFGS_UNKNOWNS else "normal")


def _schedule(k: np.ndarray, rank: int, most: int) -> np.ndarray:
    """The passes in each dimension k. The high ones only shape the weights, so most are skipped."""
    visited = np.isin(k, (rank * 0.85 ** np.arange(100)).astype(int)) | (k <= max(most, 10))
    return np.where(k == rank, 1, np.where(k <= 10, PASSES, 1) * (visited & (k < rank))) * (k > 0)


class Columns(NamedTuple):
    """For each of B problems, the columns that MAVE is fitted on."""

    numbers: np.ndarray  # (s,), padded with -1
    values: np.ndarray  # (s, n)
    y: np.ndarray  # (q, n)
    present: np.ndarray  # (n,)
    white: Whitened

    @classmethod
    def of(cls, joints: list[Joint], numbers: np.ndarray, central: bool = False) -> "Columns":
        values = gathered(joints, numbers)
        resolution = resolution_of(joints[0].problems.design.dtype)
        y = np.array([j.y for j in joints])
        present = np.array([j.present for j in joints])
        return cls(numbers, values, y, present, whitened(values, y, present, resolution, central))

    def smoothers(self, descent: Descent, starts: np.ndarray) -> list[Smoother]:
        """The fits that bases (B, d, p) settle into."""
        bases, settled = descent.refined(self.white, starts)
        weights = matmul(bases, self.white.mixing)
        mean = self.white.mean
        index = matmul(weights, self.values - mean[..., None]) * self.present[:, None]
        return [
            Smoother(
                Projection(self.numbers[b], mean[b], weights[b]).pruned(),
                Sample(index[b], self.y[b], self.white.distinct[b]),
                Status.OK if settled[b] else Status.NOT_CONVERGED,
            )
            for b in range(len(bases))
        ]
