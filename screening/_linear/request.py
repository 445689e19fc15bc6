"""Checks a call of `lasso_path`."""

from typing import Any, NamedTuple

import numpy as np

from screening._core.arguments import real
from screening._core.errors import InputError
from screening._core.labels import label, numbers, order_of
from screening._data.design import as_design
from screening._data.families import checked_responses, family_of
from screening._data.problems import Problems, problems_of
from screening._linear.grids import penalties
from screening._linear.settings import Settings
from screening._runtime.resources import Resources
from screening_kernels.linalg.standardise import Scaling
from screening_kernels.penalised.penalties import MCP, SCAD, Lasso, Shape

DEFAULT_RATIOS = np.geomspace(1, 0.01, 100)


class Request(NamedTuple):
    """A checked call."""

    problems: Problems
    classes: np.ndarray | None
    grid: np.ndarray  # (P, L)
    relative: bool
    penalty: str
    settings: Settings
    unpenalised: np.ndarray  # columns
    resources: Resources


def request_of(X: Any, y: Any, alphas: Any, **options: Any) -> Request:
    """Takes the arguments of `lasso_path`."""
    family, tol = family_of(options["family"]), real(options["tol"], "tol", 0, 1)
    l1_ratio = real(options["l1_ratio"], "l1_ratio", 0, 1, "[]")
    if not l1_ratio:
        raise InputError("l1_ratio is 0, which is ridge regression; use ridge_path")
    if alphas is not None and options["ratios"] is not None:
        raise InputError("alphas and ratios are both given; pass one of them")
    shape, design = _shape(options["penalty"], options["gamma"]), as_design(X)
    resources = design.resources(options["memory"], options["devices"], options["progress"])
    problems = problems_of(
        design, y, options["covariates"], options["weights"], None, options["missing"], resources
    )
    problems, classes = checked_responses(problems, family)
    name, given = ("ratios", options["ratios"]) if alphas is None else ("alphas", alphas)
    grid = penalties(
        DEFAULT_RATIOS if given is None else given, name, problems.batch, zero_allowed=False
    )

    factors, unpenalised = _factors(options["penalty_factor"], problems), np.empty(0, int)
    if factors is not None:
        unpenalised, factors = np.flatnonzero(factors == 0), np.where(factors == 0, np.inf, factors)
    scaling = Scaling(bool(options["fit_intercept"]), bool(options["standardize"]))
    settings = Settings(family, shape, l1_ratio, tol, scaling, factors)
    return Request(
        problems,
        classes,
        grid,
        alphas is None,
        options["penalty"],
        settings,
        unpenalised,
        resources,
    )


def _shape(penalty: str, gamma: float | None) -> Shape:
    if penalty not in ("lasso", "scad", "mcp"):
        raise InputError(
            f"penalty is {penalty!r}; choose from 'lasso', 'scad' and 'mcp', "
            "and set l1_ratio for an elastic net"
        )
    if penalty == "lasso":
        if gamma is not None:
            raise InputError("gamma shapes 'scad' and 'mcp', not 'lasso'; leave it out")
        return Lasso()
    shape, default, least = (SCAD, 3.7, 2) if penalty == "scad" else (MCP, 3.0, 1)
    return shape(np.float64(default if gamma is None else real(gamma, "gamma", least)))


def _factors(given: Any, problems: Problems) -> np.ndarray | None:
    if given is None:
        return None
    table, names = numbers(given, "penalty_factor"), problems.design.names
    factors = np.array(table.values, np.float64)
    if names is not None and table.rows is not None:
        factors = factors[order_of(table.rows, names, "penalty_factor", "X")]
    if factors.shape != (problems.columns,):
        raise InputError(
            f"penalty_factor has shape {factors.shape}; "
            f"pass one for each of X's {problems.columns} columns"
        )
    if not (factors >= 0).all():
        at = int(np.argmin(factors >= 0))
        raise InputError(
            f"penalty_factor is {factors[at]:g} at column {label(names, at)}; it must be 0 or more"
        )
    return factors
