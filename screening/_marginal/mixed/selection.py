"""Selects columns from estimated scores, computing only those that could change the list."""

import numpy as np

from screening._marginal.mixed.statistics import MARGIN
from screening._marginal.mixed.tails import Tails
from screening._marginal.scoring import by_problem, resized
from screening_kernels.marginal.selection import TIE, Hits, Rule, select
from screening_kernels.marginal.significance import benjamini_hochberg

# Copies of a column get scores this close from float32 factors, and must still rank in X's order.
SCORE_ROUNDING = 2e-7


def best_hits(tails: Tails, rule: Rule) -> Hits:
    """A row for each response. A column counts at its upper bound until its test is final."""
    statistics = tails.statistics
    final = np.zeros(statistics.score.shape, bool)
    evidence = np.zeros(final.shape)
    while (wanted := _contenders(tails, evidence, final, rule) & ~final).any():
        statistics.settle(wanted)
        evidence[wanted] = tails.neg_log10_p(*np.nonzero(wanted))
        final |= wanted
    response, column = np.nonzero(final)
    listed = Hits(column, statistics.score[final], 1 / statistics.slope[final], evidence[final])
    candidates = by_problem(listed, response, len(final))
    hits, count, _ = select(
        candidates, rule, statistics.score.shape[1], tie_scale=SCORE_ROUNDING / TIE
    )
    return resized(hits, int(count.max()))


def _contenders(tails: Tails, evidence: np.ndarray, final: np.ndarray, rule: Rule) -> np.ndarray:
    """(q, m): the pairs that may be listed, or that may count towards the discoveries."""
    statistics = tails.statistics
    if rule.needs_p_values:
        hoped = statistics.test.over_columns().neg_log10_p(statistics.upper * tails.margin)
        evidence = np.where(final, evidence, hoped)
    qualifies = evidence >= -np.log10(rule.p or 1)
    if rule.fdr and rule.fdr < 1:
        return benjamini_hochberg(evidence, rule.fdr, final.shape[1])
    if not rule.k:
        return qualifies
    size = np.abs(statistics.score)
    # Expecting less than the estimates makes it likely that one round is enough.
    expected = np.where(qualifies, np.where(final, size, size / MARGIN), -1)
    cut = np.partition(expected, -rule.k, axis=1)[:, -rule.k, None]
    return qualifies & (
        np.where(statistics.settled, size, statistics.upper) >= cut - SCORE_ROUNDING
    )
