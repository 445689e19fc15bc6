import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from screening import InputError, Status, mave, sparse_mave
from screening.models import subspace_distance as distance
from screening_kernels.reduction.bins import LEAST_BINNED_ROWS

B = np.array([[0.6, 0.8, 0, 0, 0, 0, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0, 0, 0, 0, 0]]).T


def draw(rng, *lead, m=10):
    X = rng.standard_normal((*lead, 200, m))
    u = X[..., :10] @ B
    return X, u[..., 0] ** 2 + np.sin(1.5 * u[..., 1]) + 0.2 * rng.standard_normal((*lead, 200))


@pytest.mark.parametrize("model", ["d2", "d4"])
@pytest.mark.parametrize(
    ("name", "options"),
    [("meanMAVE", {}), ("meanOPG", {"method": "opg"}), ("csMAVE", {"space": "central"})],
)
def test_it_is_no_worse_than_r_on_the_stored_models(shared, model, name, options):
    r = shared(f"reference/mave_xia_{model}")
    d = r["B"].shape[1]
    chosen = mave(r["X"], r["y"], **options)
    # Where d was chosen, the fit is the one that asking for d gives.
    bases = [
        chosen.basis[i, :, :d] if dim == d else mave(r["X"][i], r["y"][i], d, **options).basis
        for i, dim in enumerate(chosen.dim)
    ]
    assert distance(np.array(bases), r["B"]).mean() <= r[f"{name}_err"].mean()
    assert (chosen.dim == d).sum() >= (r[f"{name}_dim"] == d).sum()


@pytest.mark.parametrize(
    "options", [{}, {"method": "opg"}, {"solver": "lbfgs"}, {"anchors": "all"}]
)
def test_it_finds_the_dimension_and_the_subspace(rng, options):
    X, y = draw(rng)
    fit = mave(X, y, **options)
    assert fit.dim == 2 == fit.criteria.argmin() and fit.converged and distance(fit, B) < 0.2
    np.testing.assert_allclose(fit.basis.T @ fit.basis, np.eye(2), atol=1e-12)
    np.testing.assert_allclose(fit.transform(X), X @ fit.basis, atol=1e-12)
    np.testing.assert_allclose(mave(X, y, 2, **options).basis, fit.basis, atol=1e-12)


def test_units_offsets_and_the_order_of_rows_change_nothing(rng):
    (X, y), units, order = draw(rng), 10.0 ** rng.integers(-6, 7, 10), rng.permutation(200)
    fit, moved = mave(X, y), mave(((X + 100) * units)[order], 1e-9 * (y[order] + 50))
    assert distance(moved.basis * units[:, None], fit) < 1e-3
    np.testing.assert_allclose(
        1e9 * moved.predict((X + 100) * units) - 50, fit.predict(X), atol=0.01
    )


def test_a_batch_is_its_replicates_and_a_degenerate_one_has_its_own_status(rng):
    X, y = draw(rng, 5)
    y[1], y[2], X[3], y[4] = 3, rng.standard_normal(200), 1, X[4, :, 0]
    with pytest.warns(RuntimeWarning, match="2 of 5 problems"):
        fit = pickle.loads(pickle.dumps(mave(X, y)))
    assert fit.status.tolist() == [0, Status.CONSTANT_RESPONSE, 0, Status.LOW_RANK, 0]
    assert fit.dim.tolist() == [2, 0, 0, 0, 1] and not fit.basis[4, :, 1].any()
    np.testing.assert_allclose(fit[0].basis, mave(X[0], y[0]).basis, atol=1e-9)
    predicted = fit.predict(X)
    np.testing.assert_allclose(
        predicted[[1, 2, 4]], [y[1], np.full(200, y[2].mean()), y[4]], atol=1e-6
    )
    np.testing.assert_allclose(fit[0].predict(X[0]), predicted[0])


def test_copies_of_rows_do_not_inflate_the_dimension(rng):
    X, y = draw(rng)
    fit = mave(np.tile(X, (3, 1)), np.tile(y, 3), keep=10)
    assert fit.dim == 2 and distance(fit, mave(X, y)) < 1e-3


def test_the_central_subspace_sees_a_direction_of_variance(rng):
    X = rng.standard_normal((400, 10))
    y = X[:, :2] @ B[:2, 0] + np.exp(X[:, 2]) * rng.standard_normal(400) / 2
    assert distance(mave(X, y, 2, space="central"), B) < 0.5


def test_predictions_are_accurate_near_the_data_and_bounded_far_from_it(rng):
    (X, y), (new, truth) = draw(rng), draw(rng)
    fit = mave(X, np.column_stack([y, X[:, 2]]), 2)
    assert (
        ((fit.predict(new) - np.column_stack([truth, new[:, 2]])) ** 2).mean(axis=0) < [0.2, 0.02]
    ).all()
    far = fit.predict(new * 1e8)[:, 0]
    assert (np.abs(far - (y.max() + y.min()) / 2) <= 0.76 * np.ptp(y)).all()


def test_a_wide_frame_is_screened_and_named(rng):
    X, y = draw(rng, m=3000)
    frame = pd.DataFrame(X.astype("f")).add_prefix("g")
    fit = mave(frame, y, 2, keep=10)
    assert fit.support.sum() == 10 and fit.support[1:3].all() and not fit.basis[~fit.support].any()
    assert fit.basis.dtype == np.float32 and "g2" in fit.to_frame()["name"].tolist()
    np.testing.assert_array_equal(fit.predict(frame.iloc[:, ::-1]), fit.predict(frame))
    axes = fit.plot(Figure().subplots(1, 2))
    np.testing.assert_allclose(
        axes[0, 1].collections[0].get_offsets()[:, 0], fit.transform(frame)[:, 1], atol=1e-4
    )


@pytest.mark.parametrize("fit", [mave, sparse_mave])
@pytest.mark.parametrize(
    "flaw", ["collinear", "repeated rows", "binary y", "isolated", "discrete X", "gaps"]
)
def test_awkward_data_gives_a_sensible_fit(rng, fit, flaw):
    X = (
        rng.integers(0, 3, (200, 10)) - 1.0
        if flaw == "discrete X"
        else rng.standard_normal((200, 10))
    )
    if flaw == "repeated rows":
        X[:100] = X[100:150].repeat(2, axis=0)
        X[:30] = X[0]
    index = X @ B[:, 0]
    y = np.tanh(index) + 0.1 * rng.standard_normal(200)
    if flaw == "collinear":
        X[:, 7], X[:, 8], X[:, 9] = 5, X[:, 0], X[:, 1] - 2 * X[:, 4]
    if flaw == "isolated":
        X[0], X[1, 0] = 1e6, -300
    if flaw == "gaps":
        X[0, 0], y[1] = np.nan, np.nan
    found = fit(X, np.where(y > 0, "high", "low") if flaw == "binary y" else y, 1, missing="allow")
    assert abs(np.corrcoef(found.transform(X)[2:, 0], index[2:])[0, 1]) > 0.97
    assert np.isfinite(found.predict(X)).all() and not (flaw == "collinear" and found.support[7])


def test_sparse_mave_finds_a_symmetric_link_on_binned_rows(rng):
    X = rng.standard_normal((LEAST_BINNED_ROWS, 8))
    fit = sparse_mave(X, (X @ B[:8, 0]) ** 2 + rng.standard_normal(len(X)), 1, threshold=4)
    assert fit.converged and fit.support[:2].all() and distance(fit, B[:8, :1]) < 0.02


def test_sparse_mave_selects_the_true_columns_of_a_wide_x(rng):
    X, y = draw(rng, 2, m=300)
    fit = sparse_mave(X, y)
    assert fit.dim.tolist() == [2] * 2 and (fit.support == (np.arange(300) < 3)).all()
    assert (distance(fit.basis[:, :10], B) < 0.1).all()
    assert sparse_mave(X[0], y[0], 1, threshold=0.5).support.sum() > 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 11}, "rank 10"),
        ({"dim": 0}, "dim is 0"),
        ({"X": np.ones((200, 1)) * np.arange(200)[:, None] * [1, 2, 3], "dim": 2}, "rank 1"),
        ({"X": np.eye(4), "y": np.arange(4)}, "too few rows"),
        ({"X": np.full((200, 10), np.nan), "y": np.ones(200)}, "row 0, column 0"),
        ({"method": "opg", "solver": "lbfgs"}, "no solver"),
        ({"space": "variance"}, "choose from"),
        ({"anchors": "some"}, "anchors is"),
    ],
)
def test_bad_input(rng, options, message):
    with pytest.raises(InputError, match=message):
        mave(**dict(zip("Xy", draw(rng), strict=True)) | options)
