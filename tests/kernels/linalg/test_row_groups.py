import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from screening_kernels import row_groups
from tests.reference import ar1


def traced(weights, covariates, correlation=None, **static):
    def build(weights):
        return row_groups(weights, covariates, correlation, **static)

    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, jax.jit(jax.vmap(build))(weights))


either_library = pytest.mark.parametrize("build", [row_groups, traced], ids=["NumPy", "jit"])


@either_library
@pytest.mark.parametrize("correlation", [None, ar1(30)], ids=["independent", "correlated"])
def test_residuals_are_those_of_generalised_least_squares(rng, build, correlation):
    covariates = rng.standard_normal((4, 30)) * [[1e-8], [1], [1e8], [1]] + [[0], [50], [0], [0]]
    covariates[3] = covariates[1] + 1e8 * covariates[0]
    folds = np.arange(30) % 3
    weights = rng.uniform(0.1, 2, 30) * (folds != np.arange(3)[:, None])
    vectors = rng.standard_normal((3, 5, 30))
    groups = build(weights, covariates, correlation)
    assert_array_equal(groups.size, 20)
    assert_array_equal(groups.rank, 4)
    for group, left in enumerate(groups.residuals(vectors)):
        rows = folds != group
        root = np.sqrt(weights[group, rows])
        among = np.eye(20) if correlation is None else correlation[np.ix_(rows, rows)]
        precision = root[:, None] * np.linalg.inv(among) * root
        base = np.column_stack([np.ones(30), covariates[:3].T / covariates[:3].std(axis=1)])[rows]
        weighted = precision @ base
        projected = precision - weighted @ np.linalg.solve(base.T @ weighted, weighted.T)
        used = vectors[group][:, rows]
        assert_allclose(left @ left.T, used @ projected @ used.T, atol=1e-9)
        assert not left[:, ~rows].any()


@either_library
@pytest.mark.parametrize("intercept", [True, False])
def test_nearly_collinear_covariates_give_an_orthonormal_basis(rng, build, intercept):
    covariates = rng.standard_normal((3, 40)) + 3
    covariates[2] = covariates[0] + 1e-8 * covariates[2]
    weights = rng.uniform(0, 2, (1, 40))
    groups = build(weights, covariates, intercept=intercept)
    basis = groups.basis[0]
    assert_allclose(basis @ basis.T, np.diag([intercept, 1, 1, 1]), atol=1e-13)
    given = np.vstack([np.ones(40), covariates]) * np.sqrt(weights)
    assert_allclose(groups.coefficients[0] @ given, basis, atol=1e-6)


@either_library
def test_groups_with_fewer_rows_than_covariates(rng, build):
    weights = np.array([[0.0, 0, 0, 0], [1, 0, 0, 0], [1, 2, 0, 1], [1, 1, 1, 1]])
    groups = build(weights, rng.standard_normal((6, 4)))
    assert groups.rank.tolist() == [0, 1, 3, 4]
    assert np.isfinite(groups.basis).all() and np.isfinite(groups.coefficients).all()


def test_a_covariate_that_is_redundant_but_for_its_rounding_is_dropped(rng):
    stored = rng.standard_normal((3, 50)) + 1000
    stored[2] = stored[0] + stored[1]
    stored = stored.astype(np.float32).astype(float)
    assert row_groups(np.ones(50), stored).rank == 4
    assert row_groups(np.ones(50), stored, resolution=np.finfo(np.float32).eps).rank == 3
