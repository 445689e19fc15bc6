"""The factors of an experiment, in natural units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from screening._core.errors import InputError
from screening._core.tables import label, numbers
from screening._core.types import Numbers

# One number for all the factors, or one for each: in their order, or by name.
ByFactor: TypeAlias = Numbers | Mapping[str, float]
# (low, high), with None for no limit.
Limits: TypeAlias = Sequence[float | None]
Bounds: TypeAlias = Numbers | Limits | Sequence[Limits] | Mapping[str, Limits]
# A dict from each factor's name to its value, or an array if the factors have no names.
Point: TypeAlias = Any

# Without a step, the two levels of a factor are this share of its range either side of the centre.
STEP_SHARE = 0.1


@dataclass(frozen=True)
class Factors:
    names: tuple[str, ...] | None
    step: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(
        cls, start: Point, step: ByFactor | None, bounds: Bounds | None
    ) -> tuple[Self, np.ndarray]:
        """The checked factors, and the starting point."""
        names = tuple(start.keys()) if hasattr(start, "keys") else None
        if names and (len(set(names)) < len(names) or not all(isinstance(n, str) for n in names)):
            raise InputError("the factors' names must be distinct strings; or pass start as a list")
        centre = numbers([start[n] for n in names] if names else start, "start").values.astype(
            float
        )
        if centre.ndim != 1 or not centre.size or not np.isfinite(centre).all():
            raise InputError(
                'start must give each factor a finite value, as in {"heat": 150, "time": 30}; '
                "ranges go in bounds="
            )
        limits = _for_each(bounds, "bounds", names, (len(centre), 2))
        low, high = np.where(np.isnan(limits), [-np.inf, np.inf], limits).T
        steps = _for_each(step, "step", names, centre.shape)
        steps = np.where(np.isnan(steps), STEP_SHARE * (high - low), steps)
        with np.errstate(invalid="ignore"):
            too_long = 2 * steps > (high - low) * (1 + 1e-12)
            still = ~(centre + steps > centre)
            outside = (centre < low) | (centre > high)
        faults = {
            "bounds that are not (low, high) in that order; put the lower first": ~(low < high),
            "a start outside its bounds; move the start, or widen them": outside,
            "no step; pass step=, from the centre to each level, or two bounds": np.isinf(steps),
            "a step that is not positive, or too small to move it; raise it": still,
            "a step of over half its range; shorten it, to keep both levels in bounds": too_long,
        }
        for fault, found in faults.items():
            if found.any():
                raise InputError(f"factor {label(names, int(found.argmax()))} has {fault}")
        return cls(names, steps, low, high), centre

    @property
    def bounds(self) -> np.ndarray:
        return np.column_stack([self.low, self.high])

    def around(self, centre: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """Two-level runs. Near a bound, both levels move inwards."""
        middle = np.clip(centre, self.low + self.step, self.high - self.step)
        return np.clip(middle + signs * self.step, self.low, self.high)

    def free(self, centre: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """The slope, without what pushes a factor against the bound at which it stands."""
        return np.where(centre == np.where(slope > 0, self.high, self.low), 0, slope)

    def along(self, centre: np.ndarray, direction: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Runs on a line in coded units, which bends to follow the bounds that it meets."""
        return np.clip(centre + distances[:, None] * direction * self.step, self.low, self.high)

    def labelled(self, point: np.ndarray) -> Point:
        return (
            point.copy()
            if self.names is None
            else dict(zip(self.names, point.tolist(), strict=True))
        )


def _for_each(
    given: object, name: str, names: tuple[str, ...] | None, shape: tuple[int, ...]
) -> np.ndarray:
    """One setting for all the factors, or one for each; NaN where none is given."""
    if hasattr(given, "items"):  # a dict or a series
        named = dict(given.items())
        if unknown := [key for key in named if key not in (names or ())]:
            raise InputError(
                f"{name} names {unknown[0]!r}, which is not a factor; use the names of start"
            )
        given = [named.get(key, np.full(shape[1:], None).tolist()) for key in names or ()] or None
    try:
        values = np.array(given, float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if given is not None and values.shape not in (shape, shape[1:]):
        one = "a pair (low, high)" if shape[1:] else "a number"
        raise InputError(f"{name} must be {one}, or one for each of the {shape[0]} factors")
    return np.broadcast_to(values, shape)
