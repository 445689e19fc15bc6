"""What `screen` returns."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from screening.errors import Status
from screening.significance import neg_log10_p, unexplained

SHOWN = 5


@dataclass(frozen=True, eq=False)
class Batch:
    """Results for a batch of problems. Each array field leads with the batch's axes."""

    status: Any  # a Status, or in a batch an array of them
    response_names: tuple[Any, ...] | None
    batch_axes: tuple[str, ...]  # of "replicate" and "response"

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def __getitem__(self, key: Any) -> Self:
        """One problem, or one replicate's problems: by position, or by the response's name."""
        if isinstance(key, tuple):
            return self[key[0]][key[1:]] if key else self
        if not self.batch_axes:
            raise IndexError("this result holds one problem, so there is none to pick")
        if not isinstance(key, int | np.integer):
            if (self.response_names or ()).count(key) != 1:
                raise KeyError(
                    f"{key!r} does not name one response; the names are {self.response_names}"
                )
            key = (self.response_names or ()).index(key)
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        picked = {name: v[key] for name, v in values.items() if isinstance(v, np.ndarray)}
        return replace(
            self, **picked, response_names=None, batch_axes=self.batch_axes[1:]
        ).settled()

    def settled(self) -> Self:
        """With plain scalars in place of the arrays of a batch that has no axes."""
        return self if self.batch_axes else replace(self, status=Status(int(self.status)))


@dataclass(frozen=True, eq=False)
class Screen(Batch):
    """The selected columns, best first by absolute score. `…` stands for the batch's axes.

    In a batch, rows with fewer hits are padded: with -1 in `indices`, None in `names`, 0 in `scores`
    and `neg_log10_p`, and NaN in `beta` and `se`. A single problem has no padding. What depends on a
    test is None for a method that has none.
    """

    method: str
    columns: int  # how many were screened
    indices: np.ndarray  # (…, k)
    scores: np.ndarray  # (…, k), signed
    names: np.ndarray | None  # (…, k), if X has column names
    n: Any  # (…): the rows used
    df: Any  # (…): the test's degrees of freedom
    inflation: Any  # (…): the genomic λ
    _correlations: np.ndarray | None = field(repr=False)  # float64, for the tests
    _slopes: np.ndarray | None = field(repr=False)  # the coefficient of a correlation of 1

    @cached_property
    def neg_log10_p(self) -> np.ndarray | None:
        """(…, k): -log10 of the two-sided p-value of each coefficient's t test."""
        r = self._correlations
        return None if r is None else _frozen(neg_log10_p(r, np.expand_dims(self.df, -1)))

    @cached_property
    def beta(self) -> np.ndarray | None:
        """(…, k): each column's coefficient when fitted with only the intercept and the covariates."""
        r, slopes = self._correlations, self._slopes
        return (
            None
            if r is None or slopes is None
            else _frozen(r * np.where(np.isinf(slopes), 0, slopes))
        )

    @cached_property
    def se(self) -> np.ndarray | None:
        """(…, k): the standard error of `beta`; infinite for a constant column."""
        r, slopes = self._correlations, self._slopes
        if r is None or slopes is None:
            return None
        return _frozen(
            slopes * np.sqrt(unexplained(r) / np.maximum(np.expand_dims(self.df, -1), 1))
        )

    def settled(self) -> Self:
        if self.batch_axes:
            return self
        count = np.count_nonzero(self.indices >= 0)
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        plain: dict[str, Any] = {
            name: value[:count] if value.ndim else value.item()
            for name, value in values.items()
            if hasattr(value, "ndim")
        }
        return Batch.settled(replace(self, **plain))

    def to_dict(self) -> dict[str, np.ndarray]:
        """The columns of `to_frame`, without pandas."""
        *problem, rank = hit = np.nonzero(self.indices >= 0)
        table = dict(zip(self.batch_axes, problem, strict=True))
        if self.response_names is not None:
            table["response"] = np.fromiter(self.response_names, object)[table["response"]]
        table["rank"] = rank + 1
        named = {"index": self.indices, "name": self.names, "score": self.scores}
        tested = {"beta": self.beta, "se": self.se, "neg_log10_p": self.neg_log10_p}
        table |= {
            name: values[hit] for name, values in (named | tested).items() if values is not None
        }
        return table | {"n": np.broadcast_to(np.expand_dims(self.n, -1), self.indices.shape)[hit]}

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each problem and hit."""
        try:
            import pandas as pd
        except ImportError as error:
            raise ImportError(
                "to_frame needs pandas: pip install pandas, or use to_dict"
            ) from error
        return pd.DataFrame(self.to_dict())

    def __repr__(self) -> str:
        head = f"Screen({self.method}: "
        if self.batch_axes:
            batch = " x ".join(
                f"{n:,} {axis}s" for n, axis in zip(self.status.shape, self.batch_axes, strict=True)
            )
            failed = np.count_nonzero(self.status)
            trouble = f", {failed} not OK" if failed else ""
            return f"{head}{batch}, up to {self.indices.shape[-1]:,} of {self.columns:,} columns{trouble})"
        if self.status != Status.OK:
            return f"{head}{self.status.name}, {self.status.advice})"
        labels = self.indices if self.names is None else self.names
        best = [
            f"{name} ({score:.3g})"
            for name, score in zip(labels[:SHOWN], self.scores, strict=False)
        ]
        listed = "; " + ", ".join(best + ["..."] * (len(labels) > SHOWN)) if best else ""
        return f"{head}{len(labels):,} of {self.columns:,} columns{listed})"


def _frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
