import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.linear_model import Lasso

from screening import InputError, lasso_cv, sis

ALPHAS = [0.5, 0.1]
ROWS = np.arange(40)
GROUPS = ROWS // 4


class Purged:
    """Holds out each run of ten days, and trains on the days at least three from it."""

    def split(self, X, y, groups):
        day = np.asarray((X.index - X.index[0]).days)
        for first in range(0, 40, 10):
            yield (day < first - 3) | (day >= first + 13), (first <= day) & (day < first + 10)


@pytest.fixture
def data(rng):
    X = pd.DataFrame(rng.standard_normal((40, 100)), pd.date_range("2020-01-01", periods=40))
    return X, X[0].to_numpy() + rng.standard_normal(40)


@pytest.mark.parametrize(
    ("folds", "groups"),
    [
        (Purged(), None),
        (model_selection.TimeSeriesSplit(3, gap=2), None),
        (model_selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), None),
        (model_selection.ShuffleSplit(3, train_size=20, test_size=8, random_state=0), None),
        (model_selection.GroupKFold(3), GROUPS),
        ([(ROWS[:25], ROWS[30:])], None),
        ([(np.r_[:20, :5, :2], ROWS[20:]), (ROWS[20:], np.r_[:9, 3])], None),
    ],
    ids=["purged", "time", "repeated", "shuffled", "groups", "one", "bootstrap"],
)
def test_each_split_is_fitted_on_its_training_rows(data, folds, groups):
    frame, y = data
    found = lasso_cv(frame, y, ALPHAS, folds=folds, groups=groups, standardize=False, tol=1e-12)
    pairs = folds if isinstance(folds, list) else list(folds.split(frame, y, groups))
    X = frame.to_numpy()
    predicted = np.full((len(pairs), 2, 40), np.nan)
    for number, (training, held) in enumerate(pairs):
        for i, alpha in enumerate(ALPHAS):
            model = Lasso(alpha, tol=1e-12, max_iter=10**5).fit(X[training], y[training])
            predicted[number, i, held] = model.predict(X[held])
    errors = [(predicted[i][:, held] - y[held]) ** 2 for i, (_, held) in enumerate(pairs)]
    assert_allclose(found.fold_loss.T, [e.mean(axis=1) for e in errors], rtol=1e-6)
    assert_allclose(found.loss, np.hstack(errors).mean(axis=1), rtol=1e-6)
    mean = np.ma.masked_invalid(predicted).mean(axis=0).filled(np.nan)
    assert_allclose(found.predictions, mean, atol=1e-6)
    assert_array_equal(found.folds < 0, np.isnan(mean[0]))


def test_sis_takes_a_splitter(data):
    X, y = data
    splitter = model_selection.GroupKFold(4)
    labels = np.empty(40, int)
    for number, (_, held) in enumerate(splitter.split(X, y, GROUPS)):
        labels[held] = number
    found, expected = (
        sis(X, y, tune="cv", folds=folds, groups=GROUPS, iterate=False)
        for folds in (splitter, labels)
    )
    assert_allclose(found.dense(), expected.dense())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": [(ROWS, [40])]}, "positions from 0 to 39"),
        ({"folds": [(ROWS, [])]}, "split 0"),
        ({"folds": iter([])}, "no splits"),
        ({"folds": [(ROWS[:22], ROWS[22:])], "groups": GROUPS}, "splits one of the groups"),
        ({"folds": [(ROWS[4:], ROWS[:2])], "family": "binomial"}, "trains on no row of class True"),
    ],
)
def test_bad_splits(data, options, message):
    with pytest.raises(InputError, match=message):
        lasso_cv(data[0], ROWS < 4, **options)


@pytest.mark.parametrize("folds", [100_000, model_selection.LeaveOneOut()])
def test_too_many_folds_are_refused_at_once(rng, folds):
    X = rng.standard_normal((100_000, 5))
    with pytest.raises(InputError, match=r"100,000 fits.*limit.*2,500"):
        lasso_cv(X, X[:, 0], folds=folds)


def test_many_folds_stay_within_memory(rng):
    X = rng.standard_normal((300, 2))
    y = X[:, 0] + rng.standard_normal(300)
    options = {"alphas": [1e-9], "memory": 2**20}
    lasso_cv(X, y, folds=40, **options)  # compiling is not counted
    tracemalloc.start()
    found = lasso_cv(X, y, folds=300, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**21
    basis = np.linalg.qr(np.c_[X, np.ones(300)])[0]
    errors = (y - basis @ (basis.T @ y)) / (1 - (basis**2).sum(axis=1))
    assert_allclose(found.loss, np.mean(errors**2), rtol=1e-4)
