"""Drives the search for sparse directions under a nonlinear link, one more direction at a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from screening._data.splits import Split
from screening._reduction.arrays import highest, in_float32, padded_columns
from screening._reduction.decomposed_fold import Fold
from screening._reduction.hessian import hessian_index, residuals
from screening._reduction.joint import POOL, Joint
from screening._reduction.sier import TUNING_TOL
from screening._runtime.buffers import grown
from screening._runtime.threads import in_parallel
from screening_kernels.linalg.products import matmul, resolution_of
from screening_kernels.linalg.row_groups import centred
from screening_kernels.reduction import relevance
from screening_kernels.reduction.bins import coarse_bins, fine_bins
from screening_kernels.reduction.convex import Sparsity
from screening_kernels.reduction.local import Anchors, Sample, spread_anchors
from screening_kernels.reduction.mave_fit import Passes, descended, descent_room
from screening_kernels.reduction.sier import component
from screening_kernels.reduction.sparse_directions import Directions, localise
from screening_kernels.reduction.transforms import level_and_spread
from screening_kernels.reduction.whitening import Whitened, whitened

# OPG proposes starts up to this dimension, or up to the one that was asked for.
MOST_OPG_DIM = 4
ANCHORS = 128
TOLERANCE = 2e-2
ROUNDS = 10
LEAST_SCREENED = 8
MOST_SCREENED = 24


@dataclass(frozen=True)
class ScreenedFold:
    """A fold, and a few columns that seem to matter whatever the link."""

    fold: Fold
    screened: np.ndarray

    @classmethod
    def of(cls, joint: Joint, split: Split, standardize: bool, dim: int | None) -> "ScreenedFold":
        present = split.training
        scores = joint.scores(relevance.curved, level_and_spread(joint.y, present), present)
        few = int(np.clip(joint.rows / (3 * np.log(joint.rows)), LEAST_SCREENED, MOST_SCREENED))
        return cls(
            Fold(joint, split, highest(scores, POOL), standardize, local=True),
            highest(scores, max(few, dim or 0)),
        )

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.fold.left, self.fold.y, self.fold.present)

    @cached_property
    def rough_sample(self) -> Sample:
        return in_float32(self.sample)

    def anchors(self, most: int) -> Anchors:
        return spread_anchors(self.sample._replace(x=self.fold.y), most)

    def scores(self, alpha: np.ndarray) -> np.ndarray:
        """Orthonormal scores (d, r) with the nested spans of the directions (d, p)."""
        return np.linalg.qr(matmul(self.fold.X.right, alpha.T))[0].T

    def symmetric_start(self, earlier: np.ndarray) -> np.ndarray:
        """The scores (r,) of an index whose square follows what the `earlier` scores (d, r) leave."""
        left, y, present = self.sample
        rest = residuals(y, matmul(earlier, left) * self.fold.root, present)
        return matmul(left, hessian_index(self.fold.standardised(np.float32), rest, present))


class Search:
    """Adds one direction at a time, in several folds at once.

    Each of L penalties is tried from S starts, since the loss has many local minima.

    One start adds SiER's next component to the earlier directions, and one adds a principal Hessian
    direction, for the symmetric links that SiER cannot see. The third is OPG on the screened columns.
    """

    def __init__(self, screened_folds: list[ScreenedFold], dim: int | None) -> None:
        self.screened_folds = screened_folds
        self.joint = screened_folds[0].fold.joint
        self.earlier = [np.zeros((0, len(g.fold.X.values))) for g in screened_folds]
        self.symmetric: list[np.ndarray] | None = None  # a start that no penalty changes
        self.by_opg = self._by_opg(min(dim or MOST_OPG_DIM, len(screened_folds[0].screened)))

    def _by_opg(self, most: int) -> np.ndarray:
        """Each fold's scores (most + 1, most, r), from OPG in each dimension up to `most`."""
        resolution = resolution_of(self.joint.problems.design.dtype)

        def prepared(screened_fold: ScreenedFold) -> tuple[Whitened, np.ndarray]:
            left, y, present = screened_fold.sample
            values = self.joint.gather(padded_columns([screened_fold.screened])[0])
            white = whitened(values, y, present, resolution)
            return white, matmul(white.mixing, matmul(centred(values, present)[0], left.T))

        whites, scores = zip(*in_parallel(prepared, self.screened_folds), strict=True)
        given = [(white, 1) for white in whites]
        rough = bool(coarse_bins(len(self.joint.present)))
        ends = self.joint.each(
            descended,
            in_float32(given) if rough else given,
            most=descent_room(most, len(whites[0].mean)),
            passes=Passes("opg", lock_step=self.joint.resources.placement.prefers_batches),
            rough=rough,
        )
        return matmul(np.array(ends)[:, : most + 1, :most], np.array(scores)[:, None])

    @property
    def dim(self) -> int:
        """The number of directions that `next` finds."""
        return len(self.earlier[0]) + 1

    def next(self, penalties: list[Sparsity], bandwidth: float) -> list[Directions]:
        """Each fold's directions in S × L lanes, start by start, from each fold's L penalties."""
        given = [
            (
                g.fold.X,
                g.rough_sample,
                g.anchors(ANCHORS),
                Sparsity(*(np.tile(a, (len(starts), 1)) for a in penalty)),
                np.concatenate(starts),
                bandwidth,
                TOLERANCE,
                ROUNDS,
            )
            for g, penalty, starts in zip(
                self.screened_folds, penalties, self._starts(penalties), strict=True
            )
        ]
        bins = fine_bins(len(self.joint.present), self.dim, bandwidth)
        return self.joint.each(localise, in_float32(given), bins=bins)

    def go_on_from(self, scores: list[np.ndarray]) -> None:
        """Take each fold's best scores (d, r) as the earlier directions."""
        self.earlier = scores
        self.symmetric = None

    def _starts(self, penalties: list[Sparsity]) -> list[np.ndarray]:
        """Each fold's scores (S, L, d, r)."""
        d = self.dim
        lanes = len(penalties[0].rho)
        given = []
        for screened_fold, penalty, earlier in zip(
            self.screened_folds, penalties, self.earlier, strict=True
        ):
            room = np.tile(grown(earlier, (max(d - 1, 3), earlier.shape[1])), (lanes, 1, 1))
            unthresholded = penalty._replace(l1=0 * penalty.l1)
            given.append(
                (screened_fold.fold.X, screened_fold.fold.Y, unthresholded, room, 10 * TUNING_TOL)
            )
        linear = self.joint.each(component, in_float32(given))

        self.symmetric = symmetric = self.symmetric or in_parallel(
            lambda pair: pair[0].symmetric_start(pair[1]),
            zip(self.screened_folds, self.earlier, strict=True),
        )

        def of_fold(f: int) -> np.ndarray:
            earlier = self.earlier[f]
            starts = np.empty((2 + (d < self.by_opg.shape[1]), lanes, d, earlier.shape[1]))
            starts[:2, :, :-1] = earlier
            starts[0, :, -1] = linear[f].scores
            starts[1, :, -1] = symmetric[f]
            if len(starts) > 2:
                starts[2] = self.by_opg[f, d, :d]
            starts[1:] = np.linalg.qr(starts[1:].mT)[0].mT
            return starts

        return [of_fold(f) for f in range(len(self.screened_folds))]


def most_directions(fold: Fold) -> int:
    """As many as the columns span, and as local planes have rows for."""
    return min(fold.rank, (fold.joint.rows - 3) // 2)
