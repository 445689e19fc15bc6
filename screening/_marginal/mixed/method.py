"""The mixed model as a marginal method, so that panels and results are those of any screen."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from screening._core.errors import Status
from screening._data.problems import Problems
from screening._marginal.methods import PEARSON, Pearson
from screening._marginal.mixed.columns import MOST_CHROMOSOMES
from screening._marginal.mixed.fitting import fitted
from screening._marginal.mixed.null import PROBES
from screening._marginal.mixed.sample import Sample
from screening._marginal.mixed.selection import best_hits
from screening._marginal.mixed.statistics import Statistics
from screening._marginal.mixed.tails import tails
from screening._marginal.scoring import Scoring, Selected, by_problem, status_of
from screening._runtime.resources import Resources
from screening_kernels.marginal.selection import Hits, Rule
from screening_kernels.marginal.significance import TTest, ZTest, inflation_factor, middle_values
from screening_kernels.penalised.families import Family

BYTES_PER_SCORE = 80
# Of a vector that is being solved for, with its direction, its residual and their copies.
BYTES_PER_SOLVED_VALUE = 48


class Mixed(Pearson):
    """Pearson's test, or a family's, after whitening by the covariance that REML estimates."""

    name = "pearson"

    def __init__(self, family: Family, given: np.ndarray | None, shape: tuple[int, ...]) -> None:
        """`given` is a checked kinship, or None for that of X, whose shape this is."""
        self._family = family
        self.given = given
        self.samples: dict[int, Sample] = {}
        solved = max(MOST_CHROMOSOMES, PROBES) * shape[-2] * BYTES_PER_SOLVED_VALUE
        self._bytes_per_score = BYTES_PER_SCORE + solved // shape[-1]

    def _scoring(self, problems: Problems, resources: Resources, tested: bool) -> Scoring:
        return MixedScoring(self, problems, resources)

    def sample(self, problems: Problems, resources: Resources) -> Sample:
        """For one replicate. The latest is kept, since its other panels follow."""
        replicate = problems.replicates.start
        if replicate not in self.samples:
            self.samples.clear()
            self.samples[replicate] = Sample.of(problems.design, replicate, self.given, resources)
        return self.samples[replicate]


class Tested(NamedTuple):
    """The responses of one replicate that can be tested."""

    problems: np.ndarray  # their numbers in the panel
    statistics: Statistics
    heritability: np.ndarray  # (q, 2), with its standard error


class MixedScoring(Scoring):
    def __init__(self, method: Mixed, problems: Problems, resources: Resources) -> None:
        self.method = method
        self.problems = problems
        self.resources = resources
        target = PEARSON._target_of(problems, problems.row_groups(compact=True))
        assert target.test
        self.status = status_of(target)
        self.df = np.broadcast_to(target.test.df, self.status.shape)

    def tabulate(self, table: np.ndarray) -> None:
        for which, statistics, _ in self._replicates():
            statistics.settle(np.ones(statistics.score.shape, bool))
            table[np.unravel_index(which, self.status.shape)] = statistics.score

    def best(self, rule: Rule, stride: int) -> Selected:
        shape = self.status.shape
        status = self.status.flatten()
        inflation = np.full(status.size, np.nan)
        heritability = np.full((status.size, 2), np.nan)
        scale = np.ones(status.size)
        lists = [(np.empty(0, int), *np.empty((len(Hits._fields), 0)))]
        for which, statistics, shares in self._replicates():
            heritability[which] = shares
            scale[which] = statistics.test.scale
            inflation[which] = _inflation(statistics)
            hits = best_hits(statistics, partial(tails, statistics), rule)
            listed = hits.indices >= 0
            lists.append((which[np.nonzero(listed)[0]], *np.array(hits)[:, listed]))
            status[which[~statistics.converged]] = Status.NOT_CONVERGED
        problem, *columns = map(np.concatenate, zip(*lists, strict=True))
        test = TTest if self.method._family.least_squares else ZTest
        return Selected(
            by_problem(Hits(*columns), problem, status.size),
            status.reshape(shape),
            inflation.reshape(shape),
            test(self.df, scale.reshape(shape)),
            y_norm=np.ones(shape),
            heritability=heritability[:, 0].reshape(shape),
            heritability_se=heritability[:, 1].reshape(shape),
        )

    def _replicates(self) -> Iterator[Tested]:
        for r, status in enumerate(self.status):
            if len(sound := np.flatnonzero(status == Status.OK)):
                one = self.problems.part(slice(r, r + 1), slice(None))
                one = replace(one, y=one.y[:, sound])
                sample = self.method.sample(one, self.resources)
                null, *heritability = fitted(one, self.method._family, sample)
                statistics = Statistics(null, sample, one.x_resolution)
                yield Tested(r * len(status) + sound, statistics, np.column_stack(heritability))


def _inflation(statistics: Statistics) -> np.ndarray:
    """From the estimated scores, so that it does not depend on which of them are computed."""
    sizes = np.where(np.isfinite(statistics.slope), np.abs(statistics.score), np.nan)
    middle = middle_values(np.sort(sizes, axis=1))
    return inflation_factor(statistics.test.over_columns().neg_log10_p(middle))
