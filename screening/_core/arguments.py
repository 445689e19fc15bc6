"""Checks of the arguments that are one number or one word."""

import math
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np

from screening._core.errors import InputError


def whole(value: object, name: str, least: int = 1, most: float = math.inf) -> int:
    """A whole number from `least` to `most`. A boolean is not one."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        span = f"from {least:,}" + (f" to {most:,}" if most < math.inf else " up")
        raise InputError(f"{name} is {value!r}; pass a whole number {span}")
    return int(value)


def real(
    value: object, name: str, low: float = -math.inf, high: float = math.inf, ends: str = "()"
) -> float:
    """A number in an interval, whose `ends` are written as in mathematics."""
    if getattr(value, "shape", None) == ():
        value = np.asarray(value).item()
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    closed = (low,) * (ends[0] == "[") + (high,) * (ends[1] == "]")
    if not (low < number < high or number in closed):
        within = f"number in {ends[0]}{low:g}, {high:g}{ends[1]}"
        wanted = "finite number" if math.isinf(low) and math.isinf(high) else within
        raise InputError(f"{name} is {value!r}; pass a {wanted}")
    return number


def one_of(value: object, name: str, choices: Collection[str]) -> str:
    """One of some words."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}; choose from {', '.join(map(repr, choices))}")
    return value


def seed_of(value: object) -> int:
    """A seed that NumPy and JAX both take."""
    return whole(value, "seed", 0, 2**64 - 1)
