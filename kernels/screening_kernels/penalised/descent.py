"""The one penalised solver: select a working set, solve on it, certify. All shapes are fixed.

It sees a pool of standardised columns, which may be all of X or the part that a pass picked out.
The working set is the support and the other columns of the pool whose gradients are largest. The
unpenalised columns are the response's basis, and their coefficients are called free.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.products import AnyArray, dots, einsum, matmul
from screening_kernels.linalg.pytree import pytree, static
from screening_kernels.penalised.families import Family, weighted_sum
from screening_kernels.penalised.glm import QuadraticModel, Response, backtrack
from screening_kernels.penalised.penalties import Penalty, PenaltyTerm
from screening_kernels.penalised.quadratic import Point, Schedule, minimise

MOST_ROUNDS = 200
# A solve gives up after this many rounds that lower neither the objective nor the gap.
MOST_IDLE_ROUNDS = 4
# The share of the tolerance that is left to the columns outside a pool.
OUTSIDE_SHARE = 0.25
# The model and the working set will change, so a round need only cut the gap to this share.
INEXACT = 0.01
# A far smaller penalty is approached in steps of this ratio, which keeps the support sparse.
STEEPEST_FALL = 0.2
# The null model may be so poor that `tol` of its objective exceeds the whole of a good fit's. So the
# gap is also held to this share of the fit's objective, or a violation to this share of α.
OBJECTIVE_SHARE = 0.01


@pytree
class Pool:
    """The K standardised columns from which a working set is drawn."""

    values: jax.Array  # (K, n) if `by_column`, or else (n, K)
    factors: jax.Array  # (K,), of the penalty: positive, and infinite for a column that is left out
    by_column: bool = static()

    def dots(self, vector: jax.Array) -> jax.Array:
        """(K,): each column's product with a vector (n,)."""
        return dots(self.values, vector) if self.by_column else matmul(vector, self.values)

    def take(self, slots: jax.Array) -> jax.Array:
        """(S, n): the columns in these slots, with zeros for those that are left out."""
        columns = self.values[slots] if self.by_column else self.values[:, slots].T
        return columns * jnp.isfinite(self.factors[slots, None])


class Model(NamedTuple):
    """Coefficients on a working set, and the predictor that they give."""

    slots: jax.Array  # (S,), into the pool
    coef: jax.Array  # (S,)
    free: jax.Array  # (c,)
    eta: jax.Array  # (n,)


class Fit(NamedTuple):
    """A model on a newly selected working set, and what its residual says about the pool."""

    model: Model
    dual: jax.Array  # (n,): the residual, projected off the basis
    gradient: jax.Array  # (S,), of the loss
    outside: jax.Array  # the largest |gradient| / factor off the support


class Certificate(NamedTuple):
    """How near a fit is to a solution."""

    gap: jax.Array  # the relative duality gap, or violation of stationarity
    limit: jax.Array  # the gap holds if no |gradient| / factor outside the pool exceeds this


class SolverState(NamedTuple):
    """The state of the loop in `Solver.solve`."""

    rounds: jax.Array
    idle_rounds: jax.Array
    alpha: jax.Array  # of the last round, on its way down to the one that is asked for
    fit: Fit
    certificate: Certificate


@pytree
class Solver:
    """Proximal Newton steps on working sets, for any family and penalty.

    In its methods, `null_unit` is what the gap is relative to: the null model's loss for a convex
    penalty, and otherwise the largest useful α over the present one.
    """

    family: Family
    penalty: Penalty
    l1_ratio: AnyArray
    l2_ratio: AnyArray  # 1 - l1_ratio, unless X or y was rescaled
    tol: AnyArray
    size: int = static()  # of the working set
    schedule: Schedule = static()
    # Whether the quadratic models are rounded to float32. The gradient and the certificate never are.
    float32_models: bool = static()
    partial: bool = static()  # whether the pool leaves out columns of X

    def select(self, pool: Pool, response: Response, model: Model) -> Fit:
        """The same model, on its support and the columns whose gradients are largest."""
        dual = QuadraticModel.at(self.family, response, model.eta).dual()
        gradient = pool.dots(-response.weights * dual)
        coef = jnp.zeros_like(gradient).at[model.slots].add(model.coef)
        strength = jnp.where(coef == 0, jnp.abs(gradient) / pool.factors, 0)
        outside = strength.max()
        # Scaled to at most 1, the strengths fit in float32 and rank after the support.
        priority = jnp.where(coef == 0, strength / jnp.where(outside > 0, outside, 1), 2)
        slots = lax.top_k(priority.astype(jnp.float32), self.size)[1]
        gradient = gradient[slots] * jnp.isfinite(pool.factors[slots])
        return Fit(model._replace(slots=slots, coef=coef[slots]), dual, gradient, outside)

    def certify(
        self, pool: Pool, response: Response, fit: Fit, alpha: jax.Array, null_unit: jax.Array
    ) -> Certificate:
        """Bound the fit's distance from the solution at `alpha`."""
        model = fit.model
        term = self._term(pool, model, alpha)
        unit = self._gap_unit(self._objective(pool, response, model, alpha), null_unit)
        l1 = alpha * self.l1_ratio

        def loss_gap(shrinkage: jax.Array) -> jax.Array:
            dual = shrinkage * fit.dual
            return self.family.dual_gap(response.y, model.eta, response.weights, dual)

        # Divided by this, the residual is a feasible dual point.
        dual_scale = jnp.maximum(fit.outside / l1, term.dual_norm(model.coef, fit.gradient))
        if self.partial:
            # A larger scale lets unseen columns exceed l1 slightly, and widens the gap at this rate.
            rate = term.value(model.coef) + self.tol * unit if self.penalty.convex else 1
            spare = OUTSIDE_SHARE * self.tol * unit / rate
            dual_scale = jnp.maximum(dual_scale, 1 + jnp.minimum(spare, jnp.sqrt(self.tol) / 4))
        gap = term.optimality(model.coef, fit.gradient, dual_scale, loss_gap) / unit
        if not self.penalty.convex:
            # Stationarity is of the residual itself, before its projection off the basis.
            removed = response.residual(self.family, model.eta) - fit.dual
            gap += jnp.sqrt(weighted_sum(removed**2, response.weights)) / (l1 * unit)
        gap = jnp.where(jnp.isnan(gap), jnp.inf, jnp.maximum(gap, 0))
        return Certificate(gap, jnp.maximum(dual_scale, 1) * l1)

    def improve(
        self, pool: Pool, response: Response, fit: Fit, alpha: jax.Array, null_unit: jax.Array
    ) -> Model:
        """One proximal Newton step on the working set, with the free coefficients eliminated."""
        model = fit.model
        term = self._term(pool, model, alpha)
        columns = pool.take(model.slots)
        loss = response.loss(self.family, model.eta)
        before = loss + term.value(model.coef)

        quadratic = QuadraticModel.at(self.family, response, model.eta)
        dtype = jnp.float32 if self.float32_models else columns.dtype
        slopes = quadratic.regress(columns)
        adjusted = columns - matmul(slopes, response.basis)
        whitened = (adjusted * jnp.sqrt(quadratic.working_weights)).astype(dtype)
        hessian = einsum("an,bn->ab", whitened, whitened)
        start, rounded_term = jax.tree.map(
            lambda array: jnp.asarray(array, dtype), (Point(model.coef, fit.gradient), term)
        )

        def gap(point: Point) -> jax.Array:
            """Of the quadratic model, taken for least squares on the working set alone."""
            return rounded_term.optimality(*point, 0.0, lambda scale: (1 - scale) ** 2 * loss)

        enough = jnp.maximum(self.tol * self._gap_unit(before, null_unit) / 2, gap(start) * INEXACT)
        end = minimise(
            hessian, start, rounded_term, lambda point: gap(point) <= enough, self.schedule
        )
        # Taken as a move, a rounded solution keeps the digits of the old one, and its exact zeros.
        move = jnp.where(end.coef == 0, -model.coef, end.coef - start.coef)
        move = jnp.where(jnp.isfinite(move).all(), move, 0)
        free_move = quadratic.free_step() - matmul(move, slopes)
        shift = matmul(move, columns) + matmul(free_move, response.basis)

        def moved(length: jax.Array) -> Model:
            return model._replace(
                coef=model.coef + length * move,
                free=model.free + length * free_move,
                eta=model.eta + length * shift,
            )

        def objective(length: jax.Array) -> jax.Array:
            trial = moved(length)
            return response.loss(self.family, trial.eta) + term.value(trial.coef)

        return moved(backtrack(self.family, objective, before))

    def solve(
        self,
        pool: Pool,
        response: Response,
        fit: Fit,
        alpha: jax.Array,
        null_unit: jax.Array,
        wanted: jax.Array,
    ) -> tuple[Fit, Certificate]:
        """If `wanted`, improve the fit until it is certified, stuck, or out of room."""

        def unfinished(state: SolverState) -> jax.Array:
            approaching = (state.rounds > 0) & (state.alpha > alpha)
            unsolved = (state.certificate.gap > self.tol) | approaching
            patient = (state.rounds < MOST_ROUNDS) & (state.idle_rounds < MOST_IDLE_ROUNDS)
            crowded = is_crowded(state.fit.model.coef, len(pool.factors))
            return wanted & unsolved & patient & ~crowded

        def next_round(state: SolverState) -> SolverState:
            round_alpha = jnp.maximum(alpha, STEEPEST_FALL * state.alpha)
            model = self.improve(pool, response, state.fit, round_alpha, null_unit)
            fit = self.select(pool, response, model)
            certificate = self.certify(pool, response, fit, alpha, null_unit)
            before = self._objective(pool, response, state.fit.model, alpha)
            after = self._objective(pool, response, fit.model, alpha)
            descended = after < before * (1 - 100 * jnp.finfo(before.dtype).eps)
            narrowed = certificate.gap < 0.9 * state.certificate.gap
            idle = jnp.where(descended | narrowed | (round_alpha > alpha), 0, state.idle_rounds + 1)
            return SolverState(state.rounds + 1, idle, round_alpha, fit, certificate)

        first = SolverState(
            rounds=jnp.asarray(0),
            idle_rounds=jnp.asarray(0),
            alpha=fit.outside / self.l1_ratio,
            fit=fit,
            certificate=self.certify(pool, response, fit, alpha, null_unit),
        )
        last = lax.while_loop(unfinished, next_round, first)
        return last.fit, last.certificate

    def _term(self, pool: Pool, model: Model, alpha: jax.Array) -> PenaltyTerm:
        factors = pool.factors[model.slots]
        levels = alpha * jnp.where(jnp.isfinite(factors), factors, 1)
        return PenaltyTerm(self.penalty, self.l1_ratio * levels, self.l2_ratio * levels)

    def _objective(
        self, pool: Pool, response: Response, model: Model, alpha: jax.Array
    ) -> jax.Array:
        loss = response.loss(self.family, model.eta)
        return loss + self._term(pool, model, alpha).value(model.coef)

    def _gap_unit(self, objective: jax.Array, null_unit: jax.Array) -> jax.Array:
        """What the gap is divided by before it is compared with `tol`."""
        fit_unit = objective if self.penalty.convex else 1
        return jnp.minimum(null_unit, OBJECTIVE_SHARE / self.tol * fit_unit)


def is_crowded(coef: AnyArray, columns: int) -> AnyArray:
    """Whether a working set, short of all the `columns`, has too little room left for newcomers."""
    size = coef.shape[-1]
    return ((coef != 0).sum(axis=-1) >= size - size // 16) & (size < columns)
