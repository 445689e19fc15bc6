"""The exported `mave`, and the loops that keep a GPU from waiting for the host."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import subjaxprs
from scipy import stats

import screening
from screening.models import subspace_distance
from screening_kernels import mave
from screening_kernels.reduction import mave_fit
from screening_kernels.reduction.loops import STEPS_PER_TEST, iterate
from screening_kernels.reduction.transforms import normal_scores


def test_under_jit_and_vmap_it_is_the_public_fit_or_else_nan(rng):
    X = rng.standard_normal((6, 200, 30)) * rng.uniform(0.1, 10, 30) + 5
    u = (X - 5) / X.std(axis=1, keepdims=True)
    y = u[..., 3] ** 2 + np.sin(1.5 * u[..., 29]) + 0.2 * rng.standard_normal((6, 200))
    X[1, 150:], y[1, 150:] = X[1, :50], y[1, :50]
    X[2, 0, 3], X[2, 1, 29] = 1e4, -300
    X[3, 7, 20], y[4], X[5, :, 1:] = np.inf, 2, 1
    X, y = np.float32(X), np.float32(y)
    fit = jax.jit(jax.vmap(partial(mave, dim=2, keep=10)))(X, y)
    assert fit.basis.dtype == np.float32 and fit.converged.tolist() == [True] * 3 + [False] * 3
    assert np.isnan(fit.basis[3:]).all()
    for r in range(3):
        expected = screening.mave(X[r], y[r], 2, keep=10).basis
        np.testing.assert_allclose(fit.basis[r], expected, atol=5e-3)
    assert subspace_distance(np.asarray(fit.basis[0]), np.eye(30)[:, [3, 29]]) < 0.5


@pytest.mark.parametrize(
    ("options", "message"), [({"dim": 4}, "1 to the 3"), ({"space": ""}, "mean")]
)
def test_a_bad_static_argument_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        mave(np.ones((9, 3)), np.ones(9), **{"dim": 1} | options)


@pytest.mark.parametrize("xp", [np, jnp])
def test_normal_scores_are_those_of_the_midranks(rng, xp):
    y, present = np.float32(rng.integers(0, 9, (2, 40))), np.float32(rng.random(40) < 0.8)
    used = present > 0
    expected = np.zeros((2, 40))
    expected[:, used] = stats.norm.ppf((stats.rankdata(y[:, used], axis=1) - 0.5) / used.sum())
    scores = normal_scores if xp is np else jax.jit(normal_scores)
    np.testing.assert_allclose(scores(y, present), expected, atol=1e-5)


@pytest.mark.parametrize("most", [None, 20])
def test_blocks_of_steps_end_where_single_steps_do(most):
    def count_to(limit):
        return iterate(lambda i: i < limit, lambda i: i + 1, 0 * limit, True, most)

    limits = np.array([0, 1, STEPS_PER_TEST, STEPS_PER_TEST + 1, 20])
    np.testing.assert_array_equal(jax.jit(jax.vmap(count_to))(limits), limits)


def open_loops(jaxpr):
    """The `while` loops in a program. A loop of known length is a `scan`."""
    found = [e for e in jaxpr.eqns if e.primitive.name == "while"]
    return found + [e for inner in subjaxprs(jaxpr) for e in open_loops(inner)]


def test_in_lock_step_only_trimming_and_blocks_of_refinement_wait_for_the_host():
    settings = mave_fit.Settings(mave_fit.Passes(lock_step=True), "mean", True, 0.0)
    fit = partial(mave_fit.fit, keep=6, dim=2, choose=True, settings=settings)
    given = (np.ones(shape, np.float32) for shape in [(40, 9), (1, 40), 40])
    _, refinement = open_loops(jax.make_jaxpr(fit)(*given).jaxpr)
    steps = refinement.params["body_jaxpr"].eqns
    assert [e.params["length"] for e in steps if e.primitive.name == "scan"] == [STEPS_PER_TEST]
