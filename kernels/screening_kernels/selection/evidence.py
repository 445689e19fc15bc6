"""Whether each column of a model would still be admitted if the family's law were not trusted.

A likelihood is right about its own law. If the noise is more skewed than that, as a lognormal is,
some column among thousands always fits the few largest residuals, and gains far more than χ² allows.
So each column must also pass a permutation test against the residuals of the model without it. That
holds for any noise, any column and any weights, and its tail comes from a saddlepoint.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import log_ndtr

from screening_kernels.linalg.decompositions import unit
from screening_kernels.linalg.products import matmul
from screening_kernels.marginal.saddlepoint import Empirical
from screening_kernels.penalised.families import Family
from screening_kernels.penalised.glm import Response
from screening_kernels.selection import lists
from screening_kernels.selection.criteria import Criterion
from screening_kernels.selection.subsets import Fit, Span, Subset, maximum_likelihood

# A row's term of the score is cut at this many times their mean size, which for normal noise is four
# standard deviations. If a few rows held nearly all of the score, no column could be significant.
LARGEST_TERM = 5.0


class Pruning(NamedTuple):
    members: jax.Array
    fit: Fit
    settled: jax.Array


def supported(
    family: Family,
    response: Response,
    criterion: Criterion,
    values: jax.Array,
    members: jax.Array,
    unfitted: Fit,
    resolution: float,
) -> tuple[jax.Array, Fit]:
    """Drop the weakest member of a subset until each of the others is worth its price.

    Args:
        family: of the model.
        response: what it explains.
        criterion: sets the price of a column.
        values: (W, n), some columns of X.
        members: (D,), the places of the subset among those, with -1 in any empty slot.
        unfitted: what to return as the fit if there is no member to begin with.
        resolution: the relative rounding of the columns.

    Returns:
        The members that are left, packed, and their fit.
    """

    def drop_weakest(state: Pruning) -> Pruning:
        members = lists.packed(state.members)
        size = lists.sizes(members)
        subset = Subset.of(response, lists.taken(values, members, 0), resolution)
        evidence = permutation_evidence(family, subset, size)
        # A correlation r gains −n log(1 − r²), and its statistic is r√n.
        least = jnp.sqrt(-criterion.rows * jnp.expm1(-criterion.price(size) / criterion.rows))
        holds = evidence.min() >= -(log_ndtr(-least) + math.log(2)) / math.log(10)
        settled = holds | (size == 0)
        stays = settled | (jnp.arange(len(members)) != jnp.argmin(evidence))
        return Pruning(lists.only(members, stays), subset.fit(family), settled)

    first = Pruning(members, unfitted, lists.sizes(members) == 0)
    last = lax.while_loop(lambda state: ~state.settled, drop_weakest, first)
    return last.members, last.fit


def permutation_evidence(family: Family, subset: Subset, size: jax.Array) -> jax.Array:
    """(D,): -log10 p of each of a subset's first `size` columns beside the others, and then infinity."""
    response = subset.response
    given = len(response.basis)
    used = (response.weights > 0).astype(response.weights.dtype)
    # Rows are exchanged as equals, so here they are adjusted as equals. Their weights are in the terms.
    plain = Span.of(subset.vectors * used, used)

    def test(slot: jax.Array, evidence: jax.Array) -> jax.Array:
        others = response._replace(basis=subset.span.without(given + slot))
        eta = matmul(maximum_likelihood(family, others)[0], others.basis)
        terms = _score_terms(family, response, eta)
        column = matmul(plain.alone(given + slot), plain.basis)
        terms += column * matmul(column, terms) - matmul(matmul(plain.basis, terms), plain.basis)
        return evidence.at[slot].set(_neg_log10_p(column, unit(terms), used))

    return lax.fori_loop(0, size, test, jnp.full(len(subset.scale), jnp.inf, used.dtype))


def _score_terms(family: Family, response: Response, eta: jax.Array) -> jax.Array:
    """(n,): what a column is multiplied by in the score test of the predictor `eta`."""
    weights = response.weights
    terms = response.residual(family, eta)
    if not (family.least_squares or family.has_classes):
        # As under the negative binomial law, a variance v becomes v (1 + φ v). Any φ gives a valid
        # test, so its moment estimate will do.
        variance = response.curvature(family, eta)
        pearson = jnp.where(variance > 0, terms**2 / variance, 1)
        excess = matmul(weights, pearson - 1) / matmul(weights, variance)
        terms /= 1 + jnp.fmax(excess, 0) * variance
    terms *= weights
    largest = LARGEST_TERM * jnp.abs(terms).sum() / jnp.count_nonzero(weights)
    return jnp.clip(terms / largest, -1, 1)


def _neg_log10_p(first: jax.Array, second: jax.Array, used: jax.Array) -> jax.Array:
    """Of the product of two centred unit vectors, if the `used` rows of one are permuted.

    Drawing with replacement stands in for that. It errs on the safe side, and the less so the lighter
    the tails of the vector that is drawn from.
    """
    lighter = (first**4).sum() < (second**4).sum()
    law = Empirical.of(jnp.where(lighter, first, second), used)
    fixed = jnp.where(lighter, second, first)
    return jnp.nan_to_num(law.two_tails(fixed[None], matmul(first, second)[None])[0])
