import numpy as np
import pytest
from scipy import stats

from screening import BoxWilson, InputError


def noisy(surface, deviation, rng):
    return lambda x: surface(x) + deviation * rng.standard_normal()


@pytest.mark.parametrize(("factors", "runs", "digits"), [(3, None, 9), (3, None, 0), (30, 8, 9)])
def test_pure_noise_leaves_the_centre_and_gives_the_signal_to_stop(rng, factors, runs, digits):
    searches = [BoxWilson(np.zeros(factors), 1, runs=runs, seed=seed) for seed in range(15)]
    ends = [s.optimize(lambda x: round(rng.standard_normal(), digits), 12) for s in searches]
    assert np.count_nonzero(np.abs(ends).max(axis=1)) <= 2
    assert sum(search.stalled for search in searches) >= 14


def test_wild_responses_do_not_move_the_centre(rng):
    searches = [BoxWilson(np.zeros(1 + seed % 7), 1, seed=seed) for seed in range(30)]
    ends = [search.optimize(lambda x: rng.standard_t(3), 8) for search in searches]
    assert sum(end.any() for end in ends) <= 2


@pytest.mark.parametrize("run", [1, 4, 9])
def test_one_wild_response_alone_is_no_slope(rng, run):
    responses = iter(rng.standard_normal(20) + 100 * (np.arange(20) == 10 + run))
    assert not BoxWilson(np.zeros(3), 1).optimize(lambda x: next(responses), 2).any()


def test_a_noisy_slope_is_climbed_and_the_search_stalls_only_at_the_top(rng):
    def height(x):
        return -((x - [12, -9, 0]) ** 2).sum()

    search = BoxWilson(np.zeros(3), 1)
    while not search.stalled:
        search.optimize(noisy(height, 3, rng), 1)
    assert height(search.center) > -6 and search.runs_made < 200


def test_a_supersaturated_search_climbs_through_noise(rng):
    top = rng.standard_normal(200) * np.where(np.arange(200) < 10, 10, 1)

    def height(x):
        return 100 * (1 - ((x - top) ** 2).sum() / (top**2).sum())

    ends = [BoxWilson(0 * top, 1, seed=s).optimize(noisy(height, 5, rng), 5) for s in range(6)]
    assert np.mean([height(end) for end in ends]) > 28


def test_effects_are_those_of_least_squares(rng):
    search = BoxWilson({"a": 1, "b": 2, "c": 3}, [2, 1, 5], runs=12, maximize=False)
    with pytest.raises(InputError, match="no run has a response"):
        search.effects()
    coded = (search.ask() - [1, 2, 3]) / [2, 1, 5]
    y = 50 + coded @ [3, 0, -1] + rng.standard_normal(12)
    search.tell([np.nan, *y[1:]], missing="allow")
    model = np.column_stack([np.ones(12), coded])[1:]
    coef, squares, *_ = np.linalg.lstsq(model, y[1:])
    se = np.sqrt(squares / 7 * np.diag(np.linalg.inv(model.T @ model)))
    expected = np.column_stack([coef, se, 2 * stats.t.sf(np.abs(coef / se), 7)])
    np.testing.assert_allclose(search.effects().loc[["a", "b", "c"]], expected[1:])


def test_a_saturated_design_has_lenths_standard_error():
    search = BoxWilson(np.zeros(7), 1)
    search.tell(search.ask() @ [20, 1, -2, 3, -1, 2, 4])
    np.testing.assert_allclose(search.effects()["se"], 1.5 * 2)


def test_supersaturated_effects_are_simple_regressions(rng):
    search = BoxWilson(np.zeros(16), 1, runs=8)
    coded = search.ask()
    y = rng.standard_normal(8)
    search.tell(y)
    lines = [stats.linregress(column, y) for column in coded.T]
    np.testing.assert_allclose(search.effects(), [(f.slope, f.stderr, f.pvalue) for f in lines])
