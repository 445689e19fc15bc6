"""The tails of a sum of independent terms, by the saddlepoint approximation, in NumPy or JAX.

A normal tail is right near the centre and can be wrong by orders of magnitude far from it. The
saddlepoint uses the sum's whole cumulant generating function K, and keeps a small relative error.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax.scipy.special
import numpy as np
import scipy.special
from jax import lax

from screening_kernels.linalg.products import AnyArray, dots

# K(t), K′(t) and K″(t).
Cumulant = tuple[AnyArray, AnyArray, AnyArray]

# Within this many standard deviations the normal tail is kept. The formula is 0 / 0 at the centre.
CENTRE = 2.0
MOST_STEPS = 40
# The search ends once K′ is this many standard deviations from the statistic.
SETTLED = 3e-5
# An empirical K is tabulated at sinh(STEP × i), for i from -NODES to NODES.
STEP = 0.1
NODES = 90
# A long vector is summarised by two values for each of this many bins.
BINS = 32


class RootSearch(NamedTuple):
    """The search for each tail's saddlepoint, which lies between `low` and `high`."""

    t: AnyArray
    low: AnyArray
    high: AnyArray
    cumulant: Cumulant  # at t
    steps: AnyArray


def two_tails(
    cumulant: Callable[[AnyArray], Cumulant], statistic: AnyArray, limit: AnyArray
) -> AnyArray:
    """-log10 of P(|S| ≥ |statistic|), for sums S (…) of mean 0, by the r* formula.

    The two tails are found apart and added, since a skewed sum has one far heavier than the other.

    Args:
        cumulant: gives K and its derivatives for each sum, at arguments (2, …) or (1, …).
        statistic: (…), the observed sums.
        limit: (…), the largest |t| at which `cumulant` may be asked.

    Returns:
        (…), which is finite.
    """
    xp = statistic.__array_namespace__()
    special = scipy.special if xp is np else jax.scipy.special
    variance = cumulant(xp.zeros_like(statistic)[None])[2][0]
    spread = xp.sqrt(xp.where(variance > 0, variance, 1))
    z = xp.where(variance > 0, xp.abs(statistic) / spread, 0)
    size = xp.maximum(z, CENTRE) * spread
    sign = xp.asarray([1, -1], size.dtype).reshape(2, *[1] * size.ndim)

    def one_sided(t: AnyArray) -> Cumulant:
        value, slope, curvature = cumulant(sign * t)
        return value, sign * slope, curvature

    start = xp.broadcast_to(xp.minimum(size / spread**2, limit), (2, *size.shape))
    t, _, _, (value, slope, curvature), _ = _saddlepoint(one_sided, size, start, limit, z > CENTRE)
    exponent = xp.maximum(t * size - value, 1e-6)
    root = xp.sqrt(2 * exponent)
    found = (slope - size) ** 2 < curvature / 100
    ratio = xp.where(found, t * xp.sqrt(xp.abs(curvature)) / root, 1)
    tail = special.log_ndtr(-root - xp.log(ratio) / root)
    # At the edge of the sum's range the formula fails, and Chernoff's bound is exact.
    tail = xp.where(found, xp.minimum(tail, -exponent), -exponent)
    normal = special.log_ndtr(-z) + math.log(2)
    both = xp.where(z > CENTRE, xp.logaddexp(tail[0], tail[1]), normal)
    return xp.maximum(-both / math.log(10), 0)


def _saddlepoint(
    cumulant: Callable[[AnyArray], Cumulant],
    size: AnyArray,
    start: AnyArray,
    limit: AnyArray,
    wanted: AnyArray,
) -> RootSearch:
    """Solve K′(t) = size by Newton's method on log scales, where even a skewed K′ is nearly straight."""
    xp = size.__array_namespace__()
    tiny = float(np.finfo(size.dtype).tiny) ** 0.5

    def unsettled(state: RootSearch) -> AnyArray:
        _, slope, curvature = state.cumulant
        is_open = (state.low < limit) & (state.high > state.low * (1 + 1e-6))
        return wanted & is_open & ~((slope - size) ** 2 <= SETTLED**2 * curvature)

    def at(t: AnyArray, low: AnyArray, high: AnyArray, steps: AnyArray) -> RootSearch:
        values = cumulant(t)
        short = values[1] < size
        return RootSearch(t, xp.where(short, t, low), xp.where(short, high, t), values, steps + 1)

    def step(state: RootSearch) -> RootSearch:
        t, low, high, (_, slope, curvature), steps = state
        slope = xp.clip(slope, tiny, 1 / tiny)
        move = xp.log(size / slope) * slope / xp.maximum(t * curvature, tiny * slope)
        newton = xp.minimum(t * xp.exp(xp.clip(move, -3, 3)), limit)
        middle = xp.sqrt(xp.maximum(low, high / 400) * xp.minimum(high, limit))
        chosen = xp.where((low < newton) & (newton < high), newton, middle)
        return at(xp.where(unsettled(state), chosen, t), low, high, steps)

    def goes_on(state: RootSearch) -> AnyArray:
        return (state.steps < MOST_STEPS) & unsettled(state).any()

    state = at(start, 0 * start, 0 * start + 2 * limit, xp.asarray(0))
    if xp is not np:
        return lax.while_loop(goes_on, step, state)
    while goes_on(state):
        state = step(state)
    return state


class Empirical(NamedTuple):
    """The law of one draw from some values of mean 0, as a table of its K, as in SPACox."""

    unit: AnyArray  # (…): the largest of the values in size, in which the table measures them
    table: AnyArray  # (4, …, nodes): K and its first three derivatives

    @classmethod
    def of(cls, values: AnyArray, counts: AnyArray) -> Self:
        """From values (…, n), each of which occurs `counts` (…, n) times. They are centred first."""
        xp = values.__array_namespace__()
        values, counts = summarised(values, counts)
        shares = counts / xp.maximum(counts.sum(axis=-1, keepdims=True), 1e-30)
        values = xp.where(shares > 0, values - dots(values, shares)[..., None], 0)
        unit = xp.maximum(xp.abs(values).max(axis=-1), 1e-30)
        values = (values / unit[..., None])[..., None, :]
        exponents = _nodes(xp.arange(-NODES, NODES + 1), values.dtype)[:, None] * values
        peak = exponents.max(axis=-1)
        tilted = xp.exp(xp.maximum(exponents - peak[..., None], -80)) * shares[..., None, :]
        total = xp.maximum(tilted.sum(axis=-1), 1e-30)
        mean = dots(tilted, values) / total
        deviations = values - mean[..., None]
        squares = tilted * deviations**2
        moments = squares.sum(axis=-1) / total, dots(squares, deviations) / total
        return cls(unit, xp.stack([peak + xp.log(total), mean, *moments]))

    def two_tails(self, coefficients: AnyArray, statistic: AnyArray) -> AnyArray:
        """-log10 p of sums of independent draws, which have coefficients (…, w, n), as (…, w)."""
        xp = coefficients.__array_namespace__()
        coefficients, counts = summarised(coefficients, xp.ones_like(coefficients[..., :1, :]))
        largest = xp.maximum(xp.abs(coefficients).max(axis=-1), 1e-30)
        coefficients = coefficients / largest[..., None]
        first = counts * coefficients
        second = first * coefficients
        table = self.table.reshape(4, -1)
        origin = xp.arange(NODES, table.shape[1], 2 * NODES + 1).reshape(*self.unit.shape, 1, 1)

        def cumulant(t: AnyArray) -> Cumulant:
            arguments = t[..., None] * coefficients
            node = xp.rint(xp.arcsinh(arguments) / STEP).astype(int)
            away = arguments - _nodes(node, arguments.dtype)
            value, slope, curvature, third = table[:, origin + node]
            return (
                dots(counts, value + away * (slope + away * (curvature + away * third / 3) / 2)),
                dots(first, slope + away * (curvature + away * third / 2)),
                dots(second, xp.abs(curvature + away * third)),
            )

        limit = xp.full_like(largest, math.sinh(STEP * NODES))
        return two_tails(cumulant, statistic / largest / self.unit[..., None], limit)


def _nodes(numbers: AnyArray, dtype: np.dtype) -> AnyArray:
    places = np.sinh(STEP * np.arange(-NODES, NODES + 1)).astype(dtype)
    return numbers.__array_namespace__().asarray(places)[numbers + NODES]


def summarised(values: AnyArray, counts: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Values (…, n) with their counts, as at most 2 × `BINS` values with theirs.

    Each bin becomes the two values that keep its first three moments, which is Gauss's quadrature.
    A bin that has only two distinct values, as the outermost often do, keeps them exactly.
    """
    xp = values.__array_namespace__()
    *lead, length = values.shape
    if length <= 2 * BINS:
        return values, counts
    unit = xp.maximum(xp.abs(values).max(axis=-1, keepdims=True), 1e-30)
    values = values / unit
    # Bins narrow towards 0, where a heavy-tailed vector has most of its values.
    place = (xp.copysign(xp.sqrt(xp.abs(values)), values) + 1) * (0.4999 * BINS)
    count = math.prod(lead)
    bins = (place.astype(int) + BINS * xp.arange(count).reshape(*lead, 1)).ravel()
    size = {"minlength" if xp is np else "length": BINS * count}
    sums = []
    powers = xp.broadcast_to(counts, values.shape)
    for degree in range(4):
        powers = powers * values if degree else powers
        sums.append(xp.bincount(bins, powers.ravel(), **size).reshape(*lead, BINS))
    mean, square, cube = (total / xp.where(sums[0] > 0, sums[0], 1) for total in sums[1:])
    variance = square - mean**2
    varies = variance > float(np.finfo(values.dtype).eps) ** 0.6 * square
    spread = xp.sqrt(xp.where(varies, variance, 1))
    skew = xp.where(varies, (cube - 3 * mean * variance - mean**3) / spread**3, 0)
    width = xp.sqrt(skew**2 + 4)
    found = [mean + varies * spread * (skew + side * width) / 2 for side in (-1, 1)]
    shares = [sums[0] * (1 - side * skew / width) / 2 for side in (-1, 1)]
    return xp.concatenate(found, axis=-1) * unit, xp.concatenate(shares, axis=-1)
