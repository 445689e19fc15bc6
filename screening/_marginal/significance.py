"""The tests that turn a score into a p-value."""

from typing import Literal, NamedTuple

import numpy as np
from scipy import special

# Below this the incomplete beta function nears underflow, and its series has long converged.
FAR_TAIL = 1e-250


class Test(NamedTuple):
    """Its arrays broadcast against the scores.

    "t" tests a correlation. "F" tests an F statistic with `scale` degrees of freedom above the line.
    "z" tests a correlation which, times `scale`, is standard normal.
    """

    kind: Literal["t", "F", "z"]
    df: np.ndarray
    scale: np.ndarray

    def of(self, problems: np.ndarray | slice) -> "Test":
        """For some problems, numbered flat."""
        return Test(self.kind, self.df.reshape(-1)[problems], self.scale.reshape(-1)[problems])

    def beside(self) -> "Test":
        """For scores that have one more axis."""
        return Test(self.kind, np.expand_dims(self.df, -1), np.expand_dims(self.scale, -1))

    def neg_log10_p(self, score: np.ndarray) -> np.ndarray:
        """Two-sided, and always finite."""
        size, df, scale = np.broadcast_arrays(
            np.abs(score, dtype=float), np.maximum(self.df, 1), self.scale
        )
        if self.kind == "z":
            return 0 - (special.log_ndtr(-size * scale) + np.log(2)) / np.log(10)
        if self.kind == "t":
            share, rest = size**2, unexplained(size)
            p = 2 * special.stdtr(df, -size * np.sqrt(df / rest))
        else:
            share, rest = (part / (df + scale * size) for part in (scale * size, df))
            p = special.fdtrc(scale, df, size)
        log_p, far = np.array(np.log(np.maximum(p, FAR_TAIL))), p < FAR_TAIL
        log_p[far] = _log_tail(rest[far], share[far], df[far] / 2, scale[far] / 2)
        return 0 - log_p / np.log(10)

    def critical(self, p: np.ndarray | float) -> np.ndarray:
        """The |score| whose p-value is p."""
        p, df, scale = np.broadcast_arrays(p, np.maximum(self.df, 1), self.scale)
        if self.kind == "z":
            return -special.ndtri(p / 2) / np.where(scale > 0, scale, 1)
        if self.kind == "F":
            rest = special.betaincinv(df / 2, scale / 2, p)
            return df / scale * (1 - rest) / np.maximum(rest, FAR_TAIL)
        # Thousands of replicates mostly ask the same question.
        distinct, which = np.unique(df + 1j * p, return_inverse=True)
        return np.sqrt(special.betainccinv(0.5, distinct.real / 2, distinct.imag))[which].reshape(
            df.shape
        )

    def chi_square(self, score: np.ndarray) -> np.ndarray:
        """The χ² value on one degree of freedom that has the same p-value."""
        return special.ndtri_exp(-self.neg_log10_p(score) * np.log(10) - np.log(2)) ** 2


def unexplained(r: np.ndarray) -> np.ndarray:
    """1 - r², which rounding cannot tell from 0 below the machine's epsilon."""
    return np.maximum((1 - r) * (1 + r), np.finfo(np.float64).eps)


def log_subsets(columns: int, size: np.ndarray | int) -> np.ndarray:
    """log C(columns, size), which the extended BIC charges for the choice of columns."""
    return -np.log(columns + 1) - special.betaln(columns - size + 1, size + 1)


def _log_tail(rest: np.ndarray, share: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """log I_rest(a, b), from its hypergeometric series in -rest / share, whose terms fall like 1 / F."""
    term = series = np.ones_like(rest)
    for k in range(8):
        term = term * -(k + 1 - b) / (a + 1 + k) * rest / share
        series = series + term
    return (
        a * np.log(rest)
        + (b - 1) * np.log(share)
        - np.log(a)
        - special.betaln(a, b)
        + np.log(series)
    )
