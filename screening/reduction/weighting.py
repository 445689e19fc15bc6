"""Decides how much each response counts in a joint fit, so that its unit does not."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from screening.reduction.fold import Fold
from screening.reduction.joint import Joint

# A response's weight is its held-out squared error to the power of minus this. One half would
# equalise the noise, but the first fit overstates the noise of the responses that are easiest.
POWER = 0.75
# Errors count down to this share of the largest, so that no response takes all the weight.
LEAST_ERROR = 0.01
# Weights within this factor of each other are not worth a second cross-validation.
LEAST_SPREAD = 1.5


class Tuned(Protocol):
    """The outcome of a cross-validation."""

    @property
    def squares(self) -> np.ndarray:
        """(q,): each response's held-out sum of squares."""


T = TypeVar("T", bound=Tuned)


class Scaling(NamedTuple):
    """What is done to the responses."""

    standardize: bool
    reweigh: bool

    @classmethod
    def of(cls, joint: Joint, wish: bool | None, tuned: bool) -> "Scaling":
        """A call that fixes every setting gets the published fit, unless that would hide a response."""
        if wish is not None:
            return cls(bool(wish), False)
        return cls(tuned or joint.has_slight_response(), tuned)

    def tuned(self, folds: list[Fold], tune: Callable[[list[Fold]], T]) -> tuple[T, np.ndarray]:
        """The better of `tune` as the responses are and with the predictable ones weighted up.

        Responses of equal weight blend in each component, which makes all the components dense.
        Unequal weights let them come one after another. The weights (q,) are returned too.
        """
        first = tune(folds)
        varying = first.squares > 0
        equal = np.ones(len(varying))
        if not self.reweigh or not varying.any():
            return first, equal
        floor = LEAST_ERROR * first.squares.max()
        weights = np.maximum(first.squares, floor) ** -POWER
        if weights[varying].max() < LEAST_SPREAD * weights[varying].min():
            return first, equal
        # The responses' total variance stays as it was, so that the two errors compare.
        weights /= np.sqrt(np.mean(weights[varying] ** 2))
        second = tune([fold.weighted(weights) for fold in folds])
        ratios = (second.squares / weights**2 + floor) / (first.squares + floor)
        return (second, weights) if np.log(ratios).sum() < 0 else (first, equal)
