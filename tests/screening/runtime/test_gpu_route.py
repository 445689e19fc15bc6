"""What can be known of a GPU without one: its route's results, its programs and its round trips."""

import threading

import jax
import numpy as np
import pytest

import screening
from screening._runtime import compiling, placement
from tests import tour


def resident(X):
    with jax.enable_x64(True):
        return jax.numpy.array(X)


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


@pytest.fixture
def round_trips(monkeypatch):
    """Counts the waits for a device: `fetched`, and any other reading of a JAX array."""
    trips, waited = [], set()

    def counting(function):
        def call(array, *rest, **options):
            if isinstance(array, jax.Array) and id(array) not in waited:
                trips.append(array)
                waited.add(id(array))
            return function(array, *rest, **options)

        return call

    kind, send = type(resident(0)), type(resident(0)).copy_to_host_async
    sent = []

    def with_others(array):
        sent.append(array)
        waited.add(id(array))
        send(array)

    monkeypatch.setattr(kind, "copy_to_host_async", with_others)
    for owner, name in [(np, "asarray"), (np, "array"), (kind, "__array__"), (kind, "__bool__")]:
        monkeypatch.setattr(owner, name, counting(getattr(owner, name)))
    return trips


@pytest.mark.parametrize(
    ("data", "name"),
    [(tour.wide, name) for name in tour.WIDE] + [(tour.stack, name) for name in ("lasso", "mave")],
)
def test_the_route_is_right_and_lowers_for_cuda_at_full_precision(data, name, request, monkeypatch):
    (X, y), call = data(), tour.WIDE[name]
    expected = call(X, y)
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
        (tour.wide, lambda X, y: screening.lasso_path(X, y, tol=1e-4), 30),
        (tour.stack, lambda X, y: screening.lasso_path(X, y, ratios=[0.9, 0.5, 0.1]), 2),
        (tour.stack, lambda X, y: screening.mave(X, y, 2), 5),
    ],
    ids=["screen", "path of 100 penalties", "replicates of a path", "replicates of MAVE"],
)
def test_round_trips_are_few(data, call, most, gpu_route, round_trips):
    X, y = data()
    # A constant column would be gathered, in a trip of its own.
    X = resident(X if X.ndim == 3 else np.delete(X, 9000, axis=1))
    call(X, y)
    assert 0 < len(round_trips) <= most, [a.shape for a in round_trips]
