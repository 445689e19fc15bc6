"""The pass over a matrix that has a quicker way to its moments than reading dense tiles."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from screening.resources import Resources, cores
from screening.sources.source import Block, Scan, Span
from screening.sources.tiling import overhanging, padded
from screening_kernels.moments import Moments

MOST_COLUMNS = 2**18


def finish_blocks(
    scan: Scan,
    consume: Callable[[Block, Any], None],
    resources: Resources,
    columns: int,
    moments: Callable[[slice], list[np.ndarray]],
    most: int = MOST_COLUMNS,
) -> None:
    """For one replicate. `moments` gives the four fields of `Moments`, each (count, columns)."""
    vectors, dtype = 1 + sum(part.shape[1] for part in scan.probe), scan.probe.responses.dtype
    affordable = max(min(resources.memory // (48 * cores() * vectors), most), 16)
    width = min(1 << affordable.bit_length() - 1, padded(columns))

    def deliver(span: Span) -> None:
        block, found = Block(Span(0, 1, 0, 1), span), moments(span.owned)
        fields = [np.zeros((1, len(part), width), dtype) for part in found]
        with np.errstate(over="ignore"):
            for field, part in zip(fields, found, strict=True):
                field[0, :, span.local] = part
        with jax.default_device(resources.devices[span.start // width % len(resources.devices)]):
            finished = _finished(scan.finish, Moments._make([*fields, None]), block.place)
        consume(block, finished)

    resources.map(deliver, overhanging(columns, width), "reading X")


_finished = jax.jit(lambda finish, moments, place: finish(moments, place))
