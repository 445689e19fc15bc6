"""Puts rescored candidates in their final order, and cuts the list by count or significance."""

from typing import NamedTuple

import numpy as np

from screening._marginal.methods import Method
from screening._marginal.significance import Test
from screening._passes.shortlist import spread
from screening_kernels.marginal.scores import Exact

# Scores that differ by less than this are one score, computed along two roundings.
TIE = 1e-13
# Below every score, and finite so that it can be subtracted.
PADDING = -np.finfo(float).max / 2


class Rule(NamedTuple):
    """A column is selected if it meets every condition that is given."""

    k: int | None
    p: float | None
    fdr: float | None


class Hits(NamedTuple):
    """A row for each problem, best first, padded with -1 and 0."""

    indices: np.ndarray
    scores: np.ndarray
    norms: np.ndarray

    def first(self, counts: np.ndarray | int) -> "Hits":
        width = min(int(np.max(counts, initial=0)), self.indices.shape[1])
        keep = np.arange(width) < np.reshape(counts, (-1, 1))
        return Hits(
            *(np.where(keep, a[:, :width], fill) for a, fill in zip(self, (-1, 0, 0), strict=True))
        )

    def widened(self, width: int) -> "Hits":
        extra = ((0, 0), (0, width - self.indices.shape[1]))
        if not extra[1][1]:
            return self
        return Hits(
            *(
                np.pad(a, extra, constant_values=fill)
                for a, fill in zip(self, (-1, 0, 0), strict=True)
            )
        )


def ranked(
    problem: np.ndarray,
    column: np.ndarray,
    exact: Exact,
    problems: int,
    scale: float,
    signed: bool = False,
) -> Hits:
    """Order by |score|, or by the score if `signed`, with ties to the lower index.

    Errors are relative to |score| + `scale`.
    """
    scored = exact.norm > 0
    cells, shape = spread(problem[scored], problems)
    hits = Hits(np.full(shape, -1), np.zeros(shape), np.zeros(shape))
    for table, values in zip(hits, (column, *exact), strict=True):
        table[cells] = values[scored]
    size = np.where(hits.indices < 0, PADDING, hits.scores if signed else np.abs(hits.scores))
    order = np.argsort(-size, axis=1)
    size = np.take_along_axis(size, order, 1)
    starts = np.ones(shape, bool)
    starts[:, 1:] = size[:, :-1] - size[:, 1:] > TIE * (np.abs(size[:, :-1]) + scale)
    leader = np.maximum.accumulate(starts * np.arange(shape[1]), axis=1)
    by_index = leader * (column.max(initial=0) + 2) + np.take_along_axis(hits.indices, order, 1)
    order = np.take_along_axis(order, np.argsort(by_index, axis=1, kind="stable"), 1)
    indices, scores, norms = (np.take_along_axis(table, order, 1) for table in hits)
    shared = np.where(indices < 0, 0, np.take_along_axis(size, leader, 1))
    return Hits(indices, shared if signed else np.copysign(shared, scores), norms)


def from_table(table: np.ndarray, k: int, ok: np.ndarray, method: Method) -> Hits:
    """The best k of each row of scores, in which NaN marks a column that has none."""
    strength = np.fmax(method.strength(table), method.no_score)
    least = np.partition(strength, -k, axis=1)[:, -k, None]
    problem, column = np.nonzero((strength >= least - 1e-11 * np.abs(least)) & ~np.isnan(table))
    exact = Exact(table[problem, column], np.ones(len(column)))
    best = ranked(problem, column, exact, len(table), 0.0, method.signed).first(k * ok)
    hits = with_unscored(best, k * ok)
    hits.scores[(hits.indices >= 0) & (hits.norms == 0)] = method.no_score
    return hits


def with_unscored(hits: Hits, counts: np.ndarray) -> Hits:
    """Fill each row up to its count with the first columns absent from it, which have no score."""
    hits = hits.widened(max(hits.indices.shape[1], counts.max(initial=0)))
    found = np.count_nonzero(hits.indices >= 0, axis=1)
    for i in np.flatnonzero(found < counts):
        absent = np.setdiff1d(np.arange(counts[i]), hits.indices[i], assume_unique=False)
        hits.indices[i, found[i] : counts[i]] = absent[: counts[i] - found[i]]
    return hits


def significant(hits: Hits, rule: Rule, test: Test, columns: int) -> np.ndarray:
    """How many of each row pass the rule's p-value and its Benjamini-Hochberg rate."""
    listed = hits.indices >= 0
    strength = np.full(listed.shape, -np.inf)
    strength[listed] = test.of(np.nonzero(listed)[0]).neg_log10_p(hits.scores[listed])
    rank = np.arange(1, listed.shape[1] + 1)
    counts = np.full(len(listed), columns)
    if rule.p is not None and rule.p < 1:
        counts = np.count_nonzero(strength >= -np.log10(rule.p), axis=1)
    if rule.fdr is not None and rule.fdr < 1:
        passes = strength >= -np.log10(rule.fdr * rank / columns)
        counts = np.minimum(counts, (passes * rank).max(axis=1, initial=0))
    return counts
