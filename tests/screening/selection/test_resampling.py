import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import lars_path

from screening import (
    InputError,
    larger_is_better,
    permutation_threshold,
    scores,
    stability_selection,
)
from screening._selection import stability


@pytest.mark.parametrize("case", ["plain", "covariates", "weights", "spearman", "binomial"])
def test_permutation_thresholds_hold_their_level(rng, case):
    Z, w = rng.standard_normal((500, 40, 2)), rng.uniform(0.05, 3, 40)
    X = rng.standard_normal((500, 40, 16)) + Z[..., :1]
    y, options = rng.exponential(size=(500, 40)), {}
    if case == "covariates":
        y, options = y + 5 * Z.sum(axis=2), {"covariates": Z}
    if case == "weights":
        y, options = rng.standard_normal(y.shape) / np.sqrt(w), {"weights": w}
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
