"""The plain product of X with y."""

import numpy as np

from screening._core.errors import Status
from screening._data.problems import Problems
from screening._data.row_groups import row_groups
from screening._marginal.methods.scoring import Scoring, rounding_of
from screening._runtime.resources import Resources
from screening._sources.source import plain_vectors
from screening_kernels.linalg.products import dots, einsum
from screening_kernels.marginal.residuals import unwhiten, whiten
from screening_kernels.marginal.scores import InnerProduct


def xty(problems: Problems, resources: Resources) -> Scoring:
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
        scorer = InnerProduct(
            unit.astype(dtype), total, reach.astype(dtype), rounding_of(problems.y.shape[2], dtype)
        )
    return Scoring(
        problems, groups, plain_vectors(scaled.astype(dtype)), scorer, vectors, status, plain=True
    )
