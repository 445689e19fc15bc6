"""Brings columns and responses to the form that MAVE's kernels take."""

from typing import NamedTuple

import numpy as np
from scipy import special

from screening._reduction.arrays import normal_scores, rescaled
from screening._runtime.buffers import grown
from screening._runtime.compiling import padded
from screening_kernels.linalg.products import matmul
from screening_kernels.linalg.row_groups import centred
from screening_kernels.linalg.spectrum import singular_of_factor
from screening_kernels.reduction.local import Sample

# A row is isolated if it is this many times as far from the centre as any normal row would be.
ISOLATION = 1.5
MOST_ISOLATED = 0.02
LEAST_OUTCOMES = 20
# Bounds on that of a standardised value. Sphering magnifies any direction that it keeps, and text
# files often hold only ten digits.
UNCERTAINTY = 1e-9, 1e-3
# Normal scores at which a response is cut, and its distance from the median.
LEVEL_CUTS = np.linspace(-2, 2, 13)
SPREAD_CUTS = np.array([0.3, 0.6, 0.9, 1.3, 1.8])
MOST_CENTRAL_RESPONSES = 32


class Whitened(NamedTuple):
    """Arrays lead with a batch of problems of one shape."""

    sample: Sample  # without the isolated rows; its x is (p, n), with zeros beyond the rank
    mean: np.ndarray  # (s,)
    mixing: np.ndarray  # (p, s): from the centred columns to the sample's
    rank: np.ndarray
    distinct: np.ndarray  # (n,): the rows present, isolated or not, without their copies


def whitened(
    values: np.ndarray, y: np.ndarray, present: np.ndarray, resolution: float, central: bool = False
) -> Whitened:
    """Columns (B, s, n) and responses (B, q, n), on the rows (B, n) that are present."""
    distinct = present.copy()
    outcomes = np.sort(np.where(present > 0, y[:, 0], np.nan), axis=1)
    for i in np.flatnonzero((np.diff(outcomes, axis=1) == 0).any(axis=1)):
        distinct[i] = _without_copies(values[i], y[i], present[i])
    z, mean, mixing = _sphered(values, distinct, resolution)
    rank = mixing.any(axis=2).sum(axis=1)
    present = distinct.copy()
    limit = _isolation(np.maximum(rank, 1), distinct.sum(axis=1))
    for i in np.flatnonzero((z**2).sum(axis=1).max(axis=1) > limit):
        sphered = z[i], mean[i], mixing[i]
        present[i], (z[i], mean[i], mixing[i]) = _trimmed(
            values[i], y[i], present[i], sphered, limit[i], resolution
        )
    responses = np.stack(list(map(_slices, y, present))) if central else centred(y, present)[0]
    size = padded(max(values.shape[1], 8), 8)
    z, mixing = (grown(a, (len(a), size, a.shape[2])) for a in (z, mixing))
    sample = Sample(z, rescaled(responses, present, jointly=True)[0], present)
    return Whitened(sample, mean, mixing, rank, distinct)


def _without_copies(values: np.ndarray, y: np.ndarray, present: np.ndarray) -> np.ndarray:
    """A row that is left out must not be predicted from its own copy. Discrete data repeats by chance."""
    rows = np.flatnonzero(present)
    first = rows[np.unique(np.vstack([y, values])[:, rows], axis=1, return_index=True)[1]]
    continuous = len(np.unique(y[0, rows])) > max(len(first) / 2, LEAST_OUTCOMES)
    return np.isin(np.arange(len(present)), first) * 1.0 if continuous else present


def _isolation(rank: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The squared distance of an isolated row. None is far among few, where `rows` is the most."""
    alone = np.where(rank < rows / 3, 0.95 * rows, np.inf)
    return np.minimum(ISOLATION**2 * special.chdtri(rank, 0.01 / rows), alone)


def _trimmed(
    values: np.ndarray,
    y: np.ndarray,
    present: np.ndarray,
    sphered: tuple[np.ndarray, ...],
    limit: float,
    resolution: float,
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Isolated rows would set the scale for all the others, so they go, unless that costs rank."""
    rank = sphered[2].any(axis=1).sum()
    spare = int(np.ceil(MOST_ISOLATED * present.sum()))
    while True:
        distance = (sphered[0] ** 2).sum(axis=0)
        far = np.argsort(-distance)[:spare]
        if not len(far := far[distance[far] > limit]):
            return present, sphered
        fewer = np.where(np.isin(np.arange(len(present)), far), 0, present)
        trimmed = _sphered(values, fewer, resolution)
        if trimmed[2].any(axis=1).sum() < rank or not centred(y, fewer)[0].any():
            return present, sphered
        sphered = trimmed
        present = fewer
        spare = spare - len(far)


def _sphered(values: np.ndarray, present: np.ndarray, resolution: float) -> tuple[np.ndarray, ...]:
    varying, mean = centred(values, present)
    standard, gain = rescaled(varying, present)
    triangle = (
        np.matrix_transpose(np.linalg.qr(standard.mT, "r"))
        / np.sqrt(present.sum(axis=-1))[..., None, None]
    )
    # An offset magnifies the rounding of a stored value beside its column's deviation.
    rounding = 4 * resolution * (1 + np.abs(mean) * gain).max(axis=-1)
    found = singular_of_factor(triangle, absolute=np.clip(rounding, *UNCERTAINTY))
    turn = found.left / found.values[..., None]
    return matmul(turn, standard), mean, turn * gain[..., None, :]


def _slices(y: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Indicators whose means describe the responses' whole distribution (Wang and Xia 2008)."""
    scores = normal_scores(y, present)
    cuts = [scores[:, None] < LEVEL_CUTS[:, None], np.abs(scores[:, None]) < SPREAD_CUTS[:, None]]
    first, second = np.triu_indices(len(y), 1)
    agreeing = (scores[first] < 0) == (scores[second] < 0)
    varying = centred(
        np.vstack([*(c.reshape(-1, y.shape[1]) for c in cuts), agreeing]) * 1.0, present
    )[0]
    if len(varying) <= MOST_CENTRAL_RESPONSES:
        return varying
    _, singular, components = np.linalg.svd(varying, full_matrices=False)
    return (singular[:, None] * components)[:MOST_CENTRAL_RESPONSES]
