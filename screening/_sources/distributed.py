"""One matrix on several hosts, each of which reads only its own columns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from screening._core.errors import InputError
from screening._runtime.compiling import fetched
from screening._runtime.hosts import Hosts, checksum
from screening._runtime.resources import Resources
from screening._sources.source import Block, Gatherer, Scan, Source
from screening_kernels.linalg.products import AnyArray


def check_same_on_all(source: Source, hosts: Hosts) -> None:
    """Refuse matrices that only share a shape, as when each host was given just its own columns."""
    if not hosts.together or source.owned:
        return
    if len(set(hosts.each(lambda: checksum((source.shape, fetched(source.sample())))))) > 1:
        raise InputError(
            "X is not the same in every process; give each the whole of X, or join their columns "
            "with jax.make_array_from_process_local_data"
        )


class SplitSource(Source):
    """While the hosts are apart it is just this one's part. Otherwise each sends what is asked of it."""

    def __init__(self, part: Source, hosts: Hosts) -> None:
        assert hosts.columns
        check_same_on_all(part, hosts)
        self.part, self.hosts, self.own = part, hosts, hosts.columns
        self.shape, self.dtype, self.by_column = part.shape, part.dtype, part.by_column
        self.shards, self.owned = part.shards, part.owned

    @property
    def empty(self) -> np.ndarray | None:  # type: ignore[override]
        return self.part.empty

    def scan(self, scan: Scan, consume: Callable[[Block, Any], None], resources: Resources) -> None:
        self.part.scan(scan, consume, resources)

    def gather(self, replicates: np.ndarray, columns: np.ndarray) -> AnyArray:
        if self.hosts.apart:
            return self.part.gather(replicates, columns)
        own = np.flatnonzero((self.own.start <= columns) & (columns < self.own.stop))

        def sent() -> tuple[np.ndarray, Any]:
            if not len(own):
                return own, 0
            return own, np.asarray(self.part.gather(replicates[own], columns[own]))

        parts = self.hosts.each(sent, about=columns)
        dtype = np.result_type(self.dtype, *(values for at, values in parts if len(at)))
        whole = np.empty((len(columns), self.shape[1]), dtype)
        for at, values in parts:
            whole[at] = values
        return whole

    def read(self, replicates: slice, rows: slice, columns: slice) -> AnyArray:
        if self.hosts.apart:
            return self.part.read(replicates, rows, columns)
        wanted = range(self.shape[2])[columns]
        own = slice(max(wanted.start, self.own.start), min(wanted.stop, self.own.stop))

        def sent() -> tuple[int, np.ndarray] | None:
            if own.start >= own.stop:
                return None
            return own.start, np.asarray(self.part.read(replicates, rows, own))

        about = wanted.start, wanted.stop, rows.start
        parts = sorted(filter(None, self.hosts.each(sent, about)), key=lambda part: part[0])
        return np.concatenate([values for _, values in parts], axis=2)

    def holding(self, columns: np.ndarray) -> Gatherer:
        return self.part.holding(columns) if self.hosts.apart else self.gather

    def filled(self, weights: np.ndarray, resources: Resources) -> Source:
        return SplitSource(self.hosts.own(lambda: self.part.filled(weights, resources)), self.hosts)
