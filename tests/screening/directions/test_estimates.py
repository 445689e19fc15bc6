import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import screening
from benchmarks.traffic import resident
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


@pytest.mark.parametrize("batch", [(), (3,)], ids=["matrix", "stack"])
def test_a_resident_x_takes_one_launch(rng, traffic, batch):
    X = (rng.standard_normal((*batch, 9, 50)) + 1000).astype(np.float32)
    Y = rng.standard_normal((*batch, 9, 2))
    X[..., 2, 7] = Y[..., 4, 1] = np.nan
    W = 0.5 * np.eye(9) + 0.5
    metric = rng.uniform(1, 2, 50)
    options = {"noise_cov": W, "metric": metric, "missing": "allow"}
    seen = traffic(screening.direction, X, Y, **options)
    assert (seen.launches, seen.waits, seen.to_host) == (1, 1, X[..., :2, :].nbytes), seen
    found = screening.direction(resident(X), Y, **options)
    filled = np.where(np.isnan(X), np.nanmean(X.astype(float), axis=-2, keepdims=True), X)
    for q, used in enumerate([np.arange(9) >= 0, np.arange(9) != 4]):
        solved = Y[..., None, used, q] @ np.linalg.inv(W[used][:, used])
        expected = (solved @ filled[..., used, :])[..., 0, :] / metric
        np.testing.assert_allclose(found[..., q, :], expected, rtol=1e-6, atol=1e-3)
    with pytest.raises(screening.InputError, match="row 2, column 7"):
        screening.direction(resident(X), Y, missing="rows")
