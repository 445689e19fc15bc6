"""What `screen` returns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from screening._core.types import PerProblem
from screening._data.results import Batch, frozen
from screening_kernels.marginal.significance import SignificanceTest

SHOWN = 5


@dataclass(frozen=True, eq=False)
class Screen(Batch):
    """The selected columns, best first. `…` stands for the batch's axes.

    In a batch, rows with fewer hits are padded: with -1 in `indices`, None in `names`, 0 in `scores`
    and `neg_log10_p`, and NaN in `beta` and `se`. A single problem has no padding. What depends on a
    test is None for a method that has none.

    Attributes:
        method: the method's name.
        columns: how many columns were screened.
        indices: (…, k), the selected columns.
        scores: (…, k), their signed scores.
        names: (…, k), their names, or None if X has none.
        neg_log10_p: (…, k), -log10 of their p-values.
        beta: (…, k), each one's coefficient beside only the intercept and the covariates.
        se: (…, k), the standard error of `beta`.
        n: (…), the rows used.
        df: (…), the degrees of freedom of a built-in test.
        inflation: (…), the genomic λ: the median χ² of all the columns over its null value.
        status: (…), how each problem ended.
        response_names: the names of y's columns, or None.
        batch_axes: what the axes of the batch are, of "replicate" and "response".
        positive_class: (…), if y has two classes, the one that a positive score points to.

    Examples:
        >>> from screening import screen
        >>> X = np.random.default_rng(0).standard_normal((50, 300))
        >>> hits = screen(X, 3 * X[:, 7] + X[:, 8], k=1)
        >>> hits.indices, hits.beta.round(), hits.n
        (array([7]), array([3.]), 50)
    """

    method: str
    columns: int
    indices: np.ndarray
    scores: np.ndarray
    names: np.ndarray | None
    n: PerProblem
    df: PerProblem
    inflation: PerProblem
    _exact: np.ndarray = field(repr=False)  # the scores in float64
    _annotations: dict[str, np.ndarray] | None = field(repr=False)
    # A test of the scores is kept as its class, `df` and `_scale`, so that picking a problem cuts it.
    _test_class: type[SignificanceTest] | None = field(repr=False)
    _scale: PerProblem = field(repr=False)
    _given_neg_log10_p: np.ndarray | None = field(repr=False)  # from a method's own test
    _slopes: np.ndarray | None = field(repr=False)  # the coefficient of a correlation of 1

    @cached_property
    def neg_log10_p(self) -> np.ndarray | None:
        """(…, k): -log10 of the two-sided p-value of each column's test."""
        return (
            frozen(self._test.neg_log10_p(self._exact)) if self._test else self._given_neg_log10_p
        )

    @property
    def _test(self) -> SignificanceTest | None:
        if self._test_class is None:
            return None
        return self._test_class(np.asarray(self.df), np.asarray(self._scale)).over_columns()

    @cached_property
    def beta(self) -> np.ndarray | None:
        """(…, k): each column's coefficient when fitted with only the intercept and the covariates."""
        if self._slopes is None:
            return None
        return frozen(self._exact * np.where(np.isinf(self._slopes), 0, self._slopes))

    @cached_property
    def se(self) -> np.ndarray | None:
        """(…, k): the standard error of `beta`; infinite for a constant column."""
        if self._slopes is None or self._test is None:
            return None
        return frozen(self._slopes * self._test.standard_error(self._exact))

    def _settled(self) -> Self:
        if self.batch_axes:
            return self
        count = np.count_nonzero(self.indices >= 0)
        cut = {name: v[:count] for name, v in self._fields().items() if getattr(v, "ndim", 0)}
        return Batch._settled(replace(self, **cut))

    def dense(self) -> np.ndarray:
        """The scores in X's order.

        Returns:
            (…, m), the scores of the hits, and 0 for every other column.

        Examples:
            >>> from screening import screen
            >>> screen([[1, 3], [2, 1], [3, 2]], [2, 4, 6], k=1).dense().round(3)
            array([1., 0.])
        """
        table = np.zeros((*self.indices.shape[:-1], self.columns), self.scores.dtype)
        cells = np.nonzero(self.indices >= 0)
        table[(*cells[:-1], self.indices[cells])] = self.scores[cells]
        return table

    def to_dict(self) -> dict[str, np.ndarray]:
        """The hits as a table.

        Returns:
            An array for each heading, with a row for each problem and hit.

        Examples:
            >>> from screening import screen
            >>> list(screen([[1, 3], [2, 1], [3, 2]], [2, 4, 7], k=1).to_dict())
            ['rank', 'index', 'score', 'beta', 'se', 'neg_log10_p', 'n']
        """
        return self._listed(
            self.indices >= 0,
            rank=np.arange(self.indices.shape[-1]) + 1,
            index=self.indices,
            name=self.names,
            **self._about(self.indices, self._annotations),
            score=self.scores,
            beta=self.beta,
            se=self.se,
            neg_log10_p=self.neg_log10_p,
            n=np.expand_dims(self.n, -1),
        )

    def __repr__(self) -> str:
        facts = f"{self.indices.shape[-1]:,} of {self.columns:,} columns"
        if self.batch_axes:
            return self._summary(self.method, f"up to {facts}")
        labels = self.indices if self.names is None else self.names
        best = [
            f"{name} ({score:.3g})"
            for name, score in zip(labels[:SHOWN], self.scores, strict=False)
        ]
        return self._summary(
            self.method, ", ".join([facts, *best, *["..."] * (len(labels) > SHOWN)])
        )
