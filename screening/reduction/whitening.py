"""Brings columns and responses to the form that MAVE's kernels take."""

from typing import NamedTuple

import numpy as np
from scipy import special

from screening.reduction.arrays import centred, grown, normal_scores, rescaled
from screening.sources.tiling import padded
from screening_kernels.local import Sample
from screening_kernels.products import matmul

# A row is isolated if it is this many times as far from the centre as any normal row would be.
ISOLATION = 1.5
MOST_ISOLATED = 0.02
LEAST_OUTCOMES = 20
# Normal scores at which a response is cut, and its distance from the median.
LEVEL_CUTS = np.linspace(-2, 2, 13)
SPREAD_CUTS = np.array([0.3, 0.6, 0.9, 1.3, 1.8])
MOST_CENTRAL_RESPONSES = 32


class Whitened(NamedTuple):
    sample: Sample  # without the isolated rows
    mean: np.ndarray  # (s,)
    mixing: np.ndarray  # (p, s): from the centred columns to the sample's
    rank: int
    distinct: np.ndarray  # (n,): the rows present, isolated or not, without their copies


def whitened(
    values: np.ndarray,
    y: np.ndarray,
    present: np.ndarray,
    resolution: float,
    central: bool,
    width: int = 0,
) -> Whitened:
    """Isolated rows would set the scale for all the others, so they are trimmed, unless that costs rank."""
    present = distinct = _without_copies(values, y, present)
    z, mean, mixing = _sphered(values, present, resolution)
    rank, rows = len(z), present.sum()
    spare = int(np.ceil(MOST_ISOLATED * rows))
    while spare and rank:
        distance = (z**2).sum(axis=0)
        far = np.argsort(-distance)[:spare]
        far = far[
            distance[far]
            > min(ISOLATION**2 * special.chdtri(rank, 0.01 / rows), _alone(rank, rows))
        ]
        if not len(far):
            break
        fewer = np.where(np.isin(np.arange(len(present)), far), 0, present)
        trimmed = _sphered(values, fewer, resolution)
        if len(trimmed[0]) < rank or not centred(y, fewer)[0].any():
            break
        (z, mean, mixing), present, spare = trimmed, fewer, spare - len(far)
    responses = _slices(y, present) if central else centred(y, present)[0]
    size = width or padded(max(len(values), 8), 8)
    z, mixing = (grown(a, (size, a.shape[1])) for a in (z, mixing))
    return Whitened(
        Sample(z, rescaled(responses, present, None)[0], present), mean, mixing, rank, distinct
    )


def _without_copies(values: np.ndarray, y: np.ndarray, present: np.ndarray) -> np.ndarray:
    """A row that is left out must not be predicted from its own copy. Discrete data repeats by chance."""
    rows = np.flatnonzero(present)
    outcomes = len(np.unique(y[0, rows]))
    if outcomes == len(rows):
        return present
    first = rows[np.unique(np.vstack([y, values])[:, rows], axis=1, return_index=True)[1]]
    continuous = outcomes > max(len(first) / 2, LEAST_OUTCOMES)
    return np.isin(np.arange(len(present)), first) * 1.0 if continuous else present


def _alone(rank: int, rows: float) -> float:
    """Among few rows no squared distance is large, since a row that sets a direction alone has `rows`."""
    return 0.95 * rows if rank < rows / 3 else np.inf


def _sphered(
    values: np.ndarray, present: np.ndarray, resolution: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    varying, mean = centred(values, present)
    standard, gain = rescaled(varying, present)
    turn, singular, _ = np.linalg.svd(
        np.transpose(np.linalg.qr(standard.T, "r")) / np.sqrt(present.sum()), False
    )
    rounding = 4 * resolution * (1 + np.abs(mean) * gain).max()
    kept = singular > np.clip(rounding, 1e-9, 1e-3)
    turn = (turn[:, kept] / singular[kept]).T
    return matmul(turn, standard), mean, turn * gain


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
