"""Gathers columns and scores them in float64: those that a pass doubts, and those that it selects."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy import sparse

from screening._marginal.methods.scoring import Scoring
from screening._runtime.compiling import compiled, fetched, padded
from screening._runtime.memory import slices
from screening._runtime.placement import beside_columns
from screening._runtime.resources import Resources
from screening._runtime.threads import in_parallel
from screening._sources.source import resolution_of
from screening._sources.sparse import SparseSource
from screening_kernels.linalg.products import AnyArray
from screening_kernels.marginal.residuals import LEAST_KEPT, Geometry
from screening_kernels.marginal.scores import Correlation, Exact, InnerProduct

# The float64 copies of this many entries of a sparse X stay in cache.
CACHED_ENTRIES = 2**18


class Rescorer:
    """Problems are numbered within the panel, as replicate * q + response."""

    def __init__(self, scoring: Scoring, resources: Resources) -> None:
        self.scoring, self.design = scoring, scoring.problems.design
        self.q = scoring.responses.shape[1]
        self.first_replicate = scoring.problems.replicates.start
        self.resolution = max(scoring.problems.resolution, resolution_of(self.design.dtype))
        geometry = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), scoring.groups.geometry)
        self.tables = scoring.responses.reshape(-1, *scoring.responses.shape[2:]), geometry
        cells = resources.placement.gather_size(self.design.source, resources.memory, 32)
        self.chunk = max(cells // self.tables[0][0].size, 1)

    def pairs(self, problems: np.ndarray, columns: np.ndarray) -> Exact:
        """The statistics of each column in its own problem."""
        replicates, responses = np.divmod(problems, self.q)
        count, per_replicate = self.scoring.groups.geometry.root.shape[:2]
        groups = self.scoring.groups.group[responses] + replicates * (per_replicate * (count > 1))
        # In this order neighbours share a group's basis, and cache lines of X.
        order = np.argsort((replicates * per_replicate + groups) * self.design.shape[-1] + columns)
        score, norm = self._from_entries(problems, columns, groups)
        order = order[np.isnan(score[order])]

        source = self.design.source
        replicates = replicates + self.first_replicate
        gather = source.holding(columns[order]) if len(order) else source.gather

        def rescore(job: tuple[np.ndarray, Any]) -> None:
            part, sent = job
            # A device compiles for each size, so it sees only a few.
            full = np.resize(part, padded(len(part), 1)) if source.on_device else part
            values = gather(replicates[full], columns[full])
            group = groups[full[:1] if (groups[part] == groups[part[0]]).all() else full]
            own, scorer = (problems[full], group, self.resolution), type(self.scoring.scorer)
            if sent:
                found = fetched(compiled(_exact, scorer=scorer)(values, *sent, *own))
            else:
                found = _exact(np.asarray(values), *self.tables, *own, scorer)
            score[part], norm[part] = (field[: len(part)] for field in found)

        jobs = []
        for places, sent in beside_columns(source, replicates[order], columns[order], self.tables):
            jobs += [(part, sent) for part in self._parts(order[places], groups[order[places]])]
        in_parallel(rescore, jobs)
        return Exact(score, norm)

    def _from_entries(self, problems: np.ndarray, columns: np.ndarray, groups: np.ndarray) -> Exact:
        """Correlations of sparse columns, in time that follows their entries. NaN for those left to do."""
        found, (responses, geometry) = Exact(*np.full((2, len(columns)), np.nan)), self.tables
        suits = (
            len(columns)
            and isinstance(self.scoring.scorer, Correlation)
            and geometry.whitener is None
        )
        if not (suits and isinstance(source := self.design.source, SparseSource)):
            return found
        distinct, which = np.unique(columns, return_inverse=True)
        stored = source.entries(distinct)
        for part in slices(len(columns), CACHED_ENTRIES * stored.shape[0] // (stored.nnz + 1)):
            pair, row, value = sparse.find(stored[which[part]])
            group, total = (
                groups[part][pair],
                partial(np.bincount, pair, minlength=part.stop - part.start),
            )
            with np.errstate(all="ignore"):
                d = value * geometry.root[group, row]
                square = total(d * d)
                rest = square - sum(
                    total(d * basis[group, row]) ** 2 for basis in geometry.basis.swapaxes(0, 1)
                )
                found.norm[part] = np.sqrt(
                    np.where((rest > LEAST_KEPT * square) & (square > 1e-280), rest, np.nan)
                )
                found.score[part] = (
                    total(d * responses[problems[part][pair], row]) / found.norm[part]
                ).clip(-1, 1)
        return found

    def _parts(self, order: np.ndarray, groups: np.ndarray) -> Iterator[np.ndarray]:
        """A part that mixes groups copies a geometry for each column, so it must be smaller."""
        geometry = self.scoring.groups.geometry
        copied = geometry.basis.shape[2] + (
            0 if geometry.whitener is None else geometry.root.shape[2]
        )
        start = 0
        while start < len(order):
            end = start + self.chunk
            if groups[start] != groups[min(end, len(order)) - 1]:
                own = int(np.searchsorted(groups, groups[start], side="right"))
                end = max(own, start + 2 * self.chunk // (1 + copied))
            yield order[start:end]
            start = end

    def doubted(
        self, replicates: np.ndarray, columns: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Check these columns, and yield the problem, column and score of each pair that has a score."""
        if (empty := self.design.source.empty) is not None:
            replicates, columns = replicates[~empty[columns]], columns[~empty[columns]]
        for part in slices(len(columns), self.chunk):
            r, j = replicates[part], columns[part]
            values = self.design.finite_columns(r + self.first_replicate, j)
            if not isinstance(self.scoring.scorer, InnerProduct):
                varies = np.asarray((values != values[:, :1]).any(axis=1))
                r, j = r[varies], j[varies]
            problems, j = (r[:, None] * self.q + np.arange(self.q)).ravel(), j.repeat(self.q)
            score, norm = self.pairs(problems, j)
            yield problems[norm > 0], j[norm > 0], score[norm > 0]


def _exact(
    values: AnyArray,
    responses: AnyArray,
    geometry: Geometry,
    problems: AnyArray,
    groups: AnyArray,
    resolution: float,
    scorer: Any,
) -> Exact:
    own = jax.tree.map(lambda table: table[groups], geometry)
    return scorer.exact(values, responses[problems], own, resolution)
