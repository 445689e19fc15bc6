"""The t test of a partial correlation."""

import numpy as np
from scipy import special

# Below this the incomplete beta function nears underflow, and its series has long converged.
FAR_TAIL = 1e-250


def unexplained(r: np.ndarray) -> np.ndarray:
    """1 - r², which rounding cannot tell from 0 below the machine's epsilon."""
    return np.maximum((1 - r) * (1 + r), np.finfo(np.float64).eps)


def neg_log10_p(r: np.ndarray, df: np.ndarray) -> np.ndarray:
    """-log10 of the two-sided p-value of correlations r on df degrees of freedom; always finite."""
    r, df = np.broadcast_arrays(np.asarray(r, np.float64), np.maximum(df, 1))
    rest = unexplained(r)
    p = 2 * special.stdtr(df, -np.abs(r) * np.sqrt(df / rest))
    log_p = np.array(np.log(np.maximum(p, FAR_TAIL)))
    far = p < FAR_TAIL
    log_p[far] = _log_tail(rest[far], r[far] ** 2, df[far] / 2)
    return 0 - log_p / np.log(10)


def _log_tail(rest: np.ndarray, squared: np.ndarray, a: np.ndarray) -> np.ndarray:
    """log I_rest(a, 1/2), from its hypergeometric series in -rest / r², whose terms fall like 1 / t²."""
    term = series = np.ones_like(rest)
    for k in range(8):
        term = term * -(k + 0.5) / (a + 1 + k) * rest / squared
        series = series + term
    return (
        a * np.log(rest) - np.log(squared) / 2 - np.log(a) - special.betaln(a, 0.5) + np.log(series)
    )


def critical_correlation(p: np.ndarray | float, df: np.ndarray) -> np.ndarray:
    """The |r| whose p-value is p."""
    p, df = np.broadcast_arrays(p, np.maximum(df, 1))
    # Thousands of replicates mostly ask the same question.
    distinct, which = np.unique(df + 1j * p, return_inverse=True)
    return np.sqrt(special.betainccinv(0.5, distinct.real / 2, distinct.imag))[which].reshape(
        df.shape
    )


def chi_square(r: np.ndarray, df: np.ndarray) -> np.ndarray:
    """The χ² value on one degree of freedom that has the same p-value."""
    return special.ndtri_exp(-neg_log10_p(r, df) * np.log(10) - np.log(2)) ** 2
