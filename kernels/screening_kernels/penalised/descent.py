"""The one penalised solver: select a working set, solve on it, certify. All shapes are fixed.

It sees a pool of standardised columns, which may be all of X or the part that a pass picked out.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.products import AnyArray, dots, einsum, matmul
from screening_kernels.linalg.pytree import pytree, static
from screening_kernels.penalised.families import Family
from screening_kernels.penalised.glm import QuadraticModel, Response, backtrack
from screening_kernels.penalised.penalties import Penalty, Shape
from screening_kernels.penalised.quadratic import Mix, Point, minimise

MOST_ROUNDS = 200
MOST_IDLE_ROUNDS = 4
# The share of the tolerance that is left to the columns outside a pool.
ALLOWANCE = 0.25
# The model and the working set will change, so a round need only cut the gap to this share.
INEXACT = 0.01
# A far smaller penalty is approached in steps of this ratio, which keeps the support sparse.
STEEPEST_FALL = 0.2
# The null model may be so poor that `tol` of its objective exceeds the whole of a good fit's. So the
# gap is also held to this share of the fit's own objective, or a violation to this share of α.
OWN_SHARE = 0.01


@pytree
class Pool:
    values: jax.Array  # (K, n) if `by_column`, or else (n, K)
    factors: jax.Array  # (K,), positive; infinite for a column that is left out
    by_column: bool = static()

    def dots(self, vector: jax.Array) -> jax.Array:
        return dots(self.values, vector) if self.by_column else matmul(vector, self.values)

    def take(self, slots: jax.Array) -> jax.Array:
        columns = self.values[slots] if self.by_column else self.values[:, slots].T
        return columns * jnp.isfinite(self.factors[slots, None])


class Fit(NamedTuple):
    """A model, what its residual says about the pool, and the working set that follows from that."""

    slots: jax.Array  # (S,): the support, then the columns that pull hardest
    coef: jax.Array  # (S,)
    free: jax.Array  # (c,): the coefficients of the basis
    eta: jax.Array  # (n,)
    dual: jax.Array  # (n,): the residual, projected off the basis
    pull: jax.Array  # (S,)
    outside: jax.Array  # the largest |pull| / factor off the support


@pytree
class Solver:
    family: Family
    shape: Shape
    l1_ratio: AnyArray
    l2_ratio: AnyArray  # 1 - l1_ratio, unless X or y was rescaled
    tol: AnyArray
    size: int = static()  # of the working set
    mix: Mix = static()
    # Whether the quadratic models are float32. The gradient and the certificate never are.
    rough: bool = static()
    partial: bool = static()  # whether the pool leaves columns out

    def select(
        self,
        pool: Pool,
        response: Response,
        slots: jax.Array,
        coef: jax.Array,
        free: jax.Array,
        eta: jax.Array,
    ) -> Fit:
        local = QuadraticModel.at(self.family, response, eta)
        dual = local.dual()
        pull = pool.dots(response.weights * dual)
        spread = jnp.zeros_like(pull).at[slots].add(coef)
        strength = jnp.where(spread == 0, jnp.abs(pull) / pool.factors, 0)
        outside = strength.max()
        priority = jnp.where(spread == 0, strength / jnp.where(outside > 0, outside, 1), 2)
        slots = lax.top_k(priority.astype(jnp.float32), self.size)[1]
        pull = pull[slots] * jnp.isfinite(pool.factors[slots])
        return Fit(slots, spread[slots], free, eta, dual, pull, outside)

    def penalty(self, pool: Pool, fit: Fit, alpha: jax.Array) -> Penalty:
        factors = pool.factors[fit.slots]
        scaled = alpha * jnp.where(jnp.isfinite(factors), factors, 1)
        return Penalty(self.shape, self.l1_ratio * scaled, self.l2_ratio * scaled)

    def objective(self, pool: Pool, response: Response, fit: Fit, alpha: jax.Array) -> jax.Array:
        return response.loss(self.family, fit.eta) + self.penalty(pool, fit, alpha).value(fit.coef)

    def gap_unit(self, objective: jax.Array, null_unit: jax.Array) -> jax.Array:
        """What the gap is divided by before it is compared with `tol`."""
        own = objective if self.shape.convex else 1
        return jnp.minimum(null_unit, OWN_SHARE / self.tol * own)

    def certify(
        self, pool: Pool, response: Response, fit: Fit, alpha: jax.Array, null_unit: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The relative gap, which holds if no |pull| / factor off the pool exceeds the second value."""
        unit = self.gap_unit(self.objective(pool, response, fit, alpha), null_unit)
        penalty, l1 = self.penalty(pool, fit, alpha), alpha * self.l1_ratio

        def misfit(s: jax.Array) -> jax.Array:
            return self.family.dual_gap(response.y, fit.eta, response.weights, s * fit.dual)

        reach = jnp.maximum(fit.outside / l1, penalty.strain(fit.coef, fit.pull))
        if self.partial:
            stake = penalty.value(fit.coef) + self.tol * unit if self.shape.convex else 1
            spare = ALLOWANCE * self.tol * unit / stake
            reach = jnp.maximum(reach, 1 + jnp.minimum(spare, jnp.sqrt(self.tol) / 4))
        gap = penalty.gap(fit.coef, fit.pull, reach, misfit) / unit
        if not self.shape.convex:  # stationarity is of the residual itself, before its projection
            projected = response.residual(self.family, fit.eta) - fit.dual
            gap += jnp.sqrt(
                jnp.where(response.weights > 0, response.weights * projected**2, 0).sum()
            ) / (l1 * unit)
        return jnp.where(jnp.isnan(gap), jnp.inf, jnp.maximum(gap, 0)), jnp.maximum(reach, 1) * l1

    def improve(
        self, pool: Pool, response: Response, fit: Fit, alpha: jax.Array, null_unit: jax.Array
    ) -> Fit:
        """One proximal Newton step on the working set, with the basis eliminated; then select anew."""
        penalty, columns = self.penalty(pool, fit, alpha), pool.take(fit.slots)
        local, loss = (
            QuadraticModel.at(self.family, response, fit.eta),
            response.loss(self.family, fit.eta),
        )
        inner = jnp.float32 if self.rough else columns.dtype
        slopes = local.regress(columns)
        rooted = (
            (columns - matmul(slopes, response.basis)) * jnp.sqrt(local.working_weights)
        ).astype(inner)
        start, small = jax.tree.map(lambda a: a.astype(inner), (Point(fit.coef, fit.pull), penalty))

        def gap(point: Point) -> jax.Array:
            return small.gap(*point, 0.0, lambda s: (1 - s) ** 2 * loss)

        before = loss + penalty.value(fit.coef)
        unit = self.gap_unit(before, null_unit)
        enough = jnp.maximum(self.tol * unit / 2, gap(start) * INEXACT)
        end = minimise(
            einsum("an,bn->ab", rooted, rooted), start, small, lambda p: gap(p) <= enough, self.mix
        )
        move = jnp.where(end.w == 0, -fit.coef, end.w - start.w)
        move = jnp.where(jnp.isfinite(move).all(), move, 0)
        free_move = local.free_step() - matmul(move, slopes)
        shift = matmul(move, columns) + matmul(free_move, response.basis)

        def objective(t: jax.Array) -> jax.Array:
            return response.loss(self.family, fit.eta + t * shift) + penalty.value(
                fit.coef + t * move
            )

        t = backtrack(self.family, objective, before)
        return self.select(
            pool,
            response,
            fit.slots,
            fit.coef + t * move,
            fit.free + t * free_move,
            fit.eta + t * shift,
        )

    def solve(
        self,
        pool: Pool,
        response: Response,
        fit: Fit,
        alpha: jax.Array,
        null_unit: jax.Array,
        go: jax.Array,
    ) -> tuple[Fit, jax.Array, jax.Array]:
        """Improve until certified, stuck, or out of room. Returns the fit and what `certify` says."""

        def unfinished(state: tuple) -> jax.Array:
            count, idle, level, fit, gap, _ = state
            short = (gap > self.tol) | ((count > 0) & (level > alpha))
            patient = (count < MOST_ROUNDS) & (idle < MOST_IDLE_ROUNDS)
            return go & short & patient & ~is_crowded(fit.coef, len(pool.factors))

        def objective(fit: Fit) -> jax.Array:
            return self.objective(pool, response, fit, alpha)

        def round_(state: tuple) -> tuple:
            count, idle, level, fit, gap, _ = state
            level = jnp.maximum(alpha, STEEPEST_FALL * level)
            new = self.improve(pool, response, fit, level, null_unit)
            new_gap, reach = self.certify(pool, response, new, alpha, null_unit)
            descent = objective(fit) * (1 - 100 * jnp.finfo(gap.dtype).eps) > objective(new)
            idle = jnp.where(descent | (new_gap < 0.9 * gap) | (level > alpha), 0, idle + 1)
            return count + 1, idle, level, new, new_gap, reach

        start = (
            0,
            0,
            fit.outside / self.l1_ratio,
            fit,
            *self.certify(pool, response, fit, alpha, null_unit),
        )
        return lax.while_loop(unfinished, round_, start)[3:]


def is_crowded(coef: AnyArray, columns: int) -> AnyArray:
    """Whether a working set, short of all the `columns`, has too little room left for newcomers."""
    size = coef.shape[-1]
    return ((coef != 0).sum(axis=-1) >= size - size // 16) & (size < columns)
