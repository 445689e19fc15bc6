"""`prepare`: a private copy of X on the device, with the statistics that every call would repeat."""

from collections.abc import Sequence
from dataclasses import replace

from screening._core.types import Matrix, Missing
from screening._data.design import Design, as_design
from screening._data.problems import allows_missing
from screening._runtime.memory import slices
from screening._runtime.shards import Device
from screening._runtime.threads import kernel_settings
from screening._sources.copies import measured_copy
from screening._sources.tiling import CELLS_IN_CACHE


def prepare(
    X: Matrix,
    *,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool | None = None,
) -> Design:
    """Copy X to the device and measure its columns once, for repeated calls with other responses.

    Changing X afterwards changes nothing. With `missing="allow"` missing values are kept, and later calls
    need that setting too. The copy is sharded over `devices`, and is not counted in `memory`. It stays
    on the host if it is sparse, or too large for them.

    Args:
        X: (n, m) or (R, n, m), of any kind that `scores` takes.
        missing: "allow" keeps missing values; otherwise a NaN is refused here.
        memory: bytes of working memory for measuring the columns.
        devices: the JAX devices that share the copy; by default where X is, or JAX's default device.
        progress: whether to show a bar on standard error. By default, long work does on a terminal.

    Returns:
        A `Design` that any function takes as X.

    >>> import numpy as np
    >>> design = prepare(np.eye(5, 8))
    >>> design
    Design(5 x 8, float64)
    """
    design = as_design(X)
    missing_allowed = allows_missing(missing) and missing == "allow"
    resources = design._resources(memory, devices, progress)
    if (copy := design.source._prepared()) is not None:
        return replace(design, source=copy)

    def measured() -> Design:
        copy, replicates, columns = measured_copy(design.source, resources)
        prepared = replace(design, source=copy)
        if not missing_allowed:
            for part in slices(len(columns), CELLS_IN_CACHE // copy.shape[1]):
                prepared._finite_columns(replicates[part], columns[part])
        return prepared

    with kernel_settings():
        return resources.placement.locally(measured)
