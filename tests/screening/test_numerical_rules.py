"""Ways in which well-known tools have returned wrong answers."""

import subprocess
import sys
import warnings

import jax
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from screening import Status, direction, prepare, scores, screen
from screening_kernels.marginal.significance import TTest
from tests.reference import best, correlations, problem

pytestmark = pytest.mark.usefixtures("either_route")

NARROW = ["bool", "int8", "uint8", "int16", "uint16", "float16", "float32", ">f4"]
WIDE = ["int32", "uint32", "int64", "uint64", "float64", "longdouble"]


@pytest.mark.parametrize("stored", NARROW + WIDE)
def test_x_sets_the_precision_and_integers_never_wrap(rng, stored, in_place):
    stored = np.dtype(stored)
    ends = (np.iinfo(stored).min, np.iinfo(stored).max) if stored.kind in "iu" else (0, 1)
    X, y = (
        np.array(ends, stored)[rng.integers(0, 2, (40, 64))],
        rng.integers(-128, 128, 40, np.int8),
    )
    table = scores(X, y)
    assert table.dtype == (np.float32 if stored in map(np.dtype, NARROW) else np.float64)
    assert_allclose(table, correlations(X, y), atol=1e-6)
    assert_array_equal(screen(X, y, 5).indices, best(correlations(X, y), 5))


def test_no_global_setting_changes():
    program = """
import os, jax, numpy as np
jax.devices()
before = dict(jax.config.values), dict(os.environ), np.geterr()
import screening
assert screening.scores(np.eye(4), np.arange(4)).dtype == np.float64
assert before == (dict(jax.config.values), dict(os.environ), np.geterr())
assert jax.numpy.ones(1).dtype == np.float32
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("responses", [1, 20])
def test_offset_and_unit_change_no_score(rng, dtype, tolerance, order, responses):
    X, Y = rng.integers(-8, 9, (40, 300)), rng.standard_normal((40, responses))
    limits = np.finfo(dtype)
    offsets = rng.choice([0, 100, -(2.0 ** (limits.nmant - 2))], 300)
    units = 2.0 ** rng.choice(
        [0, 20, -20, limits.minexp + 2, limits.maxexp - limits.nmant - 8], 300
    )
    moved = np.asarray((X + offsets) * units, dtype, order=order)
    expected = np.array([correlations(X, y) for y in Y.T])
    assert_allclose(scores(moved, Y), expected, atol=tolerance)
    assert_array_equal(screen(moved, Y, 30).indices, [best(row, 30) for row in expected])


@pytest.mark.parametrize(("unit", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e7)])
def test_the_unit_of_y_changes_nothing(rng, dtype, unit, offset):
    X, y = problem(rng, dtype)
    hits, moved = screen(X, y), screen(X, y * unit + offset)
    assert_allclose(moved.neg_log10_p, hits.neg_log10_p, rtol=1e-7)
    assert_allclose(moved.beta, hits.beta * unit, rtol=1e-7)


def test_a_poor_shift_is_recomputed(rng, dtype, tolerance):
    X, y = problem(rng, dtype)
    X[:3] += 1e6
    X[:3, 0] = np.finfo(dtype).max / 4
    weights = (np.arange(40) >= 3) * 1.0
    assert_allclose(scores(X, y, weights=weights), correlations(X[3:], y[3:]), atol=tolerance)


def test_a_column_that_covariates_nearly_explain_keeps_its_score(rng, dtype, tolerance):
    X, y = problem(rng)
    z = rng.standard_normal(40)
    X = (z[:, None] + X * np.geomspace(1e-4, 1, 300)).astype(dtype)
    expected = correlations(X, y, covariates=z)
    assert_allclose(scores(X, y, covariates=z), expected, atol=10 * tolerance)
    assert_array_equal(screen(X, y, 40, covariates=z).indices, best(expected, 40))


def test_constant_columns_score_zero_and_rank_last(rng, dtype):
    X, y = problem(rng, dtype, m=8)
    z, weights = rng.standard_normal(40), np.arange(40) < 30
    X[:, 0], X[:30, 2], X[:, 5], X[:, 6] = 0.1, 7.3, 3 * z - 100, 0
    options = {"covariates": z, "weights": weights}
    assert_array_equal(scores(X, y, **options)[[0, 2, 5, 6]], 0)
    hits = screen(X, y, 8, **options)
    assert_array_equal(hits.indices[4:], [0, 2, 5, 6])
    assert_array_equal([hits.scores[4:], hits.beta[4:], hits.neg_log10_p[4:]], 0)
    assert_array_equal(screen(X, y, 5, **options).indices, hits.indices[:5])


def test_a_constant_column_ranks_after_an_uncorrelated_one(dtype):
    X = np.array([[1, 1, 1, 1], [1, -1, -1, 1], [1, 2, 3, 5]], dtype).T
    assert_array_equal(screen(X, [1, 1, -1, -1], 3).indices, [2, 1, 0])


@pytest.mark.parametrize("method", ["pearson", "xty"])
@pytest.mark.parametrize("memory", [None, 30_000])
def test_ties_go_to_the_lower_index(rng, dtype, method, memory):
    """In a design of ±1, different columns tie exactly but round differently."""
    X, y = rng.choice([-1, 1], (12, 3000)), rng.choice([-1, 1], 12) * 0.1
    X[0] = -X[1]
    expected = correlations(X, y) if method == "pearson" else y @ X
    assert_array_equal(
        screen(X.astype(dtype), y, 200, method=method, memory=memory).indices, best(expected, 200)
    )


def test_a_crowd_of_ties_is_settled_within_the_memory_budget(rng, dtype):
    X, y = problem(rng, dtype, m=4)
    assert_array_equal(screen(X[:, [3] * 5000], y, 3, memory=30_000).indices, [0, 1, 2])


def test_a_perfect_fit_stays_within_one_and_has_a_finite_p_value(rng, dtype):
    y = rng.standard_normal(40).astype(dtype)
    X = (y[:, None] * rng.standard_normal(300)).astype(dtype)
    assert np.abs(scores(X, y)).max() == 1
    hits = screen(X, y, 300)
    assert np.abs(hits.scores).max() <= 1
    assert np.isfinite(hits.neg_log10_p).all()
    assert hits.neg_log10_p.min() > 200


@pytest.mark.parametrize("df", [1, 5, 300, 4000, 20_000])
def test_p_values_are_right_far_past_underflow(df):
    r = np.array([0, 1e-4, 0.03, 0.23, 0.25, 0.5, 0.9, 0.999, 1 - 1e-12])
    with mpmath.workdps(50):
        tails = [
            mpmath.betainc(df / 2, 0.5, 0, 1 - mpmath.mpf(v) ** 2, regularized=True) for v in r
        ]
        assert_allclose(
            TTest(np.array(df), np.array(1)).neg_log10_p(r),
            [float(-mpmath.log10(p)) for p in tails],
            rtol=1e-9,
            atol=1e-12,
        )
    for p in (0.5, 1e-3, 1e-30 if df > 1 else 1e-4):
        assert_allclose(
            TTest(np.array(df), np.array(1)).neg_log10_p(
                TTest(np.array(df), np.array(1)).critical(p)
            ),
            -np.log10(p),
            rtol=1e-5,
        )


def test_a_degenerate_response_has_its_own_status_and_the_others_finish(rng, dtype):
    X, y = problem(rng, dtype)
    z = rng.standard_normal(40)
    Y = np.column_stack(
        [np.full(40, 0.1), y, 2 * z + 1, np.where(np.arange(40) < 3, y, np.nan), y * np.nan]
    )
    with pytest.warns(RuntimeWarning, match="4 of 5 problems") as caught:
        hits = screen(X, Y, 5, covariates=z, missing="allow")
    assert len(caught) == 1
    flat, few = Status.CONSTANT_RESPONSE, Status.TOO_FEW_ROWS
    assert_array_equal(hits.status, [flat, Status.OK, flat, few, few])
    assert_array_equal(hits.indices[[0, 2, 3, 4]], -1)
    assert_array_equal(hits.indices[1], screen(X, y, 5, covariates=z).indices)
    with pytest.warns(RuntimeWarning):
        assert_array_equal(scores(X, Y, covariates=z, missing="allow")[[0, 2, 3, 4]], 0)


def test_a_constant_replicate_does_not_stop_the_others(rng, dtype):
    X, y = rng.standard_normal((3, 40, 300)).astype(dtype), rng.standard_normal((3, 40))
    X[1] = 5
    hits = screen(X, y, 4)
    assert_array_equal(hits.scores[1], 0)
    assert_array_equal(hits.indices[2], best(correlations(X[2], y[2]), 4))


def test_inputs_are_unchanged_and_later_changes_reach_no_result(rng, dtype):
    X, y = problem(rng, dtype)
    X[2, 2], y[4], w = np.nan, np.nan, rng.uniform(size=40)
    before = X.copy(), y.copy(), w.copy()
    design = prepare(X, missing="allow")
    hits = screen(X, y, weights=w, missing="allow")
    for array, copy in zip((X, y, w), before, strict=True):
        assert_array_equal(array, copy)
        array[:] = 1
    again = screen(design, before[1], weights=before[2], missing="allow")
    assert_allclose([hits.beta, hits.neg_log10_p], [again.beta, again.neg_log10_p])


@pytest.mark.parametrize("order", "CF")
def test_indices_are_right_past_two_to_the_31_elements(rng, order):
    n, m = 64, 2**25 + 2**20
    if jax.default_backend() != "cpu" and order == "F":
        pytest.skip("one order is enough on a GPU, where tiles are copies")
    X, y = np.zeros((n, m), np.int8, order=order), rng.integers(-9, 9, n)  # pages are never touched
    X[:, -2] = y
    with warnings.catch_warnings(action="error"):
        product = direction(X, y)
    assert_array_equal(np.flatnonzero(product), [m - 2])
    assert product[-2] == y @ y


def test_tall_float32_sums_do_not_drift(rng):
    X = rng.integers(0, 3, (300_000, 6)).astype(np.float32) * np.float32(0.1)
    y = X[:, 0] + 0.05 * rng.standard_normal(len(X))
    assert_allclose(scores(X, y), correlations(X, y), atol=2e-6)
