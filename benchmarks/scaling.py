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
from screening._cli import plots
from screening._cli.benchmark.jobs import (
    GAP,
    KEPT,
    MAVE_COLUMNS,
    RIDGE_RATIOS,
    Job,
    lasso_ratios,
)
from screening._cli.benchmark.limits import new_record
from screening._cli.benchmark.plot import throughput
from screening._cli.benchmark.record import Record, Row, Shape
from screening._cli.benchmark.scaling import LONGEST_SECONDS, Scaling, Step, drawn
from screening._runtime.hardware import named_devices

Data = tuple[np.ndarray, np.ndarray]
# With `--quick`, which only tries the harness.
TINY_BYTES = 2**23


def cases(machine: Machine, quick: bool) -> Iterator[Case]:
    with new_process() as process:
        record = process.submit(_new_record, quick).result()
    scaling = Scaling(record, [], quick=False)
    curves: dict[str, list[Row]] = {}  # by contender

    def then(step: Step, result: Result, folder: Path) -> None:
        ours = result.ours
        assert ours.first and ours.warm
        row = scaling.add(step, ours.first, ours.warm, ours.fault)
        for timing in (timing for timing in result.timings if timing.warm):
            theirs = row._replace(warm=timing.warm or 0, ceiling=0, fault=timing.fault)
            curves.setdefault(timing.name, []).append(row if timing is ours else theirs)
        record.save(folder / "scaling.json")
        (folder / "scaling.txt").write_text(f"{record}\n", encoding="utf-8")
        drawing = partial(throughput, curves, f"Warm throughput on {record.name}")
        with new_process() as process:
            process.submit(plots.save, drawing, folder / "scaling.png").result()

    def is_quick_enough(peer: Contender, step: Step) -> bool:
        series = step.axis, step.job.name, step.dtype
        times = (row.warm for row in curves.get(peer.name, ()) if row.series == series)
        return max(times, default=0) < LONGEST_SECONDS

    for step in scaling.steps():
        job, axis, _, shape, _ = step
        peers = []
        if 12 * math.prod(shape) < machine.memory / 2 or job.name == "xty":
            peers.append(PEERS[job.name])
        if machine.has_gpu and job.name in pytorch.BASELINES:
            peers.append(pytorch.BASELINES[job.name])
        peers = [peer for peer in peers if is_quick_enough(peer, step)]
        yield case(f"scaling by {axis}", job, shape, machine, peers, then=partial(then, step))
    print(f"\n{record}")


def _new_record(quick: bool) -> Record:
    return new_record(named_devices(None), quick, TINY_BYTES if quick else None)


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
