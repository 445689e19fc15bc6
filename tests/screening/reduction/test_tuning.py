"""The defaults of the reductions: units, the edges of grids, starts and splits."""

import importlib
from functools import partial

import numpy as np
import pytest
from sklearn.model_selection import RepeatedKFold, ShuffleSplit, TimeSeriesSplit

from benchmarks.papers.multivariate import U_COLUMNS, sparse_model
from screening import InputError, mave, mave_sier, redraw, sier, sparse_mave, spls
from screening._reduction.tuning import Ladder, Trial

METHODS = [sier, spls, mave, sparse_mave, mave_sier]


def r2(fit, X, Y):
    size = np.abs(Y).max(axis=0)
    return 1 - (((fit.predict(X) - Y) / size) ** 2).mean(axis=0) / (Y / size).var(axis=0)


def three_responses(rng):
    """Each has two columns of its own, which explain 0.926 of it."""
    X = rng.standard_normal((600, 10))
    return X, X[:, :3] + X[:, 3:6] + 0.4 * rng.standard_normal((600, 3))


@pytest.mark.parametrize("method", METHODS)
def test_every_response_is_predicted_in_any_unit(rng, method):
    X, Y = three_responses(rng)
    for x_unit, y_units in [
        (1, [1, 4, 16]),
        (1e200, [1, 1e100, 1e200]),
        (1e-200, [1, 1e-100, 1e-200]),
    ]:
        x = X * x_unit
        y = Y * y_units
        assert r2(method(x[:200], y[:200]), x[200:], y[200:]).min() > 0.89


@pytest.mark.parametrize("method", [sier, spls, mave, mave_sier])
def test_a_huge_response_of_pure_noise_hides_no_other(rng, method):
    X, Y = three_responses(rng)
    Y[:, 0] = 1e6 * rng.standard_normal(600)
    assert r2(method(X[:200], Y[:200]), X[200:], Y[200:])[1:].min() > 0.89


@pytest.mark.parametrize(
    "method",
    [partial(sier, n_components=3, tau=0.05, lam=0.3), partial(spls, n_components=3, eta=0.6)],
)
def test_fixed_settings_hide_a_response_only_on_request(rng, method):
    X, Y = three_responses(rng)
    Y *= [1e3, 1, 1e-3]
    assert r2(method(X[:200], Y[:200]), X[200:], Y[200:]).min() > 0.85
    assert r2(method(X[:200], Y[:200], standardize_y=False), X[200:], Y[200:]).min() < 0.5


@pytest.mark.parametrize("least", [0, 7, 10, 13, 29])
def test_a_ladder_is_followed_to_its_least_loss(least):
    tried = []

    def attempt(settings):
        tried.append(len(settings))
        losses = 1.0 + np.abs(settings - least)
        return Trial(losses, settings[losses.argmin()])

    assert Ladder(np.arange(30), slice(8, 13)).search(attempt).best == least
    assert set(tried) == {5} and (len(tried) == 1) == (least == 10)


@pytest.mark.parametrize("method", [sier, spls])
def test_collinear_columns_reach_the_error_of_least_squares(rng, method):
    """It takes a τ far below the published grid, or all 16 components."""
    left = np.linalg.qr(rng.standard_normal((600, 16)))[0] * 600**0.5
    X = left * np.geomspace(1, 1e-3, 16) @ np.linalg.qr(rng.standard_normal((16, 16)))[0]
    y = left.sum(axis=1) + 0.1 * rng.standard_normal(600)
    ones = np.column_stack([np.ones(600), X])
    expected = ones[200:] @ np.linalg.lstsq(ones[:200], y[:200])[0]
    found = method(X[:200], y[:200]).predict(X[200:])
    assert np.std(found - y[200:]) < 1.1 * np.std(expected - y[200:])


def test_sier_has_a_component_for_each_of_many_responses(rng):
    X = rng.standard_normal((200, 16))
    assert sier(X, X[:, :12] + 0.1 * rng.standard_normal((200, 12))).n_components == 12


def test_mave_goes_past_the_dimensions_that_it_tries_first(rng, monkeypatch):
    monkeypatch.setattr(importlib.import_module("screening._reduction.mave"), "FIRST_DIMS", 2)
    X, Y = three_responses(rng)
    assert mave(X[:200], Y[:200]).dim == 3
    assert mave(X[:200], Y[:200], max_dim=2).dim == 2


def test_the_smoother_narrows_for_a_fast_link(rng):
    x = rng.uniform(-1, 1, (600, 1))
    y = np.sin(15 * x[:, 0])
    assert r2(mave(x[:200], y[:200], 1), x[200:], y[200:]) > 0.99


@pytest.mark.parametrize(
    ("link", "seed", "replicate", "most"),
    [("u²", 101, 9, 0.3), ("tanh 2u, cos v, u + v² / 2", 103, 19, 0.3)],
)
def test_mave_sier_finds_columns_that_a_marginal_screen_misses(link, seed, replicate, most):
    """In the replicate of u², one true column ranks 44th, and a fit without it errs by 2.3."""
    X, Y, X_test, Y_test = map(
        np.asarray, redraw(partial(sparse_model, link), replicate, seed=seed)
    )
    fit = mave_sier(X, Y)
    assert fit.support[U_COLUMNS].all()
    assert ((fit.predict(X_test) - Y_test) ** 2).sum(axis=1).mean() < most


@pytest.mark.parametrize(
    "splitter",
    [
        TimeSeriesSplit(3, gap=20),
        RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
        ShuffleSplit(3, train_size=0.3, test_size=0.2, random_state=0),
    ],
)
def test_a_splitter_chooses_as_refitting_on_its_training_rows_does(rng, splitter):
    X = rng.standard_normal((200, 10)) @ rng.standard_normal((10, 10))
    y = X[:, :3].sum(axis=1) + 3 * rng.standard_normal(200)
    pairs = list(splitter.split(X))
    errors = []
    for count in range(1, 11):
        errors.append(0)
        for train, test in pairs:
            hidden = np.where(np.isin(np.arange(200), train), y, np.nan)
            fit = spls(X, hidden, count, eta=0.3, missing="allow")
            errors[-1] += ((fit.predict(X[test]) - y[test]) ** 2).sum()
        if count >= np.argmin(errors) + 4:
            break
    assert spls(X, y, eta=0.3, folds=splitter).n_components == np.argmin(errors) + 1
    batch = spls(np.array([X, X]), np.array([y, y]), eta=0.3, folds=iter(pairs))
    assert (batch.n_components == np.argmin(errors) + 1).all()


@pytest.mark.parametrize("method", [sier, mave_sier])
def test_rows_on_neither_side_of_a_split_do_not_tune(rng, method):
    X, Y = three_responses(rng)
    X = X[:200]
    Y = Y[:200]
    pairs = [(np.arange(80), np.arange(160, 200))]
    shuffled = Y.copy()
    shuffled[80:160] = rng.permutation(Y[80:160])
    first, second = (method(X, y, folds=pairs).tuning for y in (Y, shuffled))
    assert (first["lam"], first.get("bandwidth")) == (second["lam"], second.get("bandwidth"))
    with pytest.raises(InputError, match="splits one of the groups"):
        method(X, Y, folds=pairs, groups=np.arange(200) % 7)
