"""`mave_sier`: SiER's sparse directions under MAVE's unknown link (Ahmed and Mohammad 2022)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from screening._core.arguments import real, whole
from screening._core.errors import InputError, Status
from screening._core.types import Folds, Labels, Matrix, Missing, Responses
from screening._data.splits import Split
from screening._reduction import sier
from screening._reduction.arrays import in_float32
from screening._reduction.decomposed_fold import Fold
from screening._reduction.joint import Joint, check_rank, fit_each, joints_of, reusable
from screening._reduction.localising import ANCHORS, ScreenedFold, Search, most_directions
from screening._reduction.results import Subspace
from screening._reduction.sier import Grid
from screening._reduction.smoother import Smoother, over_widenings
from screening._reduction.tuning import Ladder, Trial
from screening._reduction.weighting import Weighting
from screening._runtime.buffers import grown
from screening._runtime.compiling import padded
from screening._runtime.shards import Device
from screening._runtime.threads import in_parallel
from screening_kernels.linalg.products import AnyArray, dots, matmul
from screening_kernels.reduction.bins import fine_bins
from screening_kernels.reduction.local import Anchors, Sample, usual_bandwidth
from screening_kernels.reduction.smoothing import lane_errors
from screening_kernels.reduction.sparse_directions import Directions, localise

# Pairs of n τ and λ under local weights, where a working response is noisier than Y.
LOCAL_PENALTIES = Ladder(
    np.array(
        [
            [1e-3, 0.03, 0.4, 2, 8, 30, 150, 800, 5e3, 1e5],
            [0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.75, 0.9, 0.99],
        ]
    ),
    slice(3, 7),
)
# The smoother's bandwidths, as multiples of the usual one.
WIDENINGS = np.array([np.inf, 3, 1.6, 0.9, 0.5, 0.3, 0.16, 0.08, 0.03, 0.01])
WIDENINGS_AT_ONCE = 5
MOST_JUDGED_ROWS = 256
# Enough for every grid and its starts, so that they share compiled programs.
LANE_ROOM = 12
FINAL_ANCHORS = 1024
FINAL_TOL = 2e-3
FINAL_ROUNDS = 200


class Choice(NamedTuple):
    """A penalty's directions, and how they predict."""

    grid: Grid  # the penalty, in every lane
    alphas: list[np.ndarray]  # (d, p) for each fold; under local weights, then for all the rows
    errors: np.ndarray  # (H, q, rows): held out, for each of the smoother's bandwidths

    @property
    def dim(self) -> int:
        return len(self.alphas[0])

    @property
    def squares(self) -> np.ndarray:
        """(q,): each response's held-out sum of squares at its best bandwidth."""
        return dots(self.errors, self.errors).min(axis=0)

    @property
    def losses(self) -> np.ndarray:
        """(rows,): each row's squared error, summed over the responses at their best bandwidths."""
        squares = self.errors**2
        return squares[squares.sum(axis=2).argmin(axis=0), np.arange(squares.shape[1])].sum(axis=0)

    def clearly_beats(self, simpler: "Choice") -> bool:
        """Whether it wins by half a standard error of the paired losses, and by more than rounding."""
        gains = simpler.losses - self.losses
        return bool(gains.mean() > 0.5 * gains.std() / math.sqrt(len(gains)) + 1e-9)


def mave_sier(
    X: Matrix,
    Y: Responses,
    dim: int | None = None,
    *,
    tau: float | None = None,
    lam: float | None = None,
    bandwidth: float | None = None,
    standardize: bool | None = None,
    standardize_y: bool | None = None,
    folds: Folds = 5,
    groups: Labels | None = None,
    seed: int = 0,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool | None = None,
) -> Subspace:
    """Sparse directions B with E(Y | x) = g(Bᵀ x), for an unknown g and more columns than rows.

    It minimises MAVE's loss with SiER's penalty on each direction. Whatever is left out is chosen by
    a cross-validation that finds the directions anew in each fold.

    Args:
        X: (n, m), or (R, n, m) for replicates.
        Y: (n,), or (n, q) for several responses that share the directions.
        dim: the number of directions. It is chosen by cross-validation if left out.
        tau: the size τ of the penalty. It is chosen by cross-validation if left out.
        lam: the share λ of the penalty that is the squared ℓ₁ norm, from 0 to below 1; likewise.
        standardize: penalise columns scaled to unit variance. As published they keep their units,
            and so they do by default, unless `tau` is left out and that would hide one that matters.
        standardize_y: True to scale each response to unit variance, or False to keep the units, as
            published. By default they are weighed if their units would hide one.
        bandwidth: of the weights, on indices of unit variance. Infinity makes them flat, and the fit
            is then `sier`'s. By default that and 1.2 n^(−1 / (dim + 4)) are both tried.
        folds: a number of folds, a label for each row, a splitter, or its pairs of row positions.
        groups: labels of rows that must stay on one side of each split.
        seed: draws the folds.
        missing: "raise", or "allow" to use the rows that are complete in every response.
        memory: the bytes that a pass over X may use.
        devices: the JAX devices to work on.
        progress: whether to show a bar on standard error. By default, long work does on a terminal.

    Returns:
        The directions and a smoother on them.

    >>> X = np.random.default_rng(0).standard_normal((200, 300))
    >>> fit = mave_sier(X, (X[:, 3] + X[:, 8]) ** 2)
    >>> fit.dim, np.flatnonzero(np.abs(fit.basis) > 0.1)
    (1, array([3, 8]))
    """
    joints = joints_of(X, Y, missing, memory, devices, progress)
    tau, lam = sier.checked_penalty(tau, lam)
    folds = reusable(folds)
    width = None if bandwidth is None else real(bandwidth, "bandwidth", 0, math.inf, "(]")
    dim = None if dim is None else whole(dim, "dim")
    responses = len(joints[0].y)
    if width == math.inf and (dim or 1) > responses:
        raise InputError(
            f"flat weights find at most one direction for each response; pass dim={responses}"
        )

    def fit(joint: Joint) -> Smoother:
        joint.check(2 * (dim or 1) + 3)
        splits = joint.splits(folds, groups, seed)
        if width == math.inf:
            flat = sier.tuned_fit(joint, dim, tau, lam, standardize, standardize_y, lambda: splits)
            return replace(flat, chosen=np.full(responses, np.inf)).noting(bandwidth=math.inf)
        weighting = Weighting.of(joint, standardize_y, tuned=None in (dim, tau, lam, width))
        found = tuned_fit(
            joint.with_responses(weighting.standardize).holding_narrow_x(), splits, weighting
        )
        return found.noting(standardize_y=weighting.standardize)

    def tuned_fit(joint: Joint, splits: list[Split], weighting: Weighting) -> Smoother:
        scaled = sier.is_standardised(joint, standardize, tau)
        screened_folds = in_parallel(
            lambda split: ScreenedFold.of(joint, split, scaled, dim), [*splits, joint.all_rows]
        )
        check_rank(dim, screened_folds[-1].fold.rank)
        tuner = _Tuner(screened_folds, tau, lam, dim, width)
        local = tuner.local()
        if width is None and (dim or 1) <= responses:
            flat, weights = weighting.tuned(tuner.folds, tuner.flat)
            if not local.clearly_beats(flat._replace(errors=flat.errors / weights[:, None])):
                return tuner.flat_fit(flat, weights)
        return tuner.local_fit(local)

    return Subspace._of(joints, fit_each(fit, joints), "mave_sier", dim)


class _Tuner:
    """Cross-validates the fits under local and flat weights. The last fold has all the rows."""

    def __init__(
        self,
        screened_folds: list[ScreenedFold],
        tau: float | None,
        lam: float | None,
        dim: int | None,
        width: float | None,
    ) -> None:
        self.screened_folds = screened_folds
        self.tau = tau
        self.lam = lam
        self.dim = dim
        self.width = width
        *self.folds, self.whole = (screened_fold.fold for screened_fold in screened_folds)
        self.joint = self.whole.joint

    def flat(self, folds: list[Fold]) -> Choice:
        def attempt(pairs: np.ndarray) -> Trial[Choice]:
            grid = Grid.of(self.whole, self.tau, self.lam, pairs)
            found = sier.directions(folds, self.whole, grid)
            trials = (self._trial(folds, grid, alphas) for alphas in found)
            return self._best(trials, min(len(self.whole.y), self.whole.rank))

        return sier.ladder_of(sier.PENALTIES, self.whole, self.tau, self.lam).search(attempt).best

    def local(self) -> Choice:
        search = Search(self.screened_folds, self.dim)
        ladder = sier.ladder_of(LOCAL_PENALTIES, self.whole, self.tau, self.lam)

        def attempt(pairs: np.ndarray) -> Trial[Choice]:
            grid = Grid.of(self.whole, self.tau, self.lam, pairs)
            penalties = [
                grid.on(screened_fold.fold, self.whole) for screened_fold in self.screened_folds
            ]
            found = search.next(penalties, self._bandwidth(search.dim))
            return self._trial(self.folds, grid, self._from_best_starts(found, len(grid.tau)))

        def trials() -> Iterator[Trial[Choice]]:
            while True:
                trial = ladder.search(attempt)
                pairs = zip(self.screened_folds, trial.best.alphas, strict=True)
                search.go_on_from([screened_fold.scores(alpha) for screened_fold, alpha in pairs])
                yield trial

        return self._best(trials(), most_directions(self.whole)).best

    def flat_fit(self, choice: Choice, weights: np.ndarray) -> Smoother:
        fit = sier.exact_fit(self.whole.weighted(weights), choice.grid, choice.dim)
        return self._with_smoother(fit, choice, math.inf)

    def local_fit(self, choice: Choice) -> Smoother:
        screened_fold = self.screened_folds[-1]
        grid = Grid(choice.grid.tau[:1], choice.grid.lam[:1])
        width = self._bandwidth(choice.dim)
        start = screened_fold.scores(choice.alphas[-1])[None]
        given = (
            screened_fold.fold.X,
            screened_fold.sample,
            screened_fold.anchors(FINAL_ANCHORS),
            grid.on(self.whole, self.whole),
        )
        (found,) = self.joint.each(
            localise,
            [(*given, start, width, FINAL_TOL, FINAL_ROUNDS)],
            bins=fine_bins(len(self.joint.present), choice.dim, width),
        )
        status = Status.OK if found.moved[0] <= FINAL_TOL else Status.NOT_CONVERGED
        fit = Smoother(*self.whole.fitted(found.alpha[0]), status, tuning=grid.settings(self.whole))
        return self._with_smoother(fit, choice, width)

    def _bandwidth(self, d: int) -> float:
        return self.width or usual_bandwidth(self.joint.rows, d)

    def _from_best_starts(self, found: list[Directions], lanes: int) -> list[np.ndarray]:
        """Each fold's directions (L, d, p), from the start that fits its own rows best.

        A start that succeeds in one fold may fail in another, so the folds cannot choose it together.
        """
        bandwidths = np.array([self._bandwidth(found[0].alpha.shape[1])])

        def operands(pair: tuple[ScreenedFold, Directions]) -> tuple[Sample, Anchors, np.ndarray]:
            screened_fold, directions = pair
            sample = screened_fold.rough_sample
            index = matmul(directions.scores * np.float32(screened_fold.fold.root), sample.x)
            return sample._replace(x=index), screened_fold.anchors(ANCHORS), bandwidths

        given = in_parallel(operands, zip(self.screened_folds, found, strict=True))
        alphas = []
        for directions, errors in zip(found, self._lane_errors(given), strict=True):
            start = _total(np.asarray(errors)).reshape(-1, lanes).argmin(axis=0)
            alphas.append(np.asarray(directions.alpha)[start * lanes + np.arange(lanes)])
        return alphas

    def _held_out(
        self, folds: list[Fold], alphas: list[np.ndarray]
    ) -> list[tuple[Sample, Anchors]]:
        """Each fold's indices on its directions (L, d, p), and the held-out rows that judge them."""
        size = min(padded(max(16, *(len(fold.held_out) for fold in folds)), 2), MOST_JUDGED_ROWS)
        joint = folds[0].joint
        y = joint.centred_y * joint.y_gain

        def of_fold(pair: tuple[Fold, np.ndarray]) -> tuple[Sample, Anchors]:
            fold, alpha = pair
            held = fold.held_out[:: -(-len(fold.held_out) // size)]
            anchors = Anchors(grown(held, (size,)), grown(np.ones(len(held)), (size,)))
            return in_float32((Sample(fold.indices(fold.weights(alpha)), y, fold.present), anchors))

        return in_parallel(of_fold, zip(folds, alphas, strict=False))

    def _errors(self, held_out: list[tuple[Sample, Anchors]], widenings: np.ndarray) -> np.ndarray:
        """The held-out errors (L, H, q, rows)."""
        bandwidths = widenings * usual_bandwidth(self.joint.rows, held_out[0][0].x.shape[1])
        found = self._lane_errors([(*pair, bandwidths) for pair in held_out])
        judged = [anchors.weight > 0 for _, anchors in held_out]
        return np.concatenate([e[..., rows] for e, rows in zip(found, judged, strict=True)], axis=3)

    def _lane_errors(self, given: list[tuple[Sample, Anchors, np.ndarray]]) -> list[AnyArray]:
        sample, _, bandwidths = given[0]
        lanes, d, rows = sample.x.shape
        bins = fine_bins(rows, d, bandwidths.min())
        # A loop of unknown length would make an accelerator wait for the host at every lane.
        if self.joint.resources.placement.prefers_batches:
            return self.joint.each(lane_errors, in_float32(given), lanes=None, bins=bins)
        shape = max(lanes, LANE_ROOM), d, rows
        roomy = [(s._replace(x=grown(s.x, shape)), *rest, lanes) for s, *rest in given]
        return [e[:lanes] for e in self.joint.each(lane_errors, in_float32(roomy), bins=bins)]

    def _trial(self, folds: list[Fold], grid: Grid, alphas: list[np.ndarray]) -> Trial[Choice]:
        held_out = self._held_out(folds, alphas)
        errors = over_widenings(partial(self._errors, held_out), WIDENINGS, WIDENINGS_AT_ONCE)
        losses = _total(errors)
        lane = int(losses.argmin())
        return Trial(losses, Choice(grid.only(lane), [a[lane] for a in alphas], errors[lane]))

    def _best(self, trials: Iterator[Trial[Choice]], most: int) -> Trial[Choice]:
        """Directions are added while they clearly help, or up to the count that was asked for."""
        best = next(trials)
        for trial in islice(trials, (self.dim or most) - 1):
            if not self.dim and not trial.best.clearly_beats(best.best):
                break
            best = trial
        return best

    def _with_smoother(self, fit: Smoother, choice: Choice, width: float) -> Smoother:
        widening = WIDENINGS[dots(choice.errors, choice.errors).argmin(axis=0)]
        chosen = widening * usual_bandwidth(self.joint.rows, choice.dim)
        return replace(fit, chosen=chosen).noting(bandwidth=width)


def _total(errors: np.ndarray) -> np.ndarray:
    """(L,): each lane's sum of squared errors, with each response at its best bandwidth."""
    return (errors**2).sum(axis=3).min(axis=1).sum(axis=1)
