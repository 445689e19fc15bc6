"""The mixed models without X's columns: REML for a measurement, and PQL for two classes."""

from typing import NamedTuple

import numpy as np

from screening._data.families import evaluated
from screening._data.problems import Problems
from screening._marginal.mixed.columns import WHOLE
from screening._marginal.mixed.covariance import MixedCovariance
from screening._marginal.mixed.kinship import Kinship
from screening._passes.lanes import lanes_of
from screening_kernels.linalg.products import einsum
from screening_kernels.linalg.row_groups import flattened, row_groups
from screening_kernels.mixed.krylov import MOST_STEPS, Lanczos, Quadrature
from screening_kernels.mixed.reml import Estimate, Lattice, least_deviance
from screening_kernels.penalised.families import Family

# Random vectors estimate the log determinant. Their error adds 1/24 to the variance of λ.
PROBES = 24
# The quadrature's error is the square of this.
LANCZOS_TOLERANCE = 5e-3
STEPS_BETWEEN_FITS = 3
SOLVE_TOLERANCE = 5e-4

# The genetic variance on the scale of the link. Beyond this the classes are all but separated.
MOST_LINK_VARIANCE = 30.0
MOST_LINK_STEP = 2.0
MOST_PQL_STEPS = 50
PQL_TOLERANCE = 2e-3
LEAST_VARIANCE = 1e-12


class Null(NamedTuple):
    """Each response as a linear mixed model, which for classes is that of their working response."""

    covariance: MixedCovariance
    group: np.ndarray  # (q,): each response's
    y: np.ndarray  # (q, n): the whitened residual
    ratio: np.ndarray  # (q,): λ
    converged: np.ndarray  # (q,)
    eta: np.ndarray | None = None  # (q, n): a family's predictor, with the genetic effects

    @property
    def df(self) -> np.ndarray:
        """(q,): the rows, less the intercept and the covariates."""
        groups = self.covariance.groups
        return (groups.size - groups.rank)[self.group]


def estimated_ratio(
    covariance: MixedCovariance, group: np.ndarray, y: np.ndarray, lattice: Lattice, known: bool
) -> Estimate:
    """REML by stochastic Lanczos quadrature. If `known`, the residual variance is 1."""
    count, rows = covariance.groups.weights.shape
    df = covariance.groups.size - covariance.groups.rank
    # Every group gets the same signs, so a response's result does not depend on the others.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, rows))
    probe_group = np.arange(count).repeat(PROBES)
    probes = (signs * (covariance.roots > 0)[:, None]).reshape(-1, rows)
    vectors = np.concatenate([y, covariance.projected(probes, probe_group)])
    owner = np.concatenate([group, probe_group])
    lanczos = Lanczos(covariance.product(owner, np.full(len(owner), WHOLE)), vectors)

    active = np.arange(len(owner))
    for _ in range(MOST_STEPS // STEPS_BETWEEN_FITS - 1):
        for _ in range(STEPS_BETWEEN_FITS):
            lanczos.advance(active)
        nodes, weights = lanczos.quadrature()
        responses = Quadrature(nodes[: len(y)], weights[: len(y)])
        pooled = weights[len(y) :].reshape(count, -1)
        pooled *= (df / pooled.sum(axis=1))[:, None]
        traces = Quadrature(nodes[len(y) :].reshape(count, -1)[group], pooled[group])
        estimate = least_deviance(lattice, responses, traces, None if known else df[group])
        ratios = lattice.ratio(estimate.place + 1)
        largest = np.zeros(count)
        np.maximum.at(largest, group, ratios)
        left = lanczos.residuals(np.concatenate([ratios, largest[probe_group]]))
        if not len(active := np.flatnonzero(left > LANCZOS_TOLERANCE)):
            break
    return estimate


def quasi_likelihood(
    problems: Problems, family: Family, kinship: Kinship, eigenvalue: float
) -> Null:
    """Penalised quasi-likelihood (Breslow and Clayton 1993): REML on each step's working response."""
    used = problems.used[0]
    lanes = lanes_of(problems, fit_intercept=True, linear=False)
    y, shares, basis = lanes.response(slice(None))
    covariates = None if problems.covariates is None else problems.covariates[0]
    lattice = Lattice.up_to(MOST_LINK_VARIANCE, eigenvalue)
    eta = einsum("pc,pcn->pn", lanes.null_models(family).free, basis)
    ratio = np.zeros(len(y))

    def linearised(which: np.ndarray) -> tuple[MixedCovariance, np.ndarray]:
        point = y[which], eta[which], shares[which]
        variance = np.maximum(evaluated(family.curvature, *point), LEAST_VARIANCE)
        groups = row_groups(variance * used[which], covariates, resolution=problems.resolution)
        working = eta[which] - evaluated(family.gradient, *point) / variance
        return MixedCovariance(kinship, groups), working

    active = np.arange(len(y))
    for _ in range(MOST_PQL_STEPS):
        covariance, working = linearised(active)
        own = np.arange(len(active))
        roots = covariance.roots
        residual = covariance.projected(working * roots, own)
        estimate = estimated_ratio(covariance, own, residual, lattice, known=True)
        ratio[active] = lattice.ratio(estimate.place)
        whole = np.full(len(own), WHOLE)
        noise, _ = covariance.solve(residual, own, whole, ratio[active], SOLVE_TOLERANCE)
        step = (working - noise / np.where(roots > 0, roots, 1) - eta[active]) * used[active]
        eta[active] += step.clip(-MOST_LINK_STEP, MOST_LINK_STEP)
        # Rows that the covariates separate drift for ever, but they lose their weight as they do.
        moved = np.linalg.norm(step * roots, axis=1) / np.linalg.norm(roots, axis=1)
        if not len(active := active[moved > PQL_TOLERANCE]):
            break
    every = np.arange(len(y))
    covariance, working = linearised(every)
    converged = ~np.isin(every, active)
    residual = covariance.projected(working * covariance.roots, every)
    return Null(covariance, every, residual, ratio, converged, eta)


def linear_model(problems: Problems, kinship: Kinship) -> Null:
    """The responses as measurements, before λ is estimated."""
    groups = problems.row_groups(compact=True)
    covariance = MixedCovariance(kinship, flattened(groups))
    y, rows, _ = problems.responses_in(groups)
    residual = rows.residuals(y[:, :, None])[0, :, 0]
    count = len(residual)
    return Null(covariance, problems.group, residual, np.zeros(count), np.ones(count, bool))
