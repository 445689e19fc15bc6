import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from screening import BoxWilson, InputError
from screening._directions import two_level


def reactor(**options):
    return BoxWilson(
        {"heat": 150, "time": 30, "acid": 0.1},
        {"heat": 5, "time": 2},
        bounds={"acid": (0, 1), "heat": (None, 170)},
        **options,
    )


def yields(runs):
    return -(((np.asarray(runs) - [180, 20, 0.6]) / [5, 2, 0.1]) ** 2).sum(axis=-1)


@pytest.mark.parametrize("runs", [4, 8, 12, 16, 20, 24, 28, 36, 40, 44, 88])
def test_designs_are_balanced_and_as_orthogonal_as_they_can_be(rng, runs):
    Z = two_level.orthogonal(runs, runs - 1, rng).astype(int)
    assert not Z.sum(axis=0).any()
    np.testing.assert_array_equal(Z.T @ Z, runs * np.eye(runs - 1))


@pytest.mark.parametrize("design", two_level.DESIGNS)
@pytest.mark.parametrize(
    ("runs", "factors"),
    [(8, 16), (8, 35), (6, 10), (7, 20), (10, 18), (12, 22), (16, 60), (40, 200)],
)
def test_no_two_factors_share_a_column_and_their_products_are_near_the_bound(design, runs, factors):
    for seed in range(5):
        Z = BoxWilson(np.zeros(factors), 1, runs=runs, design=design, seed=seed).ask()
        products = (Z.T @ Z)[np.triu_indices(factors, 1)]
        assert np.abs(products).max() < runs and (np.abs(Z.sum(axis=0)) == runs % 2).all()
        bound = runs**2 * (factors - runs + 1) / ((factors - 1) * (runs - 1))
        assert design == "random" or np.mean(products**2) <= 1.1 * bound


@pytest.mark.parametrize(("runs", "factors", "patterns"), [(4, 7, 7), (8, 100, 100), (4, 20, 7)])
def test_columns_repeat_only_once_every_pattern_is_taken(runs, factors, patterns):
    Z = BoxWilson(np.zeros(factors), 1, runs=runs).ask()
    assert np.unique(Z * Z[0], axis=1).shape[1] == patterns


@pytest.mark.parametrize("design", two_level.DESIGNS)
@pytest.mark.parametrize("runs", [5, 6, 27, 40])
def test_every_factor_takes_both_levels(design, runs):
    proposed = BoxWilson(np.arange(200), 0.5, runs=runs, design=design).ask()
    assert proposed.shape == (runs, 200)
    assert (np.abs(proposed - np.arange(200)) == 0.5).all() and (
        np.ptp(proposed, axis=0) == 1
    ).all()


@pytest.mark.parametrize("method", ["optimal", "least_squares"])
def test_the_path_follows_the_stated_direction_in_coded_units(rng, method):
    step = rng.uniform(1, 9, 30)
    search = BoxWilson(np.zeros(30), step, runs=10, method=method, design="random", maximize=False)
    Z, y = search.ask() / step, rng.standard_normal(10)
    search.tell(1000 + y)
    slope = -(Z.T if method == "optimal" else np.linalg.pinv(Z, 1e-10)) @ (y - y.mean())
    path = search.ask()
    assert search.phase == "path" and not path[0].any()
    np.testing.assert_allclose(
        path[-1] / step / np.abs(path[-1] / step).max(), slope / np.abs(slope).max(), atol=1e-9
    )
    search.tell(np.linalg.norm(path - path[2], axis=1) ** 2)
    np.testing.assert_array_equal(search.center, path[2])


@pytest.mark.parametrize("sign", [1, -1])
def test_it_reaches_the_optimum_on_a_bound_and_never_leaves_them(sign):
    search = reactor(maximize=sign > 0)
    best = search.optimize(lambda x: sign * yields(np.array([*x.values()])), steps=15)
    assert best == pytest.approx({"heat": 170, "time": 20, "acid": 0.6}, rel=0.02)
    made = search.history()
    assert len(made) == search.runs_made and made.index[-1] == (len(made), 15, "path")
    assert made["heat"].max() == 170 and made["acid"].between(0, 1).all()


def test_a_saved_search_goes_on_as_if_it_had_never_stopped(tmp_path):
    straight, file = reactor(seed=3), tmp_path / "search.json"
    reactor(seed=3).save(file)
    for _ in range(7):
        resumed = pickle.loads(pickle.dumps(BoxWilson.load(file)))
        for search in (straight, resumed):
            search.tell(np.append(yields(search.ask())[:-1], np.nan), missing="allow")
        resumed.save(file)
    pd.testing.assert_frame_equal(BoxWilson.load(file).history(), straight.history())
    json.loads(file.read_text(), parse_constant=pytest.fail)

    for text in (
        file.read_text()[:-20],
        file.read_text().replace('"version": 1', '"version": 2'),
        "[]",
    ):
        (tmp_path / "bad.json").write_text(text)
        with pytest.raises(InputError, match=r"bad\.json"):
            BoxWilson.load(tmp_path / "bad.json")


def test_version_1_of_the_file_opens():
    search = BoxWilson.load(Path(__file__).with_name("search-v1.json"))
    assert (search.phase, search.runs_made, search.center["heat"]) == ("path", 4, 150)
    assert search.history()["response"].tolist() == [61.5, 64.0, 58.25, 70.0]
    assert search.effects()["effect"].tolist() == pytest.approx([2.3125, 0.6875, 3.5625])
    last = search.ask()[-1]
    search.tell(search.ask()[:, 0])
    assert [*search.center.values()] == last.tolist()


def test_version_1_opens_whole_with_failed_runs_and_a_round_half_made(tmp_path):
    file = Path(__file__).with_name("search-v1-interrupted.json")
    stored = json.loads(file.read_text())
    search = BoxWilson.load(file)
    search.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == stored
    assert search.runs_made == 20 and search.history()["response"].isna().sum() == 2

    calls = []

    def loss(x):
        calls.append([*x.values()])
        return -yields(calls[-1])

    best = search.optimize(loss, 3)
    assert calls[:4] == stored["rounds"][-1]["runs"][2:]
    assert yields([*best.values()]) > yields(stored["center"])


@pytest.mark.parametrize("method", ["optimal", "least_squares"])
def test_up_to_five_designs_at_one_centre_add_their_estimates(rng, method):
    search = BoxWilson(np.zeros(12), 1, runs=8, method=method, design="random")

    def told_estimate():
        Z = (search.ask() - search.center).round()
        y = rng.standard_normal(8)
        search.tell(y + 100 * rng.standard_normal())  # each day has its own level
        return (Z.T if method == "optimal" else np.linalg.pinv(Z, 1e-10)) @ y

    def assert_path_follows(slope):
        move = search.ask()[-1] - search.center
        np.testing.assert_allclose(
            move / np.abs(move).max(), slope / np.abs(slope).max(), atol=1e-9
        )

    estimates = []
    for gain in [0] * 6 + [1e3]:
        estimates.append(told_estimate())
        assert_path_follows(np.sum(estimates[-5:], axis=0))
        search.tell(gain * np.linalg.norm(search.ask(), axis=1))
    assert search.center.any()
    assert_path_follows(told_estimate())


def test_responses_are_matched_by_run_number_and_a_stale_sheet_is_refused():
    search, plain = reactor(runs=8, path_runs=8), reactor(runs=8, path_runs=8)
    measured = search.sheet().apply(yields, axis=1)
    search.tell(measured[::-1])
    plain.tell(yields(plain.ask()))
    np.testing.assert_array_equal(search.ask(), plain.ask())
    for responses, message in [
        (measured, "runs 9 to 16"),
        ([1, 2, 3], "pass 8 numbers"),
        ([1] * 7 + [np.nan], "run 16"),
        (["a"] * 8, "text"),
    ]:
        with pytest.raises(InputError, match=message):
            search.tell(responses)
    np.testing.assert_array_equal(search.ask(), plain.ask())


def test_a_filled_sheet_or_a_dict_is_told_by_run_number():
    plain = reactor()
    filled = plain.sheet().assign(purity=yields(plain.ask()))[::-1]
    plain.tell(yields(plain.ask()))
    for responses in (filled, filled.reset_index(), filled["purity"].to_dict()):
        search = reactor()
        search.tell(responses)
        np.testing.assert_array_equal(search.ask(), plain.ask())
    with pytest.raises(InputError, match="2 columns beside the factors"):
        reactor().tell(filled.assign(cost=1))
    with pytest.raises(InputError, match="such as 'spilt'"):
        reactor().tell([1, 2, "spilt", 4])


def test_an_interrupted_driver_repeats_no_run():
    search, calls = BoxWilson([0.0, 0.0], 1), []

    def objective(x):
        calls.append(x)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return x[0]

    with pytest.raises(KeyboardInterrupt):
        search.optimize(objective, 1)
    assert search.optimize(objective, 1)[1] == 0
    assert len(calls) == search.runs_made + 1


def test_equal_responses_give_another_design():
    search = reactor()
    with pytest.warns(RuntimeWarning, match="all equal"):
        search.tell([0.1] * 4)
    assert search.phase == "design"


@pytest.mark.filterwarnings("error")
def test_equal_responses_leave_the_direction_of_an_earlier_design():
    search = reactor()
    search.tell([1, 2, 3, 5])
    path = search.ask()
    search.tell([1] * 6)
    search.tell([1] * 4)
    np.testing.assert_array_equal(search.ask(), path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "'a' has no step"),
        ({"step": {"c": 1}}, "names 'c'"),
        ({"step": [1, 2, 3]}, "each of the 2 factors"),
        ({"step": -1}, "not positive"),
        ({"step": 3, "bounds": (0, 5)}, "half its range"),
        ({"bounds": (0, 1.5)}, "'b' has a start outside"),
        ({"bounds": (5, 0)}, "in that order"),
        ({"step": 1, "runs": 2}, "runs is 2"),
        ({"step": 1, "maximize": "no"}, "maximize is"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(InputError, match=message):
        BoxWilson({"a": 1, "b": 2}, **options)
