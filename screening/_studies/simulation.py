"""`simulate`: draws replicates a chunk at a time, measures them, and keeps only the measures."""

import inspect
import warnings
from collections.abc import Sequence
from functools import reduce

import jax
import numpy as np

from screening._core.arguments import seed_of, whole
from screening._core.errors import InputError
from screening._core.types import Missing
from screening._data.problems import allows_missing
from screening._runtime.memory import MemoryPlan, check_fits, slices
from screening._runtime.placement import Placement
from screening._runtime.resources import Resources
from screening._runtime.shards import Device
from screening._studies.drawing import Drawer, ModelFunction
from screening._studies.results import Study
from screening._studies.tally import Measure, Tally

# Memory is needed for a chunk, and for the copies that a measure makes of it.
COPIES_OF_DRAWS = 3
MOST_IN_CHUNK = 2**16


def simulate(
    model: ModelFunction,
    measure: Measure,
    *,
    replicates: int,
    seed: int = 0,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool | None = None,
) -> Study:
    """A Monte-Carlo study: the mean of each measure over replicates of a model, with its error.

    Args:
        model: a JAX function that takes a key and returns one replicate, as a tuple of arrays.
        measure: takes those arrays for a chunk of replicates, stacked on a new first axis, and returns
            a dict of arrays that lead with that axis. It is not traced, so it may call anything.
        replicates: how many to draw.
        seed: replicate r is `model(jax.random.fold_in(jax.random.key(seed), r))`, in any chunk.
        missing: a replicate with a NaN or an infinity fails. With "allow", NaNs reach the measure.
        memory: a budget in bytes, of which a chunk's arrays take a third.
        devices: the chunks go round them, and `measure` runs in a thread for each.
        progress: whether to show a bar on standard error. By default, long work does on a terminal.

    Returns:
        A `Study`, with each measure's `mean`, `se` and `values`.

    >>> study = simulate(
    ...     lambda key: (jax.random.normal(key, (2,)),),
    ...     lambda z: {"both positive": (z > 0).all(axis=1)},
    ...     replicates=100_000,
    ... )
    >>> round(study.mean["both positive"], 2), round(study.se["both positive"], 4)
    (0.25, 0.0014)
    """
    replicates = whole(replicates, "replicates", 1, 2**32)
    seed = seed_of(seed)
    if not callable(measure):
        raise InputError(f"measure is {measure!r}; pass a function of the model's arrays")
    resources = Resources.of(memory, devices, progress)
    drawer = Drawer(model, seed, allows_missing(missing), resources.placement)
    check_fits(drawer.bytes, "one replicate", "make the model smaller")
    _check_arguments(measure, len(drawer.arrays))
    chunks = _chunks(replicates, resources.streams, drawer, resources.memory)
    tally = Tally.empty(replicates)

    def measure_chunk(span: slice) -> None:
        with jax.enable_x64(drawer.x64):
            tally.add(measure, span, *drawer.draw(span))

    first, *others = resources.run_streams(
        measure_chunk, chunks, tally, " replicates", about=(seed, replicates)
    )
    study = reduce(Tally.merged, others, first).study(seed)
    if study.failed or study.troubles:
        warnings.warn(study.report(), RuntimeWarning, stacklevel=2)
    return study


def redraw(model: ModelFunction, r: int, *, seed: int = 0) -> tuple[np.ndarray, ...]:
    """Replicate r of a study, exactly as its measure saw it.

    Args:
        model: the study's model.
        r: the replicate's number, from 0.
        seed: the study's seed.

    Returns:
        The model's arrays, as NumPy's.

    >>> def model(key):
    ...     return (jax.random.normal(key, (2,)),)
    >>> study = simulate(model, lambda z: {"z": z}, replicates=10)
    >>> bool((redraw(model, 7)[0] == study[7]["z"]).all())
    True
    """
    r = whole(r, "r", 0, 2**32 - 1)
    arrays, _ = Drawer(model, seed_of(seed), False, Placement.default()).draw(slice(r, r + 1))
    return tuple(np.array(array)[0] for array in arrays)


def _check_arguments(measure: Measure, count: int) -> None:
    try:
        inspect.signature(measure).bind(*range(count))
    except TypeError as error:
        raise InputError(
            f"measure cannot take the model's {count} arrays ({error}); give it an argument for each"
        ) from error
    except ValueError:  # a built-in that has no signature
        pass


def _chunks(replicates: int, least: int, drawer: Drawer, memory: MemoryPlan) -> list[slice]:
    """Cut the replicates into nearly equal chunks, so that a measure compiles for few shapes."""
    most = min(memory.block_size(COPIES_OF_DRAWS * drawer.bytes), MOST_IN_CHUNK)
    size = -(-replicates // max(-(-replicates // most), least))
    # A measure that reduces the wrong axis would pass for right if that were as long as the chunk.
    while size > 1 and any(size in array.shape for array in drawer.arrays):
        size -= 1
    return slices(replicates, size)
