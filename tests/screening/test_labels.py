import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from screening import InputError, direction, prepare, scores, screen
from tests.reference import ar1, correlations, problem


@pytest.fixture
def labelled(rng):
    X, y = problem(rng)
    rows = [f"mouse{i}" for i in range(40)]
    return pd.DataFrame(X, rows, [f"gene{j}" for j in range(300)]), pd.Series(y, rows)


def shuffled(table):
    return table.sample(frac=1, random_state=0)


def test_names_reach_the_result(labelled):
    X, y = labelled
    hits = screen(prepare(X), pd.DataFrame({"HDL": y, "LDL": -X["gene7"]}), 2)
    assert hits["LDL"].names[0] == "gene7"
    frame = hits.to_frame()
    assert list(frame) == [
        "response",
        "rank",
        "index",
        "name",
        "score",
        "beta",
        "se",
        "neg_log10_p",
        "n",
    ]
    assert list(frame["response"]) == ["HDL", "HDL", "LDL", "LDL"]
    assert list(frame["name"]) == [f"gene{j}" for j in frame["index"]]
    with pytest.raises(KeyError, match="HDL"):
        hits["hdl"]


def test_every_argument_is_matched_by_label(labelled, rng):
    X, y = labelled
    z, w = (pd.Series(rng.uniform(size=40), X.index) for _ in range(2))
    W = pd.DataFrame(ar1(40), X.index, X.index)
    expected = correlations(X, y, covariates=z, weights=w, noise_cov=ar1(40))
    more = pd.concat([shuffled(y), pd.Series({"another": 1.0})])
    assert_allclose(
        scores(X, more, covariates=z[::-1], weights=shuffled(w), noise_cov=shuffled(W)),
        expected,
        atol=1e-12,
    )
    assert_allclose(scores(X.to_numpy(), y, covariates=shuffled(z)), scores(X, y, covariates=z))
    S = pd.Series(rng.uniform(1, 2, 300), X.columns)
    assert_allclose(direction(X, y, metric=shuffled(S)), y @ X / S)


def test_labels_that_do_not_match_are_refused(labelled):
    X, y = labelled
    with pytest.raises(InputError, match=r"y lacks 40 .* first 'mouse0'.*to_numpy"):
        scores(X, y.reset_index(drop=True))
    with pytest.raises(InputError, match="y repeats the label 'mouse1'"):
        scores(X, y.rename({"mouse0": "mouse1"}))


def test_a_gap_is_named_by_its_labels(labelled):
    X, y = labelled
    X.loc["mouse4", "gene17"] = np.nan
    with pytest.raises(InputError, match="row 'mouse4', column 'gene17'"):
        screen(X, y)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_text_covariates_become_indicators(rng, library):
    frame = pytest.importorskip(library).DataFrame
    X, y = problem(rng)
    site, age = rng.choice(["north", "south", "west"], 40).tolist(), rng.uniform(size=40)
    Z = np.column_stack([np.equal(site, "north"), np.equal(site, "west"), age])
    site[3], Z[3] = None, np.nan
    found = scores(X, y, covariates=frame({"site": site, "age": age}), missing="allow")
    assert_allclose(found, correlations(X, y, covariates=Z), atol=1e-12)


def test_categories_are_never_numbers(rng):
    X, y = problem(rng)
    batch = rng.integers(0, 3, 40)
    assert_allclose(
        scores(X, y, covariates=pd.Categorical(batch)),
        correlations(X, y, covariates=np.eye(3)[batch]),
        atol=1e-12,
    )
    with pytest.raises(InputError, match="y has 3 classes"):
        scores(X, pd.Series(batch, dtype="category"))
    with pytest.raises(InputError, match="column 'batch' of X holds categories"):
        scores(pd.DataFrame({"y": y, "batch": pd.Categorical(batch)}), y)
    with pytest.raises(InputError, match="numbers as text"):
        scores(X, y, covariates=y.astype(str))


def test_of_two_classes_the_second_in_order_is_one(rng):
    X, y = problem(rng)
    assert_allclose(scores(X, np.where(y > 0, "yes", "no")), correlations(X, y > 0), atol=1e-12)


def test_mixed_nullable_and_masked_columns(rng):
    pl = pytest.importorskip("polars")
    X, y = problem(rng, m=4)
    X[:, 1], X[:, 2] = rng.integers(0, 9, 40), X[:, 2] > 0
    X[5, 1] = np.nan
    frame = pd.DataFrame(X, columns=list("abcd")).astype({"b": "Int64", "c": bool})
    masked = np.ma.array(np.nan_to_num(X), mask=np.isnan(X))
    for form in (frame, pl.DataFrame(X, list("abcd")), masked):
        assert_allclose(scores(form, y, missing="allow"), scores(X, y, missing="allow"))
    assert_array_equal(
        screen(pl.DataFrame(X, list("abcd")), X[:, 3], 1, missing="allow").names, ["d"]
    )
