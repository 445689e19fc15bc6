"""Which part of X each device works on: some replicates of a stack, or else some columns."""

from itertools import zip_longest

from screening._runtime.resources import Device, Resources, slices
from screening._sources.source import Block, Source, Span


def even_spans(whole: range, count: int) -> list[Span]:
    """Of one size, so that they share compiled code. The last ones step back, and may own nothing."""
    size = -(-len(whole) // count)
    firsts = (min(whole.start + i * size, whole.stop) for i in range(count))
    return [Span(min(f, whole.stop - size), size, f, min(f + size, whole.stop)) for f in firsts]


def shards_of(source: Source, replicates: range, resources: Resources) -> dict[Device, Block]:
    """Of these replicates and this host's columns. All have one shape."""
    if source.shards and source.shards.keys() == set(resources.devices):
        held = [shard.replicates for shard in source.shards.values()]
        size = max(span.within(replicates).length for span in held)
        return {
            device: shard._replace(replicates=_narrowed(shard.replicates, replicates, size))
            for device, shard in source.shards.items()
        }
    count = len(resources.devices)
    columns = resources.hosts.own_columns(source.shape[2])
    by_replicate = len(replicates) >= count
    spans = zip(
        even_spans(replicates, count) if by_replicate else even_spans(replicates, 1) * count,
        even_spans(columns, 1) * count if by_replicate else even_spans(columns, count),
        strict=True,
    )
    return dict(zip(resources.devices, (Block(*pair) for pair in spans), strict=True))


def _narrowed(held: Span, wanted: range, size: int) -> Span:
    own = held.within(wanted)
    return own._replace(
        start=min(max(own.first, held.start), held.start + held.size - size), size=size
    )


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
