"""The pass over a matrix that has a quicker way to its moments than reading dense tiles."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from screening._runtime.compiling import compiled, padded
from screening._runtime.resources import Resources
from screening._runtime.shards import Block, Span
from screening._sources.source import Scan
from screening_kernels.scan.moments import Moments, Place

MOST_COLUMNS = 2**18


def finish_blocks(
    scan: Scan,
    consume: Callable[[Block, Any], None],
    resources: Resources,
    columns: int,
    moments: Callable[[slice], list[np.ndarray]],
    most: int = MOST_COLUMNS,
    share: int = 1,
) -> None:
    """For one replicate. `moments` gives the four fields of `Moments`, each (count, columns)."""
    vectors, dtype = 1 + sum(part.shape[1] for part in scan.vectors), scan.vectors.responses.dtype
    affordable = max(min(resources.memory.tile_size(48 * vectors), most), 16)
    own = resources.placement.columns(columns)
    width = min(1 << affordable.bit_length() - 1, padded(-(-len(own) // share)))

    def deliver(first: int) -> None:
        span = Span(first, width, first, min(first + width, own.stop))
        block, found = Block(Span(0, 1, 0, 1), span), moments(span.owned)
        fields = [np.zeros((1, len(part), width), dtype) for part in found]
        with np.errstate(over="ignore"):
            for field, part in zip(fields, found, strict=True):
                field[0, :, span.local] = part
        devices = resources.placement.devices
        with jax.default_device(devices[span.start // width % len(devices)]):
            finished = compiled(_finish)(scan.finish, Moments._make([*fields, None]), block.place)
        consume(block, finished)

    resources.map(deliver, own[::width], "reading X")


def _finish(finish: Any, moments: Moments, place: Place) -> Any:
    return finish(moments, place)
