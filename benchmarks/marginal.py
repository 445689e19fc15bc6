"""Marginal screening: one response in each type and order, many responses, and many replicates."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from timeit import repeat

import numpy as np

import screening
from benchmarks import screens
from benchmarks.harness import OURS, Case, Contender, Timed
from benchmarks.machine import Machine
from benchmarks.screens import Call, Problem

Replicates = tuple[np.ndarray, np.ndarray]


def cases(machine: Machine, quick: bool) -> Iterator[Case]:
    scale = 100 if quick else 1
    yield from _on_host(10**6 // scale)
    for name in ("direction", "scores"):
        yield Case(
            f"{name}: {4096 // scale:,} replicates of 20 x 1,000",
            partial(_replicates, 4096 // scale),
            [
                Contender(OURS, partial(_ours, name)),
                Contender("NumPy", partial(_numpy, name)),
                Contender("one read", lambda data: lambda: data[1][:, None] @ data[0], floor=True),
            ],
            partial(_check, name),
            {"replicates": 4096 // scale},
            {"one read": 1 / 2},
            one_at_a_time=machine.has_gpu,
        )
    yield Case(
        f"screen: {4096 // scale:,} replicates of 20 x 1,000, top 100 each",
        partial(_replicates, 4096 // scale),
        [Contender(OURS, _our_best), Contender("NumPy", _numpys_best)],
        _check_best,
        {"replicates": 4096 // scale},
        {"NumPy": 2},
    )
    yield Case(
        "screen: 32 x 256 on the device, top 20",
        partial(Problem.drawn, 32, 256, 20),
        [Contender(OURS, _resident)],
        Problem.check,
        most_seconds=4e-4,
    )


def _our_best(data: Replicates) -> Call:
    screens.start_jax()
    return lambda: screening.screen(*data, 100).indices


def _numpys_best(data: Replicates) -> Call:
    scores = _numpy("scores", data)
    return lambda: screens.best_first(scores(), 100)


def _check_best(data: Replicates, indices: np.ndarray) -> str | None:
    faults = (
        Problem(X, y[:, None], 100).check(best) for X, y, best in zip(*data, indices, strict=True)
    )
    return next(filter(None, islice(faults, 256)), None)


def _resident(problem: Problem) -> Call:
    """One call is too short to time between processes, so it is the median of many."""
    import jax

    X = jax.device_put(problem.X)
    once = partial(screening.screen, X, problem.Y[:, 0], problem.k)
    return lambda: Timed(float(np.median(repeat(once, number=1, repeat=200))), once().indices)


def _on_host(m: int) -> Iterator[Case]:
    for dtype in ("float32", "float64", "int8"):
        size = 500 * m * np.dtype(dtype).itemsize
        for order in "CF":
            yield Case(
                f"screen: 500 x {m:,} {dtype}, {order} order, top 1,000",
                partial(Problem.drawn, 500, m, 1000, dtype=dtype, order=order),
                [screens.SCREEN, screens.PREPARED, screens.SKLEARN, screens.READ],
                Problem.check,
                {"GB": size / 1e9},
                {"scikit-learn": 8, "one read": 1 / 1.5} if dtype == "float32" else {},
                most_memory=size / 10 if dtype == "float32" else None,
            )
    yield Case(
        f"screen: 500 x {m // 5:,}, 256 responses, top 100 each",
        partial(Problem.drawn, 500, m // 5, 100, 256),
        [screens.SCREEN, screens.NUMPY],
        Problem.check,
        targets={"NumPy": 1.25},
    )
    # No constant of the scan divides these sizes.
    yield Case(
        f"screen: 437 x {m:,} float32, C order, top 100",
        partial(Problem.drawn, 437, m, 100),
        [screens.SCREEN, screens.READ],
        Problem.check,
        targets={"one read": 1 / 1.5},
    )
    yield Case(
        f"screen: 437 x {m // 5:,}, 300 responses, top 100 each",
        partial(Problem.drawn, 437, m // 5, 100, 300),
        [screens.SCREEN, screens.NUMPY],
        Problem.check,
        targets={"NumPy": 1.5},
    )


def _replicates(count: int) -> Replicates:
    return screens.draw((count, 20, 1000)), screens.draw((count, 20))


def _ours(name: str, data: Replicates) -> Call:
    screens.start_jax()
    return partial(getattr(screening, name), *data)


def _numpy(name: str, data: Replicates) -> Call:
    X, y = data

    def scores() -> np.ndarray:
        D, e = X - X.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
        e /= np.linalg.norm(e, axis=1, keepdims=True)
        return (e[:, None] @ D)[:, 0] / np.sqrt(np.einsum("rnm,rnm->rm", D, D))

    return scores if name == "scores" else lambda: (y[:, None] @ X)[:, 0]


def _check(name: str, data: Replicates, answer: np.ndarray) -> str | None:
    X, y = data[0], data[1].astype(float)
    exact = (screens.correlations(X, y[..., None]) if name == "scores" else y[:, None] @ X)[:, 0]
    error = np.abs(answer - exact).max() / np.abs(exact).max()
    return None if error <= screens.TOLERANCE else f"off by {error:.1e}"
