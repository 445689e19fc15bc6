"""`sparse_mave`: MAVE on the columns that a lasso in its direction step selects (Wang and Yin 2008)."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from screening._core.arguments import real, whole
from screening._core.errors import Status
from screening._core.types import Matrix, Missing, Responses
from screening._reduction.arrays import highest, padded_columns
from screening._reduction.decomposed_fold import Fold
from screening._reduction.descent import smoother_of
from screening._reduction.joint import Joint, UnfitError, check_rank, fit_each, joints_of
from screening._reduction.localising import ScreenedFold, Search, most_directions
from screening._reduction.results import Subspace
from screening._reduction.smoother import Smoother
from screening._reduction.tuning import Ladder, Trial, best_count
from screening._runtime.shards import Device
from screening._runtime.threads import in_parallel
from screening_kernels.linalg.products import matmul, resolution_of
from screening_kernels.linalg.row_groups import centred
from screening_kernels.marginal.significance import log_subsets
from screening_kernels.reduction.bins import LEAST_BINNED_ROWS
from screening_kernels.reduction.convex import Sparsity
from screening_kernels.reduction.local import spread_anchors, usual_bandwidth
from screening_kernels.reduction.mave import log_error
from screening_kernels.reduction.mave_fit import (
    MOST_JUDGED_ROWS,
    OPTIMISM,
    Passes,
    refined,
    usual_keep,
)
from screening_kernels.reduction.transforms import rescaled
from screening_kernels.reduction.whitening import whitened, widened

THRESHOLDS = Ladder(
    np.array([0, 0.15, 0.3, 0.5, 0.7, 1.0, 1.7, 2.4, 3.2, 4.5, 8, 14, 25, 45, 80, 150]),
    slice(5, 11),
)
PRUNED_AT_ONCE = 8


class Candidate(NamedTuple):
    criterion: float
    fit: Smoother


def sparse_mave(
    X: Matrix,
    y: Responses,
    dim: int | None = None,
    *,
    threshold: float | None = None,
    standardize_y: bool = True,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool | None = None,
) -> Subspace:
    """MAVE with few columns, which it selects. X may be wide.

    A lasso on the standardised columns proposes sets of them, and plain MAVE is refitted on each. The
    set and the dimension are those of least extended BIC, from the leave-one-out error.

    Args:
        X: (n, m), or (R, n, m) for replicates.
        y: (n,), or (n, q) for several responses that share the directions.
        dim: the number of directions. By default they are added while the criterion falls.
        threshold: the lasso's penalty, in standard errors of a column's gradient. By default 1 to 8
            are tried, and more beyond either end if that end is the best.
        standardize_y: scale each response to unit variance, so that all count alike whatever their units.
        missing: "raise", or "allow" to use the rows that are complete in every response.
        memory: the bytes that a pass over X may use.
        devices: the JAX devices to work on.
        progress: whether to show a bar on standard error. By default, long work does on a terminal.

    Returns:
        The directions and a smoother on them.

    >>> X = np.random.default_rng(0).standard_normal((200, 300))
    >>> fit = sparse_mave(X, (X[:, 3] + X[:, 8]) ** 2)
    >>> fit.dim, np.flatnonzero(np.abs(fit.basis) > 0.1)
    (1, array([3, 8]))
    """
    joints = joints_of(X, y, missing, memory, devices, progress)
    dim = None if dim is None else whole(dim, "dim")
    ladder = THRESHOLDS
    if threshold is not None:
        ladder = Ladder.fixed(real(threshold, "threshold", 0, ends="[)"))

    def fit(joint: Joint) -> Smoother:
        joint.check(2 * (dim or 1) + 3)
        joint = joint.with_responses(standardize_y).holding_narrow_x()
        screened_fold = ScreenedFold.of(joint, joint.all_rows, True, dim)
        check_rank(dim, screened_fold.fold.rank)
        search = Search([screened_fold], dim)
        best: list[Candidate] = []

        def criteria() -> Iterator[np.ndarray]:
            while True:
                winner = ladder.search(partial(_attempt, search)).best
                best.append(_pruned(joint, winner) if threshold is None else winner)
                index = best[-1].fit.training.x
                search.go_on_from([np.linalg.qr(matmul(screened_fold.fold.left, index.T))[0].T])
                yield np.array([[best[-1].criterion]])

        chosen, _ = best_count(criteria(), dim, most_directions(screened_fold.fold), patience=1)
        if not np.isfinite(best[chosen - 1].criterion):
            raise UnfitError(
                Status.LOW_RANK,
                f"the columns that matter do not span {chosen} directions; ask for fewer",
            )
        return best[chosen - 1].fit

    return Subspace._of(joints, fit_each(fit, joints), "sparse_mave", dim)


def _attempt(search: Search, thresholds: np.ndarray) -> Trial[Candidate]:
    """Refit the columns that each threshold selects from each start."""
    fold = search.screened_folds[0].fold
    zero = np.zeros((len(thresholds), 1))
    penalty = Sparsity(zero + 1e-3, zero, thresholds[:, None], zero + 0.5)
    (found,) = search.next([penalty], usual_bandwidth(fold.joint.rows, search.dim))
    indices = matmul(np.asarray(found.scores), fold.left)
    sizes = np.linalg.norm(found.alpha, axis=1)[:, : len(fold.columns)]
    proposed = [_columns(fold, *lane) for lane in zip(sizes, indices, strict=True)]
    candidates = _refitted(fold.joint, proposed, list(indices))
    criteria = np.array([candidate.criterion for candidate in candidates])
    losses = np.exp(criteria.reshape(-1, len(thresholds)).min(axis=0))
    return Trial(losses, candidates[criteria.argmin()])


def _columns(fold: Fold, sizes: np.ndarray, index: np.ndarray) -> np.ndarray:
    """The lasso's columns, but no more than MAVE can fit, and at least one for each direction."""
    d = len(index)
    ties = np.abs(matmul(matmul(index, fold.left.T), fold.X.right)).max(axis=0)
    count = min(max(int(np.count_nonzero(sizes)), d), usual_keep(fold.joint.rows, d))
    return fold.columns[highest(np.where(sizes > 0, 2 + sizes, ties[: len(sizes)]), count)]


def _refitted(
    joint: Joint, proposed: list[np.ndarray], indices: list[np.ndarray]
) -> list[Candidate]:
    """MAVE on each set of columns, from its indices (d, n). A set that recurs is fitted once."""
    first = {columns.tobytes(): i for i, columns in reversed(list(enumerate(proposed)))}
    d = len(indices[0])
    fits, ranks = zip(
        *_settled(
            joint, [proposed[i] for i in first.values()], [indices[i] for i in first.values()]
        ),
        strict=True,
    )
    # Every candidate is judged on the same rows.
    y = joint.y * joint.y_gain
    anchors = spread_anchors(fits[0].training._replace(x=y), MOST_JUDGED_ROWS)
    errors = joint.each(log_error, [(fit.training._replace(y=y), anchors, d) for fit in fits])
    candidates = {}
    for (key, i), fit, rank, error in zip(first.items(), fits, ranks, errors, strict=True):
        size = len(proposed[i])
        n = fit.training.present.sum()
        m = joint.problems.columns
        choices = log_subsets(m, size)
        penalty = max(math.log(n), OPTIMISM["mean"]) * d * (size - (d - 1) / 2) + 2 * choices
        criterion = float(error) + penalty / n if rank >= d else np.inf
        candidates[key] = Candidate(criterion, fit)
    return [candidates[columns.tobytes()] for columns in proposed]


def _settled(
    joint: Joint, sets: list[np.ndarray], indices: list[np.ndarray]
) -> list[tuple[Smoother, int]]:
    """MAVE's fit on each set of columns, and the rank of the set."""
    resolution = resolution_of(joint.problems.design.dtype)
    passes = Passes(solver="normal", lock_step=joint.resources.placement.prefers_batches)
    program = partial(joint.each, refined, passes=passes)

    def side_by_side(some: Sequence[int]) -> list[tuple[Smoother, int]]:
        numbers = padded_columns([sets[i] for i in some], per_doubling=1)
        given = []
        for columns, i in zip(numbers, some, strict=True):
            values = joint.gather(columns)
            white = whitened(values[: len(sets[i])], joint.y, joint.present, resolution)
            white = widened(white, len(columns))
            start = np.linalg.qr(matmul(white.sample.x, indices[i].T))[0].T
            given.append((white, values, joint.present, start))
        found = zip(numbers, program(given), given, strict=True)
        return [
            (smoother_of(joint, columns, fit), white.rank) for columns, fit, (white, *_) in found
        ]

    # On many rows, padding a set to the largest costs more than compiling for its own width.
    if joint.rows < LEAST_BINNED_ROWS:
        return side_by_side(range(len(sets)))
    return in_parallel(lambda i: side_by_side([i])[0], range(len(sets)))


def _pruned(joint: Joint, best: Candidate) -> Candidate:
    """The best of this model and those without its weakest columns, for as long as the fewest win."""
    projection = best.fit.projection
    index = best.fit.training.x
    gain = rescaled(centred(joint.gather(projection.columns), joint.present)[0], joint.present)[1]
    sizes = np.linalg.norm(projection.weights / gain, axis=0)
    counts = range(max(len(index), len(sizes) - PRUNED_AT_ONCE), len(sizes))
    fewer = [projection.columns[highest(sizes, count)] for count in counts]
    rivals = _refitted(joint, fewer, [index] * len(fewer)) if fewer else []
    winner = min([best, *rivals], key=lambda c: c.criterion)
    return _pruned(joint, winner) if rivals and winner is rivals[0] else winner
