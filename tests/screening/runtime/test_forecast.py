"""Long work says how long it will take. The clock is the test's own."""

import itertools

import numpy as np
import pytest

import screening
from screening._runtime import forecast
from screening._runtime.resources import Resources
from screening._runtime.threads import serially


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(forecast, "monotonic", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def passes(clock, count, seconds_of_blocks):
    with serially():
        for _, own in Resources.of(None, None, False).in_turn(range(count), "screening"):
            own.map(clock, seconds_of_blocks, "reading X")


@pytest.mark.parametrize(
    ("count", "blocks", "message"),
    [
        (1, [500] + [1] * 602, "reading X will take about 10 minutes more"),
        (100, [1] * 360, "reading X will take about 10.0 hours more"),
        (602, [1], "screening will take about 10.0 minutes more"),
    ],
    ids=["a long pass that first compiles", "many long passes", "many short passes"],
)
def test_the_forecast_is_given_once_for_all_the_passes(clock, count, blocks, message):
    with pytest.warns(UserWarning, match=message) as caught:
        passes(clock, count, blocks)
    assert len(caught) == 1


def test_short_work_says_nothing_however_long_it_compiles(clock, recwarn):
    passes(clock, 1, [500] + [1] * 50)
    assert not recwarn


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_interactions_of_a_million_columns_start_at_once_and_say_how_long(rng, monkeypatch):
    monkeypatch.setattr(forecast, "monotonic", itertools.count(step=2).__next__)
    design = screening.interactions(rng.standard_normal((4, 10**6), np.float32))
    with pytest.raises(UserWarning, match="reading X will take about"):
        screening.screen(design, np.arange(4), 5, memory=2**22)
    with pytest.raises(screening.InputError, match="blocks of"):
        screening.ridge_path(design, np.arange(4))
