"""Runs the benchmark on some devices, or compares two of its files."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

import screening
from screening._cli import plots
from screening._cli.benchmark.comparison import compared
from screening._cli.benchmark.limits import new_record, seconds, warm_seconds
from screening._cli.benchmark.plot import throughput
from screening._cli.benchmark.record import HEADING, SWEEPS, Record, Row
from screening._cli.benchmark.scaling import Scaling, Step, drawn
from screening._core.arguments import real, whole
from screening._core.errors import InputError
from screening._runtime.hardware import named_devices
from screening._runtime.placement import Placement
from screening._runtime.shards import Device
from screening_kernels.linalg.products import AnyArray

# With fewer, the jobs cannot tell the two true columns from the others, and their checks would fail.
LEAST_ROWS = 200


def benchmark(
    jobs: Sequence[str],
    quick: bool,
    devices: str | None,
    dtypes: Sequence[str],
    rows: int | None,
    largest: float | None,
    output: Path | None,
    plot: Path | None,
) -> None:
    """Print the table as it grows. `largest` is in gigabytes."""
    rows = None if rows is None else whole(rows, "--rows", LEAST_ROWS)
    room = None if largest is None else 1e9 * real(largest, "--largest", 0)
    chosen = named_devices(devices)
    with Placement(chosen).as_default():
        record = new_record(chosen, quick, room)
        scaling = Scaling(record, jobs, quick, rows)
        if not any(any(scaling.steps(SWEEPS, dtype)) for dtype in dtypes):
            raise InputError("even the smallest X is too large; raise --largest, or lower --rows")
        print(record.heading, flush=True)
        for axis, title in SWEEPS.items():
            print("", title, HEADING, sep="\n", flush=True)
            steps = (scaling.steps([axis], dtype) for dtype in dict.fromkeys(dtypes))
            for step in chain.from_iterable(steps):
                print(scaling.add(step, *_timed(step, chosen, quick)), flush=True)
                if output:
                    record.save(output)
    if plot:
        _plot({"": record}, f"Warm throughput on {record.name}", plot)
    if any(row.fault for row in record.rows):
        raise ArithmeticError("an answer was wrong on this device; please report the table above")


def compare(paths: Sequence[Path], plot: Path | None) -> None:
    a, b = map(Record.load, paths)
    print(*compared(a, b), sep="\n")
    if plot:
        _plot({"A, ": a, "B, ": b}, f"Warm throughput on\nA: {a.name}\nB: {b.name}", plot)


def _plot(records: dict[str, Record], title: str, path: Path) -> None:
    curves: dict[str, list[Row]] = {}
    for label, record in records.items():
        for row in record.rows:
            curves.setdefault(label + row.dtype, []).append(row)
    plots.save(partial(throughput, curves, title), path)


def _timed(step: Step, devices: Sequence[Device], quick: bool) -> tuple[float, float, str | None]:
    X, y = drawn(step.shape, step.dtype)
    call = partial(step.job.run, _placed(X, devices), y)
    answers = []
    first = seconds(lambda: answers.append(call()))
    return first, warm_seconds(call, 0.2 if quick else 1.0), step.job.fault(X, y, answers[0])


def _placed(X: np.ndarray, devices: Sequence[Device]) -> AnyArray:
    """On the devices, as a caller's array would be."""
    if len(devices) == 1 and Placement(tuple(devices)).shares_memory:
        return X
    design = screening.prepare(X, devices=devices)
    design.source._statistics = None  # They would spare each timed call a part of its work.
    return design
