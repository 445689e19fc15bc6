"""Partial correlations: Pearson's, Spearman's, and those of a generalised linear model's score test."""

from dataclasses import replace

import numpy as np

from screening._core.errors import Status
from screening._data.families import MEAN_OF
from screening._data.problems import Own, Problems
from screening._data.ranks import RankSource, midranks
from screening._data.row_groups import RowGroups, divided, row_groups
from screening._marginal.methods.scoring import Scoring, rounding_of
from screening._marginal.significance import Test
from screening._passes.lanes import lanes_of
from screening._runtime.resources import Resources
from screening._sources.source import plain_vectors
from screening_kernels.linalg.products import dots, einsum
from screening_kernels.marginal.residuals import Geometry, unwhiten
from screening_kernels.marginal.scores import Correlation
from screening_kernels.penalised.losses import LOSSES
from screening_kernels.scan.moments import RowVectors

# Rows that the covariates predict this surely carry no information, but must keep some weight.
LEAST_VARIANCE = 1e-12


def pearson(problems: Problems, resources: Resources) -> Scoring:
    """The partial correlation of each column with y, given the intercept and the covariates."""
    groups = row_groups(problems)
    left = groups.residuals(problems.y, max(problems.resolution, problems.y_resolution))
    df = np.broadcast_to(groups.of_responses(groups.rows - groups.rank - 1), left.length.shape)
    status = np.select([df < 1, left.length == 0], [Status.TOO_FEW_ROWS, Status.CONSTANT_RESPONSE])
    responses = divided(left.vector, left.length * (status == Status.OK))
    probe, scorer, plain = correlating(problems, groups, responses[:, :, None])
    norm = left.length * left.unit
    test = Test("t", df, np.ones_like(df))
    if problems.link_unit is not None:
        test, norm = Test("z", df, norm), norm * problems.link_unit
    return Scoring(problems, groups, probe, scorer, responses, status, plain, test, norm)


def correlating(
    problems: Problems, groups: RowGroups, responses: np.ndarray
) -> tuple[RowVectors, Correlation, bool]:
    """For whitened unit residuals (R, q, k, n): the probe, its scorer, and whether the scan is plain."""
    dtype = problems.precision
    # With unit mean weights a moment has the size of X's values, so it overflows only if they do.
    geometry = groups.geometry
    norm = np.sqrt(dots(geometry.root, geometry.root))
    geometry = geometry._replace(root=divided(geometry.root, norm))
    vectors = unwhiten(responses, RowGroups(geometry, groups.group).by_response)
    vectors = vectors.reshape(len(vectors), -1, vectors.shape[3])
    basis, weights = _spread_probe(geometry)
    # A group that has no test must not put every column in doubt.
    idle = (groups.rows - groups.rank < 2)[..., None]
    if geometry.whitener is None:
        basis, weights = basis * ~idle[..., None], np.where(idle, 1 / weights.shape[2], weights)
    probe = RowVectors(vectors, basis.reshape(len(basis), -1, basis.shape[3]), weights)

    gain = 1.0
    if geometry.whitener is not None:
        gain = np.sqrt(
            (vectors**2 / groups.of_responses(np.where(weights, weights, 1))).sum(2).max()
        )
    rounding = rounding_of(problems.y.shape[2], dtype)
    scorer = Correlation(
        groups.group[None],
        rounding * dtype.type(gain),
        0 * rounding,
        rounding,
        geometry.whitener is not None,
    )
    probe = RowVectors(*(part.astype(dtype) for part in probe))
    plain = basis.shape[:3] == (1, 1, 1) and problems.unweighted
    return plain_vectors(probe.responses) if plain else probe, scorer, plain


def _spread_probe(geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """The basis (R or 1, G, c, n) and the weights (R or 1, G, n) that give a column's residual norm."""
    if geometry.whitener is None:
        return unwhiten(geometry.basis, geometry), geometry.root**2
    # Correlated noise has no row weights, so the norm comes from all that the covariates leave.
    projector = np.eye(geometry.root.shape[2]) - einsum(
        "...cn,...ck->...nk", geometry.basis, geometry.basis
    )
    basis = unwhiten(projector, geometry)
    return basis, (basis**2).sum(axis=2)


def ranked(problems: Problems) -> Problems:
    """With X, y and the covariates as their ranks among the rows in use."""
    used, design = problems.used[0, 0], problems.design
    if not used.any():
        return problems

    def ranks(values: np.ndarray, gap: float) -> np.ndarray:
        found = np.full(values.shape, gap)
        found[..., used] = midranks(values[..., used], found.dtype)
        return found

    return replace(
        problems,
        design=replace(design, source=RankSource(design, used)),
        y=ranks(problems.y, np.nan),
        covariates=None if problems.covariates is None else ranks(problems.covariates, 0.0),
    )


def working(family: str, problems: Problems) -> Problems:
    """The weighted least squares of one Newton step from the fit without X. Its noise has variance 1."""
    lanes, shape = lanes_of(problems, fit_intercept=True, linear=False), problems.y.shape
    response = lanes.response(slice(None))
    weights = (response.weights * np.count_nonzero(response.weights, axis=1)[:, None]).reshape(
        shape
    )
    if alone := problems.covariates is None and problems.own is None:
        mean = dots(response.y, response.weights).reshape(*shape[:2], 1)
    else:
        free = lanes.null_models(LOSSES[family]).free
        mean = MEAN_OF[family](einsum("pc,pcn->pn", free, response.basis)).reshape(shape)
    variance = np.maximum(mean * (1 - mean if family == "binomial" else 1), LEAST_VARIANCE)
    residual = np.where(np.abs(problems.y - mean) < 1e-9, 0, problems.y - mean)
    residual *= (lanes.status == Status.OK).reshape(*shape[:2], 1)
    if (
        alone
    ):  # the weights are the caller's times a number, so the responses still share their groups
        given = np.ones((1, 1, 1)) if problems.weights is None else problems.weights[:, None]
        factor = weights.max(axis=2, keepdims=True) / np.where(problems.used, given, 1e-300).max(
            axis=2, keepdims=True
        )
        return replace(
            problems,
            y=residual * np.sqrt(factor / variance),
            link_unit=1 / np.sqrt(np.maximum(factor, 1e-300) * variance)[..., 0],
        )
    own = Own(weights * variance, problems.own and problems.own.covariates)
    return replace(problems, y=residual / variance, own=own, link_unit=np.ones(shape[:2]))
