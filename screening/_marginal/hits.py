"""What `screen` returns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from screening._data.results import Batch, frozen
from screening._marginal.significance import Test, unexplained

SHOWN = 5


@dataclass(frozen=True, eq=False)
class Screen(Batch):
    """The selected columns, best first. `…` stands for the batch's axes.

    In a batch, rows with fewer hits are padded: with -1 in `indices`, None in `names`, 0 in `scores`
    and `neg_log10_p`, and NaN in `beta` and `se`. A single problem has no padding. What depends on a
    test is None for a method that has none. If y has two classes, a positive score points to
    `positive_class`.
    """

    method: str
    columns: int  # how many were screened
    indices: np.ndarray  # (…, k)
    scores: np.ndarray  # (…, k), signed
    names: np.ndarray | None  # (…, k), if X has column names
    n: Any  # (…): the rows used
    df: Any  # (…): the test's degrees of freedom
    inflation: Any  # (…): the genomic λ
    _exact: np.ndarray = field(repr=False)  # the scores in float64
    _annotations: dict[str, np.ndarray] | None = field(repr=False)
    _kind: Any = field(repr=False)  # of the test, which also has `df` and `_scale`
    _scale: Any = field(repr=False)
    _slopes: np.ndarray | None = field(repr=False)  # the coefficient of a correlation of 1

    @cached_property
    def neg_log10_p(self) -> np.ndarray | None:
        """(…, k): -log10 of the two-sided p-value of each column's test."""
        return self._kind and frozen(self._test.neg_log10_p(self._exact))

    @property
    def _test(self) -> Test:
        return Test(self._kind, self.df, self._scale).beside()

    @cached_property
    def beta(self) -> np.ndarray | None:
        """(…, k): each column's coefficient when fitted with only the intercept and the covariates."""
        slopes = self._slopes
        return (
            None if slopes is None else frozen(self._exact * np.where(np.isinf(slopes), 0, slopes))
        )

    @cached_property
    def se(self) -> np.ndarray | None:
        """(…, k): the standard error of `beta`; infinite for a constant column."""
        slopes, test = self._slopes, self._kind and self._test
        if slopes is None:
            return None
        if test.kind == "z":
            return frozen(slopes / np.where(test.scale > 0, test.scale, 1))
        return frozen(slopes * np.sqrt(unexplained(self._exact) / np.maximum(test.df, 1)))

    def settled(self) -> Self:
        if self.batch_axes:
            return self
        count = np.count_nonzero(self.indices >= 0)
        cut = {name: v[:count] for name, v in self._fields().items() if getattr(v, "ndim", 0)}
        return Batch.settled(replace(self, **cut))

    def dense(self) -> np.ndarray:
        """(…, m): the scores of the hits, and 0 for every other column."""
        table = np.zeros((*self.indices.shape[:-1], self.columns), self.scores.dtype)
        cells = np.nonzero(self.indices >= 0)
        table[(*cells[:-1], self.indices[cells])] = self.scores[cells]
        return table

    def to_dict(self) -> dict[str, np.ndarray]:
        """A row for each problem and hit."""
        return self.listed(
            self.indices >= 0,
            rank=np.arange(self.indices.shape[-1]) + 1,
            index=self.indices,
            name=self.names,
            **self.about(self.indices, self._annotations),
            score=self.scores,
            beta=self.beta,
            se=self.se,
            neg_log10_p=self.neg_log10_p,
            n=np.expand_dims(self.n, -1),
        )

    def __repr__(self) -> str:
        facts = f"{self.indices.shape[-1]:,} of {self.columns:,} columns"
        if self.batch_axes:
            return self.summary(self.method, f"up to {facts}")
        labels = self.indices if self.names is None else self.names
        best = [
            f"{name} ({score:.3g})"
            for name, score in zip(labels[:SHOWN], self.scores, strict=False)
        ]
        return self.summary(
            self.method, ", ".join([facts, *best, *["..."] * (len(labels) > SHOWN)])
        )
