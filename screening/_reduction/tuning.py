"""Chooses a penalty and a number of directions, without fitting far more than is needed."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from screening._reduction.decomposed_fold import Fold

T = TypeVar("T")
# A gain in loss within rounding is none.
ROUNDING = 1e-12
# Shares of the loss. An edge that gains less than the first on its neighbours has levelled off.
# Settings beyond it must gain the second, since more candidates give chance more room.
EDGE_GAIN = 0.003
LEAST_GAIN = 0.02
# New settings in one attempt. Lanes wait for the slowest, and extreme settings are far slower.
STRIDE = 2


class Trial(NamedTuple, Generic[T]):
    """The outcome of trying L settings side by side."""

    losses: np.ndarray  # (L,), not negative
    best: T  # what the caller needs of the setting of least loss


class Ladder(NamedTuple):
    """Settings in order along the last axis, to the limits of their range, and the usual ones."""

    settings: np.ndarray
    usual: slice

    @classmethod
    def fixed(cls, *values: float) -> "Ladder":
        """The one setting that the user gave."""
        return cls(np.array(values, float).squeeze()[..., None], slice(0, 1))

    def search(self, attempt: Callable[[np.ndarray], Trial[T]]) -> Trial[T]:
        """Try the usual settings, and more beyond an edge for as long as that edge is the best.

        Every attempt gets as many settings, so all share one compiled program.
        """
        tried = np.arange(self.usual.start, self.usual.stop)
        lanes = len(tried)
        best = attempt(self.settings[..., tried])
        while side := _best_edge(best.losses):
            edge = tried[-1] if side > 0 else tried[0]
            end = np.clip(edge + side * min(STRIDE, lanes - 1), 0, self.settings.shape[-1] - 1)
            if end == edge:
                break
            # Lanes to spare repeat the edge.
            tried = np.sort(np.clip(end - side * np.arange(lanes), *sorted((edge, end))))
            trial = attempt(self.settings[..., tried])
            if not _gains(trial.losses.min(), best.losses.min(), LEAST_GAIN):
                break
            best = trial
        return best


def _best_edge(losses: np.ndarray) -> int:
    """−1 if the first loss is below all the others, 1 if the last is, and otherwise 0."""
    if len(losses) == 1:
        return 0
    first = _gains(losses[0], losses[1:].min(), EDGE_GAIN)
    last = _gains(losses[-1], losses[:-1].min(), EDGE_GAIN)
    return last - first


def _gains(loss: float, rival: float, share: float) -> bool:
    return bool(loss < (1 - share) * rival - ROUNDING)


def best_count(
    losses: Iterable[np.ndarray], count: int | None, most: int, patience: int = 2
) -> tuple[int, np.ndarray]:
    """The number of directions that has the least loss, and its table of losses.

    `losses` has a table (L, q), to be summed over q, for 1, 2, … directions, made on request.
    With a `count`, only its table is judged.
    """
    chosen = 0
    best = np.array([[np.inf]])
    for k, table in enumerate(islice(losses, count or most), 1):
        better = table.sum(axis=1).min() < best.sum(axis=1).min() - ROUNDING
        if k == count or (not count and (k == 1 or better)):
            chosen = k
            best = table
        if not count and k >= chosen + patience:
            break
    return chosen, best


class LinearChoice(NamedTuple):
    """The setting and the number of components that cross-validation chose."""

    settings: np.ndarray  # the setting in every lane, which costs less than compiling for one lane
    components: int
    squares: np.ndarray  # (q,): held out


def held_out_errors(
    folds: list[Fold], directions: Iterable[list[np.ndarray]]
) -> Iterator[np.ndarray]:
    """The sums of squares (L, q) of least squares on each fold's directions (L, k, p), for k from 1."""
    for alphas in directions:
        yield np.sum([f.linear_errors(a) for f, a in zip(folds, alphas, strict=True)], axis=0)


def linear_trial(
    settings: np.ndarray,
    errors: Iterable[np.ndarray],
    choose: Callable[[Iterable[np.ndarray]], tuple[int, np.ndarray]],
) -> Trial[LinearChoice]:
    """The best of the held-out sums of squares (L, q) with k components, for k from 1."""
    count, squares = choose(errors)
    losses = squares.sum(axis=1)
    lane = losses.argmin()
    return Trial(losses, LinearChoice(settings[..., [lane] * len(losses)], count, squares[lane]))
