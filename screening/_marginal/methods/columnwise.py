"""Methods that are a function of a whole column, not of its moments."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from screening._core.errors import InputError, Status
from screening._core.labels import label
from screening._data.problems import Problems
from screening._marginal.methods.scoring import Tabled
from screening._runtime.buffers import grown
from screening._runtime.compiling import compiled, padded
from screening._runtime.placement import Placement
from screening._runtime.resources import Resources
from screening._runtime.shards import Device
from screening._runtime.threads import kernel_settings
from screening._sources.shards import boxes
from screening_kernels.linalg.products import AnyArray
from screening_kernels.marginal import dependence

# A CPU's tile stays in cache while a scan runs down its rows.
CACHED_COLUMNS = 1024
LEAST_ROWS = 3

# From tiles (R, n, w) and their responses (R, q, n), the scores (R, q, w); NaN for a constant column.
Kernel = Callable[[AnyArray, np.ndarray], AnyArray]


def _tabled(score: Kernel, problems: Problems, resources: Resources) -> Tabled:
    """Every problem of the panel uses the same rows."""
    used = problems.used[0, 0]
    rows, y = slice(None) if used.all() else np.flatnonzero(used), problems.y[..., used]
    n, design, first = y.shape[2], problems.design, problems.replicates.start
    table = np.zeros((*y.shape[:2], problems.columns))
    if n < LEAST_ROWS:
        return Tabled(problems, table + np.nan, np.full(y.shape[:2], Status.TOO_FEW_ROWS))
    placement = resources.placement
    cells = min(placement.tile_cells, resources.memory.tile_size(64))
    most = min(max(cells // n, 64), CACHED_COLUMNS if placement.shares_memory else cells)
    shards = placement.shards_of(design.source, problems.replicates)
    held = next(iter(shards.values()))
    width = min(1 << most.bit_length() - 1, padded(held.columns.size, 2))
    count = min(max(cells // (n * width), 1), padded(held.replicates.size, 1))

    def fill(box: tuple[Device, slice, slice]) -> None:
        device, r, j = box
        x, own = (
            design.finite_block(r, slice(None), j)[:, rows],
            slice(r.start - first, r.stop - first),
        )
        with jax.default_device(device):
            found = score(grown(x, (count, n, width)), np.resize(y[own], (count, *y.shape[1:])))
        table[own, :, j] = np.asarray(found)[: len(x), :, : x.shape[2]]

    placement.add_up(lambda: resources.map(fill, boxes(shards, count, width), "reading X"), table)
    flat = (y == y[..., :1]).all(axis=2)
    table[flat] = np.nan
    return Tabled(problems, table, flat * Status.CONSTANT_RESPONSE)


def _sirs(x: AnyArray, y: np.ndarray) -> AnyArray:
    return compiled(dependence.sirs, batched=True)(x, y, np.argsort(y, axis=2))


def _dcor(x: AnyArray, y: np.ndarray) -> AnyArray:
    # NumPy sorts ten times faster than XLA does on a CPU.
    in_numpy = Placement.default().shares_memory
    order = np.argsort(np.ascontiguousarray(x.mT), axis=2).astype(np.int32) if in_numpy else None
    return compiled(dependence.distance_correlation, batched=True)(
        x, order, y, np.argsort(y, axis=2)
    )


sirs, dcor = partial(_tabled, _sirs), partial(_tabled, _dcor)


def of_function(
    function: Callable[[jax.Array, jax.Array], Any],
) -> Callable[[Problems, Resources], Tabled]:
    """Compiled for each call, since a function may read variables that have changed."""
    kernel = jax.jit(jax.vmap(partial(dependence.of_function, function)))

    def score(problems: Problems, resources: Resources) -> Tabled:
        column = jax.ShapeDtypeStruct((int(problems.used[0, 0].sum()),), problems.precision)
        try:
            with kernel_settings():
                shape = jax.eval_shape(
                    lambda x, y: jax.numpy.asarray(function(x, y)), column, column
                ).shape
        except Exception as error:
            raise InputError(
                f"method cannot be traced ({type(error).__name__}: {str(error).partition(chr(10))[0]}); "
                "write it as method(x, y) of one column and the response, with jax.numpy"
            ) from error
        if shape:
            raise InputError(
                f"method returned shape {shape}; it must return one number for a column"
            )
        found = _tabled(kernel, problems, resources)
        if np.isinf(found.table).any():
            name = label(problems.design.names, np.argwhere(np.isinf(found.table))[0, 2])
            raise InputError(
                f"method returned NaN or infinity for column {name}; guard it with jnp.where"
            )
        return found

    return score
