"""The scoring methods. Each says what to contract X with, and how to score a column in float64."""

from dataclasses import dataclass

import numpy as np

from screening.errors import InputError, Status
from screening.groups import RowGroups, divided, row_groups
from screening.inputs import Problems
from screening.sources.source import plain_probe
from screening.sources.tiling import MOST_ROWS
from screening_kernels.marginal import Correlation, InnerProduct
from screening_kernels.moments import Probe
from screening_kernels.products import dots, einsum
from screening_kernels.residuals import Geometry, unwhiten, whiten


@dataclass(frozen=True)
class Scoring:
    """A method set up for one panel of problems. Arrays lead with (R, q) or broadcast to it."""

    problems: Problems
    groups: RowGroups
    probe: Probe
    scorer: Correlation | InnerProduct
    responses: np.ndarray  # (R, q, n), as `scorer.exact` takes them
    status: np.ndarray
    plain: bool = False
    df: np.ndarray | None = None  # of the test, where there is one
    y_norm: np.ndarray | None = None


def pearson(problems: Problems) -> Scoring:
    """The partial correlation of each column with y, given the intercept and the covariates."""
    groups, dtype = row_groups(problems), problems.precision
    left = groups.residuals(problems.y, max(problems.resolution, problems.y_resolution))
    df = np.broadcast_to(groups.of_responses(groups.rows - groups.rank - 1), left.length.shape)
    status = np.select([df < 1, left.length == 0], [Status.TOO_FEW_ROWS, Status.CONSTANT_RESPONSE])
    responses = divided(left.vector, left.length * (status == Status.OK))

    # With unit mean weights a moment has the size of X's values, so it overflows only if they do.
    geometry = groups.geometry
    norm = np.sqrt(dots(geometry.root, geometry.root))
    geometry = geometry._replace(root=divided(geometry.root, norm))
    vectors = unwhiten(responses[:, :, None], RowGroups(geometry, groups.group).by_response)[
        :, :, 0
    ]
    basis, weights = _spread_probe(geometry)
    # A group that has no test must not put every column in doubt.
    idle = (groups.rows - groups.rank < 2)[..., None]
    if geometry.whitener is None:
        basis, weights = basis * ~idle[..., None], np.where(idle, 1 / weights.shape[2], weights)
    probe = Probe(vectors, basis.reshape(len(basis), -1, basis.shape[3]), weights)

    gain = 1.0
    if geometry.whitener is not None:
        gain = np.sqrt(
            (vectors**2 / groups.of_responses(np.where(weights, weights, 1))).sum(2).max()
        )
    rounding = _rounding(problems)
    scorer = Correlation(
        groups.group[None],
        rounding * dtype.type(gain),
        0 * rounding,
        rounding,
        geometry.whitener is not None,
    )
    probe = Probe(*(part.astype(dtype) for part in probe))
    plain = problems.weights is None and basis.shape[:3] == (1, 1, 1) and bool(geometry.root.all())
    probe = plain_probe(probe.responses) if plain else probe
    return Scoring(
        problems, groups, probe, scorer, responses, status, plain, df, left.length * left.unit
    )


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


def xty(problems: Problems) -> Scoring:
    """Xᵀ W⁻¹ y on X as given. Covariates, if any, are taken out of y first, with an intercept."""
    groups, dtype = row_groups(problems), problems.precision
    geometry = groups.by_response
    if problems.covariates is None:
        white = whiten(np.nan_to_num(problems.y)[:, :, None], geometry)
        few, flat = groups.of_responses(groups.rows < 1), ~white.any(axis=(2, 3))
    else:
        left = groups.residuals(problems.y, max(problems.resolution, problems.y_resolution))
        white = (left.vector * (left.unit * (left.length > 0))[..., None])[:, :, None]
        few, flat = groups.of_responses(groups.rows <= groups.rank), left.length == 0
    status = np.select(
        [few | np.zeros_like(flat), flat], [Status.TOO_FEW_ROWS, Status.CONSTANT_RESPONSE]
    )
    vectors = unwhiten(white, geometry)[:, :, 0]

    # A power of two, so that small whole numbers stay exact.
    unit = np.ldexp(
        1.0, np.frexp(einsum("...n,n->...", np.abs(vectors), np.ones(vectors.shape[2])))[1]
    )
    scaled = vectors / unit[..., None]
    n = vectors.shape[2]
    reach = np.sqrt(n * dots(scaled, scaled))
    with np.errstate(over="ignore"):
        total = scaled.sum(axis=2).astype(dtype)
        scorer = InnerProduct(unit.astype(dtype), total, reach.astype(dtype), _rounding(problems))
    return Scoring(
        problems, groups, plain_probe(scaled.astype(dtype)), scorer, vectors, status, plain=True
    )


def _rounding(problems: Problems) -> np.ndarray:
    """A bound on the relative error of a tile's sums, at least wide enough to catch every tie."""
    rows = min(problems.y.shape[2], MOST_ROWS)
    error = max((8 + rows**0.5 + rows / 32) * np.finfo(problems.precision).eps, 1e-12)
    return np.full((1, 1), error, problems.precision)


METHODS = {"pearson": pearson, "xty": xty}


def check_method(method: str, family: str) -> None:
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(f"method is {method!r}; choose from {', '.join(map(repr, METHODS))}")
    if family != "gaussian":
        raise InputError(f"family is {family!r}, but method {method!r} takes only 'gaussian'")
