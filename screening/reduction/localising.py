"""Drives the search for sparse directions under a nonlinear link, one more direction at a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from screening.groups import centred
from screening.reduction.arrays import highest, level_and_spread, roughly, stacked
from screening.reduction.descent import Descent
from screening.reduction.fold import Fold
from screening.reduction.joint import Joint, gathered
from screening.reduction.sier import POOL, TUNING_TOL
from screening.reduction.smoother import spread_anchors
from screening.reduction.whitening import whitened
from screening.sources.buffers import grown
from screening.sources.source import resolution_of
from screening_kernels import relevance
from screening_kernels.convex import Sparsity
from screening_kernels.local import Anchors, Sample
from screening_kernels.localised import Directions, localise
from screening_kernels.products import matmul
from screening_kernels.sier import component

MOST_DIM = 4
ANCHORS = 128
TOLERANCE, ROUNDS = 2e-2, 10
LEAST_SCREENED, MOST_SCREENED = 8, 24


@dataclass(frozen=True)
class Ground:
    """A fold, and a few columns that seem to matter whatever the link."""

    fold: Fold
    screened: np.ndarray

    @classmethod
    def of(cls, joint: Joint, present: np.ndarray, standardize: bool, dim: int | None) -> "Ground":
        scores = joint.scores(relevance.curved, level_and_spread(joint.y, present), present)
        few = int(np.clip(joint.rows / (3 * np.log(joint.rows)), LEAST_SCREENED, MOST_SCREENED))
        return cls(
            Fold(joint, present, highest(scores, POOL), standardize),
            highest(scores, max(few, dim or 0)),
        )

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.fold.left, self.fold.y, self.fold.present)

    def anchors(self, most: int) -> Anchors:
        return spread_anchors(self.sample._replace(x=self.fold.y), most)


class Search:
    """Each lane of penalties is tried from two starts.

    One adds SiER's next component to the lane's earlier directions. The other is OPG on the screened
    columns, which sees the symmetric links that SiER cannot.
    """

    def __init__(self, grounds: list[Ground], penalties: list[Sparsity], dim: int | None) -> None:
        self.grounds, self.penalties, self.joint = grounds, penalties, grounds[0].fold.joint
        self.lanes = len(penalties[0].rho)
        self.earlier = [np.zeros((self.lanes, 0, len(g.fold.X.values))) for g in grounds]
        resolution = resolution_of(self.joint.problems.design.dtype)
        values = gathered([self.joint] * len(grounds), np.array([g.screened for g in grounds]))
        left, y, present = stacked([g.sample for g in grounds])
        data = whitened(values, y, present, resolution)
        ends = Descent(self.joint, "opg").ends(data, 1, min(dim or MOST_DIM, values.shape[1]))
        z = matmul(data.mixing, centred(values, present)[0])
        self.by_opg = matmul(ends, matmul(z, left.mT)[:, None])

    def starts(self) -> list[np.ndarray]:
        """Each fold's scores (2L, d, r), with one more direction than `earlier` has."""
        d, given = self.earlier[0].shape[1] + 1, []
        for ground, penalty, earlier in zip(
            self.grounds, self.penalties, self.earlier, strict=True
        ):
            fold = ground.fold
            room = grown(earlier, (self.lanes, max(d - 1, 3), earlier.shape[2]))
            given.append(
                (fold.X, fold.Y, penalty._replace(l1=0 * penalty.l1), room, 10 * TUNING_TOL)
            )
        starts = []
        for earlier, new, ends in zip(
            self.earlier, self.joint.each(component, roughly(given)), self.by_opg, strict=True
        ):
            extended = np.concatenate([earlier, new.scores[:, None]], axis=1)
            opg = np.broadcast_to(np.linalg.qr(ends[d, :d].T)[0].T, extended.shape)
            starts.append(np.concatenate([extended, opg]))
        return starts

    def next(self, bandwidth: float) -> list[Directions]:
        given = [
            (
                g.fold.X,
                g.sample,
                g.anchors(ANCHORS),
                Sparsity(*(np.vstack([a, a]) for a in p)),
                s,
                bandwidth,
                TOLERANCE,
                ROUNDS,
            )
            for g, p, s in zip(self.grounds, self.penalties, self.starts(), strict=True)
        ]
        return self.joint.each(localise, roughly(given))

    def go_on_from(self, found: list[Directions], losses: np.ndarray) -> None:
        """Each lane keeps the better of its two results, by `losses` (2L,)."""
        better = losses.reshape(2, -1).argmin(axis=0) * self.lanes + np.arange(self.lanes)
        self.earlier = [np.asarray(own.scores)[better] for own in found]
