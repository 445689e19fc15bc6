"""One false discovery rate over all the responses of each replicate."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from screening._marginal.hits import Screen
from screening_kernels.marginal.selection import Rule
from screening_kernels.marginal.significance import q_values


def pooled(select: Callable[[Rule], Screen], rule: Rule, responses: int) -> Screen:
    """The hits that meet a rule whose rate is over all responses, from two selections.

    The first is each response's discoveries at twice the rate. A response has, at any level beyond
    its own, under half the hits that the pooled rate asks of it on average. So the other half must
    be among those listed, which bounds the pooled level. The second lists every column within it.
    """
    assert rule.fdr is not None
    level = rule.fdr
    if 2 * rule.fdr < 1:
        hits = select(Rule(None, None, 2 * rule.fdr))
        is_discovery = _pooled_q(hits, responses) <= 2 * rule.fdr
        most = is_discovery.sum(axis=(-2, -1)).max()  # in any replicate
        level = min(level, 2 * rule.fdr * most / (responses * hits.columns))
    if level:
        hits = select(Rule(None, level, None))
    q = _pooled_q(hits, responses)
    keep = (q <= rule.fdr) & (hits.neg_log10_p >= -np.log10(rule.p or 1))
    keep &= keep.cumsum(axis=-1) <= (rule.k or hits.columns)
    return replace(hits, _given_q=q)._only(keep)


def _pooled_q(hits: Screen, responses: int) -> np.ndarray:
    assert hits.p is not None
    replicates = np.size(hits.status) // responses
    p = hits.p.reshape(replicates, hits.p.size // replicates)
    return q_values(p, responses * hits.columns).reshape(hits.p.shape)
