"""Bins of rows, against the same fits on the rows themselves."""

import jax
import numpy as np
import pytest

from screening.models import subspace_distance
from screening_kernels.reduction import bins, mave
from screening_kernels.reduction.local import Anchors, Sample, fit_planes
from screening_kernels.reduction.smoothing import left_out_errors

ROWS = 3000
ANCHORS = Anchors(np.arange(40), np.ones(40))
errors_of = jax.jit(left_out_errors, static_argnums=4)
one_pass = jax.jit(mave.one_pass, static_argnums=(4, 5, 6))


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("kind", ["normal", "heavy tails", "three values"])
def test_bins_give_the_leave_one_out_errors_of_the_rows(rng, kind):
    t = {
        "normal": rng.standard_normal(ROWS),
        "heavy tails": rng.standard_t(2, ROWS),
        "three values": rng.integers(0, 3, ROWS),
    }[kind]
    t = (t - t.mean()) / t.std()
    t = t[np.argsort(np.abs(t) < np.sort(np.abs(t))[-5], kind="stable")]  # the farthest are anchors
    y = np.sin(3 * t) + 0.3 * rng.standard_normal(ROWS)
    given = Sample(t[None], y[None], 1.0 * (rng.random(ROWS) < 0.8)), ANCHORS, 1
    bandwidths = np.array([np.inf, 0.5, 0.1])
    found, expected = (errors_of(*given, bandwidths, count) for count in (1024, 0))
    np.testing.assert_allclose(found[..., 5:], expected[..., 5:], atol=3e-3)
    np.testing.assert_allclose(found, expected, atol=0.05)  # bins are widest at the farthest rows


def test_bins_give_the_pass_of_the_rows(rng):
    present = 1.0 * (np.arange(ROWS) < 2500)
    z = rng.standard_normal((4, ROWS)) * present
    y = (z[:1] ** 2 - 1 + 0.3 * rng.standard_normal(ROWS)) * present
    start = np.array([[0.8, 0.6, 0, 0]])
    given = Sample(z, y, present), ANCHORS, start, 1, "normal", False
    found, expected = (np.asarray(one_pass(*given, count)).T for count in (1024, 0))
    assert subspace_distance(found, expected) < 1e-3 < 0.3 < subspace_distance(found, start.T)


def test_runs_hold_every_row_once_and_a_pass_on_them_sees_any_direction(rng):
    present = 1.0 * (rng.random(ROWS) < 0.8)
    z = rng.standard_normal((8, ROWS)) * present
    y = (z[7:] ** 2 - 1) * present
    sample = Sample(z, y, present)

    @jax.jit
    def planes(sample, weights):
        runs = bins.Runs(sample, np.eye(8), 8, 32)
        return runs.planes(z, y)(weights, 0.0), fit_planes(z, y, runs.by_row(weights), 0.0)

    found, expected = planes(sample, rng.random((2, 32)))
    assert all(np.allclose(a, b) for a, b in zip(found, expected, strict=True))
    # With 32 runs only five indices can be halved, and y depends on the eighth.
    assert abs(one_pass(sample, ANCHORS, np.eye(8), 8, None, False, 32)[0, 7]) > 0.9


def test_rows_are_binned_only_where_that_pays_and_resolves_the_bandwidth():
    assert bins.fine_bins(10**5, 1, 0.12) < bins.fine_bins(10**5, 1, 0.01)
    assert bins.fine_bins(10**5, 1, 0.12) * 0.12 / 2 >= bins.BINS_PER_BANDWIDTH
    assert not any(
        bins.fine_bins(*case) for case in [(5000, 1, 1), (10**5, 2, 1), (10**5, 1, 1e-4)]
    )
