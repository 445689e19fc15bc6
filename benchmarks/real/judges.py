"""Whether our answer is no worse than a peer's. Each judge takes the data, ours and theirs."""

import math

import numpy as np
from scipy import sparse, special
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

from benchmarks.harness import Verdict
from benchmarks.real.datasets import Data
from benchmarks.screens import correlations

# Losses that are found on different grids of penalties may differ by this share.
GRID_SLACK = 0.02
# scikit-learn sums float32 data in float32.
SCORE_SLACK = 1e-4


def _strengths(data: Data, columns: np.ndarray) -> np.ndarray:
    return np.sort(np.abs(correlations(data.columns(columns), data.y[:, None])[0]))


def same_scores(data: Data, ours: np.ndarray, theirs: np.ndarray) -> Verdict:
    error = np.abs(ours - theirs).max()
    return Verdict(f"scores differ by {error:.0e}", error < SCORE_SLACK)


def same_columns(data: Data, ours: np.ndarray, theirs: np.ndarray) -> Verdict:
    """Columns that tie may stand in for one another."""
    shared = len(np.intersect1d(ours, theirs))
    as_strong = (_strengths(data, ours) >= _strengths(data, theirs) - 1e-6).all()
    return Verdict(f"{shared} of {len(theirs)} columns shared", bool(as_strong))


def same_level(data: Data, threshold: float, maxima: np.ndarray) -> Verdict:
    """Both sides draw 1,000 permutations, so the share has a standard error of 0.01 about 0.05."""
    above, reaching = (np.mean(maxima > threshold + slack) for slack in (0, -SCORE_SLACK))
    return Verdict(f"{above:.1%} of its maxima pass", bool(above < 0.085 and reaching > 0.015))


def least_loss(name: str, data: Data, ours: float, theirs: np.ndarray) -> Verdict:
    other = np.asarray(theirs).item()
    return Verdict(f"{name} {ours:.4g} against {other:.4g}", ours <= other * (1 + GRID_SLACK))


def objectives(tol: float, data: Data, ours: tuple, theirs: np.ndarray) -> Verdict:
    """On the penalties that both grids have, ours may exceed theirs by `tol` of the empty model's."""
    alphas, intercepts, coef = ours
    used = np.unique(sparse.coo_array(coef).col)
    X, coef = data.columns(used), coef[:, used].toarray()
    link = intercepts[:, None] + coef @ X.T
    binomial = data.family == "binomial"
    losses = np.logaddexp(0, link) - data.y * link if binomial else (data.y - link) ** 2 / 2
    found = losses.mean(axis=1) + alphas * (np.abs(coef) @ X.std(axis=0))
    their_alphas, their_objectives = theirs.reshape(-1, 2).T
    i, j = np.nonzero(np.isclose(alphas[:, None], their_alphas, rtol=1e-5, atol=0))
    excess = (found[i] - their_objectives[j]) / found[0]
    text = f"objective {excess.min():+.0e} to {excess.max():+.0e} at {len(i)} penalties"
    return Verdict(text, len(i) > 1 and excess.max() <= tol)


def _ebic(data: Data, columns: np.ndarray) -> float:
    """The extended BIC of these columns, refitted without a penalty."""
    (n, m), k = data.X.shape, len(columns)
    X = scale(np.column_stack([np.ones(n), data.columns(columns.astype(int))]))
    if data.family == "binomial":
        fit = LogisticRegression(C=np.inf, max_iter=1000).fit(X, data.y)
        misfit = 2 * n * log_loss(data.y, fit.predict_proba(X))
    else:
        misfit = n * math.log(np.mean((data.y - LinearRegression().fit(X, data.y).predict(X)) ** 2))
    return misfit + k * math.log(n) + 2 * (-math.log(m + 1) - special.betaln(m - k + 1, k + 1))


def least_ebic(data: Data, ours: np.ndarray, theirs: np.ndarray) -> Verdict:
    found, other = _ebic(data, ours), _ebic(data, theirs)
    return Verdict(f"EBIC {found:.1f} against {other:.1f}", found <= other + 0.1)


def same_stable_columns(data: Data, ours: np.ndarray, theirs: np.ndarray) -> Verdict:
    """The half-samples differ, so a column at the cutoff of 0.75 may fall a little short of it."""
    stable = theirs >= 0.75
    text = f"{(ours >= 0.75).sum()} stable columns against {stable.sum()}"
    return Verdict(text, bool((ours[stable] >= 0.55).all()))


def held_out_error(data: Data, ours: np.ndarray, theirs: np.ndarray) -> Verdict:
    """Ours may exceed theirs by two standard errors of the rows' differences."""
    truth = data.split()[1].responses[:, : ours[0].size]  # The first response is y.
    found, other = (
        ((predicted.reshape(truth.shape) - truth) ** 2 / truth.var(axis=0)).mean(axis=1)
        for predicted in (ours, theirs)
    )
    excess = found - other
    text = f"held-out error {found.mean():.3g} against {other.mean():.3g}"
    return Verdict(text, excess.mean() <= 2 * excess.std(ddof=1) / math.sqrt(len(excess)))
