"""Ridge and HOLP on a GPU's route: one launch, one wait, and the answers of the CPU's route."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import screening_kernels
from benchmarks.traffic import resident, watching
from screening import InputError, ridge_path, scores
from screening._runtime import placement
from tests.reference import ridge, standardised

ROWS = 24
SHAPES = pytest.mark.parametrize("m", [70, 8], ids=["wide", "tall"])
# So little that X is cut into tiles, of which the last steps back.
MEMORY = 2**15


def results(path, X, **new):
    fields = path.alphas, path.loo_mse, path.intercept, path.covariate_coef
    return *fields, path.dense(), path.predict(X, **new)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6 * np.abs(theirs).max(initial=0))


def adjusted(rng, batch=()):
    """Three responses in two groups of rows, with weights and covariates."""
    Y = rng.standard_normal((*batch, ROWS, 3))
    Y[..., :2, 1] = np.nan
    options = {"weights": rng.uniform(1, 2, ROWS), "covariates": rng.standard_normal((ROWS, 2))}
    return Y, options | {"missing": "allow"}


@SHAPES
def test_a_resident_matrix_takes_one_launch_and_sends_back_only_results(rng, request, m):
    X = (rng.standard_normal((ROWS, m)) + 1000).astype(np.float32)
    X[:, 3] = 7
    X[[1, 9, 9], [2, 3, -1]] = np.nan
    Y, options = adjusted(rng)
    new = {"covariates": options["covariates"]}
    expected = results(ridge_path(X, Y, **options), X, **new)
    request.getfixturevalue("gpu_route")
    held = resident(X)
    with watching() as seen:
        path = ridge_path(held, Y, memory=MEMORY, **options)
    assert (seen.launches, seen.waits) == (1, 1), seen
    # Two groups of two responses, each with 100 errors and 3 unpenalised coefficients; and penalties.
    assert seen.to_host < 8 * 100 * (2 * 2 * 4 + 2) + 100, seen
    assert_same(results(path, X, **new), expected)

    # Nothing is compiled for this, which no sum would show since its row has no weight.
    X[0, 5] = np.inf
    Y[0] = np.nan
    with pytest.raises(InputError, match="row 0, column 5"):
        ridge_path(resident(X), Y, memory=MEMORY, **options)


@pytest.mark.parametrize(("m", "place"), [(70, resident), (8, np.asarray)], ids=["wide", "tall"])
def test_a_stack_takes_one_launch(rng, request, monkeypatch, m, place):
    monkeypatch.setattr(placement, "ACCELERATOR_CELLS", 2**13)  # four problems at a time
    X = rng.standard_normal((5, ROWS, m))
    Y = adjusted(rng, (5,))[0]
    X[3, 5, 6] = np.nan
    alphas = rng.uniform(0, 9, (5, 3, 4))
    options = {"weights": rng.uniform(1, 2, (5, ROWS)), "missing": "allow", "standardize": False}
    expected = [
        results(ridge_path(X[r], Y[r], alphas[r], **options | {"weights": w}), X[r])
        for r, w in enumerate(options["weights"])
    ]
    request.getfixturevalue("gpu_route")
    held = place(X)
    with watching() as seen:
        path = ridge_path(held, Y, alphas, **options)
    assert (seen.launches, seen.waits) == (1, 1), seen
    assert_same(results(path, X), map(np.array, zip(*expected, strict=True)))


@pytest.mark.parametrize(
    ("m", "absent"), [(70, np.int8(0)), (8, np.float16("nan"))], ids=["wide", "tall"]
)
def test_holp_takes_one_launch(rng, request, m, absent):
    X = rng.integers(0, 3, (ROWS, m)).astype(absent.dtype)
    X[7, 2] = absent
    X[:, 3] = 1
    Y, options = adjusted(rng)
    expected = scores(X, Y, method="holp", **options)
    request.getfixturevalue("gpu_route")
    held = resident(X)
    with watching() as seen:
        found = scores(held, Y, method="holp", memory=2 * MEMORY, **options)
    assert (seen.launches, seen.waits) == (1, 1), seen
    assert seen.to_host < 8 * 4 * m + 100, seen
    assert_same([found], [expected])


def test_a_far_row_brings_the_host_in(rng, request):
    X = rng.standard_normal((10, 16))
    X[4, 2] = np.nan
    X[4] *= 1e9
    y = rng.standard_normal(10)
    expected = ridge_path(X, y, [1, 1e-18], missing="allow").loo_mse
    request.getfixturevalue("gpu_route")
    assert_allclose(
        ridge_path(resident(X), y, [1, 1e-18], missing="allow").loo_mse, expected, rtol=1e-6
    )


def test_the_exported_kernel_takes_raw_responses_weights_and_covariates(rng):
    X, y = rng.standard_normal((ROWS, 70)), rng.standard_normal(ROWS) + 5
    w, C = rng.integers(0, 4, ROWS) * 1.0, rng.standard_normal((ROWS, 2)) + 3
    with jax.enable_x64(True):
        rows = screening_kernels.row_groups(w, C.T)
        given = np.where(w > 0, y, np.nan)
        found = jax.jit(screening_kernels.ridge_factors)(X, given, np.array([3.0]), rows)
    _, rest = ridge(standardised(X, w)[0], y, 3.0, w, np.column_stack([np.ones(ROWS), C]))
    path = ridge_path(X, y, [3.0], weights=w, covariates=C)
    assert_allclose(found.covariate_coef[0, 0], rest[1:])
    assert_allclose([found.intercept[0], found.loo_mse[0]], [path.intercept, path.loo_mse])
