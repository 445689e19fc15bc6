"""The pass that keeps every score."""

import jax
import numpy as np

from screening._marginal.methods.scoring import Scoring
from screening._marginal.rescoring import Rescorer
from screening._runtime.resources import Resources
from screening._runtime.shards import Block
from screening._sources.source import Scan
from screening_kernels.marginal.finishes import Table
from screening_kernels.marginal.scores import InnerProduct


def tabulate(scoring: Scoring, table: np.ndarray, resources: Resources) -> None:
    """Fill `table`, (R, q, m) of zeros, with the scores of a panel."""
    rescorer, probe, plain = Rescorer(scoring, resources), scoring.probe, scoring.plain
    if isinstance(scoring.scorer, InnerProduct):  # its squares serve only to bound errors
        probe, plain = probe._replace(basis=probe.basis[:, :0], weights=probe.weights[:, :0]), False

    def keep(block: Block, values: jax.Array) -> None:
        written = block.write(table, values)
        finite = np.isfinite(written)
        if finite.all():
            return
        r, j = np.nonzero(~finite.all(axis=1))
        r, j = r + block.replicates.first, j + block.columns.first
        table[r, :, j] = 0
        for problems, columns, scores in rescorer.doubted(r, j):
            table[(*np.divmod(problems, table.shape[1]), columns)] = scores

    scan = Scan(probe, Table(scoring.scorer), scoring.problems.replicates, plain=plain)
    source = scoring.problems.design.source
    resources.placement.add_up(
        lambda: source.scan(scan, keep, resources), table, about=scoring.responses
    )
