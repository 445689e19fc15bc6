"""Ridge fits on a standardised Z, with their derivatives by implicit differentiation.

The coefficients w solve (ZᵀZ + α) w = Zᵀy, so with the residual r they move by

    dw = (ZᵀZ + α)⁻¹ (dZᵀ r − Zᵀ dZ w + Zᵀ dy − dα w).

Z's singular vectors only apply that inverse, and are never differentiated, so repeated and zero
singular values are harmless. At α = 0 a derivative is that among matrices of Z's rank.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from screening_kernels.linalg.products import AnyArray, matmul
from screening_kernels.linalg.spectrum import Singular
from screening_kernels.penalised.ridge.decomposition import singular
from screening_kernels.penalised.ridge.leave_one_out import (
    at_each_penalty,
    error_factors,
    loo_sums,
    unfitted_in_full,
)


class Solution(NamedTuple):
    coef: jax.Array  # (q, L, m)
    loo_sums: AnyArray  # (q, L), or None


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def solution(
    with_errors: bool, Z: jax.Array, fixed: jax.Array, y: jax.Array, alphas: jax.Array
) -> Solution:
    """For Z (n, m) and y (q, n), which are and stay orthogonal to `fixed` (c, n), at `alphas` (L,)."""
    return _given(singular(Z, fixed), fixed, with_errors, y, alphas)


def _given(
    found: Singular, fixed: jax.Array, with_errors: bool, y: jax.Array, alphas: jax.Array
) -> Solution:
    """With Z held still, this is a plain formula in y and α, which JAX can differentiate."""
    values = found.values**2
    along = matmul(y, found.left.T)
    coef = matmul(along[:, None] * found.values / (values + alphas[:, None]), found.right)
    if not with_errors:
        return Solution(coef, None)
    rest = unfitted_in_full(found, fixed, y)
    return Solution(coef, loo_sums(found.left, values, along, alphas[None], rest))


@partial(solution.defjvp, symbolic_zeros=True)
def _solution_jvp(with_errors: bool, primals: tuple, tangents: tuple) -> tuple[Solution, Solution]:
    Z, fixed, y, alphas = primals
    dZ, _, *others = tangents
    found = singular(Z, fixed)
    moved = tuple(jnp.zeros(t.shape, t.dtype) if type(t) is SymbolicZero else t for t in others)
    value, change = jax.jvp(partial(_given, found, fixed, with_errors), (y, alphas), moved)
    if type(dZ) is SymbolicZero:
        return value, change
    through_z = _Perturbed(found, Z, dZ, fixed, y)
    by_response = through_z.along, through_z.unexplained

    def each(work: Callable[..., jax.Array]) -> jax.Array:
        on_grid = jax.vmap(jax.vmap(work, (0, None, None)), (None, 0, 0))
        return at_each_penalty(on_grid, alphas[None], *by_response)

    errors = each(through_z.loo_sum) if with_errors else None
    return value, jax.tree.map(jnp.add, change, Solution(each(through_z.coef), errors))


class _Perturbed:
    """The changes that dZ makes at one penalty, for one response. Z is Uᵀ diag(s) V."""

    def __init__(
        self, found: Singular, Z: jax.Array, dZ: jax.Array, fixed: jax.Array, y: jax.Array
    ) -> None:
        kept = found.spectrum.kept
        self.found = found
        self.U = found.left
        self.V = found.right * kept[:, None]
        self.dZ = dZ
        self.turned = matmul(self.V, dZ.T)  # (k, n)
        self.rest = unfitted_in_full(found, fixed, y)
        self.along = matmul(y, self.U.T)
        self.unexplained = self.rest.unexplained
        # Where V spans the columns, what it leaves is only rounding, which 1 / α would magnify.
        used = Z.any(axis=0)
        self.unspanned = ~used | (kept.sum() < used.sum())

    def coef(self, alpha: jax.Array, along: jax.Array, unexplained: jax.Array) -> jax.Array:
        shrink, gain = self._shrinkage(alpha)
        dual = matmul(shrink * along, self.U)
        moved_fit = matmul(gain * along, self.turned)  # dZ w
        within = shrink * matmul(self.turned, alpha * dual + unexplained)
        within -= gain * matmul(self.U, moved_fit)
        beyond = matmul(dual + self._over(alpha, unexplained), self.dZ)
        beyond -= matmul(matmul(self.V, beyond), self.V)
        return matmul(within, self.V) + jnp.where(self.unspanned, beyond, 0)

    def loo_sum(self, alpha: jax.Array, along: jax.Array, unexplained: jax.Array) -> jax.Array:
        """A row's error is (M y) / diag M, where M takes y to its residual.

        With B = Z (ZᵀZ + α)⁻¹, M moves by −M dZ Bᵀ − B dZᵀ M.
        """
        U = self.U
        shrink, gain = self._shrinkage(alpha)
        dual = matmul(shrink * along, U)
        uncancelled, inverse = error_factors(self.rest, alpha, matmul(shrink, U**2))
        of_dual = uncancelled * inverse
        of_residual = inverse * ~self.rest.exact
        errors = of_dual * dual + of_residual * unexplained

        def through_b(vector: jax.Array) -> jax.Array:
            return matmul(gain * matmul(self.turned, vector), U)

        # Each of these two is divided by diag M.
        inside = matmul(self.turned, U.T)
        outside = self.turned - matmul(inside, U)
        moved = of_dual * matmul(inside * shrink, U) + of_residual * outside  # M dZ Vᵀ
        of_unexplained = jnp.where(self.rest.exact, self._over(alpha, of_dual), of_residual)
        back = of_dual * through_b(dual) + of_unexplained * through_b(unexplained)  # B dZᵀ M y
        change = 2 * errors * matmul(gain, moved * U) - matmul(gain * along, moved) - back
        return 2 * (errors * change).sum()

    def _shrinkage(self, alpha: jax.Array) -> tuple[jax.Array, jax.Array]:
        """1 / (s² + α), and s / (s² + α)."""
        shrink = 1 / (self.found.values**2 + alpha)
        return shrink, self.found.values * shrink

    def _over(self, alpha: jax.Array, vector: jax.Array) -> jax.Array:
        """Divided by α, unless that is below what counts as an eigenvalue."""
        counts = alpha > self.found.noise**2
        return jnp.where(counts, vector / jnp.where(counts, alpha, 1), 0)
