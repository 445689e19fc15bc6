"""Rows to predict for, checked against what a model was fitted on."""

from typing import Any, NamedTuple, Self

import numpy as np

from screening.design import Design, as_design
from screening.errors import InputError
from screening.inputs import Problems
from screening.tables import Table, positions
from screening.threads import own_settings


class NewRows(NamedTuple):
    design: Design
    order: np.ndarray | None  # where each of the fit's columns is, if not in the same place
    only: np.ndarray | None = None  # the rows that are wanted, if not all

    @property
    def rows(self) -> int:
        return self.design.shape[-2] if self.only is None else len(self.only)

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (k, rows) values in float64 with 0 in each gap, and where the gaps are."""
        replicates = replicates * self.design.batched
        columns = columns if self.order is None else self.order[columns]
        with own_settings():
            values = np.array(
                self.design.finite_columns(replicates, columns, gaps_allowed=True), float
            )
        values = values if self.only is None else values[:, self.only]
        gaps = np.isnan(values)
        values[gaps] = 0
        return values, gaps


class Inputs(NamedTuple):
    """What a fit must remember of its inputs to take new ones."""

    columns: int
    names: np.ndarray | None
    precision: np.dtype
    covariates: Table | None  # their names and classes, without rows
    annotations: dict[str, np.ndarray] | None

    @classmethod
    def of(cls, problems: Problems, covariates: Table | None = None) -> Self:
        names, annotations = problems.design.names, problems.design.annotations
        return cls(problems.columns, names, problems.precision, covariates, annotations)

    def new_rows(self, X: Any, replicates: tuple[int, ...]) -> NewRows:
        """`replicates` is the fit's (R,), or ()."""
        design, order = as_design(X), None
        if design.source.owned:
            design = design.split(design.resources(None, None, False))
        factors = [getattr(names, "factors", None) for names in (design.names, self.names)]
        if any(own is not None for own in factors):
            if not np.array_equal(np.asarray(factors[0]), np.asarray(factors[1])):
                raise InputError(
                    "X and the fit are not interactions of the same columns; pass interactions(X) to both"
                )
        elif design.names is not None and self.names is not None:
            order = positions(design.names, self.names, "X")
        elif design.shape[-1] != self.columns:
            raise InputError(
                f"X has {design.shape[-1]} columns, but the fit had {self.columns}; pass the same"
            )
        if design.batched and design.shape[:1] != replicates:
            raise InputError(
                f"X has {design.shape[0]} replicates, and the fit has not; pass (rows, m)"
            )
        return NewRows(design, order)
