"""`mave_sier`: SiER's sparse directions under MAVE's unknown link (Ahmed and Mohammad 2022)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from screening.arguments import real, whole
from screening.errors import InputError, Status
from screening.inputs import Missing
from screening.reduction import sier
from screening.reduction.arrays import roughly
from screening.reduction.joint import Joint, check_rank, fit_each, joints_of
from screening.reduction.localising import MOST_DIM, Ground, Search
from screening.reduction.results import Subspace
from screening.reduction.sier import Grid
from screening.reduction.smoother import Smoother
from screening.resources import Device
from screening.sources.buffers import grown
from screening.sources.tiling import padded
from screening.threads import in_parallel
from screening_kernels.local import Anchors, Sample, usual_bandwidth
from screening_kernels.localised import localise
from screening_kernels.smoothing import lane_errors

# Pairs of n τ and λ under local weights, where a working response is noisier than Y.
LOCAL_GRID = np.array([[2, 8, 30, 150], [0.2, 0.3, 0.4, 0.6]])
# The smoother's bandwidths, as multiples of the usual one.
WIDENINGS = np.array([np.inf, 3, 1.6, 0.9, 0.5])
MOST_JUDGED_ROWS = 256
FINAL_ANCHORS, FINAL_TOL, FINAL_ROUNDS = 1024, 2e-3, 200


class Choice(NamedTuple):
    dim: int
    lane: int
    errors: np.ndarray  # (H, q, rows): held out, for each of the smoother's bandwidths

    @property
    def widening(self) -> np.ndarray:
        """(q,): the best for each response."""
        return WIDENINGS[(self.errors**2).sum(axis=2).argmin(axis=0)]

    @property
    def losses(self) -> np.ndarray:
        """(rows,)."""
        squares = self.errors**2
        return squares[squares.sum(axis=2).argmin(axis=0), np.arange(squares.shape[1])].sum(axis=0)

    def clearly_beats(self, simpler: "Choice") -> bool:
        """By half a standard error of their paired losses, and by more than rounding."""
        gains = simpler.losses - self.losses
        return bool(gains.mean() > 0.5 * gains.std() / math.sqrt(len(gains)) + 1e-9)


def mave_sier(
    X: Any,
    Y: Any,
    dim: int | None = None,
    *,
    tau: float | None = None,
    lam: float | None = None,
    bandwidth: float | None = None,
    standardize: bool | None = None,
    folds: Any = 5,
    groups: Any = None,
    seed: int = 0,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool = False,
) -> Subspace:
    """Sparse directions B with E(Y | x) = g(Bᵀ x), for an unknown g and more columns than rows.

    It minimises MAVE's loss with SiER's penalty on each direction. Whatever is left out is chosen by
    a cross-validation that finds the directions anew in each fold.

    Args:
        dim: the number of directions. Under local weights at most 4 are tried.
        bandwidth: of the weights, on indices of unit variance. Infinity makes them flat, and the fit
            is then `sier`'s. By default that and 1.2 n^(−1 / (dim + 4)) are both tried.

    The other arguments are those of `sier`.
    """
    joints = joints_of(X, Y, missing, memory, devices, progress)
    tau, lam = sier.checked_penalty(tau, lam)
    width = None if bandwidth is None else real(bandwidth, "bandwidth", 0, math.inf, "(]")
    dim, responses = None if dim is None else whole(dim, "dim"), len(joints[0].y)
    if width == math.inf and (dim or 1) > responses:
        raise InputError(
            f"flat weights find at most one direction for each response; pass dim={responses}"
        )

    def fit(joint: Joint) -> Smoother:
        joint.check(2 * (dim or 1) + 3)
        rows, scaled = (
            joint.folds(folds, groups, seed),
            sier.is_standardised(joint, standardize, tau),
        )
        if width == math.inf:
            flat = sier.tuned_fit(joint, dim, tau, lam, scaled, lambda: rows)
            return replace(
                flat, chosen=np.full(responses, np.inf), tuning=flat.tuning | {"bandwidth": width}
            )
        grounds = in_parallel(
            lambda own: Ground.of(joint, own, scaled, dim), [*rows, joint.present]
        )
        check_rank(dim, grounds[-1].fold.rank)
        tuner = _Tuner(grounds, tau, lam, dim, width)
        local = tuner.local()
        if width is None and (dim or 1) <= responses:
            flat_choice = tuner.flat()
            if not local.clearly_beats(flat_choice):
                return tuner.flat_fit(flat_choice)
        return tuner.local_fit(local)

    return Subspace.of(joints, fit_each(fit, joints), "mave_sier", dim)


class _Tuner:
    """Cross-validates the fits under local and flat weights. The last of `grounds` has all the rows."""

    def __init__(
        self,
        grounds: list[Ground],
        tau: float | None,
        lam: float | None,
        dim: int | None,
        width: float | None,
    ) -> None:
        self.grounds, self.dim, self.width = grounds, dim, width
        *self.folds, self.whole = (ground.fold for ground in grounds)
        self.joint = self.whole.joint
        self.grid, self.sparse = (Grid.of(self.whole, tau, lam, g) for g in (sier.GRID, LOCAL_GRID))
        self.found: list[Any] = []

    def _bandwidth(self, d: int) -> float:
        return self.width or usual_bandwidth(self.joint.rows, d)

    def _errors(self, alphas: list[np.ndarray]) -> np.ndarray:
        """(L, H, q, rows), from each fold's directions (L, d, p)."""
        size = min(
            padded(max(16, *(len(fold.held_out) for fold in self.folds)), 2), MOST_JUDGED_ROWS
        )
        bandwidths = WIDENINGS * usual_bandwidth(self.joint.rows, alphas[0].shape[1])
        y, given = self.whole.y, []
        for fold, alpha in zip(self.folds, alphas, strict=True):
            held = fold.held_out[:: -(-len(fold.held_out) // size)]
            anchors = Anchors(grown(held, (size,)), grown(np.ones(len(held)), (size,)))
            given.append(
                (Sample(fold.indices(fold.weights(alpha)), y, fold.present), anchors, bandwidths)
            )
        found = self.joint.each(lane_errors, roughly(given))
        return np.concatenate(
            [e[..., own[1].weight > 0] for e, own in zip(found, given, strict=True)], axis=3
        )

    def _best(self, errors: Iterator[np.ndarray], most: int) -> Choice:
        """Directions are added while they clearly help, or up to the count that was asked for."""
        best = None
        for d, table in enumerate(islice(errors, self.dim or min(most, self.whole.rank)), 1):
            lane = int(_total(table).argmin())
            choice = Choice(d, lane, table[lane])
            if best and not self.dim and not choice.clearly_beats(best):
                break
            best = choice
        assert best
        return best

    def flat(self) -> Choice:
        directions = sier.directions(self.folds, self.whole, self.grid)
        return self._best(
            map(self._errors, directions), min(len(self.whole.y), sier.MOST_COMPONENTS)
        )

    def local(self) -> Choice:
        penalties = [self.sparse.on(ground.fold, self.whole) for ground in self.grounds]
        search = Search(self.grounds, penalties, self.dim)

        def errors() -> Iterator[np.ndarray]:
            while True:
                found = search.next(self._bandwidth(len(self.found) + 1))
                self.found.append(found[-1])
                table = self._errors([own.alpha for own in found[:-1]])
                search.go_on_from(found, _total(table))
                yield table

        return self._best(errors(), MOST_DIM)

    def flat_fit(self, choice: Choice) -> Smoother:
        fit = sier.exact_fit(self.whole, self.grid.only(choice.lane), choice.dim)
        return self._with_smoother(fit, choice, math.inf)

    def local_fit(self, choice: Choice) -> Smoother:
        ground, lane = self.grounds[-1], choice.lane % len(self.sparse.tau)
        grid, width = Grid(*(a[[lane]] for a in self.sparse)), self._bandwidth(choice.dim)
        start = self.found[choice.dim - 1].scores[choice.lane][None].astype(float)
        given = (
            ground.fold.X,
            ground.sample,
            ground.anchors(FINAL_ANCHORS),
            grid.on(self.whole, self.whole),
        )
        (found,) = self.joint.each(localise, [(*given, start, width, FINAL_TOL, FINAL_ROUNDS)])
        status = Status.OK if found.moved[0] <= FINAL_TOL else Status.NOT_CONVERGED
        fit = Smoother(*self.whole.fitted(found.alpha[0]), status, tuning=grid.settings(self.whole))
        return self._with_smoother(fit, choice, width)

    def _with_smoother(self, fit: Smoother, choice: Choice, width: float) -> Smoother:
        chosen = choice.widening * usual_bandwidth(self.joint.rows, choice.dim)
        return replace(fit, chosen=chosen, tuning=fit.tuning | {"bandwidth": width})


def _total(errors: np.ndarray) -> np.ndarray:
    """(L,): with each response at its best bandwidth."""
    return (errors**2).sum(axis=3).min(axis=1).sum(axis=1)
