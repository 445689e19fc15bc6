"""`ridge_path`: one decomposition of the smaller Gram matrix serves every penalty."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from screening.design import as_design
from screening.errors import Status, warn_of
from screening.inputs import Missing, problems_of, too_few_rows
from screening.paths.families import in_range
from screening.paths.grids import penalties
from screening.paths.lanes import Whitened, lanes_of
from screening.paths.results import Path, common_fields
from screening.paths.spectral import Dual, Factored, Primal, Spectral
from screening.resources import Device, check_fits, cores, in_parallel, one_blas_thread, slices
from screening.tiles import Tile, of_rows, of_tile
from screening_kernels.products import einsum, matmul
from screening_kernels.ridge import Spectrum, loo_sums, spectrum
from screening_kernels.standardise import Scaling

# As multiples of the Gram matrix's largest eigenvalue.
DEFAULT_RATIOS = np.geomspace(1e2, 1e-6, 100)
# The most that the rounding of the eigenvalues may be, as a share of what a coefficient divides by.
MOST_NOISE = 1e-2


class Decomposed(NamedTuple):
    """One group of rows. A fit's coordinates are s = along / (values + α). Arrays lead with (R,)."""

    spectrum: Spectrum
    along: np.ndarray  # (q, k)
    explained: np.ndarray  # (k, c): s times this is what X takes from the basis's coefficients
    offset: np.ndarray  # (k,): s times this is the columns' means times their coefficients
    columns: Primal | Dual


def ridge_path(
    X: Any,
    y: Any,
    alphas: Any = None,
    *,
    standardize: bool = True,
    fit_intercept: bool = True,
    weights: Any = None,
    covariates: Any = None,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool = False,
) -> Path:
    """The minimisers of ‖y − Xw‖² + α‖w‖², with their exact leave-one-out errors in `loo_mse`.

    Args:
        alphas: the penalties, (L,) or (…, L), in any order; at 0 the fit is the least-squares one of
            least norm. The default is 100 of them, from 100 down to 10⁻⁶ times the largest
            eigenvalue of the Gram matrix.
        standardize: penalise columns scaled to unit variance. Coefficients are in X's units anyway.
        covariates: columns that are never penalised.

    The other arguments are those of `scores`. Leaving a row out keeps the scaling of all the rows.
    If X is wide, the result refers to it to compute coefficients, and refuses if X has changed.

    >>> path = ridge_path([[1.0], [-1.0], [1.0], [-1.0]], [3, -3, 3, -3], [0, 4])
    >>> path.dense().round(6)
    array([[3. ],
           [1.5]])
    """
    design = as_design(X)
    resources = design.resources(memory, devices, progress)
    problems = problems_of(design, y, covariates, weights, None, missing, resources)
    in_range(problems, "gaussian")
    grid = penalties(
        DEFAULT_RATIOS if alphas is None else alphas, "alphas", problems.batch, zero_allowed=True
    ).copy()
    (count, length), (_, responses, rows) = grid.shape, problems.y.shape
    scaling, wide = Scaling(bool(fit_intercept), bool(standardize)), rows <= problems.columns
    gram_bytes = 48 * min(rows, problems.columns) ** 2
    check_fits(
        gram_bytes, "the Gram matrix and its decomposition", "screen X first, or use lasso_path"
    )

    fixed = 1 + (0 if problems.covariates is None else problems.covariates.shape[1])
    given, loo, status = (
        np.empty((count, length, fixed)),
        np.empty((count, length)),
        np.empty(count, int),
    )
    parts, first = [], 0
    each = (
        40 * rows * (1 + fixed)
        + 24 * length * (fixed + min(rows, problems.columns))
        + gram_bytes // responses
    )
    # The responses of a replicate stay together, since they share its decomposition.
    for panel in problems.panels(max(resources.memory // 2 // each, responses), responses):
        lanes = lanes_of(panel, scaling.centre, linear=True)
        own = slice(first, first + len(lanes))
        free, offset = np.empty((len(lanes), length, fixed)), np.empty((len(lanes), length))
        status[own] = lanes.status
        for group in lanes.by_group(scaling, resources):
            found, at = (_wide if wide else _tall)(group), first + group.lanes
            values, total = (
                found.spectrum.values,
                lanes.total_weight[lanes.group[group.lanes], None],
            )
            kept = found.spectrum.vectors.any(axis=2)
            if alphas is None:
                grid[at] *= (values * kept).max(axis=1)[:, None, None] * total
            scaled = grid[at] / np.where(total > 0, total, 1)
            loo[at] = _loo_mse(group, found, scaled)
            part = Factored(at, values, found.along, scaled, found.columns)
            ends = part.times(np.concatenate([found.explained, found.offset[..., None]], axis=2))
            free[group.lanes], offset[group.lanes] = (
                group.free[:, :, None] - ends[..., :-1],
                ends[..., -1],
            )
            if not scaling.scale:
                least = np.where(kept, values, 0).min(axis=1) if not wide else np.zeros(len(values))
                lost = (scaled > 0) & (
                    found.spectrum.noise[:, None, None]
                    > MOST_NOISE * (scaled + least[:, None, None])
                )
                status[at] = np.where(
                    (status[at] == Status.OK) & lost.any(axis=2), Status.ILL_CONDITIONED, status[at]
                )
            parts.append(part)
        given[own], first = lanes.given(free), own.stop
        given[own, :, 0] -= offset * scaling.centre
    if (status == Status.TOO_FEW_ROWS).all():
        raise too_few_rows(problems, spare=1)
    loo[status == Status.TOO_FEW_ROWS] = np.nan

    shape = (*problems.batch, length)
    path = Path(
        **common_fields(problems, status, given),
        family="gaussian",
        classes=None,
        _coefficients=Spectral(parts, (count, length, problems.columns)),
        penalty="ridge",
        alphas=grid.reshape(shape),
        loo_mse=loo.reshape(shape),
    ).settled()
    warn_of(np.asarray(path.status))
    return path


def _over_replicates(kernel: Any, group: Whitened, *arrays: Any) -> Any:
    """LAPACK takes a batch one matrix at a time, so each core gets a share of it."""
    count = len(group.lanes)
    share = min(-(-count // cores()), 256) if group.X.resources.on_cpu else count

    def run(part: slice) -> Any:
        own = jax.tree.map(lambda a: np.resize(a[part], (share, *a.shape[1:])), arrays)
        with jax.default_device(group.X.resources.devices[0]):
            return jax.tree.map(lambda a: np.asarray(a)[: part.stop - part.start], kernel(*own))

    with one_blas_thread() if count > 1 else nullcontext():
        found = in_parallel(run, slices(count, share))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *found)


def _wide(group: Whitened) -> Decomposed:
    sums = group.X.row_sums()
    found = _over_replicates(_projected_spectrum, group, sums.gram, group.fixed)
    left = found.vectors
    explained = matmul(left, matmul(sums.gram, group.fixed.mT))
    columns = Dual(left, group.X, sums.fingerprint)
    return Decomposed(
        found, matmul(group.y, left.mT), explained, einsum("rkn,rn->rk", left, sums.offset), columns
    )


def _tall(group: Whitened) -> Decomposed:
    mean, gain = group.X.column_statistics()
    sums = group.X.column_sums(mean, gain, np.concatenate([group.fixed, group.y], axis=1))
    slopes, cross = np.split(sums.cross, [group.fixed.shape[1]], axis=1)
    found = _over_replicates(
        _spectra, group, sums.gram - matmul(slopes.mT, slopes), sums.gram.trace(0, 1, 2)
    )
    root = np.sqrt(found.values)
    right = found.vectors * root[..., None]
    columns = Primal(right * gain[:, None], mean, gain, slopes)
    along = matmul(cross, found.vectors.mT) / root[:, None]
    return Decomposed(
        found, along, matmul(right, slopes.mT), einsum("rkm,rm->rk", columns.vectors, mean), columns
    )


def _loo_mse(group: Whitened, found: Decomposed, alphas: np.ndarray) -> np.ndarray:
    (values, vectors, _), columns, weights = found.spectrum, found.columns, group.X.weights
    if isinstance(columns, Dual):
        sums, share = _over_replicates(
            _loo, group, vectors, values, group.fixed, group.y, found.along, alphas, weights
        )
    else:
        to_left = vectors / np.sqrt(values)[..., None]

        def terms(tile: Tile) -> tuple[jax.Array, jax.Array]:
            z = group.X.rows_of(tile, columns.mean, columns.gain)
            fixed, y, own = (of_rows(a, tile) for a in (group.fixed, group.y, weights))
            shared = (
                of_tile(a, tile) for a in (to_left, columns.slopes, values, found.along, alphas)
            )
            return _loo_of_rows(z, fixed, y, own, *shared)

        sums, share = group.X.summed(1, terms, "leaving rows out")
    return sums / np.where(share > 0, share, np.nan)[:, None, None]


_spectra = jax.jit(jax.vmap(spectrum))


@jax.jit
@jax.vmap
def _projected_spectrum(matrix: jax.Array, fixed: jax.Array) -> Spectrum:
    half = matrix - matmul(fixed.T, matmul(fixed, matrix))
    return spectrum(half - matmul(matmul(half, fixed.T), fixed), jnp.trace(matrix))


@jax.jit
@jax.vmap
def _loo(*operands: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`loo_sums`, and the total of the weights, which come last, of the rows that it counts."""
    sums, defined = loo_sums(*operands[:-1])
    return sums, (operands[-1] * defined).sum()


@jax.jit
def _loo_of_rows(
    z: jax.Array,
    fixed: jax.Array,
    y: jax.Array,
    weights: jax.Array,
    to_left: jax.Array,
    slopes: jax.Array,
    values: jax.Array,
    along: jax.Array,
    alphas: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    left = einsum("rkm,rnm->rkn", to_left, z - matmul(fixed.mT, slopes))
    return _loo(left, values, fixed, y, along, alphas, weights)
