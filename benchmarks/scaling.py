"""The table of `screening benchmark`, with the peers beside it, and its plots."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import plain, pytorch
from benchmarks.harness import OURS, Case, Contender, Result, new_process
from benchmarks.loops import on_all_cores
from benchmarks.machine import Machine
from benchmarks.screens import Call, best_first, start_jax
from screening._cli.benchmark.jobs import (
    GAP,
    JOBS,
    KEPT,
    MAVE_COLUMNS,
    RIDGE_RATIOS,
    Job,
    lasso_ratios,
)
from screening._cli.benchmark.limits import measure_limits
from screening._cli.benchmark.scaling import LONGEST_SECONDS, Scaling, Shape, drawn

Data = tuple[np.ndarray, np.ndarray]
TITLES = {
    "xty": "Xᵀy",
    "screen": "screen",
    "ridge": "ridge",
    "lasso": "lasso",
    "mave": "screen, then MAVE",
}


def cases(machine: Machine, quick: bool) -> Iterator[Case]:
    with new_process() as process:
        scaling = Scaling(process.submit(measure_limits, quick).result(), [], quick)
    # For each job, axis and contender: the sizes so far, and their warm times.
    curves: dict[tuple[str, str, str], dict[int, float]] = {}

    def then(job: Job, axis: str, shape: Shape, result: Result, folder: Path) -> None:
        ours = result.ours
        assert ours.first and ours.warm
        scaling.record(job, axis, shape, ours.first, ours.warm, ours.fault)
        for timing in (timing for timing in result.timings if timing.warm):
            own = curves.setdefault((job.name, axis, timing.name), {})
            own[shape[2 if axis == "columns" else 0]] = timing.warm or 0
        scaling.save(folder / "scaling.json")
        (folder / "scaling.txt").write_text(
            "\n".join(map(str, [scaling.heading, *scaling.rows, ""]))
        )
        with new_process() as process:
            process.submit(_plot, curves, scaling.limits.device, folder / "scaling.png").result()

    for job, axis, shape in scaling.steps():
        peers = [PEERS[job.name]] * (
            12 * math.prod(shape) < machine.memory / 2 or job.name == "xty"
        )
        peers += (
            [pytorch.BASELINES[job.name]]
            if machine.has_gpu and job.name in pytorch.BASELINES
            else []
        )
        peers = [
            p
            for p in peers
            if max(curves.get((job.name, axis, p.name), {0: 0}).values()) < LONGEST_SECONDS
        ]
        yield case(
            f"scaling by {axis}", job, shape, machine, peers, then=partial(then, job, axis, shape)
        )
    print("", scaling.heading, *scaling.rows, sep="\n")


def case(
    title: str, job: Job, shape: Shape, machine: Machine, peers: list[Contender], **more: Any
) -> Case:
    return Case(
        f"{title}: {job.name}, {' x '.join(f'{size:,}' for size in shape)}",
        partial(drawn, shape),
        [Contender(OURS, partial(_ours, job, machine.has_gpu)), *peers],
        lambda data, answer: job.fault(data[0], data[1], answer),
        {"replicates": shape[0]} if shape[0] > 1 else {"GB": 4e-9 * math.prod(shape)},
        one_at_a_time=machine.has_gpu,
        **more,
    )


def _ours(job: Job, resident: bool, data: Data) -> Call:
    import jax

    start_jax()
    return partial(
        job.run, jax.device_put(data[0]).block_until_ready() if resident else data[0], data[1]
    )


def _looped(make: Callable[[], Callable[[np.ndarray, np.ndarray], Any]], data: Data) -> Call:
    """`make` imports the peer. Only the last replicate's answer is sent back."""
    X, y, one = data[0], data[1].astype(np.float32), make()

    def work(r: int) -> Any:
        found = one(X[r], y[r])
        return found if r == len(X) - 1 else None

    return lambda: on_all_cores(work, len(X))[-1]


def _xty(data: Data) -> Call:
    X, y = data[0], data[1].astype(np.float32)
    return lambda: (y[:, None] @ X)[-1, 0]


def _screen(data: Data) -> Call:
    def call() -> np.ndarray:
        X, y = (a - a.mean(axis=1, keepdims=True) for a in (data[0], data[1].astype(np.float32)))
        return best_first((y[:, None] @ X)[:, 0] / np.sqrt(np.einsum("rnm,rnm->rm", X, X)), KEPT)[
            -1
        ]

    return call


def _ridge() -> Callable[..., Any]:
    from sklearn.linear_model import RidgeCV

    def one(X: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        fit = RidgeCV(RIDGE_RATIOS * X.shape[1], fit_intercept=False).fit(X, y)
        return fit.alpha_, fit.coef_

    return one


def _lasso() -> Callable[..., Any]:
    from celer import celer_path

    def one(X: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        alphas = lasso_ratios(X.shape) * np.abs(y @ X).max() / len(y)
        X = np.asfortranarray(X, float)  # in float32 it cannot reach the gap
        return alphas[-1], celer_path(
            X, y.astype(float), "lasso", alphas=alphas, tol=GAP / 50, prune=True
        )[1][:, -1]

    return one


def _mave() -> Callable[..., Any]:
    def one(X: np.ndarray, y: np.ndarray) -> np.ndarray:
        best = _screen((X[None], y[None]))()[:MAVE_COLUMNS] if X.shape[1] > KEPT else slice(None)
        basis = np.zeros((X.shape[1], 2))
        basis[best] = plain.mave(X[:, best].astype(float), y.astype(float), 2)
        return basis

    return one


PEERS = {
    "xty": Contender("NumPy", _xty),
    "screen": Contender("NumPy", _screen),
    "ridge": Contender("RidgeCV", partial(_looped, _ridge)),
    "lasso": Contender("celer", partial(_looped, _lasso)),
    "mave": Contender("NumPy", partial(_looped, _mave)),
}


def _plot(curves: dict[tuple[str, str, str], dict[int, float]], device: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((13, 5.2), layout="constrained")
    grid = figure.subplots(2, len(JOBS), sharex="row", sharey="row")
    for (job, axis, name), times in curves.items():
        ax = grid[int(axis == "replicates"), list(JOBS).index(job)]
        colour = "tab:blue" if name == OURS else "tab:orange" if name == pytorch.NAME else "0.55"
        ax.loglog(
            list(times),
            [size / t for size, t in times.items()],
            "o-",
            color=colour,
            ms=4,
            label=name,
        )
        ax.set(xlabel=axis, title=TITLES[job] * (axis == "columns"))
        ax.grid(True, color="0.92")
        ax.legend(fontsize="small", frameon=False)
    for ax, axis in zip(grid[:, 0], ("columns", "replicates"), strict=True):
        ax.set_ylabel(f"{axis} a second")
    figure.suptitle(f"Warm throughput: {device}")
    figure.savefig(path, dpi=90)
