import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

from screening import InputError, lasso_cv, lasso_path, ridge_path
from tests.reference import half_deviance, mean_of, response

OPTIONS = {"ratios": np.geomspace(1, 0.05, 12), "tol": 1e-10}


@pytest.fixture
def X(rng):
    return rng.standard_normal((40, 300)) * rng.uniform(1, 3, 300)


@pytest.mark.parametrize(
    ("family", "measure"),
    [
        ("gaussian", "deviance"),
        ("poisson", "deviance"),
        *(("binomial", m) for m in ("deviance", "auc", "error")),
    ],
)
def test_losses_are_those_of_refitting_each_fold(rng, X, family, measure):
    y, w, z = response(rng, X, family), rng.uniform(1, 3, 40), rng.standard_normal(40)
    result = lasso_cv(
        X, y, folds=4, measure=measure, family=family, weights=w, covariates=z, **OPTIONS
    )
    losses, sizes = [], np.bincount(result.folds, w)
    for f in range(4):
        out = result.folds == f
        path = lasso_path(
            X[~out],
            y[~out],
            result.path.alphas,
            family=family,
            weights=w[~out],
            covariates=z[~out],
            tol=1e-10,
        )
        eta = path.predict(X[out], covariates=z[out], kind="link")
        assert_allclose(result.predictions[:, out], mean_of(family, eta), rtol=1e-5, atol=1e-6)
        each = (eta > 0) != y[out] if measure == "error" else 2 * half_deviance(family, y[out], eta)
        if measure == "auc":
            losses.append([1 - roc_auc_score(y[out], row, sample_weight=w[out]) for row in eta])
        else:
            losses.append(np.average(each, axis=1, weights=w[out]))
    loss = np.average(losses, axis=0, weights=sizes)
    se = np.sqrt(np.average((losses - loss) ** 2, axis=0, weights=sizes) / 3)
    assert_allclose([result.loss, result.loss_se], [loss, se], rtol=1e-5, atol=1e-9)
    assert result.best.alpha == result.path.alphas[result.loss.argmin()]
    assert (
        result.one_se.alpha == result.path.alphas[loss <= loss.min() + se[result.best_index]].max()
    )


def test_a_batch_equals_its_problems(rng):
    X = rng.standard_normal((2, 40, 300))
    Y = np.stack([response(rng, X, "gaussian") for _ in range(2)], axis=2)
    Y[1, :5, 1] = np.nan
    batch = pickle.loads(pickle.dumps(lasso_cv(X, Y, folds=3, missing="allow", **OPTIONS)))
    one = lasso_cv(X[1], Y[1, :, 1], folds=3, missing="allow", **OPTIONS)
    assert_allclose(batch[1, 1].loss, one.loss, rtol=1e-6)
    assert_array_equal(batch.best[1, 1].indices, one.best.indices)
    assert len(batch.to_frame()) == 48
    assert "least loss" in repr(one)


def test_folds_are_stratified_keep_groups_whole_and_follow_the_seed(rng, X):
    y, groups = np.arange(40) < 8, np.arange(40) // 2
    options = {"folds": 4, "family": "binomial", **OPTIONS}
    plain, grouped = lasso_cv(X, y, **options).folds, lasso_cv(X, y, groups=groups, **options).folds
    for folds in (plain, grouped):
        assert_array_equal([np.bincount(folds[y]), np.bincount(folds[~y])], [[2] * 4, [8] * 4])
    assert_array_equal(grouped[::2], grouped[1::2])
    assert (lasso_cv(X, y, seed=1, **options).folds != plain).any()


def test_given_folds_are_matched_by_label(rng, X):
    y, folds = pd.Series(response(rng, X, "gaussian")), pd.Series(np.arange(40) % 3 + 1)
    assert_array_equal(lasso_cv(X, y, folds=folds[::-1], **OPTIONS).folds, folds - 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "from 2 to 40"),
        ({"folds": [0, 1]}, "each of the 40 rows"),
        ({"groups": np.arange(40) % 3}, "with 3 groups"),
        ({"groups": np.r_[np.nan, np.arange(39)]}, "missing values"),
        ({"folds": np.arange(40) % 2, "groups": np.arange(40) // 2}, "splits"),
        ({"measure": "auc"}, "family 'binomial'"),
        ({"family": "binomial", "measure": "auc"}, "no row of class True"),
        (
            {"family": "binomial", "folds": np.arange(40) // 10},
            "fold 0 holds every row of class True",
        ),
    ],
)
def test_bad_input(X, options, message):
    with pytest.raises(InputError, match=message):
        lasso_cv(X, np.arange(40) < 4, **options)


def test_plots_draw_the_numbers(rng, X):
    y = response(rng, X, "gaussian")
    result, ridge = lasso_cv(X, y, folds=3, **OPTIONS), ridge_path(X, y, [10, 1, 0])
    assert_allclose(result.plot(Figure().subplots()).lines[0].get_ydata(), result.loss)
    for path in (result.path, ridge):
        ax = path.plot(Figure().subplots())
        line = next(line for line in ax.lines if line.get_label().isdigit())
        assert_allclose(line.get_ydata(), path.dense()[:, int(line.get_label())])
    with pytest.raises(InputError, match="pick it first"):
        ridge_path(X, X[:, :2]).plot()
