import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from screening import direction, random_balance
from tests.reference import ar1, problem


@pytest.mark.parametrize("noise", ["none", "diagonal", "matrix"])
@pytest.mark.parametrize("metric", ["none", "diagonal", "matrix"])
def test_direction_is_the_formula(rng, dtype, tolerance, noise, metric):
    def given(form, size):
        diagonal = rng.uniform(1, 2, size)
        whole = {
            "none": np.eye(size),
            "diagonal": np.diag(diagonal),
            "matrix": ar1(size) + np.diag(diagonal),
        }
        return {"none": None, "diagonal": diagonal, "matrix": whole["matrix"]}[form], whole[form]

    X, Y = (rng.standard_normal((3, 12, 30)) + 1).astype(dtype), rng.standard_normal((3, 12, 2))
    (noise_cov, W), (inner, S) = given(noise, 12), given(metric, 30)
    found = direction(X, Y, noise_cov=noise_cov, metric=inner)
    assert found.dtype == dtype
    assert_allclose(found, np.linalg.solve(S, X.mT @ np.linalg.solve(W, Y)).mT, atol=10 * tolerance)


def test_random_balance_divides_by_each_responses_rows(rng):
    X, y = problem(rng)
    Y = np.column_stack([y, np.where(np.arange(40) < 30, y, np.nan)])
    assert_allclose(
        random_balance(X, Y, missing="allow"), [y @ X / 40, y[:30] @ X[:30] / 30], atol=1e-13
    )


def test_one_row_and_a_zero_response_are_fine():
    assert_array_equal(direction([[1, -1]], [2]), [2, -2])
    assert_array_equal(direction([[1, -1], [3, 4]], [0, 0]), [0, 0])


def test_a_large_offset_cancels_against_a_centred_response(rng):
    X, y = problem(rng, np.float32)
    X, y = X + np.float32(1e5), y - y.mean()
    assert_allclose(direction(X, y), y @ X, atol=1e-4)
