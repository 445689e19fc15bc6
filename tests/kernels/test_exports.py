import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from screening_kernels import pearson, top_k
from screening_kernels.scan.largest import sift
from tests.reference import best, correlations


def test_pearson_inside_jit_and_vmap(rng, dtype, tolerance):
    X, Y = (
        (rng.integers(-9, 9, (3, 30, 50)) + 10**6).astype(dtype),
        rng.standard_normal((3, 30, 2)).astype(dtype),
    )
    expected = np.array([[correlations(X[r], y) for y in Y[r].T] for r in range(3)])
    X[..., 0], X[..., 1], expected[..., 0] = 0.1, X[..., 1] * 2.0**90, 0
    with jax.enable_x64(dtype == np.float64):
        found = jax.jit(jax.vmap(pearson))(X, Y)
        assert_allclose(pearson(X[0], Y[0, :, 0]), expected[0, 0], atol=tolerance)
    assert found.dtype == dtype
    assert_allclose(found, expected, atol=tolerance)


@pytest.mark.parametrize("m", [7, 5001])
def test_top_k_breaks_ties_by_index_and_puts_nan_last(rng, m):
    values = rng.integers(-900, 900, (4, m)).astype(np.float32)
    values[:, 2] = np.nan
    found, indices = jax.jit(jax.vmap(lambda row: top_k(row, 7)))(values)
    assert_array_equal(indices, [best(row, 7) for row in values])
    assert_array_equal(found, np.take_along_axis(values, np.asarray(indices), 1))


@pytest.mark.parametrize("k", [None, 3])
def test_sift_keeps_all_that_can_win_and_reports_overflow(rng, k):
    upper, floor = rng.uniform(size=(2, 3, 1001)).astype("f"), np.full((2, 3), 0.9, "f")
    upper[..., 5], slack = np.nan, jnp.full((2, 1, 1001), 1e-3)
    count, flat, found, _ = sift(upper, slack, floor, k, 1024)
    least = -np.sort(-upper)[..., 2] - 2e-3 if k else floor
    assert set(np.flatnonzero(upper >= least[..., None])) <= set(np.asarray(flat[:count]))
    assert_array_equal(found[:count], upper.ravel()[flat[:count]])
    assert sift(upper, slack, floor, k, 4)[0] > 4
