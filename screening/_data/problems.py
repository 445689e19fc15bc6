"""Checks a call's data and brings it to one form, in which every call is R replicates of q responses."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from screening._core.arguments import one_of
from screening._core.errors import InputError, TooFewRowsError
from screening._core.frames import row_labels
from screening._core.labels import Table, label, numbers, order_of
from screening._core.types import Missing
from screening._data.coding import coded, numbered, positive_classes
from screening._data.covariance import covariance
from screening._data.design import Design, not_finite
from screening._runtime.memory import slices
from screening._runtime.resources import Resources
from screening._sources.source import resolution_of


class Own(NamedTuple):
    """What each response has to itself."""

    weights: np.ndarray | None  # (R, q, n), in place of the shared ones
    covariates: np.ndarray | None  # (R, q, c, n), beside the shared ones


@dataclass(frozen=True)
class Problems:
    """A batch of regressions on one design. Arrays are float64."""

    design: Design
    y: np.ndarray  # (R, q, n), NaN where a response or a covariate has a gap
    weights: np.ndarray | None  # (R or 1, n), with the noise's variances divided out
    covariates: np.ndarray | None  # (R or 1, c, n), finite
    correlation: np.ndarray | None  # (n, n), of the noise
    batch: tuple[int, ...]
    response_names: np.ndarray | None
    resolution: float  # the relative rounding of the stored covariates
    y_resolution: float
    replicates: range
    responses: slice
    y_table: Table  # as given, for its classes
    covariate_table: Table | None
    own: Own | None = None
    link_unit: np.ndarray | None = None  # (R, q): if y's noise has variance 1, its unit on the link
    positive_class: np.ndarray | None = None  # in the shape of the call's own batch

    @property
    def precision(self) -> np.dtype:
        return self.design.precision

    @property
    def columns(self) -> int:
        return self.design.shape[-1]

    @property
    def place(self) -> tuple[slice, slice]:
        """Where these problems lie among those of the call."""
        return slice(self.replicates.start, self.replicates.stop), self.responses

    @cached_property
    def used(self) -> np.ndarray:
        """(R, q, n): each problem's rows, which are the complete ones of positive weight."""
        return ~np.isnan(self.y) & (True if self.weights is None else self.weights[:, None] > 0)

    @property
    def unweighted(self) -> bool:
        """Whether every problem gives every row the same weight."""
        return self.weights is None and self.own is None and not np.isnan(self.y).any()

    @property
    def rows(self) -> int:
        """The most rows that any problem uses."""
        used = self.used
        return used.shape[2] if used.all() else int(used.sum(axis=2).max())

    @property
    def differ_by_replicate(self) -> bool:
        return any(part is not None and len(part) > 1 for part in (self.weights, self.covariates))

    def panels(self, most: int, most_responses: int) -> Iterator["Problems"]:
        """The batch in order, in parts of at most `most` problems, each of which takes its own pass."""
        replicates, responses, _ = self.y.shape
        for r in _even_slices(replicates, most // responses if responses <= most_responses else 1):
            for q in _even_slices(responses, min(most, most_responses)):
                yield self.part(r, q)

    def part(self, r: slice, q: slice) -> "Problems":
        return replace(
            self,
            y=self.y[r, q],
            weights=_of(self.weights, r),
            covariates=_of(self.covariates, r),
            replicates=self.replicates[r],
            responses=q,
            own=self.own and Own(*(a if a is None else a[r, q] for a in self.own)),
        )


def _even_slices(length: int, most: int) -> list[slice]:
    return slices(length, -(-length // len(slices(length, most))))


def _of(array: np.ndarray | None, replicates: slice) -> np.ndarray | None:
    return array if array is None or len(array) == 1 else array[replicates]


def too_few_rows(problems: Problems, spare: int, unpenalised: int = 0) -> InputError:
    """For a method that needs `spare` rows beyond the intercept and the covariates."""
    count = unpenalised + (0 if problems.covariates is None else problems.covariates.shape[1])
    beside = f" beside {count} covariate columns" if count else ""
    return TooFewRowsError(
        f"too few rows: {problems.rows} are complete and have positive weight, and {count + 1 + spare} "
        f"are needed{beside}; pass more rows{', or fewer covariates' * bool(count)}"
    )


def allows_gaps(missing: str) -> bool:
    """In the data beside X. Only "allow" also lets X have gaps."""
    return one_of(missing, "missing", ("raise", "allow", "rows")) != "raise"


def filled(
    design: Design, missing: Missing, resources: Resources, weights: np.ndarray | None = None
) -> Design:
    """As a call reads it: split between its hosts, and with any gap taking its column's weighted mean."""
    design = design.split(resources)
    if not allows_gaps(missing) or missing == "rows":
        return design
    counts = np.ones((1, design.shape[-2])) if weights is None else weights
    return replace(design, source=design.source.filled(counts, resources))


def problems_of(
    design: Design,
    y: Any,
    covariates: Any,
    weights: Any,
    noise_cov: Any,
    missing: Missing,
    resources: Resources,
    classes: bool = False,
) -> Problems:
    """With `classes`, y may have any number of them, and becomes each row's class as a number."""
    gaps_allowed = allows_gaps(missing)
    rows = Rows(design, X=design.row_labels, y=y, covariates=covariates, weights=weights)
    replicates, n, _ = design.source.shape

    y = rows.selected(y, "y")
    table = rows.matched(numbered(y, "y") if classes else coded(y, "y", most_classes=2))
    lead = design.shape[:-1]
    if (
        table.values.shape[: len(lead)] != lead
        or table.values.ndim > len(lead) + 1
        or not table.values.size
    ):
        raise _wrong_shape(table, design, f"{lead} or ({', '.join(map(str, lead))}, q)")
    batch = lead[:-1] + table.values.shape[len(lead) :]
    responses = rows.finite(table, table.values.reshape(replicates, n, -1), gaps_allowed)
    positive = None if classes else positive_classes(table, responses)

    known, resolution, covariate_table = None, 0.0, None
    if covariates is not None:
        covariate_table = coded(rows.selected(covariates, "covariates"), "covariates")
        known = covariates_of(covariate_table, rows, gaps_allowed)
        resolution = resolution_of(covariate_table.values.dtype)
        gaps = np.isnan(known).any(axis=1, keepdims=True)
        responses, known = np.where(gaps, np.nan, responses), np.where(gaps, 0, known)

    row_weights = None if weights is None else _weights(weights, rows)
    design = filled(design, missing, resources, row_weights)
    correlation = None
    if noise_cov is not None:
        variances, correlation, _ = covariance(noise_cov, "noise_cov", n, "row", rows.labels)
        row_weights = (1 if row_weights is None else row_weights) / variances[None]
    resources.placement.check_same_call((design.shape, responses, row_weights, known, correlation))
    return Problems(
        design,
        responses,
        row_weights,
        known,
        correlation,
        batch,
        table.columns,
        resolution,
        resolution_of(table.values.dtype),
        range(replicates),
        slice(0, responses.shape[1]),
        table,
        covariate_table,
        positive_class=None if positive is None else np.tile(positive, replicates).reshape(batch),
    )


class Rows:
    """The rows of a call, labelled by the first of its arguments that has labels."""

    def __init__(self, design: Design, X: Any, **others: Any) -> None:
        self.design = design
        labelled = {"X": X} | {name: row_labels(data) for name, data in others.items()}
        found = [(name, rows) for name, rows in labelled.items() if rows is not None]
        self.labels: Any
        self.owner, self.labels = found[0] if found and not design.batched else ("X", None)

    def selected(self, data: Any, name: str) -> Any:
        """A pandas object cut to these rows, so that its other rows add no class and no error."""
        if self.labels is None or not hasattr(data, "iloc"):
            return data
        order = order_of(data.index, self.labels, name, self.owner)
        return data if isinstance(order, slice) else data.iloc[order]

    def matched(self, table: Table) -> Table:
        return table.matched(self.labels, self.owner)

    def finite(self, table: Table, values: np.ndarray, gaps_allowed: bool) -> np.ndarray:
        """(replicates, n, k) values as a float64 copy of shape (replicates, k, n)."""
        copy = np.array(values.swapaxes(1, 2), np.float64, order="C")
        bad = np.isinf(copy) if gaps_allowed else ~np.isfinite(copy)
        if bad.any():
            replicate, column, row = np.argwhere(bad)[0]
            where = f"row {label(self.labels, row)}"
            if table.columns is not None or copy.shape[1] > 1:
                where += f", column {label(table.columns, column)}"
            value = copy[replicate, column, row]
            raise not_finite(table.name, value, where, replicate if len(copy) > 1 else None)
        return copy


def _wrong_shape(table: Table, design: Design, wanted: str) -> InputError:
    return InputError(
        f"{table.name} has shape {table.values.shape}, but with X of shape {design.shape} it must be "
        f"{wanted}; rows are observations, so check for a missing row or a transposed array"
    )


def covariates_of(table: Table, rows: Rows, gaps_allowed: bool) -> np.ndarray:
    """Covariates as (R or 1, c, n)."""
    table = rows.matched(table)
    replicates, n, _ = rows.design.source.shape
    values = table.values[:, None] if table.values.ndim == 1 else table.values
    if values.shape[:-1] not in ((n,), rows.design.shape[:-1]):
        each = f", or ({replicates}, {n}, c) for each replicate" if rows.design.batched else ""
        raise _wrong_shape(table, rows.design, f"({n},) or ({n}, c){each}")
    values = values if values.ndim == 3 else values[None]
    return rows.finite(table, values, gaps_allowed)


def _weights(weights: Any, rows: Rows) -> np.ndarray:
    table = rows.matched(numbers(weights, "weights"))
    replicates, n, _ = rows.design.source.shape
    if table.values.shape not in ((n,), rows.design.shape[:-1]):
        each = f", or ({replicates}, {n}) for each replicate" if rows.design.batched else ""
        raise _wrong_shape(table, rows.design, f"({n},){each}")
    values = np.array(table.values, np.float64).reshape(-1, n)
    bad = np.argwhere(~(np.isfinite(values) & (values >= 0)))
    if len(bad):
        replicate, row = bad[0]
        where = f"row {label(rows.labels, row)}" + (
            f" of replicate {replicate}" * (len(values) > 1)
        )
        raise InputError(
            f"weights has {values[replicate, row]:g} at {where}; weights must be finite and not "
            "negative, and 0 leaves a row out"
        )
    if not values.any():
        raise InputError("weights are all 0; give a positive weight to the rows to use")
    return values
