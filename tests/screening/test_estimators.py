import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import f_classif
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import screening
from screening import InputError, estimators
from screening.estimators import LassoClassifierCV, LassoCV, RidgeCV, Screener, SiER

# Each dimension is compiled anew, and each fold is a path.
QUICK = {
    "MAVE": {"dim": 1},
    "MAVESiER": {"dim": 1, "cv": 2},
    "LassoCV": {"cv": 3},
    "LassoClassifierCV": {"cv": 3, "alphas": [0.1, 0.01]},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", estimators.__all__)
def test_scikit_learns_own_checks(name):
    results = check_estimator(getattr(estimators, name)(**QUICK.get(name, {})), on_fail=None)
    assert not [
        (r["check_name"], str(r["exception"])[:150]) for r in results if r["status"] == "failed"
    ]


def test_a_searched_pipeline_keeps_names_and_pickles(rng):
    X = pd.DataFrame(rng.standard_normal((60, 500))).add_prefix("g")
    y = 2 * X["g7"] - 2 * X["g42"] + 0.3 * rng.standard_normal(60)
    pipeline = make_pipeline(Screener(), RidgeCV()).set_output(transform="pandas")
    search = pickle.loads(
        pickle.dumps(GridSearchCV(pipeline, {"screener__k": [1, 2, 30]}, cv=3).fit(X, y))
    )
    assert (
        search.best_estimator_[0].transform(X).columns.tolist() == ["g7", "g42"]
        and search.score(X, y) > 0.95
    )
    assert Screener(2).fit(X, y).get_feature_names_out().tolist() == ["g7", "g42"]
    assert SiER(1, tau=0.1, lam=0.3).set_output(transform="pandas").fit_transform(X, y).columns == [
        "sier0"
    ]


@pytest.mark.parametrize("labels", [[0, 1, 2], ["b", "c", "a"], pd.Categorical([10.5, 20.5, 30.5])])
def test_screener_takes_classes_as_classes(rng, labels):
    X, codes = rng.standard_normal((90, 300)), np.arange(90) % 3
    X[codes == 1, 17] += 2  # uncorrelated with the classes' numbers
    fit = Screener(5).fit(X, pd.Series(labels)[codes].reset_index(drop=True))
    assert (
        fit.result_.indices.tolist() == np.argsort(-f_classif(X, codes)[0])[:5].tolist()
        and fit.get_support()[17]
    )


def test_estimators_give_their_functions_results(rng):
    X, splitter = rng.standard_normal((60, 40)), KFold(4, shuffle=True, random_state=1)
    y, folds = X[:, 0] + 0.5 * rng.standard_normal(60), np.zeros(60, int)
    for number, (_, held) in enumerate(splitter.split(X)):
        folds[held] = number
    expected = screening.lasso_cv(X, y, folds=folds).one_se
    np.testing.assert_allclose(
        LassoCV(cv=splitter, rule="one_se").fit(X, y).coef_, expected.dense()
    )
    classes = np.where(y > 0, "up", "down")
    expected = screening.lasso_cv(X, classes, family="binomial", folds=folds).best
    np.testing.assert_allclose(
        LassoClassifierCV(cv=splitter).fit(X, classes).predict_proba(X)[:, 1], expected.predict(X)
    )
    with pytest.raises(InputError, match="exactly once"):
        LassoCV(cv=ShuffleSplit(3)).fit(X, y)


def test_what_an_estimator_cannot_take_points_to_what_can(rng):
    X = rng.standard_normal((20, 5))
    with pytest.raises(InputError, match=r"screening\.screen"):
        Screener().fit(screening.prepare(X), X[:, 0])
    with pytest.raises(InputError, match="LassoClassifierCV"):
        LassoCV().fit(X, np.where(X[:, 0] > 0, "up", "down"))
