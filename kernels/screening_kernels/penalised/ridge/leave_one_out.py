"""Exact leave-one-out errors at every penalty, from one decomposition.

All but `unfitted_in_full` take NumPy arrays too, and then need no compiling.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from screening_kernels.linalg.products import AnyArray, dots, matmul
from screening_kernels.linalg.spectrum import Singular, factor_rounding

# The errors of this many penalties are held at once, for every row.
PENALTIES_AT_ONCE = 128
# Below this share of 1, a difference of squares has lost enough digits to look for a far row.
DOUBTFUL = 1e-6


class Unfitted(NamedTuple):
    """What least squares, at α = 0, leaves of each of n rows."""

    spare: AnyArray  # (n,): 1 less the row's leverage
    residual: AnyArray  # (q, n)
    exact: AnyArray  # (n,): whether it leaves nothing but rounding
    defined: AnyArray  # (n,): False for a row that the unpenalised columns alone fit exactly

    @property
    def unexplained(self) -> AnyArray:
        """(q, n): the residuals, without those that are only rounding."""
        return self.residual * ~self.exact


def unfitted(left: AnyArray, fixed: AnyArray, y: AnyArray, along: AnyArray) -> Unfitted:
    """By subtraction, which any rows can do by themselves, but which a far row defeats.

    On those rows, `left` (k, n) holds the left singular vectors, `fixed` (c, n) the orthonormal
    unpenalised columns and `y` (q, n) what they leave. `along` (q, k) is y's coordinates in `left`.
    """
    resolved = float(np.finfo(left.dtype).eps) ** 0.5 / 10
    penalised_leverage = (left**2).sum(axis=0)
    spare = 1 - penalised_leverage - (fixed**2).sum(axis=0)
    exact = spare < resolved
    return Unfitted(spare, y - matmul(along, left), exact, ~exact | (penalised_leverage > resolved))


def unfitted_in_full(found: Singular, fixed: jax.Array, y: jax.Array) -> Unfitted:
    """The same from all the rows, without cancellation at a leverage h near 1.

    The hat matrix H is a projection, so h (1 − h) is the sum of squares of the rest of its row,
    and that row is orthogonal to the residuals.
    """
    spare, residual, _, _ = unfitted(found.left, fixed, y, matmul(y, found.left.T))
    basis = jnp.concatenate([found.left, fixed])
    # The leverages sum to at most len(basis), so this has every row that is near 1.
    rows = lax.top_k(-spare, min(len(basis) + 1, len(spare)))[1]
    others = matmul(basis[:, rows].T, basis).at[jnp.arange(len(rows)), rows].set(0)
    high = spare[rows] < 0.5
    leverage = jnp.where(high, 1 - spare[rows], 1)
    spare = spare.at[rows].set(jnp.where(high, dots(others, others) / leverage, spare[rows]))
    residual = residual.at[:, rows].set(
        jnp.where(high, -matmul(residual, others.T) / leverage, residual[:, rows])
    )
    # Rounding of the matrix affects a row's residual through that row of the pseudoinverse.
    least = factor_rounding(found.left) ** 2
    amplified = (found.left * (found.noise / found.values)[:, None]) ** 2
    exact = spare < least + amplified.sum(axis=0)
    return Unfitted(spare, residual, exact, ~exact | ((found.left**2).sum(axis=0) > least))


def at_each_penalty(
    work: Callable[..., AnyArray], alphas: AnyArray, *by_response: AnyArray
) -> AnyArray:
    """(q, L, …), from `work(some, *by_response)`, which gives (q, l, …) at some penalties (l,).

    `alphas` is (q, L), or (1, L) if the responses share their penalties and so can share some work.
    """
    xp = alphas.__array_namespace__()
    length = alphas.shape[1]
    runs = -(-length // PENALTIES_AT_ONCE)

    def sharing(alphas: AnyArray, *arrays: AnyArray) -> AnyArray:
        if runs == 1:
            return work(alphas, *arrays)
        filled = xp.pad(alphas, (0, -length % runs), mode="edge").reshape(runs, -1)
        found = _each(lambda some: work(some, *arrays), filled).swapaxes(0, 1)
        return found.reshape(len(found), filled.size, *found.shape[3:])[:, :length]

    if len(alphas) == 1:
        return sharing(alphas[0], *by_response)
    return _each(sharing, alphas, *(array[:, None] for array in by_response))[:, 0]


def _each(work: Callable[..., AnyArray], *arrays: AnyArray) -> AnyArray:
    """Over the first axis, one at a time."""
    if len(arrays[0]) == 1:
        return work(*(array[0] for array in arrays))[None]
    if isinstance(arrays[0], np.ndarray):
        return np.stack(list(map(work, *arrays)))
    return lax.map(lambda items: work(*items), arrays)


def error_factors(rest: Unfitted, alpha: AnyArray, diagonal: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The a and b of a row's leave-one-out error, which is (a dual + `rest.unexplained`) b.

    With the `diagonal` of (Z Zᵀ + α)⁺, which this may overwrite, the error is
    (α dual + residual) / (α diagonal + spare). A row that α = 0 fits exactly would have the error
    0 / 0, so there α is cancelled.
    """
    xp = diagonal.__array_namespace__()
    # Nearly always the rows are all of one kind, and NumPy then needs no table of penalties by rows.
    alike = xp is np and (rest.exact == rest.exact[0]).all()
    uncancelled = xp.where(rest.exact[:1] if alike else rest.exact, 1, alpha)
    diagonal *= uncancelled
    diagonal += xp.where(rest.exact, ~rest.defined, rest.spare)
    return uncancelled, rest.defined / diagonal


def loo_sums(
    left: AnyArray, values: AnyArray, along: AnyArray, alphas: AnyArray, rest: Unfitted
) -> AnyArray:
    """Sums (q, L) of squared leave-one-out errors, over the rows of `left` that have one."""
    squares = left**2

    def at(some: AnyArray, along: AnyArray, unexplained: AnyArray) -> AnyArray:
        shrink = 1 / (values + some[:, None])
        uncancelled, inverse = error_factors(rest, some[:, None], matmul(shrink, squares))

        def of_response(along: AnyArray, unexplained: AnyArray) -> AnyArray:
            errors = matmul(shrink * along, left)
            errors *= uncancelled
            errors += unexplained
            errors *= inverse
            return dots(errors, errors)

        return _each(of_response, along, unexplained)

    return at_each_penalty(at, alphas, along, rest.unexplained)


class LeftOut(NamedTuple):
    """Sums over some rows."""

    errors: AnyArray  # (q, L): of the squared leave-one-out errors
    weight: AnyArray  # of the rows that have one
    doubtful: AnyArray  # the number of rows whose leverage is nearly 1

    @property
    def mean(self) -> AnyArray:
        """(…, q, L): the mean squared error, or NaN if no row has one."""
        xp = self.errors.__array_namespace__()
        return self.errors / xp.where(self.weight > 0, self.weight, xp.nan)[..., None, None]


def left_out(
    left: AnyArray,
    values: AnyArray,
    along: AnyArray,
    alphas: AnyArray,
    rest: Unfitted,
    weights: AnyArray,
) -> LeftOut:
    errors = loo_sums(left, values, along, alphas, rest)
    return LeftOut(errors, (weights * rest.defined).sum(), (rest.spare < DOUBTFUL).sum())
