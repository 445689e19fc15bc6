import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from screening_kernels.marginal.saddlepoint import Empirical, summarised, two_tails


def test_both_tails_of_a_skewed_sum_have_a_small_relative_error():
    """A Poisson count of mean 5, centred, plus a standard normal."""
    sums = np.array([3.0, 5, 8, 12, 30, 100])
    counts = np.arange(300)[:, None]

    def cumulant(t):
        return 5 * (np.expm1(t) - t) + t**2 / 2, 5 * np.expm1(t) + t, 5 * np.exp(t) + 1

    beyond = stats.norm.sf(sums + 5 - counts) + stats.norm.cdf(5 - sums - counts)
    exact = (stats.poisson.pmf(counts, 5) * beyond).sum(axis=0)
    found = two_tails(cumulant, sums, np.full(len(sums), 300.0))
    assert found[0] == pytest.approx(-np.log10(2 * stats.norm.sf(3 / 6**0.5)))
    np.testing.assert_allclose(found[1:], -np.log10(exact[1:]), atol=5e-3)


def test_flipped_signs_match_their_enumeration_up_to_the_edge(rng):
    terms = rng.uniform(0.5, 2, 16)
    sums = np.abs(np.array(list(itertools.product((-1, 1), repeat=16))) @ terms)
    observed = np.array([0.6, 0.7, 0.8, 1]) * terms.sum()
    exact = (sums[:, None] >= observed - 1e-9).mean(axis=0)
    signs = Empirical.of(np.array([-1.0, 1.0]), np.ones(2))
    found = signs.two_tails(np.tile(terms, (4, 1)), observed)
    np.testing.assert_allclose(found, -np.log10(exact), atol=0.05)


def test_long_skewed_vectors_match_the_formula_on_every_value_in_numpy_and_jax(rng):
    values = rng.lognormal(size=(2, 500))
    values -= values.mean(axis=1, keepdims=True)
    columns = rng.binomial(2, 0.02, (2, 3, 500)) + 0.01 * rng.standard_normal((2, 3, 500))
    columns -= columns.mean(axis=2, keepdims=True)
    observed = np.linalg.norm(columns, axis=2) * values.std(axis=1)[:, None] * [3, 6, 12]

    def cumulant(t):
        drawn = columns[..., None] * values[:, None, None]
        tilted = np.exp(t[..., None, None] * drawn)
        total = tilted.sum(axis=-1)
        mean, square = ((tilted * drawn**k).sum(axis=-1) / total for k in (1, 2))
        return np.log(total / 500).sum(-1), mean.sum(-1), (square - mean**2).sum(-1)

    def tabulated(values, columns, observed):
        return Empirical.of(values, 1 + 0 * values).two_tails(columns, observed)

    expected = two_tails(cumulant, observed, np.full((2, 3), 10.0))
    np.testing.assert_allclose(tabulated(values, columns, observed), expected, rtol=3e-3)
    traced = jax.jit(tabulated)(*(jnp.asarray(a, "float32") for a in (values, columns, observed)))
    np.testing.assert_allclose(traced, expected, rtol=1e-2)


def test_a_summary_keeps_the_moments_and_the_extremes(rng):
    values = rng.standard_t(2, (3, 1000))
    found, counts = summarised(values, np.ones(1000))
    for degree in range(4):
        np.testing.assert_allclose((counts * found**degree).sum(1), (values**degree).sum(1))
    np.testing.assert_allclose(abs(found).max(axis=1), abs(values).max(axis=1), rtol=0.02)
