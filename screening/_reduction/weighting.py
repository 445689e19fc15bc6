"""Decides how much each response counts in a joint fit, so that its unit does not."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from screening._reduction.joint import SLIGHT, Joint
from screening_kernels.reduction.transforms import rescaled

# A response's weight is its held-out squared error to the power of minus this. One half would
# equalise the noise, but the first fit overstates the noise of the responses that are easiest.
POWER = 0.75
# Errors count down to this share of the largest, so that no response takes all the weight.
LEAST_ERROR = 0.01
# Weights are worth a cross-validation if the largest is between these multiples of the least.
LEAST_SPREAD = 1.5
MOST_SPREAD = 100
# The given units are the published choice, so they win ties. The sum of q responses' log errors must
# fall by this many times √q for equal weights to be preferred.
TIE = 0.1
# Weights change no prediction if the components span the columns in use, so rounding must not choose.
ROUNDING = 1e-6


class Tuned(Protocol):
    """The outcome of a cross-validation."""

    @property
    def squares(self) -> np.ndarray:
        """(q,): each response's held-out sum of squares."""


class Weighable(Protocol):
    """Some rows of the data, such as a fold."""

    def weighted(self, weights: np.ndarray) -> Self:
        """With each response times its weight."""


T = TypeVar("T", bound=Tuned)
F = TypeVar("F", bound=Weighable)


class Weighting(NamedTuple):
    """What is done to the responses."""

    standardize: bool
    reweigh: bool
    deviations: np.ndarray  # (q,): as the responses were given

    @classmethod
    def of(cls, joint: Joint, wish: bool | None, tuned: bool) -> "Weighting":
        """The responses keep their units, as published, unless that would hide one."""
        gains = rescaled(joint.centred_y, joint.present)[1]
        deviations = 1 / np.where(gains > 0, gains, np.inf)
        if wish is not None:
            return cls(bool(wish), False, deviations)
        hidden = bool(deviations[gains > 0].min() < SLIGHT * deviations.max())
        return cls(hidden, hidden and tuned, deviations)

    def tuned(self, folds: list[F], tune: Callable[[list[F]], T]) -> tuple[T, np.ndarray]:
        """The outcome of `tune` under the weights (q,) that predict best, and those weights.

        Standardised responses blend in each component, which makes all the components dense. So the
        given units are tried too, and failing those, more weight on the responses that are predicted
        best. Every response counts alike in the comparison.
        """
        varying = self.deviations > 0
        first = tune(folds)
        floor = LEAST_ERROR * first.squares.max()
        if self.reweigh and floor:
            for sizes, margin in (
                (self.deviations, TIE * np.sqrt(varying.sum())),
                (np.maximum(first.squares, floor) ** -POWER, -ROUNDING),
            ):
                weights = _as_weights(sizes, varying)
                if not LEAST_SPREAD < weights.max() / weights.min() < MOST_SPREAD:
                    continue
                other = tune([fold.weighted(weights) for fold in folds])
                ratios = (other.squares / weights**2 + floor) / (first.squares + floor)
                if np.log(ratios).sum() < margin:
                    return other, weights
        return first, np.ones(len(varying))


def _as_weights(sizes: np.ndarray, varying: np.ndarray) -> np.ndarray:
    """The responses' total variance stays as it was, so that the errors compare."""
    weights = np.where(varying, sizes / sizes[varying].max(), 1)
    return weights / np.sqrt(np.mean(weights[varying] ** 2))
