"""What the lasso costs the host on a GPU's route: launches, waits, and tests of loops inside its program."""

import jax
import numpy as np
import pytest

from screening import lasso_path
from screening._linear import driver
from screening._runtime import compiling
from screening_kernels.penalised import path
from tests.reference import response

FAMILIES = ["gaussian", "binomial", "poisson"]


def options(rng, y):
    """Weights, covariates and a missing response, all at once."""
    y = y.astype(float)
    y[..., 3] = np.nan
    weights, covariates = rng.uniform(1, 2, y.shape), rng.standard_normal((*y.shape, 2))
    return {"y": y, "weights": weights, "covariates": covariates, "missing": "rows"}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stack_takes_one_launch_and_one_wait(rng, traffic, family):
    X = rng.standard_normal((6, 20, 100))
    given = options(rng, response(rng, X, family))
    seen = traffic(lasso_path, X, ratios=[0.9, 0.5, 0.1], family=family, **given)
    assert (seen.launches, seen.waits) == (1, 1), seen


@pytest.mark.parametrize(("family", "most"), [("gaussian", 2), ("binomial", 1)])
def test_a_large_x_takes_a_launch_for_each_size_of_working_set(
    rng, traffic, family, most, monkeypatch
):
    monkeypatch.setattr(driver, "WHOLE_CELLS", 0)
    X = rng.standard_normal((128, 2500)).astype(np.float32)
    seen = traffic(lasso_path, X, family=family, **options(rng, response(rng, X, family)))
    assert seen.launches == seen.waits <= most, seen
    assert seen.to_host < X.nbytes


def test_a_path_tests_its_convergence_less_than_twice_for_each_penalty(rng, traffic, monkeypatch):
    tests = []
    loop = jax.lax.while_loop

    def counted(unfinished, step, state):
        return loop(
            lambda state: (jax.debug.callback(lambda: tests.append(1)), unfinished(state))[1],
            step,
            state,
        )

    monkeypatch.setattr(path.lax, "while_loop", counted)
    monkeypatch.setattr(compiling.fingerprints, "of_source", lambda: None)
    compiling._compilation.cache_clear()
    X = rng.standard_normal((40, 300))
    traffic(lasso_path, X, response(rng, X, "gaussian"))
    compiling._compilation.cache_clear()
    assert 100 < len(tests) < 200
