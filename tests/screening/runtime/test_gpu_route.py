"""What can be known of a GPU without one: its route's results, its programs and its round trips."""

import threading

import numpy as np
import pytest

import screening
from benchmarks.traffic import resident
from screening._runtime import compiling, placement
from tests import tour


@pytest.fixture
def lowered(monkeypatch):
    """What would be sent to a GPU, for every program that runs."""
    texts, jitted, lock = [], compiling.jitted, threading.Lock()

    def watched(*how):
        function, seen = jitted(*how), []

        def call(*arguments):
            with lock:
                if not seen:
                    seen.append(function.trace(*arguments).lower(lowering_platforms=("cuda",)))
                    texts.append(seen[0].as_text())
            return function(*arguments)

        return call

    compiling._compilation.cache_clear()
    monkeypatch.setattr(compiling, "jitted", watched)
    yield texts
    compiling._compilation.cache_clear()


@pytest.mark.parametrize(
    ("data", "name"),
    [(tour.wide, name) for name in tour.WIDE] + [(tour.stack, name) for name in ("lasso", "mave")],
)
def test_the_route_is_right_and_lowers_for_cuda_at_full_precision(data, name, request, monkeypatch):
    (X, y), call = data(), tour.WIDE[name]
    expected = tour.expected(data, name)
    monkeypatch.setattr(placement, "HOST_PLATFORMS", set())
    texts = request.getfixturevalue("lowered")
    tour.assert_same(call(resident(X), y), expected)
    assert texts
    products = [line for text in texts for line in text.splitlines() if "dot_general" in line]
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)


@pytest.mark.parametrize(
    ("data", "call", "most"),
    [
        (tour.wide, lambda X, y: screening.screen(X, np.tile(y, (8, 1)).T, 7), 2),
        (tour.wide, lambda X, y: screening.lasso_path(X, y, tol=1e-4), 1),
        (tour.stack, lambda X, y: screening.lasso_path(X, y, ratios=[0.9, 0.5, 0.1]), 1),
    ],
    ids=["screen", "path of 100 penalties", "replicates of a path"],
)
def test_round_trips_are_few(data, call, most, traffic):
    X, y = data()
    # A constant column would be gathered, in a trip of its own.
    seen = traffic(call, X if X.ndim == 3 else np.delete(X, 9000, axis=1), y)
    assert 0 < seen.waits <= most, seen
