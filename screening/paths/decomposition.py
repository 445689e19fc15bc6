"""The decomposition of the smaller Gram matrix of a group of rows, and its leave-one-out errors."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from screening.compiling import compiled
from screening.paths.lanes import Whitened
from screening.paths.spectral import Dual, Primal
from screening.resources import slices
from screening.threads import cores, in_parallel, one_blas_thread
from screening.tiles import Tile, cut_like, of_tile
from screening_kernels.products import einsum, matmul
from screening_kernels.ridge import Spectrum, loo_sums, spectrum


class Decomposed(NamedTuple):
    """One group of rows. A fit's coordinates are s = along / (values + α). Arrays lead with (R,)."""

    spectrum: Spectrum
    along: np.ndarray  # (q, k)
    explained: np.ndarray  # (k, c): s times this is what X takes from the basis's coefficients
    offset: np.ndarray  # (k,): s times this is the columns' means times their coefficients
    columns: Primal | Dual


def decomposed(group: Whitened) -> Decomposed:
    rows, columns = group.X.design.shape[-2:]
    return _wide(group) if rows <= columns else _tall(group)


def _over_replicates(kernel: Any, group: Whitened, *arrays: Any) -> Any:
    """LAPACK takes a batch one matrix at a time, so on a CPU each core gets a share of it."""
    resources, count = group.X.resources, len(group.lanes)
    devices = resources.devices[:count]
    share = min(-(-count // cores()), 256) if resources.on_cpu else count
    with one_blas_thread() if count > 1 else nullcontext():
        found = in_parallel(
            lambda part: compiled(kernel, batched=True).sharded(
                devices, [a[part] for a in arrays], share
            ),
            slices(count, share),
        )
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
        spectrum, group, sums.gram - matmul(slopes.mT, slopes), sums.gram.trace(0, 1, 2)
    )
    root = np.sqrt(found.values)
    right = found.vectors * root[..., None]
    columns = Primal(right * gain[:, None], mean, gain, slopes)
    along = matmul(cross, found.vectors.mT) / root[:, None]
    return Decomposed(
        found, along, matmul(right, slopes.mT), einsum("rkm,rm->rk", columns.vectors, mean), columns
    )


def loo_mse(group: Whitened, found: Decomposed, alphas: np.ndarray) -> np.ndarray:
    (values, vectors, _), columns, weights = found.spectrum, found.columns, group.X.weights
    if isinstance(columns, Dual):
        sums, share = _over_replicates(
            _loo, group, vectors, values, group.fixed, group.y, found.along, alphas, weights
        )
    else:
        to_left = vectors / np.sqrt(values)[..., None]

        def terms(tile: Tile) -> tuple[jax.Array, jax.Array]:
            z = group.X.rows_of(tile, columns.mean, columns.gain)
            fixed, y, own = (cut_like(a, tile) for a in (group.fixed, group.y, weights))
            shared = (
                of_tile(a, tile) for a in (to_left, columns.slopes, values, found.along, alphas)
            )
            return compiled(_loo_of_rows)(z, fixed, y, own, *shared)

        sums, share = group.X.summed(1, terms, "leaving rows out")
    return sums / np.where(share > 0, share, np.nan)[:, None, None]


def _projected_spectrum(matrix: jax.Array, fixed: jax.Array) -> Spectrum:
    half = matrix - matmul(fixed.T, matmul(fixed, matrix))
    return spectrum(half - matmul(matmul(half, fixed.T), fixed), jnp.trace(matrix))


def _loo(*operands: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`loo_sums`, and the total of the weights, which come last, of the rows that it counts."""
    sums, defined = loo_sums(*operands[:-1])
    return sums, (operands[-1] * defined).sum()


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
    return jax.vmap(_loo)(left, values, fixed, y, along, alphas, weights)
