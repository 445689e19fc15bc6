"""Groups lanes into launches of the solver, in a few shapes, with a batch for each device."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from screening._passes.lanes import Lanes
from screening._runtime.resources import Device, Resources, slices
from screening._runtime.threads import cores
from screening._sources.shards import shards_of
from screening._sources.tiling import padded
from screening_kernels.linalg.standardise import Scaling
from screening_kernels.penalised.descent import Solver
from screening_kernels.penalised.lasso import Stretch, follow

# A CPU solves this many small problems abreast, and takes a few such batches in a call.
CPU_LANES = 16
CPU_BATCHES = 4


class Launch(NamedTuple):
    devices: tuple[Device, ...]
    lanes: list[np.ndarray]  # of each device; some may be empty
    size: int  # that each device's are padded to, to share compiled code


def launches(
    lanes: Lanes,
    alike: np.ndarray,
    lane_bytes: int,
    abreast: bool,
    usual: int,
    resources: Resources,
) -> Iterator[Launch]:
    """For lanes of one kind. They go `abreast` on a CPU if there are `usual`ly enough of them."""
    devices, shares = _shares(lanes, alike, resources)
    most, longest = max(resources.memory // 2 // lane_bytes, 1), max(map(len, shares))
    if resources.on_cpu:
        threads = 1 if resources.hosts.in_step else cores()
        each = min(usual // max(threads, len(devices)), most // len(devices))
        counts = (CPU_LANES * CPU_BATCHES, CPU_LANES) if abreast else ()
        most = next((count for count in counts if count <= each), 1)
    else:
        most = min(1 << most.bit_length() - 1, padded(longest, 1))
    return (Launch(devices, [own[part] for own in shares], most) for part in slices(longest, most))


def _shares(
    lanes: Lanes, alike: np.ndarray, resources: Resources
) -> tuple[tuple[Device, ...], list[np.ndarray]]:
    """A replicate stays on its own device. The lanes of one matrix are split evenly."""
    source, devices = lanes.problems.design.source, resources.devices[: len(lanes)]
    if len(devices) == 1:
        return devices, [alike]
    shards = shards_of(source, lanes.problems.replicates, resources)
    if not source.shards or len({shard.columns for shard in shards.values()}) > 1:
        return devices, np.array_split(alike, len(devices))
    replicates = lanes.replicate(alike)
    return tuple(shards), [alike[shard.replicates.owns(replicates)] for shard in shards.values()]


def follow_lanes(
    solver: Solver,
    columns: jax.Array,
    factors: jax.Array,
    *own: Any,
    scaling: Scaling,
    by_column: bool,
    on_cpu: bool,
) -> Stretch:
    one, lanes = partial(follow, solver, scaling=scaling, by_column=by_column), len(own[0].y)
    if lanes == 1:  # unbatched loops need not select each lane's state at every step
        return jax.tree.map(
            lambda a: a[None], one(*jax.tree.map(lambda a: a[0], (columns, factors, *own)))
        )
    shared = (jax.numpy.broadcast_to(a, (lanes, *a.shape[1:])) for a in (columns, factors))
    return lax.map(
        lambda lane: one(*lane), (*shared, *own), batch_size=CPU_LANES if on_cpu else lanes
    )
