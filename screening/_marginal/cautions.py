"""Warns where a test's p-values, though rightly computed, would select columns by chance."""

import warnings

import numpy as np
from scipy import special

from screening._data.problems import Problems
from screening._marginal.hits import Screen
from screening_kernels.linalg.products import dots
from screening_kernels.linalg.row_groups import centred
from screening_kernels.marginal.selection import Rule
from screening_kernels.penalised.families import Family

LEAST_DISPERSION = 1.5
LEAST_SKEW = 2.0
# How many of the weakest hits are looked at, and by what factor a p-value may be too small.
JUDGED_HITS = 32
MOST_ERROR = 100


def dispersion(squares: np.ndarray, df: np.ndarray) -> np.ndarray:
    """How many times its family's variance a response has, or 1 unless that is clearly more."""
    ratio = squares / np.maximum(df, 1)
    return np.where(
        (ratio > LEAST_DISPERSION) & (special.chdtrc(np.maximum(df, 1), squares) < 1e-3), ratio, 1
    )


def caution(hits: Screen, problems: Problems, family: Family, rule: Rule) -> None:
    """For a selection by `p` or `fdr`."""
    if not hits.indices.size:
        return
    advice = family.overdispersion_advice
    if advice and (worst := np.max(dispersion(np.square(hits._scale), hits.df))) > 1:
        _warn(
            f"the counts vary {worst:.1f} times as much as family {family.name!r} allows, "
            f"so its p-values are too small; {advice}"
        )
    elif hits.method == "pearson" and _tail_error(hits, problems, rule) > np.log(MOST_ERROR):
        _warn(
            "y and some selected columns are both very skewed, as rare cases and rare variants are, so "
            "their p-values are far too small; drop such columns, or use permutation_threshold"
        )


def _tail_error(hits: Screen, problems: Problems, rule: Rule) -> float:
    """The log of Cramér's correction at the threshold, for the hits that are not far beyond it."""
    replicates, responses, _ = problems.y.shape
    indices = hits.indices.reshape(replicates, responses, -1)
    scores = hits._exact.reshape(indices.shape)
    used = problems.used * 1.0
    skews = _skew(np.nan_to_num(problems.y)[:, :, None], used)[..., 0]
    worst = 0.0
    for r, q in np.argwhere((np.abs(skews) > LEAST_SKEW) & (indices[..., 0] >= 0)):
        listed = np.flatnonzero(indices[r, q] >= 0)
        weakest = listed[-JUDGED_HITS:]
        rows = used[r, q].sum()
        level = min(rule.p or 1, rule.fdr * len(listed) / problems.columns if rule.fdr else 1)
        limit = -special.ndtri(level / 2)
        columns = problems.design._padded_columns(np.array(r), indices[r, q, weakest])
        z = scores[r, q, weakest] * np.sqrt(rows)
        third = np.sign(z) * _skew(columns, used[r, q]) * skews[r, q] / np.sqrt(rows)
        # A sum that is skewed by s may reach z + s z² / 6 where a normal one reaches z.
        doubtful = np.abs(z) < limit + third * limit**2 / 3
        worst = max(worst, (third * limit**3 / 6).max(where=doubtful, initial=0))
    return worst


def _skew(values: np.ndarray, used: np.ndarray) -> np.ndarray:
    """The skewness of vectors (…, k, n) on the rows `used` (…, n)."""
    varying = centred(values, used)[0]
    varying /= np.maximum(np.abs(varying).max(axis=-1, keepdims=True), np.finfo(float).tiny)
    squares = np.maximum(dots(varying, varying), 1)
    return dots(varying**2, varying) / squares**1.5 * np.sqrt(used.sum(axis=-1))[..., None]


def _warn(message: str) -> None:
    warnings.warn(message, UserWarning, stacklevel=4)
