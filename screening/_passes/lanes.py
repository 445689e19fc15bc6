"""A panel of problems as the penalised fits see it: row weights and unpenalised columns for each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from screening._core.errors import Status
from screening._data.families import for_each
from screening._data.problems import Problems
from screening._data.row_groups import centred, divided, group_covariates, row_weights
from screening._passes.grams import Standardised
from screening._runtime.buffers import to_length
from screening._runtime.compiling import compiled, padded
from screening._runtime.resources import Resources
from screening_kernels.linalg.products import dots, einsum, matmul
from screening_kernels.linalg.standardise import Scaling
from screening_kernels.marginal.residuals import ARITHMETIC_RESIDUE
from screening_kernels.penalised.families import Family
from screening_kernels.penalised.glm import Null, Response, null_model


@dataclass(frozen=True)
class Lanes:
    """Problems are numbered as replicate * q + response. Tables of groups are flat likewise."""

    problems: Problems
    shape: tuple[int, int]  # replicates and responses
    groups_shape: tuple[int, int]  # (replicates or 1, G)
    group: np.ndarray  # (P,)
    weights: np.ndarray  # (groups, n), each summing to 1
    total_weight: np.ndarray  # (groups,)
    basis: np.ndarray  # (groups, c, n), orthonormal under the weights, or zero
    to_given: np.ndarray  # (groups, c, 1 + covariates): the basis from ones and the covariates
    y: np.ndarray  # (P, n), less `y_mean` and 0 in a gap
    y_mean: np.ndarray  # (P,), if that was taken out
    status: np.ndarray  # (P,)

    def __len__(self) -> int:
        return len(self.y)

    def replicate(self, lanes: np.ndarray) -> np.ndarray:
        return lanes // self.shape[1] + self.problems.replicates.start

    def response(self, lanes: np.ndarray | slice) -> Response:
        group = self.group[lanes]
        return Response(self.y[lanes], self.weights[group], self.basis[group])

    def null_models(self, family: Family) -> Null:
        """Least squares needs no iteration, and so no compiling."""
        response = y, weights, basis = self.response(slice(None))
        if family.least_squares:
            free = dots(basis, (weights * y)[:, None])
            left = y - einsum("pc,pcn->pn", free, basis)
            return Null(
                free, dots(weights * left, left) / 2, weights * left, np.zeros(len(y), bool)
            )
        longer = [to_length(a, padded(max(y.shape[1], 64), 2)) for a in response]
        program = compiled(null_model, batched=True)
        found = program.on_batch([for_each(family, len(y)), Response(*longer)], padded(len(y), 1))
        return found._replace(dual=found.dual[:, : y.shape[1]])

    def by_group(self, scaling: Scaling, resources: Resources) -> Iterator["Whitened"]:
        """The least-squares problems, a group of rows at a time."""
        number, (rows, columns) = (
            np.arange(len(self)).reshape(self.shape),
            self.problems.design.shape[-2:],
        )
        # A wide X is padded with rows of no weight, so that nearby sizes share compiled code.
        height = padded(rows, 4 if rows < 256 else 16) if rows <= columns else rows
        for first_group in np.unique(self.group[number[0]]):
            lanes = number[:, self.group[number[0]] == first_group]
            group = self.group[lanes[:, 0]]
            weights, basis, y = (
                to_length(a, height)
                for a in (self.weights[group], self.basis[group], self.y[lanes])
            )
            fixed, y = (a * np.sqrt(weights)[:, None] for a in (basis, y))
            free = matmul(y, fixed.mT)
            X = Standardised(
                self.problems.design,
                self.problems.replicates.start,
                weights,
                resources,
                scaling,
            )
            left = (y - matmul(free, fixed)) * (self.status[lanes] == Status.OK)[..., None]
            yield Whitened(lanes, X, fixed, left, free)

    def given(self, free: np.ndarray) -> np.ndarray:
        """The basis's coefficients (P, L, c) as the intercept followed by the covariates'."""
        coef = matmul(free, self.to_given[self.group])
        coef[..., 0] += self.y_mean[:, None]
        return coef


class Whitened(NamedTuple):
    """Responses that share their rows, times the roots of the weights. Arrays lead with the replicates."""

    lanes: np.ndarray  # (R, q)
    X: Standardised
    fixed: np.ndarray  # (R, c, n): the basis
    y: np.ndarray  # (R, q, n): what the basis leaves
    free: np.ndarray  # (R, q, c): the basis's coefficients on its own


def lanes_of(problems: Problems, fit_intercept: bool, linear: bool) -> Lanes:
    """`linear` says that the loss is least squares."""
    replicates, responses, n = problems.y.shape
    weights, group = row_weights(problems)
    groups_shape = weights.shape[:2]
    group = (np.arange(replicates)[:, None] * groups_shape[1] * (len(weights) > 1) + group).ravel()
    covariates = group_covariates(problems, groups_shape)
    weights = weights.reshape(-1, n)
    total = weights.sum(axis=1)
    weights = divided(weights, total)
    covariates = covariates.reshape(len(weights), *covariates.shape[2:])
    basis, to_given = _unpenalised(covariates, weights, fit_intercept, problems.resolution)

    own, y = weights[group], np.nan_to_num(problems.y).reshape(-1, n)
    varying, mean = centred(y[:, None], own)
    flat = ~varying[:, 0].any(axis=1) if fit_intercept else ~(y * own).any(axis=1) & linear
    y, y_mean = (varying[:, 0], mean[:, 0]) if fit_intercept and linear else (y, np.zeros(len(y)))
    if linear and covariates.shape[1]:
        root = np.sqrt(own)
        left = y - einsum("pc,pcn->pn", dots(basis[group], (own * y)[:, None]), basis[group])
        residue = max(ARITHMETIC_RESIDUE, 4 * max(problems.resolution, problems.y_resolution))
        flat |= np.abs(left * root).max(axis=1) <= residue * np.abs(y * root).max(axis=1)
    few = np.count_nonzero(weights, axis=1) <= basis.any(axis=2).sum(axis=1)
    status = np.select([few[group], flat], [Status.TOO_FEW_ROWS, Status.CONSTANT_RESPONSE])
    return Lanes(
        problems,
        (replicates, responses),
        groups_shape,
        group,
        weights,
        total,
        basis,
        to_given,
        y,
        y_mean,
        status,
    )


def _unpenalised(
    covariates: np.ndarray, weights: np.ndarray, fit_intercept: bool, resolution: float
) -> tuple[np.ndarray, np.ndarray]:
    """The basis and `to_given`. Redundant covariates share their coefficient."""
    groups, count, n = covariates.shape
    basis, to_given = np.zeros((groups, 1 + count, n)), np.zeros((groups, 1 + count, 1 + count))
    basis[:, 0], to_given[:, 0, 0] = fit_intercept, fit_intercept
    if count:
        varying, mean = centred(covariates, weights)
        values = varying if fit_intercept else covariates * (weights > 0)[:, None]
        white = values * np.sqrt(weights)[:, None]
        size = np.abs(white).max(axis=2)
        left, singular, _ = np.linalg.svd(divided(white, size), full_matrices=count > n)
        singular = np.pad(singular, ((0, 0), (0, count - singular.shape[1])))
        singular *= singular > max(ARITHMETIC_RESIDUE, 10 * resolution) * singular[:, :1]
        mixing = divided(divided(left, size).mT, singular)
        basis[:, 1:], to_given[:, 1:, 1:] = matmul(mixing, values), mixing
        to_given[:, 1:, 0] = -dots(mixing, mean[:, None]) * fit_intercept
    return basis, to_given
