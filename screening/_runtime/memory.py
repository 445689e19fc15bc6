"""The memory plan: how many items go in a block, given the bytes that one item takes."""

import os
from dataclasses import dataclass
from functools import cache

from screening._core.errors import InputError
from screening._runtime.quotas import memory_quota
from screening._runtime.threads import cores

# A list of this many blocks already takes seconds and a gigabyte.
MOST_BLOCKS = 2**22


@dataclass(frozen=True)
class MemoryPlan:
    """Divides a call's working memory among the things that are alive together.

    A caller counts the bytes of one item, temporary copies included, and names the item's role. It
    gets back a number of items, which is at least 1 so that the work always advances.

    >>> plan = MemoryPlan(8000)
    >>> plan.block_size(100), plan.panel_size(100), plan.tile_size(100, in_flight=4)
    (80, 40, 20)
    """

    total: int

    def block_size(self, item_bytes: float) -> int:
        """For a step that runs alone, and so may use all of the memory."""
        return self._count(item_bytes, parts=1)

    def panel_size(self, item_bytes: float) -> int:
        """For problems that are held while passes run for them. They get half."""
        return self._count(item_bytes, parts=2)

    def list_size(self, item_bytes: float) -> int:
        """For results that pile up beside a panel and its passes. They get a quarter."""
        return self._count(item_bytes, parts=4)

    def tile_size(self, item_bytes: float, in_flight: int | None = None) -> int:
        """For the tiles of a pass, of which `in_flight` exist at once: by default, one for each core."""
        return self._count(item_bytes, parts=in_flight or cores())

    def fits(self, size: float) -> bool:
        """Whether one thing of `size` bytes may be held."""
        return size <= self.total

    def with_overhead(self, overhead: float) -> "MemoryPlan":
        """The plan for work whose every byte brings `overhead` more bytes that it does not count."""
        return MemoryPlan(int(self.total / (1 + overhead)))

    def _count(self, item_bytes: float, parts: int) -> int:
        return max(int(self.total // parts // item_bytes), 1)


def slices(length: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `range(length)`."""
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in block_starts(length, size)]


def block_starts(length: int, size: int) -> range:
    """Where the blocks of an axis start. Work with too many even to list is refused at once."""
    starts = range(0, length, size)
    if len(starts) > MOST_BLOCKS:
        raise InputError(
            f"this would take {len(starts):,} blocks of {size:,}, and the limit is {MOST_BLOCKS:,}; "
            "screen X first, ask for less, or allow more memory"
        )
    return starts


@cache
def machine_memory() -> float:
    """The machine's bytes, or fewer if a container's quota says so."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    return min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), memory_quota())


def check_fits(size: int, what: str, advice: str) -> None:
    """Refuse at once an array of more bytes than the machine has."""
    if size > (total := machine_memory()):
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB, and this machine has "
            f"{total / 1e9:,.1f} GB; {advice}"
        )
