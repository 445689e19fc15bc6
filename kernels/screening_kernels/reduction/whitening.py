"""Brings one problem's columns and responses to the form that MAVE's passes take.

Every function takes NumPy or JAX arrays.
"""

from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np
from jax import lax
from scipy import special

from screening_kernels.linalg.decompositions import thin_qr, thin_svd
from screening_kernels.linalg.products import AnyArray, matmul
from screening_kernels.linalg.row_groups import centred
from screening_kernels.linalg.spectrum import singular_of_factor
from screening_kernels.reduction.local import Sample
from screening_kernels.reduction.transforms import normal_scores, rescaled

# A row is isolated if it is this many times as far from the centre as any normal row would be.
ISOLATION = 1.5
MOST_ISOLATED = 0.02
# JAX has no quantile of χ², but the one needed is nearly linear in the log of the rows between these.
LOG_ROWS = np.linspace(0, 24, 7)
LEAST_OUTCOMES = 20
# Bounds on that of a standardised value. Sphering magnifies any direction that it keeps, and text
# files often hold only ten digits.
UNCERTAINTY = 1e-9, 1e-3
# Normal scores at which a response is cut, and its distance from the median.
LEVEL_CUTS = np.linspace(-2, 2, 13)
SPREAD_CUTS = np.array([0.3, 0.6, 0.9, 1.3, 1.8])
MOST_CENTRAL_RESPONSES = 32


class Whitened(NamedTuple):
    sample: Sample  # without the isolated rows; its x is (s, n), with zeros beyond the rank
    mean: AnyArray  # (s,)
    mixing: AnyArray  # (s, s): from the centred columns to the sample's
    rank: AnyArray
    distinct: AnyArray  # (n,): the rows present, isolated or not, without their copies


def whitened(
    values: AnyArray, y: AnyArray, present: AnyArray, resolution: float, central: bool = False
) -> Whitened:
    """Columns (s, n), which were stored at this `resolution`, and responses (q, n)."""
    distinct = _without_copies(values, y, present)
    first = _sphered(values, distinct, resolution)
    z, mean, mixing, present = _trimmed(values, y, first, resolution)
    responses = _slices(y, present) if central else centred(y, present)[0]
    sample = Sample(z, rescaled(responses, present, jointly=True)[0], present)
    return Whitened(sample, mean, mixing, first.rank, distinct)


def widened(white: Whitened, size: int) -> Whitened:
    """What `whitened` gives if columns of zeros follow the others, to make `size` in all."""
    xp = white.mean.__array_namespace__()
    more = 0, size - len(white.mean)
    sample = white.sample._replace(x=xp.pad(white.sample.x, (more, (0, 0))))
    return white._replace(
        sample=sample, mean=xp.pad(white.mean, more), mixing=xp.pad(white.mixing, more)
    )


def _without_copies(values: AnyArray, y: AnyArray, present: AnyArray) -> AnyArray:
    """A row that is left out must not be predicted from its own copy. Discrete data repeats by chance."""
    xp = values.__array_namespace__()
    if xp is np and np.diff(np.sort(y[0, present > 0])).all():
        return present
    table = xp.vstack([y, values])
    outcome = xp.where(present > 0, y[0], np.inf)
    order = xp.lexsort((_hashes(table), outcome))
    later, earlier = order[1:], order[:-1]
    tied = (outcome[later] == outcome[earlier]) & (present[later] > 0)
    copied = tied & (table[:, later] == table[:, earlier]).all(axis=0)
    rows = present.sum()
    continuous = rows - tied.sum() > xp.maximum((rows - copied.sum()) / 2, LEAST_OUTCOMES)
    is_copy = xp.bincount(
        later, copied * 1.0, **{"minlength" if xp is np else "length": len(order)}
    )
    return xp.where(continuous & (is_copy > 0), 0, present)


def _hashes(table: AnyArray) -> AnyArray:
    """An integer for each row of the data, by which a sort brings copies together."""
    xp = table.__array_namespace__()
    kind = np.dtype(f"u{table.dtype.itemsize}")
    bits = xp.where(table == 0, 0, table).view(kind)
    odd = np.random.default_rng(0).integers(np.iinfo(kind).max, size=len(table), dtype=kind) | 1
    return ((bits ^ (bits >> 4 * kind.itemsize)) * odd[:, None]).sum(axis=0, dtype=kind)


class _Sphered(NamedTuple):
    z: AnyArray
    mean: AnyArray
    mixing: AnyArray
    present: AnyArray

    @property
    def rank(self) -> AnyArray:
        return self.mixing.any(axis=1).sum()

    @property
    def distances(self) -> AnyArray:
        """(n,): squared, from the centre."""
        return (self.z**2).sum(axis=0)


def _sphered(values: AnyArray, present: AnyArray, resolution: float) -> _Sphered:
    xp = values.__array_namespace__()
    varying, mean = centred(values, present)
    standard, gain = rescaled(varying, present)
    triangle: AnyArray = np.linalg.qr(standard.T, "r") if xp is np else thin_qr(standard.T)[1]
    # An offset magnifies the rounding of a stored value beside its column's deviation.
    rounding = 4 * resolution * (1 + xp.abs(mean) * gain).max()
    found = singular_of_factor(
        triangle.T / xp.sqrt(present.sum()), absolute=xp.clip(rounding, *UNCERTAINTY)
    )
    turn = found.left / found.values[:, None]
    if len(turn) < len(values):
        turn = xp.pad(turn, ((0, len(values) - len(turn)), (0, 0)))
    return _Sphered(matmul(turn, standard), mean, turn * gain, present)


class _Trimming(NamedTuple):
    sphered: _Sphered
    spare: AnyArray  # how many more rows may go


def _trimmed(values: AnyArray, y: AnyArray, first: _Sphered, resolution: float) -> _Sphered:
    """Isolated rows would set the scale for all the others, so they go, unless that costs rank."""
    xp = values.__array_namespace__()
    limit = _isolation(first.rank, first.present.sum(), len(values))

    def unfinished(state: _Trimming) -> AnyArray:
        return (state.spare > 0) & (state.sphered.distances.max() > limit)

    def step(state: _Trimming) -> _Trimming:
        distances = state.sphered.distances
        far = (distances > limit) & (xp.argsort(xp.argsort(-distances)) < state.spare)
        fewer = _sphered(values, xp.where(far, 0, state.sphered.present), resolution)
        sound = (fewer.rank >= first.rank) & centred(y, fewer.present)[0].any()
        kept = jax.tree.map(lambda new, old: xp.where(sound, new, old), fewer, state.sphered)
        return _Trimming(kept, (state.spare - far.sum()) * sound)

    state = _Trimming(first, xp.ceil(MOST_ISOLATED * first.present.sum()))
    if xp is not np:
        return lax.while_loop(unfinished, step, state).sphered
    while unfinished(state):
        state = step(state)
    return state.sphered


def _isolation(rank: AnyArray, rows: AnyArray, columns: int) -> AnyArray:
    """The squared distance of an isolated row. None is far among few, where `rows` is the most."""
    xp = rows.__array_namespace__()
    farthest = xp.interp(xp.log(rows), LOG_ROWS, xp.asarray(_farthest_normal(columns))[rank])
    return xp.minimum(ISOLATION**2 * farthest, xp.where(rank < rows / 3, 0.95 * rows, np.inf))


@lru_cache(16)
def _farthest_normal(columns: int) -> np.ndarray:
    """For each rank and each of `LOG_ROWS`, the χ² that normal rows exceed one time in a hundred."""
    return special.chdtri(np.arange(columns + 1).clip(1)[:, None], 0.01 * np.exp(-LOG_ROWS))


def _slices(y: AnyArray, present: AnyArray) -> AnyArray:
    """Indicators whose means describe the responses' whole distribution (Wang and Xia 2008)."""
    xp = y.__array_namespace__()
    scores = normal_scores(y, present)
    cuts = [scores[:, None] < LEVEL_CUTS[:, None], xp.abs(scores[:, None]) < SPREAD_CUTS[:, None]]
    first, second = np.triu_indices(len(y), 1)
    agreeing = (scores[first] < 0) == (scores[second] < 0)
    indicators = xp.vstack([*(c.reshape(-1, y.shape[1]) for c in cuts), agreeing])
    varying = centred(indicators.astype(y.dtype), present)[0]
    if len(varying) <= MOST_CENTRAL_RESPONSES:
        return varying
    _, singular, components = np.linalg.svd(varying, False) if xp is np else thin_svd(varying)
    return (singular[:, None] * components)[:MOST_CENTRAL_RESPONSES]
