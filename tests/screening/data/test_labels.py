from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from screening import InputError, direction, lasso_cv, prepare, scores, screen, spls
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
        "p",
        "q",
        "lower",
        "upper",
        "test",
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


def arrow_table(X):
    return pa.table({f"gene{j}": column for j, column in enumerate(X.T)})


@pytest.mark.parametrize(
    "unlabelled",
    [
        arrow_table,
        lambda X: arrow_table(X).to_batches()[0],
        lambda X: pa.Table.from_pandas(pd.DataFrame(X[::-1])).take(np.arange(40)[::-1]),
        lambda X: pl.from_arrow(arrow_table(X)).lazy(),
        xr.DataArray,
        lambda X: xr.DataArray(X, {"gene": np.arange(300)}, ("mouse", "gene")),
        lambda X: xr.Dataset({f"gene{j}": ("mouse", x) for j, x in enumerate(X.T)}),
    ],
)
def test_data_without_labels_goes_by_position(rng, unlabelled):
    X, y = problem(rng)
    index = rng.permutation(40)
    expected = correlations(X, y)
    assert_allclose(scores(unlabelled(X), pd.Series(y, index)), expected, atol=1e-12)
    responses = unlabelled(np.tile(y[:, None], 300))
    assert_allclose(scores(pd.DataFrame(X, index), responses)[0], expected, atol=1e-12)


def test_an_array_without_coordinates_names_no_columns(rng):
    X, y = problem(rng)
    assert screen(xr.DataArray(X), xr.DataArray(y), 1).names is None


@pytest.mark.parametrize("convert", [pa.Table.from_pandas, xr.DataArray])
def test_labels_that_came_through_arrow_or_xarray_are_kept(labelled, convert):
    X, y = labelled
    expected = correlations(X, y)
    assert_allclose(scores(convert(X), shuffled(y)), expected, atol=1e-12)
    assert_allclose(scores(X, convert(shuffled(y).to_frame("y")))[0], expected, atol=1e-12)
    numbered = pd.RangeIndex(1001, 1041)
    found = scores(convert(X.set_axis(numbered)), shuffled(y.set_axis(numbered)))
    assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("nulls", ["mask", "encode"])
@pytest.mark.parametrize("classes", [["north", "south", "west"], [30, 10, 20]])
def test_nulls_of_an_arrow_dictionary_are_missing(rng, nulls, classes):
    X, y = problem(rng)
    codes = np.arange(40) % 4
    site = pa.array([[*classes, None][code] for code in codes]).dictionary_encode(nulls)
    expected = correlations(
        X, y, covariates=np.where(codes[:, None] == 3, np.nan, np.eye(4)[codes, 1:3])
    )
    chunks = pa.chunked_array([site[:10], site[10:]])
    for given in (
        site,
        chunks,
        pa.table({"site": site}),
        pd.Series(site, dtype=pd.ArrowDtype(site.type)),
    ):
        assert_allclose(scores(X, y, covariates=given, missing="allow"), expected, atol=1e-12)
        with pytest.raises(InputError, match="covariates has NaN at row 3"):
            scores(X, y, covariates=given)


def test_nullable_booleans_and_decimals_are_numbers(rng):
    X, y = problem(rng, m=4)
    X = np.column_stack([X[:, 0] > 0, X[:, 1:].round(2)])
    columns = {"flag": [None, *map(bool, X[1:, 0])]}
    columns |= {f"price{j}": [None, *(Decimal(f"{x:.2f}") for x in X[1:, j])] for j in (1, 2, 3)}
    X[0] = X[1:].mean(axis=0)
    table = pa.table(columns)
    for frame in (
        table,
        table.to_pandas(types_mapper=pd.ArrowDtype),
        pd.DataFrame(columns).astype({"flag": "boolean"}),
        pl.DataFrame(columns),
        pl.LazyFrame(columns),
    ):
        assert_allclose(scores(frame, y, missing="allow"), correlations(X, y), atol=1e-12)


def test_a_categorical_of_digits_is_classes(rng):
    X, y = problem(rng)
    cluster = np.arange(40) % 3
    text = cluster.astype(str)
    for given in (
        pd.DataFrame({"leiden": pd.Categorical(text)}),
        pa.table({"leiden": pa.array(text).dictionary_encode()}),
        pl.Series(text, dtype=pl.Categorical),
    ):
        expected = correlations(X, y, covariates=np.eye(3)[cluster])
        assert_allclose(scores(X, y, covariates=given), expected, atol=1e-12)


@pytest.mark.parametrize(
    "categorical",
    [
        pd.Categorical,
        lambda values, order: pd.Series(pd.Categorical(values, order, ordered=True)),
        lambda values, order: pa.array(pd.Categorical(values, order)),
        lambda values, order: pl.Series(values, dtype=pl.Enum(order)),
    ],
)
def test_a_categorical_keeps_its_own_order(rng, categorical):
    X, y = problem(rng)
    status = categorical(np.where(y > 0, "case", "control"), ["control", "unused", "case"])
    assert_allclose(scores(X, status), correlations(X, y > 0), atol=1e-12)
    assert screen(X, status, 2).positive_class == "case"


def test_results_name_the_positive_class(rng):
    X, y = problem(rng)
    status = np.where(y > 0, "case", "control")
    both = pd.DataFrame({"status": status, "sex": np.where(X[:, 9] > 0, "f", "m")})
    tuned = lasso_cv(X, both, family="binomial", ratios=[0.5], folds=2)
    assert tuned.positive_class.tolist() == ["control", "m"]
    one = tuned["status"]
    replicate = screen(np.stack([X, X]), np.stack([status, status]), 2)[1]
    for result in (screen(X, status, 2), replicate, one, one.path, one.best):
        assert result.positive_class == "control" and "positive class 'control'" in repr(result)
    hits = screen(X, pd.DataFrame({"status": status, "plink": 1 + (y > 0), "weight": y}), 2)
    assert hits.positive_class.tolist() == ["control", 2, None]
    assert hits["plink"].positive_class == 2 and "positive classes 'control', 2" in repr(hits)
    assert screen(X, y, 2).positive_class is None and "class" not in repr(screen(X, y > 0, 2))


def test_a_reduction_names_the_positive_class(rng):
    X, y = problem(rng)
    status = np.where(y > 0, "case", "control")
    fit = spls(X, status, n_components=1)
    assert fit.positive_class == "control" and "positive class 'control'" in repr(fit)
    assert np.corrcoef(fit.predict(X), status == "control")[0, 1] > 0.5
    both = pd.DataFrame({"status": status, "weight": y})
    assert spls(X, both, n_components=1).positive_class.tolist() == ["control", None]


def test_a_null_among_groups_is_no_group(rng):
    X, y = problem(rng)
    groups = pa.array(["a", "b", None, "c"] * 10).dictionary_encode(null_encoding="mask")
    with pytest.raises(InputError, match="groups has missing values"):
        lasso_cv(X, y, groups=pa.chunked_array([groups]), folds=2)


def test_two_spellings_of_a_class_are_pointed_out(rng):
    X, y = problem(rng)
    site = np.array(["NORTH", *["north", "south"] * 19, "south"])
    with pytest.warns(UserWarning, match="covariates has the classes 'NORTH' and 'north'"):
        scores(X, y, covariates=site)
    with pytest.warns(UserWarning, match="'south' and 'south '"):
        scores(X, np.array(["south ", *site[1:]]), method="anova")
    with pytest.raises(InputError, match="y has 3 classes, among them 'NORTH' and 'north'"):
        scores(X, site)


def test_rows_that_x_lacks_add_no_class(labelled):
    X, y = labelled
    status = pd.concat([(y > 0).map({True: "yes", False: "no"}), pd.Series({"another": "maybe"})])
    assert_allclose(scores(X, status), correlations(X, y > 0), atol=1e-12)
