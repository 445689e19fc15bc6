"""What a call may use, and the ways to run work with it: passes, small problems and batches."""

import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from numbers import Real
from operator import itemgetter
from time import monotonic
from typing import Self, TypeVar

import jax

from screening._core.errors import InputError
from screening._runtime.compiling import Program, compiled, concatenated, fetched, padded, stacked
from screening._runtime.forecast import Forecast
from screening._runtime.memory import MemoryPlan, slices
from screening._runtime.placement import Placement
from screening._runtime.progress import LINE
from screening._runtime.shards import Block, Device, Located, Shards
from screening._runtime.threads import cores, in_parallel, one_blas_thread, workers

T = TypeVar("T")
U = TypeVar("U")

# A core takes at most this many small decompositions in one call.
MOST_PER_CORE = 256
# A call that was not asked for its progress shows none until it has run this long.
QUIET_SECONDS = 2.0


@dataclass(frozen=True)
class Resources:
    """A call's memory plan and placement, and how it shows its progress."""

    memory: MemoryPlan
    placement: Placement
    progress: bool
    shown_from: float = field(default=0.0, compare=False)  # when its progress first shows
    forecast: Forecast = field(default_factory=Forecast, compare=False)
    repeats: int = 1  # how often the loops around this work will still do it, counting this time

    @classmethod
    def of(
        cls,
        memory: float | None,
        devices: Sequence[Device] | None,
        progress: bool | None,
        X: Located | None = None,
        batched: bool = False,
    ) -> Self:
        """Check a caller's settings and fill in the defaults, for work on X if there is one."""
        placement = Placement.of(devices, X)
        if memory is None:
            memory = placement.default_memory()
        if not isinstance(memory, Real) or not 1 <= memory < float("inf"):
            raise InputError(
                f"memory is {memory!r}; pass a positive number of bytes, such as 2**30"
            )
        shown = (_on_terminal() if progress is None else progress) and not placement.hosts.index
        shown_from = monotonic() + (QUIET_SECONDS if progress is None else 0)
        if placement.hosts.count == 1:
            return cls(MemoryPlan(int(memory)), placement, shown, shown_from)
        plan = placement.agreed_memory(memory)
        if X is not None:
            placement = placement.dividing(X, batched)
        return cls(plan, placement, shown, shown_from)

    def alone(self) -> Self:
        """For work on another matrix than the call's X, which is not divided."""
        return replace(self, placement=Placement(self.placement.devices))

    def as_arguments(self) -> dict[str, object]:
        """The keywords with which a public function would work `alone` with these resources."""
        return {
            "memory": self.memory.total,
            "devices": self.placement.devices,
            "progress": None if self.progress else False,
        }

    def loop(self, label: str, steps: int) -> AbstractContextManager[Callable[..., None]]:
        """Shows a loop's progress. It gives a function to call after a step, or with several."""
        if self.progress:
            return LINE.showing(label, steps, self.shown_from)
        return nullcontext(lambda count=1: None)

    def map(self, work: Callable[[T], U], items: Sequence[T], label: str) -> list[U]:
        """`in_parallel`, with a progress bar if one is shown, or else a forecast if it is long."""
        with self._reporting(label, len(items), workers()) as after_each:
            return in_parallel(work, items, after_each)

    def _reporting(
        self, label: str, steps: int, at_once: int
    ) -> AbstractContextManager[Callable[[], None]]:
        if self.progress:
            return self.loop(label, steps)
        return nullcontext(self.forecast.timer(label, steps * self.repeats, at_once))

    def map_on_shards(
        self,
        work: Callable[[Block], object],
        shards: Shards,
        blocks: Callable[[int], list[Block]],
        count: int,
        label: str,
    ) -> None:
        """`map` over `count` blocks of each shard, with its device as the default. The devices take turns.

        From a number, `blocks` gives that block of every shard. Those that own nothing are skipped.
        """
        devices = list(shards)

        def run(job: int) -> None:
            number, turn = divmod(job, len(devices))
            block = blocks(number)[turn]
            if not block.is_empty:
                with jax.default_device(devices[turn]):
                    work(block)

        self.map(run, range(count * len(devices)), label)

    def in_turn(self, items: Sequence[T], label: str) -> Iterator[tuple[T, Self]]:
        """For a loop over passes of one size: each item, and the resources for its pass.

        The forecast then covers the whole loop, whether its passes are long or many.
        """
        with self._reporting(label, len(items), 1) as after_each:
            for done, item in enumerate(items):
                yield item, replace(self, repeats=len(items) * self.repeats - done)
                after_each()

    def deal(self, work: Callable[[T], U], items: Sequence[T], label: str) -> list[U]:
        """`map`, for small problems that may read any columns. Each result must be plain data."""
        return self.placement.hosts.dealt(lambda some: self.map(work, some, label), items)

    def deal_passes(self, work: Callable[[T, Self], U], items: Sequence[T], label: str) -> list[U]:
        """The same for items that each make passes over X, and so run `in_turn`."""
        if len(items) == 1:  # There is nothing to share out or to forecast.
            return [work(items[0], self)]

        def run(some: Sequence[T]) -> list[U]:
            return [work(item, resources) for item, resources in self.in_turn(some, label)]

        hosts = self.placement.hosts
        return run(items) if hosts.in_step else hosts.dealt(run, items)

    def for_each(self, count: int, together: int = 1) -> list[Self]:
        """Resources for `count` problems that are fitted apart. Runs of `together` share a device."""
        devices = self.placement.devices
        if count == 1 or len(devices) == 1:
            return [self] * count
        singles = [replace(self, placement=replace(self.placement, devices=(d,))) for d in devices]
        return list(islice(cycle(single for single in singles for _ in range(together)), count))

    def run_each(self, program: Program[T], arguments: Sequence[tuple]) -> list[T]:
        """An iterative program on several problems of one shape, given the arguments of each."""
        if self.placement.prefers_batches:
            found = self.run_batch(program, stacked(arguments))
            return [jax.tree.map(itemgetter(i), found) for i in range(len(arguments))]
        # Problems differ in how long they take, so a core takes one at a time.
        jobs = list(zip(cycle(self.placement.devices), arguments))
        with self.loop("fitting", len(jobs)) as advance:
            return in_parallel(lambda job: fetched(program.on(job[:1], job[1:]))[0], jobs, advance)

    def run_batch(self, program: Program[T], arguments: tuple, sizes_per_doubling: int = 2) -> T:
        """The same, for arguments and results that lead with the problems."""
        count = len(jax.tree.leaves(arguments)[0])
        if not self.placement.prefers_batches:
            each = [jax.tree.map(itemgetter(i), arguments) for i in range(count)]
            return stacked(self.run_each(program, each))
        size = padded(count, sizes_per_doubling)
        with self.loop("fitting", 1):
            return replace(program, batched=True).on_batch(
                arguments, size, self.placement.devices[:count]
            )

    def run_vectorised(
        self,
        kernel: Callable[..., T],
        *arguments: object,
        tuning: str | None = None,
        **static: Hashable,
    ) -> T:
        """A kernel of fixed cost, such as a decomposition, over the first axis of its arguments."""
        count = len(jax.tree.leaves(arguments)[0])
        devices = self.placement.devices[:count]
        program = compiled(kernel, batched=True, tuning=tuning, **static)
        if self.placement.prefers_batches:
            return program.on_batch(arguments, count, devices)
        # LAPACK takes a batch one matrix at a time, so each core gets a share of it.
        share = min(-(-count // cores()), MOST_PER_CORE)

        def run(part: slice) -> T:
            return program.on_batch(jax.tree.map(itemgetter(part), arguments), share, devices)

        with one_blas_thread() if count > 1 else nullcontext():
            return concatenated(in_parallel(run, slices(count, share)))

    @property
    def streams(self) -> int:
        """How many jobs `run_streams` does at a time."""
        return self.placement.hosts.count * len(self.placement.devices)

    def run_streams(
        self,
        work: Callable[[slice], None],
        jobs: Sequence[slice],
        results: U,
        unit: str,
        about: object,
    ) -> list[U]:
        """Run a caller's code on runs of items, with a thread for each device, which is its default.

        Unlike `map`, this leaves JAX's settings alone, and leaves the cores free for `work` to use.

        Returns:
            Every copy of `results`, which `work` fills in. Between them they cover all the jobs.
        """
        hosts = self.placement.hosts
        devices = self.placement.devices
        local = jobs[hosts.index :: hosts.count]
        stop = threading.Event()

        def on_device(number: int) -> None:
            for job in local[number :: len(devices)]:
                if stop.is_set():
                    return
                with jax.default_device(devices[number]):
                    work(job)
                advance(job.stop - job.start)

        def on_host() -> U:
            if len(devices) == 1:
                on_device(0)
                return results
            with ThreadPoolExecutor(len(devices)) as pool:
                try:
                    streams = [pool.submit(on_device, number) for number in range(len(devices))]
                    for stream in as_completed(streams):
                        stream.result()
                finally:
                    stop.set()
            return results

        total = sum(job.stop - job.start for job in local)
        with self.loop(f"{unit}s", total) as advance:
            return hosts.each(on_host, about)


def _on_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (ValueError, AttributeError):  # It is closed or absent.
        return False
