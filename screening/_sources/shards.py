"""Which part of X each device works on: some replicates of a stack, or else some columns."""

from itertools import zip_longest

from screening._runtime.memory import slices
from screening._runtime.shards import Block, Device, Span


def boxes(
    shards: dict[Device, Block], replicates: int, columns: int
) -> list[tuple[Device, slice, slice]]:
    """The shards cut into boxes of at most this size, with the devices taking turns."""
    each = (
        [(device, r, j) for r in _cut(held[0], replicates) for j in _cut(held[1], columns)]
        for device, held in shards.items()
    )
    return [box for turn in zip_longest(*each) for box in turn if box]


def _cut(span: Span, size: int) -> list[slice]:
    return [slice(span.first + s.start, span.first + s.stop) for s in slices(span.length, size)]
