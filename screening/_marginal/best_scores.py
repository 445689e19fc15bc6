"""The pass that keeps only the best columns: bracket every score, shortlist, rescore, rank."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np

from screening._core.errors import Status
from screening._data.problems import Problems
from screening._marginal.inflation import Inflation
from screening._marginal.methods.scoring import Scoring, rounding_of
from screening._marginal.ranking import Hits, Rule, ranked, significant, with_unscored
from screening._marginal.rescoring import Rescorer
from screening._passes.shortlist import BYTES_PER_CANDIDATE, Candidates, Shortlist, near
from screening._runtime.compiling import compiled, fetched
from screening._runtime.resources import Resources
from screening._runtime.shards import Block
from screening._sources.source import Scan
from screening._sources.tiling import MOST_ROWS
from screening_kernels.linalg.products import AnyArray
from screening_kernels.marginal.finishes import Bounds, Bracket
from screening_kernels.marginal.scores import Correlation, Exact
from screening_kernels.scan.moments import RowVectors

# A rough product pays if responses are many and each rescores a small share of the columns.
ROUGH_LEAST_RESPONSES = 96
ROUGH_LEAST_COLUMNS_PER_HIT = 1000


class Search:
    """Selects the columns of one panel of problems. With a `stride` of 0 it skips the inflation."""

    def __init__(self, scoring: Scoring, rule: Rule, stride: int, resources: Resources) -> None:
        self.rough = _suits_rough_product(scoring, rule)
        self.scoring = _with_rough_error(scoring) if self.rough else scoring
        self.rule, self.stride, self.placement = rule, stride, resources.placement
        # Under the null this share of a block becomes candidates, each far larger than a score.
        share = rule.fdr or (0 if rule.k else rule.p or 0)
        self.resources = replace(resources, memory=resources.memory.with_overhead(12 * share))
        self.rescorer = Rescorer(scoring, resources)
        self.columns, self.ok = scoring.problems.columns, scoring.status == Status.OK
        self.capacity = resources.memory.list_size(BYTES_PER_CANDIDATE)

    def run(self) -> tuple[Hits, np.ndarray | None]:
        """The hits and, where there is a test, each problem's inflation factor."""
        test, rule = self.scoring.test, self.rule
        inflation = None
        if test and self.stride:
            inflation = Inflation(test, self.columns, self.stride, _usual_slack(self.scoring))
        if rule.fdr is None:
            found = self._shortlist(self._floor(rule.p), rule.k, inflation).candidates()
        else:
            found = self._discoveries(rule.fdr, inflation)
        hits = self._ranked(found)
        counts = self.ok.ravel() * (rule.k or self.columns)
        if test and (rule.p or rule.fdr):
            counts = np.minimum(counts, significant(hits, rule, test, self.columns))
        factors = np.where(self.ok, inflation.factors(), np.nan) if inflation else None
        return with_unscored(hits.first(counts), counts), factors

    def _floor(self, p: np.ndarray | float | None) -> np.ndarray:
        test = self.scoring.test
        floor = 0.0 if p is None or test is None else test.critical(p) * (1 - 1e-9)
        return np.where(self.ok, floor, np.inf)

    def _discoveries(self, rate: float, inflation: Inflation | None) -> Candidates:
        """If c columns reach the p-value t, no discovery's p-value is above rate * c / m: iterate."""
        level, before = np.full(self.ok.shape, rate), 2 * self.ok.size * self.columns + 1
        shortlist = self._shortlist(self._floor(level), None, inflation, may_drop=True)
        # A list that outgrows memory is dropped, and its count lowers the level for another pass.
        while (
            self.placement.total(shortlist.size)
            < (offered := self.placement.total(shortlist.offered)).sum()
        ):
            level = rate * offered.reshape(level.shape) / self.columns
            shortlist = self._shortlist(
                self._floor(level), None, None, may_drop=2 * offered.sum() < before
            )
            before = offered.sum()
        found = shortlist.candidates()
        while True:
            counts = total(np.bincount(found.problem, minlength=level.size))
            floor = self._floor(rate * counts.reshape(level.shape) / self.columns)
            keep = found.upper >= floor.ravel()[found.problem]
            if total(keep.sum()) >= 0.9 * counts.sum():
                return found.where(keep)
            found = found.where(keep)

    def _shortlist(
        self, floor: np.ndarray, k: int | None, inflation: Inflation | None, may_drop: bool = False
    ) -> Shortlist:
        def shrink(found: Candidates) -> Candidates:
            return Candidates.joined([]) if may_drop else self._best(found, k) if k else found

        shortlist = Shortlist(floor, k, max(self.capacity, 8 * floor.size * (k or 8)), shrink)

        def consume(block: Block, bounds: Bounds) -> None:
            bounds = near(bounds, self.resources)
            total = _sum if isinstance(bounds.slack, np.ndarray) else compiled(_sum)
            sifted, census, slack = fetched(
                (
                    shortlist.sift(block, bounds),
                    inflation and inflation.count(block, bounds),
                    total(bounds.slack),
                )
            )
            shortlist.add(shortlist.found(block, bounds, sifted))
            # Usually nothing is in doubt, and no table leaves the device.
            doubts = np.isnan(np.asarray(bounds.slack)[:, 0]) if np.isnan(slack) else []
            r, j = np.divmod(np.flatnonzero(doubts), block.columns.size)
            if inflation and census:
                inflation.add_block(block, census, np.bincount(r, minlength=len(bounds.slack)))
            doubted = self.rescorer.doubted(r + block.replicates.start, j + block.columns.start)
            for problems, columns, scores in doubted:
                size = np.abs(scores)
                if inflation:
                    inflation.add_pairs(problems, columns, size)
                found = _bracketed(problems, columns, size)
                shortlist.add(found.where(found.upper >= shortlist.floor[problems]))

        scoring = self.scoring
        finish = Bracket(scoring.scorer)
        scan = Scan(scoring.probe, finish, scoring.problems.replicates, self.rough, scoring.plain)
        self.placement.add_up(
            partial(scoring.problems.design.source.scan, scan, consume, self.resources),
            *(inflation.tables if inflation else ()),
            about=(self.rule, scoring.responses),
        )
        return shortlist

    def _ranked(self, found: Candidates) -> Hits:
        pairs = found.problem, found.column
        parts = self.placement.collect(lambda: (*pairs, *self.rescorer.pairs(*pairs)))
        problem, column, *exact = map(np.concatenate, zip(*parts, strict=True))
        scale = 0.0 if self.scoring.test is None else 0.05
        return ranked(problem, column, Exact(*exact), self.ok.size, scale)

    def _best(self, found: Candidates, k: int) -> Candidates:
        """Settle a crowd of near ties now, so that the shortlist stays small."""
        hits = self._ranked(found).first(k)
        listed = hits.indices >= 0
        return _bracketed(np.nonzero(listed)[0], hits.indices[listed], np.abs(hits.scores[listed]))


def _usual_slack(scoring: Scoring) -> np.ndarray:
    scorer = scoring.scorer
    if isinstance(scorer, Correlation):
        return scorer.error + 2 * scorer.rough_error
    return np.zeros((1, 1), scoring.problems.precision)


def _sum(table: AnyArray) -> AnyArray:
    return table.sum()


def _bracketed(problems: np.ndarray, columns: np.ndarray, size: np.ndarray) -> Candidates:
    """Exact scores as candidates, with room for their ties."""
    return Candidates(problems, columns, size * (1 + 1e-12), size * (1 - 1e-12))


def _suits_rough_product(scoring: Scoring, rule: Rule) -> bool:
    problems, scorer = scoring.problems, scoring.scorer
    _, responses, rows = problems.y.shape
    expected_hits = rule.k or (rule.p or 1) * problems.columns
    return (
        isinstance(scorer, Correlation)
        and scoring.probe.weights.shape[1] == 1
        and not scorer.complement
        and responses >= ROUGH_LEAST_RESPONSES
        and rows <= MOST_ROWS  # the bound grows with √n against the spread of the scores
        and rule.fdr is None
        and problems.columns >= ROUGH_LEAST_COLUMNS_PER_HIT * expected_hits
        and (problems.precision == np.float32 or _suits_float32(problems))
    )


def _suits_float32(problems: Problems) -> bool:
    """Judged by a corner of X. A column beyond float32's range is only slower, since it is gathered."""
    source, first = problems.design.source, problems.replicates.start
    if not source.is_dense_array:
        return False
    corner = np.abs(np.asarray(source.read(slice(first, first + 1), slice(8), slice(64))))
    return bool(1e-6 < corner.max() < 1e12)


def _with_rough_error(scoring: Scoring) -> Scoring:
    """Measure how far bfloat16 moves the responses, in the norm under which they are unit vectors.

    Summing n products in float32 adds at most n ε, even on hardware that truncates its sums.
    """
    scorer, probe = scoring.scorer, RowVectors(*(part.astype(np.float32) for part in scoring.probe))
    assert isinstance(scorer, Correlation)
    responses, _, weights = probe
    rounding = rounding_of(responses.shape[2], np.dtype(np.float32))
    moved = responses.astype(jnp.bfloat16).astype(np.float32) - responses
    norm = np.sqrt((moved**2 / np.where(weights > 0, weights, 1)).sum(axis=2).max())
    error = np.full(
        (1, 1), 1.01 * (norm + responses.shape[2] * np.finfo(np.float32).eps), np.float32
    )
    return replace(
        scoring,
        probe=probe,
        scorer=replace(scorer, error=rounding, rough_error=error, rounding=rounding),
        plain=False,
    )
