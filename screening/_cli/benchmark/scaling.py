"""The sizes at which each job is timed, and the table of its throughput."""

import json
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from screening._cli.benchmark.jobs import JOBS, Job
from screening._cli.benchmark.limits import Limits, measure_limits, seconds, warm_seconds
from screening._core.errors import InputError
from screening._core.output import replacing
from screening._runtime.memory import slices
from screening._runtime.threads import in_parallel

Shape = tuple[int, int, int]
# A job goes on to ten times the size while a call takes less than this.
LONGEST_SECONDS = 1.5
HEADING = (
    f"{'job':8}{'replicates':>11}{'rows':>7}{'columns':>12}{'first s':>9}{'warm ms':>10}"
    f"{'columns/s':>11}{'GB/s':>8}{'replicates/s':>14}{'of ceiling':>12}"
)
_latest: dict[Shape, tuple[np.ndarray, np.ndarray]] = {}


def random_design(shape: tuple[int, ...], seed: int = 0) -> np.ndarray:
    """Standard normal float32 values, drawn on all cores."""
    X = np.empty(shape, np.float32)
    flat = X.reshape(-1)

    def draw(part: slice) -> None:
        np.random.default_rng([seed, part.start]).standard_normal(out=flat[part], dtype=np.float32)

    in_parallel(draw, slices(len(flat), 2**22))
    return X


def drawn(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """y depends on the first two columns, and bends in the second. Several jobs share one draw."""
    if shape not in _latest:
        _latest.clear()  # first, since two may not fit
        X = random_design(shape)
        noise = random_design(shape[:2], 1)
        _latest[shape] = (
            X,
            2.0 * X[..., 0] + 1.5 * X[..., 1] + 0.7 * X[..., 1].astype(float) ** 2 + 0.2 * noise,
        )
    return _latest[shape]


class Row(NamedTuple):
    job: str
    axis: str  # that grows: "columns" or "replicates"
    shape: Shape
    first: float
    warm: float
    ceiling: float  # the seconds that the device needs to read X once, or to multiply it
    fault: str | None

    def rates(self) -> dict[str, float]:
        replicates, rows, columns = self.shape
        return {
            "columns_per_second": replicates * columns / self.warm,
            "gigabytes_per_second": 4e-9 * replicates * rows * columns / self.warm,
            "replicates_per_second": replicates / self.warm,
            "share_of_ceiling": self.ceiling / self.warm,
        }

    def __str__(self) -> str:
        replicates, rows, columns = self.shape
        rates = self.rates()
        return (
            f"{self.job:8}{replicates:>11,}{rows:>7,}{columns:>12,}{self.first:>9.2f}"
            f"{1e3 * self.warm:>10.1f}{rates['columns_per_second']:>11.2e}"
            f"{rates['gigabytes_per_second']:>8.2f}{rates['replicates_per_second']:>14,.1f}"
            f"{rates['share_of_ceiling']:>12.1%}"
        ) + (f"  WRONG: {self.fault}" if self.fault else "")


class Scaling:
    """Each job from 10³ to 10⁷ columns, and from 1 to 10⁵ replicates, as far as memory and time allow."""

    def __init__(self, limits: Limits, names: list[str], quick: bool) -> None:
        if unknown := set(names) - set(JOBS):
            raise InputError(f"no job is called {unknown.pop()!r}; choose from {', '.join(JOBS)}")
        self.limits = limits
        self.jobs = [JOBS[name] for name in names or JOBS]
        self.quick = quick
        self.rows: list[Row] = []

    def steps(self) -> Iterator[tuple[Job, str, Shape]]:
        """Smallest first, so that a run that is cut short still covers every job."""
        n = 200 if self.limits.in_numpy else 1000
        for power in range(2 if self.quick else 6):
            for axis in ("columns", "replicates")[power == 5 :]:
                for job in self.jobs:
                    shape = (
                        (1, n, 1000 * 10**power)
                        if axis == "columns"
                        else (10**power, *job.replicate)
                    )
                    times = [
                        row.warm for row in self.rows if (row.job, row.axis) == (job.name, axis)
                    ]
                    if (
                        4 * math.prod(shape) <= self.limits.room
                        and max(times, default=0) < LONGEST_SECONDS
                    ):
                        yield job, axis, shape

    def record(
        self, job: Job, axis: str, shape: Shape, first: float, warm: float, fault: str | None
    ) -> Row:
        cells = math.prod(shape)
        ceiling = max(
            4 * cells / self.limits.bandwidth, job.gram * cells * min(shape[1:]) / self.limits.flops
        )
        self.rows.append(Row(job.name, axis, shape, first, warm, ceiling, fault))
        return self.rows[-1]

    def save(self, path: Path) -> None:
        record = {
            "version": 1,
            "limits": self.limits._asdict(),
            "rows": [row._asdict() | row.rates() for row in self.rows],
        }
        with replacing(path) as draft:
            draft.write_text(json.dumps(record, indent=1))

    @property
    def heading(self) -> str:
        limits = self.limits
        return (
            f"{limits.device}: reads {limits.bandwidth / 1e9:,.0f} GB/s, multiplies at "
            f"{limits.flops / 1e9:,.0f} GFLOP/s in float64\n\n{HEADING}"
        )


def benchmark(names: list[str], quick: bool, output: Path | None) -> None:
    """Print the table as it grows."""
    scaling = Scaling(measure_limits(quick), names, quick)
    print(scaling.heading, flush=True)
    for job, axis, shape in scaling.steps():
        print(
            scaling.record(job, axis, shape, *_timed(job, shape, scaling.limits.in_numpy)),
            flush=True,
        )
        if output:
            scaling.save(output)
    if any(row.fault for row in scaling.rows):
        raise ArithmeticError("an answer was wrong on this device; please report the table above")


def _timed(job: Job, shape: Shape, in_numpy: bool) -> tuple[float, float, str | None]:
    X, y = drawn(shape)
    call = partial(job.run, X if in_numpy else jax.device_put(X).block_until_ready(), y)
    answers = []
    first = seconds(lambda: answers.append(call()))
    return first, warm_seconds(call), job.fault(X, y, answers[0])
