"""The sizes at which each job is timed, and the data for them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from screening._cli.benchmark.jobs import JOBS, Job
from screening._cli.benchmark.record import SWEEPS, Record, Row, Shape
from screening._core.errors import InputError
from screening._runtime.memory import slices
from screening._runtime.threads import in_parallel

LEAST = {"columns": 1000, "replicates": 1}
# A job grows while a call takes less than this.
LONGEST_SECONDS = 1.5
# A quick run does not try a size that would take this much longer than the smallest.
LONGEST_QUICK_SECONDS = 0.5
# Integers are normal values times this, rounded.
INTEGER_SCALE = 4
_latest: dict[tuple[Shape, str], tuple[np.ndarray, np.ndarray]] = {}


def random_design(shape: tuple[int, ...], seed: int = 0, dtype: str = "float32") -> np.ndarray:
    """Standard normal values, drawn on all cores. Every type has the same ones, as near as it can."""
    X = np.empty(shape, dtype)
    flat = X.reshape(-1)

    def draw(part: slice) -> None:
        rng = np.random.default_rng([seed, part.start])
        values = rng.standard_normal(part.stop - part.start, np.float32)
        flat[part] = np.rint(INTEGER_SCALE * values) if X.dtype.kind == "i" else values

    in_parallel(draw, slices(len(flat), 2**22))
    return X


def drawn(shape: Shape, dtype: str = "float32") -> tuple[np.ndarray, np.ndarray]:
    """y depends on the first two columns, and bends in the second. Several jobs share one draw."""
    if (shape, dtype) not in _latest:
        _latest.clear()  # first, since two may not fit
        X = random_design(shape, dtype=dtype)
        scale = INTEGER_SCALE if X.dtype.kind == "i" else 1
        first, second = (X[..., j].astype(float) / scale for j in range(2))
        noise = random_design(shape[:2], 1)
        _latest[shape, dtype] = X, 2 * first + 1.5 * second + 0.7 * second**2 + 0.2 * noise
    return _latest[shape, dtype]


class Step(NamedTuple):
    job: Job
    axis: str
    dtype: str
    shape: Shape
    size: int  # of the axis that grows


class Scaling:
    """Each job from 1,000 columns and from one replicate, until it fills the device or takes long.

    Sizes grow tenfold, or if `quick` up to a hundredfold. They are always 1, 2 or 5 times a power of
    ten, so that runs on different devices have many in common.
    """

    def __init__(
        self,
        record: Record,
        names: Sequence[str],
        quick: bool,
        rows: int | None = None,
    ) -> None:
        if unknown := set(names) - set(JOBS):
            raise InputError(f"no job is called {unknown.pop()!r}; choose from {', '.join(JOBS)}")
        self.record = record
        self.jobs = [JOBS[name] for name in dict.fromkeys(names or JOBS)]
        self.quick = quick
        self.rows = rows or (200 if record.limits.in_numpy else 1000)

    def steps(self, axes: Iterable[str] = SWEEPS, dtype: str = "float32") -> Iterator[Step]:
        """Smallest first, so that a run that is cut short still covers every job.

        Each series goes on from the times that have been added for it.
        """
        steps = [self._step(job, axis, dtype, LEAST[axis]) for axis in axes for job in self.jobs]
        steps = [step for step in steps if step.size <= self._most(step)]
        while steps:
            # Those that share their X come together.
            yield from sorted(steps, key=self._place)
            steps = [larger for step in steps if (larger := self._after(step))]

    def _place(self, step: Step) -> tuple:
        return step.axis, step.shape, self.jobs.index(step.job)

    def add(self, step: Step, first: float, warm: float, fault: str | None) -> Row:
        limits = self.record.limits
        job, axis, dtype, shape, _ = step
        cells = math.prod(shape)
        reading = np.dtype(dtype).itemsize * cells / limits.bandwidth
        ceiling = max(reading, job.gram * cells * min(shape[1:]) / limits.flops)
        self.record.rows.append(Row(job.name, axis, dtype, shape, first, warm, ceiling, fault))
        return self.record.rows[-1]

    def _step(self, job: Job, axis: str, dtype: str, size: int) -> Step:
        shape = (1, self.rows, size) if axis == "columns" else (size, *job.replicate)
        return Step(job, axis, dtype, shape, size)

    def _most(self, step: Step) -> float:
        """The size at which X would fill the device."""
        taken = np.dtype(step.dtype).itemsize * math.prod(step.shape)
        return step.size * self.record.limits.room / taken

    def _after(self, step: Step) -> Step | None:
        done = self.record.series().get((step.axis, step.job.name, step.dtype))
        if done and done[-1].warm >= LONGEST_SECONDS:
            return None
        growth = _quick_growth(done) if self.quick and done else 10
        size = _round_down(min(growth * step.size, self._most(step)))
        return self._step(step.job, step.axis, step.dtype, size) if size >= 2 * step.size else None


def _quick_growth(done: list[Row]) -> float:
    """By the time that size has added so far, since on an accelerator a small call is all fixed cost."""
    first, last = done[0], done[-1]
    if len(done) == 1:
        return 100 if 100 * first.warm < LONGEST_QUICK_SECONDS else 10
    growth = LONGEST_QUICK_SECONDS / max(last.warm - first.warm, LONGEST_QUICK_SECONDS / 100)
    return growth if growth >= 4 else 1  # A shorter step would say little that is new.


def _round_down(size: float) -> int:
    """To 1, 2 or 5 times a power of ten.

    >>> _round_down(1000), _round_down(4999), _round_down(7)
    (1000, 2000, 5)
    """
    digits = str(max(int(size), 1))
    return max(lead for lead in (1, 2, 5) if lead <= int(digits[0])) * 10 ** (len(digits) - 1)
