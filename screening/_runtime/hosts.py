"""The processes of a `jax.distributed` job, which all make the same call and get the same result."""

import zlib
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import jax
import numpy as np

from screening._core.errors import InputError
from screening._runtime.messages import decoded, encoded
from screening._runtime.threads import kernel_settings, serially

T = TypeVar("T")
U = TypeVar("U")

# A message of up to this many bytes takes one exchange, and a longer one takes two.
SHORT_MESSAGE = 4096
LENGTH_BYTES = 8

# Set within the work of `Hosts.each`, and in the threads of `in_parallel` that it uses.
_apart: ContextVar[bool] = ContextVar("apart", default=False)


@dataclass(frozen=True)
class Hosts:
    """They either split the columns of one matrix, or deal out work on a stack that each can read.

    Every method waits for all the processes, except within the work of another, where each is alone.
    """

    count: int = 1
    index: int = 0
    columns: range | None = None  # those that this process reads, if they are split

    @property
    def apart(self) -> bool:
        """Whether this is within the work of `each`, where a process waits for no other."""
        return _apart.get()

    @property
    def together(self) -> bool:
        return self.count > 1 and not self.apart

    @property
    def in_step(self) -> bool:
        """Whether reading X needs the other processes, so that all must read in one order."""
        return self.together and self.columns is not None

    def each(self, work: Callable[[], T], about: object = None) -> list[T]:
        """Every process's result. An error in any is raised in all, as is a difference in `about`.

        A result must be something that `messages` can carry.
        """
        if not self.together:
            return [work()]
        mark = checksum(about)
        local_failure = None
        token = _apart.set(True)
        try:
            with serially(False):
                result = work()
            with kernel_settings():
                message = encoded((mark, result, None))
        except Exception as error:
            local_failure = error
            message = encoded((mark, None, error))
        finally:
            _apart.reset(token)
        marks, results, failures = zip(*map(decoded, _all_gathered(message)), strict=True)
        if len(set(marks)) > 1:
            raise InputError(
                "the processes are not making the same call; give each the same arguments, with X "
                "whole or as one sharded JAX array, on machines of one kind"
            )
        if local_failure is not None:
            raise local_failure
        for index, failure in enumerate(failures):
            if failure is not None:
                failure.add_note(f"It was raised in process {index}.")
                raise failure
        return list(results)

    def add_up(self, work: Callable[[], object], *tables: np.ndarray, about: object = None) -> None:
        """`work` fills zeros of `tables` from this host's columns. They then get the other hosts' too."""
        if not self.in_step:
            work()
            return
        earlier = [(box := _occupied(table), table[box].copy()) for table in tables]
        for table, (box, _) in zip(tables, earlier, strict=True):
            table[box] = 0
        self.each(work, about)
        self._total(*tables)
        for table, (box, values) in zip(tables, earlier, strict=True):
            table[box] += values

    def _total(self, *tables: np.ndarray) -> None:
        """Put in each table its sum over the hosts that split the columns."""
        if not tables:
            return
        sent = self.each(lambda: [(box := _occupied(table), table[box]) for table in tables])
        for table, *parts in zip(tables, *sent, strict=True):
            table[parts[self.index][0]] = 0
            for box, values in parts:  # in one order, so that all the hosts round alike
                table[box] += values

    def dealt(self, work: Callable[[Sequence[T]], list[U]], items: Sequence[T]) -> list[U]:
        """`work(items)`, where that gives a result for each item."""
        if not self.together:
            return work(items)
        if self.in_step:
            # Each item needs every process's columns, and the first one's result stands.
            with serially():
                found = work(items)
            return self.each(lambda: found[: 0 if self.index else None])[0]
        shares = self.each(lambda: work(items[self.index :: self.count]), about=len(items))
        return [shares[i % self.count][i // self.count] for i in range(len(items))]


def checksum(facts: object) -> int:
    """Of the numbers in a tree of arrays, whatever their order in memory."""
    leaves = (np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(facts))
    return zlib.crc32(b"".join(leaves))


def _occupied(table: np.ndarray) -> tuple[slice, ...]:
    """The least box that holds all that is not zero."""
    others = (tuple(set(range(table.ndim)) - {axis}) for axis in range(table.ndim))
    places = (np.flatnonzero(table.any(axis=axes)) for axes in others)
    return tuple(slice(at[0], at[-1] + 1) if len(at) else slice(0) for at in places)


def _all_gathered(body: bytes) -> list[bytes]:
    """Every process's bytes. They are padded to one of a few sizes, since each size is compiled."""
    from jax.experimental.multihost_utils import process_allgather

    def exchanged(size: int) -> np.ndarray:
        padded = np.frombuffer(message[:size].ljust(size), np.uint8)
        try:
            with kernel_settings(), jax.default_device(None):
                return process_allgather(padded)
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            raise ConnectionError(
                "a process of this job was lost, so there is no result; start the job again"
            ) from error

    message = len(body).to_bytes(LENGTH_BYTES) + body
    rows = exchanged(SHORT_MESSAGE)
    ends = [LENGTH_BYTES + int.from_bytes(row[:LENGTH_BYTES].tobytes()) for row in rows]
    if max(ends) > SHORT_MESSAGE:
        rows = exchanged(1 << (max(ends) - 1).bit_length())
    return [row[LENGTH_BYTES:end].tobytes() for row, end in zip(rows, ends, strict=True)]
