"""`screening demo`: plants a few effects in a random design, and times the search for them."""

import numpy as np

from screening._cli.benchmark.limits import seconds
from screening._cli.benchmark.scaling import random_design
from screening._core.errors import InputError
from screening._core.output import print_table
from screening._data.prepared import prepare
from screening._marginal.screen import screen
from screening._runtime.memory import check_fits
from screening._runtime.placement import Placement

PLANTED = 3
NOISE = 0.25


def demo(rows: int, columns: int, seed: int) -> None:
    if rows < 3 or columns < PLANTED or seed < 0:
        raise InputError(
            f"the demo needs 3 rows, {PLANTED} columns and a seed of 0, or more of each"
        )
    check_fits(4 * rows * columns, "the design", "ask for fewer rows or columns")
    print(
        f"Drawing X: {rows:,} rows x {columns:,} columns, {4 * rows * columns / 1e9:.2g} GB",
        flush=True,
    )
    X = random_design((rows, columns), seed)
    rng = np.random.default_rng(seed)
    planted = np.sort(rng.choice(columns, PLANTED, replace=False))
    y = X[:, planted] @ (-1.0) ** np.arange(PLANTED) + NOISE * rng.standard_normal(rows)
    print("y depends on columns", ", ".join(map(str, planted)), end="\n\n", flush=True)

    placement = Placement.default()
    design = X if placement.shares_memory else prepare(X)
    first = seconds(lambda: screen(design, y, 2 * PLANTED))
    warm = min(seconds(lambda: screen(design, y, 2 * PLANTED)) for _ in range(3))
    hits = screen(design, y, 2 * PLANTED)
    print_table(hits.to_dict())
    found = np.isin(planted, hits.indices[:PLANTED]).sum()
    print(f"\nFound {found} of the {PLANTED} planted columns in the top {PLANTED}.")
    print(f"Device:     {placement.name}")
    print(f"Time:       {warm * 1e3:.3g} ms; the first call, which compiles, took {first:.2f} s")
    print(
        f"Throughput: {columns / warm / 1e6:.3g} million columns/s, {X.nbytes / warm / 1e9:.3g} GB/s"
    )
