import numpy as np
import pytest
from scipy import sparse, special
from sklearn.linear_model import lars_path

from benchmarks.accuracy import thresholds
from screening import (
    InputError,
    larger_is_better,
    permutation_threshold,
    scores,
    stability_selection,
)
from screening._selection import stability


@pytest.mark.parametrize("name", thresholds.DESIGNS)
def test_thresholds_hold_their_level_under_clusters_and_weights(name):
    share = thresholds.exceeded(name, replicates=500, permutations=39, level=0.1)
    assert 0.03 <= share <= 0.135


def test_a_difference_between_eight_donors_is_found_and_their_own_levels_are_not(rng):
    donors = np.repeat(list("abcdefgh"), [30, 20, 10, 6, 5, 4, 3, 2])
    number = np.unique(donors, return_inverse=True)[1]
    y = number % 2
    X = rng.standard_normal((8, 16))[number] + rng.standard_normal((80, 16))
    X[:, 7] += 20 * y
    for options in ({}, {"method": "anova"}, {"family": "binomial"}):
        threshold = permutation_threshold(X, y, groups=donors, **options)
        assert np.flatnonzero(np.abs(scores(X, y, **options)) > threshold).tolist() == [7]
    assert (np.abs(scores(X, y)) > permutation_threshold(X, y)).sum() > 3


def test_too_few_clusters_for_any_discovery_are_refused(rng):
    X = rng.standard_normal((30, 16))
    six = np.arange(30) % 6
    with pytest.raises(InputError, match=r"too few clusters.*level of at least 0\.1$"):
        permutation_threshold(X, six < 3, groups=six)
    with pytest.raises(InputError, match=r"too few clusters.*level of at least 0\.063$"):
        permutation_threshold(X, X[:, 0], groups=np.arange(30) % 5)
    with pytest.warns(RuntimeWarning, match="1 of 2"):
        found = permutation_threshold(X, np.column_stack([six < 3, X[:, 0]]), groups=six)
    assert np.isinf(found).tolist() == [True, False]
    alone = permutation_threshold(X, X[:, 0], groups=np.arange(30))
    assert alone == pytest.approx(permutation_threshold(X, X[:, 0]), rel=1e-12)


@pytest.mark.parametrize("case", ["plain", "covariates", "spearman", "binomial"])
def test_permutation_thresholds_hold_their_level(rng, case):
    Z = rng.standard_normal((500, 40, 2))
    X = rng.standard_normal((500, 40, 16)) + Z[..., :1]
    y, options = rng.exponential(size=(500, 40)), {}
    if case == "covariates":
        y, options = y + 5 * Z.sum(axis=2), {"covariates": Z}
    if case == "spearman":
        options = {"method": "spearman"}
    if case == "binomial":
        y, options = (
            rng.binomial(1, special.expit(Z[..., 0])),
            {"family": "binomial", "covariates": Z},
        )
    threshold = permutation_threshold(X, y, permutations=39, level=0.2, **options)
    exceeded = np.abs(scores(X, y, **options)).max(axis=1) > threshold
    assert exceeded.mean() == pytest.approx(0.2, abs=0.055)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_threshold_on_counts_is_that_of_their_plain_correlations(rng, form):
    """Their rows differ in depth, and their columns run from empty through sparse to constant."""
    X = rng.poisson(np.geomspace(1e-3, 5, 300) * rng.exponential(size=(260, 1)))
    X[:, -1] = 7
    y = rng.exponential(size=260)
    draws = [
        np.random.default_rng([3, start]).permuted(np.tile(y, (min(16, 99 - start), 1)), axis=1)
        for start in range(0, 99, 16)
    ]
    table = np.corrcoef(np.concatenate(draws), X[:, X.std(axis=0) > 0].T)[:99, 99:]
    for level, rank in ((0.05, 94), (0.5, 49)):
        found = permutation_threshold(form(1.0 * X), y, permutations=99, level=level, seed=3)
        assert found == pytest.approx(np.sort(np.abs(table).max(axis=1))[rank], rel=1e-9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_threshold_names_an_infinity_among_the_columns(form):
    X = np.eye(30, 50)
    X[2, 40] = np.inf
    with pytest.raises(InputError, match="row 2, column 40"):
        permutation_threshold(form(X), np.arange(30.0), permutations=99)


@pytest.mark.parametrize("method", ["pearson", "dcor"])
def test_a_threshold_is_an_order_statistic_of_the_maxima_on_the_responses_own_rows(rng, method):
    X, Y = rng.standard_normal((30, 50)), rng.standard_normal((30, 2))
    Y[:4, 1] = np.nan
    found = permutation_threshold(X, Y, permutations=99, seed=3, method=method, missing="allow")
    shuffled = np.random.default_rng(3).permuted(np.tile(Y[4:, 1], (99, 1)), axis=1)
    assert found[1] == pytest.approx(
        np.sort(np.abs(scores(X[4:], shuffled.T, method=method)).max(axis=1))[94]
    )


@pytest.mark.parametrize("m", [200, 12_000])
def test_stability_counts_the_first_columns_to_enter_each_half(rng, monkeypatch, m):
    X = rng.standard_normal((101, m))
    y = X[:, :3] @ [2, -2, 2] + rng.standard_normal(101)
    seen, halves = [], stability._halves
    monkeypatch.setattr(stability, "_halves", lambda *a: seen.append(halves(*a)) or seen[0])
    found = stability_selection(X, y, resamples=20, k=6, cutoff=0.6)
    rows, expected = seen[0].used[0], np.zeros(m)
    assert (rows[::2] != rows[1::2]).all() and set(rows.sum(axis=1)) == {50, 51}
    for half in rows:
        x = (X[half] - X[half].mean(axis=0)) / X[half].std(axis=0)
        expected[lars_path(x, y[half] - y[half].mean(), max_iter=6)[1]] += 1 / 20
    # The path is seen on a grid, so a close finish for the last place may go either way.
    assert np.abs(
        found.frequencies - expected
    ).sum() < 1 and found.frequencies.sum() == pytest.approx(6)
    assert set(found.indices) == {0, 1, 2} and found.bound == pytest.approx(36 / 0.2 / m)


def test_tall_halves_are_condensed_to_rows_that_choose_the_same_columns(rng, monkeypatch):
    X = rng.standard_normal((2100, 12)) * np.geomspace(1e-3, 1e3, 12) + 1e4
    X[:, 5] = 7
    X[:, 6] = np.arange(2100) == 3
    age = rng.standard_normal(2100)
    Y = (X[:, :2] - 1e4) * [80, 20] + age[:, None] + rng.standard_normal((2100, 2))
    Y[:9] = np.nan
    options = {"covariates": age, "weights": rng.uniform(1, 3, 2100), "missing": "rows"}
    options |= {"resamples": 18, "k": 3}
    with monkeypatch.context() as patch:
        patch.setattr(stability, "_halves", None)
        found = stability_selection(X, Y, **options).frequencies
    monkeypatch.setattr(stability, "can_condense", lambda *_: False)
    np.testing.assert_array_equal(found, stability_selection(X, Y, **options).frequencies)
    assert found[0, 0] > 0.75 and found[1, 1] > 0.75 and not found[:, 5:7].any()


def test_stability_of_a_screen_keeps_its_bound_on_noise(rng):
    X, Y = rng.standard_normal((80, 200)), rng.standard_normal((80, 30))
    Y[:, 0] += 2 * X[:, 7]
    found = stability_selection(X, Y, resamples=40, method="pearson")
    assert (
        found[0].to_frame()["index"][0] == 7
        and (found.indices[1:] >= 0).sum() / 29 <= found.bound <= 1
    )
    for options, message in [({"resamples": 7}, "even"), ({"cutoff": 0.5}, "cutoff is")]:
        with pytest.raises(InputError, match=message):
            stability_selection(X, Y, **options)


def test_stability_goes_on_past_a_dominant_column(rng):
    X = rng.standard_normal((101, 200))
    y = X[:, :3] @ [2, -2, 2] + 5000 * X[:, 9] + rng.standard_normal(101)
    assert set(stability_selection(X, y, resamples=20, k=6).indices) == {0, 1, 2, 9}


def test_an_own_score_for_which_larger_is_better_keeps_its_sign(rng):
    X = rng.standard_normal((60, 40))
    y = X[:, 7] + 0.1 * rng.standard_normal(60)
    closeness = larger_is_better(lambda x, y: -((x - y) ** 2).mean())
    threshold = permutation_threshold(X, y, permutations=99, method=closeness)
    assert np.flatnonzero(scores(X, y, method=closeness) > threshold).tolist() == [7]
    assert stability_selection(X, y, resamples=20, k=1, method=closeness).indices.tolist() == [7]


def test_too_many_permutations_are_refused_at_once():
    with pytest.raises(InputError, match="ask for fewer"):
        permutation_threshold(np.eye(5), np.arange(5.0), permutations=10**14)
