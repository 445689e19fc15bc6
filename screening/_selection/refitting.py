"""Unpenalised fits to a few columns of X, which differ from one problem to the next."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from screening._data.families import evaluated, for_each
from screening._data.problems import PerResponse, Problems
from screening._passes.lanes import lanes_of
from screening._runtime.buffers import to_length
from screening._runtime.compiling import compiled, padded
from screening._runtime.memory import slices
from screening._runtime.resources import Resources
from screening._selection import lists
from screening_kernels.linalg.products import matmul
from screening_kernels.linalg.row_groups import divided
from screening_kernels.penalised.families import Family
from screening_kernels.penalised.firth import firth

# Rows that a model predicts this surely carry no information, but must keep some weight.
LEAST_VARIANCE = 1e-12


class Fits(NamedTuple):
    """L models for each of P problems."""

    given: np.ndarray  # (P, L, 1 + c): the intercept and the covariates' coefficients
    coef: np.ndarray  # (P, L, w)
    deviance: np.ndarray  # (P, L): its weighted mean over the rows, allowing for overdispersion
    separable: np.ndarray  # (P, L): whether the likelihood has no maximum
    status: np.ndarray  # (P, L)


def picked(problems: Problems, ids: np.ndarray) -> Problems:
    """Some problems, numbered flat, as replicates that have one response and no design."""
    replicates, responses = np.divmod(ids, problems.y.shape[1])
    weights, group = problems.grouping
    covariates = problems.covariates
    return replace(
        problems,
        y=problems.y[replicates, responses, None],
        weights=weights[replicates % len(weights), group[responses]],
        covariates=None if covariates is None else covariates[replicates % len(covariates)],
        batch=(len(ids),),
        replicates=range(len(ids)),
        resolution=problems.x_resolution,
        per_response=None,
    )


def gathered(problems: Problems, ids: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each of those problems' `columns` (P, w) as (P, w, n), with zeros for each -1."""
    return problems.design._padded_columns(ids // problems.y.shape[1], columns)


def refit(some: Problems, values: np.ndarray, family: Family, finite: bool = False) -> Fits:
    """Fit each of the `picked` problems to L sets of columns (P, L, w, n), of which some may be zeros.

    The fits maximise the likelihood. If `finite`, those for which it has no maximum are Firth's.
    """
    count, length, width, rows = values.shape
    if not family.least_squares:  # so that nearby sizes share compiled code
        values = to_length(values.mT, padded(max(width, 16), 1)).mT
    each = replace(
        some,
        y=np.broadcast_to(some.y, (count, length, rows)),
        per_response=PerResponse(None, values),
    )
    lanes = lanes_of(each, fit_intercept=True, linear=family.least_squares)
    fitted = lanes.null_models(family)
    free = np.array(fitted.free)
    separable = fitted.diverging & (lanes.status == 0)
    deviance = 2 * fitted.loss
    if not family.least_squares:
        y, weights, basis = lanes.response(slice(None))
        eta = np.where(weights > 0, matmul(free[:, None], basis)[:, 0], 0)
        deviance = evaluated(family.criterion_deviance, y, eta, weights, deviance)
    if finite and separable.any():
        program = compiled(firth, batched=True)
        arguments = [for_each(family, separable.sum()), lanes.response(np.flatnonzero(separable))]
        free[separable] = program.on_batch(arguments, padded(int(separable.sum()), 1))
    every = lanes.given(free[:, None]).reshape(count, length, -1)
    given, coef = np.split(every, [every.shape[2] - values.shape[2]], axis=2)
    facts = (deviance, separable, lanes.status)
    return Fits(given, coef[..., :width], *(fact.reshape(count, length) for fact in facts))


def refit_subsets(
    some: Problems, values: np.ndarray, members: np.ndarray, family: Family, resources: Resources
) -> Fits:
    """`refit` to L subsets (P, L, s) of the columns (P, w, n), as many at a time as memory allows."""
    subset_bytes = 64 * len(values) * values.shape[2] * (members.shape[2] + 2)
    parts = [
        refit(some, lists.taken(values, members[:, part], 0), family)
        for part in slices(members.shape[1], resources.memory.block_size(subset_bytes))
    ]
    return Fits(*(np.concatenate(field, axis=1) for field in zip(*parts, strict=True)))


def predictor(
    some: Problems, given: np.ndarray, coef: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """(P, L, n), on every row, of the models (P, L, …) on the columns (P, w, n)."""
    eta = given[..., :1] + matmul(coef, values)
    return eta if some.covariates is None else eta + matmul(given[..., 1:], some.covariates)


def linearised(problems: Problems, family: Family, eta: np.ndarray) -> Problems:
    """The weighted least squares whose fit is one Newton step from the predictors (P, n)."""
    if family.least_squares:
        return problems
    eta = np.where(problems.used, eta.reshape(problems.y.shape), 0)
    weights, group = problems.grouping
    weights = weights[:, group]
    point = np.nan_to_num(problems.y), eta, divided(weights, weights.sum(axis=2))
    variance = np.where(problems.used, evaluated(family.curvature, *point), 0).clip(LEAST_VARIANCE)
    step = np.where(problems.used, -evaluated(family.gradient, *point) / variance, 0)
    y = np.where(np.isnan(problems.y), np.nan, eta + step)
    return replace(
        problems, y=y, per_response=PerResponse(weights * variance, None), y_resolution=0.0
    )
