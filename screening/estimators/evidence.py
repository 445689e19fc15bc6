"""A screen with a score and a p-value for every column, and the union of two such screens."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from screening._core.errors import collected_troubles
from screening._core.types import Matrix
from screening._marginal.hits import Screen
from screening._marginal.methods import method_of
from screening._marginal.screen import ranked, scores, screen
from screening_kernels.marginal.significance import FAR_TAIL, SignificanceTest

# However much better one test does overall, the other's p-values are at most e³ times as costly,
# so that a column which only it can see is still found.
MOST_LOG_ODDS = 3.0
# A larger p-value selects nothing, and is not worth a second look at its column.
CALIBRATED_BELOW = 0.05


@dataclass(frozen=True)
class OneTest:
    hits: Screen
    strength: np.ndarray  # (m,): what ranks the columns
    given_neg_log10_p: np.ndarray | None  # (m,), where they are no function of the score

    @cached_property
    def scores(self) -> np.ndarray:
        """A correlation with a t test becomes its F, as in `f_regression`."""
        return self.hits._test.statistic(self.strength) if self.hits._test else self.strength

    @property
    def test(self) -> SignificanceTest:
        assert self.hits._test
        return self.hits._test

    @cached_property
    def neg_log10_p(self) -> np.ndarray:
        given = self.given_neg_log10_p
        return self.test.neg_log10_p(self.strength) if given is None else given


@dataclass(frozen=True)
class TwoTests:
    hits: Screen  # of the test that does better overall
    scores: np.ndarray
    neg_log10_p: np.ndarray  # negative where twice the p-value is over 1


def evidence_of(X: Matrix, y: np.ndarray, rule: dict[str, Any], options: dict[str, Any]) -> OneTest:
    """`rule` is what `screen` takes beyond the `options` of `scores`."""
    method = method_of(options["method"], "gaussian")
    has_own_test = method.has_test and not method._calibrates
    if rule["p"] is None and rule["fdr"] is None and not has_own_test:
        return OneTest(*ranked(X, y, rule["k"], **options), None)
    hits = screen(X, y, **rule, **options)
    with collected_troubles():  # `screen` has warned of them
        if has_own_test:
            every = screen(X, y, hits.columns, **options)
            neg_log10_p = np.zeros(hits.columns)
            neg_log10_p[every.indices] = every.neg_log10_p
            return OneTest(hits, method.strength(every.dense().astype(float)), neg_log10_p)
        textbook = OneTest(hits, method.strength(scores(X, y, **options).astype(float)), None)
        if rule["test"] == "classical":
            return textbook
        level = max(CALIBRATED_BELOW, rule["p"] or 0, rule["fdr"] or 0)
        small = screen(X, y, p=level, effects=False, **options)
    neg_log10_p = np.minimum(textbook.neg_log10_p, -np.log10(level))
    neg_log10_p[small.indices] = small.neg_log10_p
    return replace(textbook, given_neg_log10_p=neg_log10_p)


def either(first: OneTest, second: OneTest) -> TwoTests:
    """Each column's better p-value, after a handicap on the test that finds less in all of X.

    It is doubled, since two tests were tried. Scores are on the scale of the favoured test.
    """
    log_odds = _findings(first) - _findings(second)
    favoured, other = (first, second) if log_odds >= 0 else (second, first)
    handicapped = other.neg_log10_p - min(abs(log_odds), MOST_LOG_ODDS) / np.log(10)
    better = handicapped > favoured.neg_log10_p
    equivalent = favoured.test.critical(np.maximum(10 ** -handicapped[better], FAR_TAIL))
    merged = favoured.scores.copy()
    merged[better] = np.maximum(merged[better], favoured.test.statistic(equivalent))
    best = np.maximum(favoured.neg_log10_p, handicapped)
    return TwoTests(favoured.hits, merged, best - np.log10(2))


def _findings(test: OneTest) -> float:
    """The sum of log(1 + 1 / mp), to which only p-values smaller than chance would give add much."""
    logs = test.neg_log10_p * np.log(10)
    return float(np.logaddexp(0, logs - np.log(len(logs))).sum())


def kept(neg_log10_p: np.ndarray, k: int | None, p: float | None, fdr: float | None) -> np.ndarray:
    """The columns that meet every condition given, best first, as `screen` chooses them."""
    values = 10.0 ** -neg_log10_p.clip(0)
    passed = values <= (p or 1)
    if fdr is not None:
        passed &= stats.false_discovery_control(values) <= fdr
    order = np.argsort(-neg_log10_p, kind="stable")
    return order[passed[order]][:k]
