"""`mave`: the few linear combinations of the columns through which X acts on y."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from screening._core.arguments import one_of, whole
from screening._core.errors import InputError
from screening._core.types import Matrix, Missing, Responses
from screening._reduction.arrays import level_and_spread, picked
from screening._reduction.descent import Columns, Descent
from screening._reduction.joint import (
    Joint,
    UnfitError,
    joints_of,
    low_rank,
    one_device_each,
)
from screening._reduction.results import Subspace
from screening._reduction.smoother import Smoother
from screening._runtime.memory import check_fits, slices
from screening._runtime.shards import Device
from screening._runtime.threads import cores, one_blas_thread
from screening_kernels.linalg.products import matmul
from screening_kernels.reduction import relevance
from screening_kernels.reduction.basis_step import SOLVERS

# The penalty of `dimension_criteria` for a parameter. Noise that is spread over many indicators is
# harder to fit by chance.
OPTIMISM = {"mean": 4.0, "central": 1.75}
# The default keeps ⌈n / log n⌉ columns, but within these. A pass costs their square.
LEAST_KEPT = 10
MOST_KEPT = 200
# Without `max_dim`, this many dimensions are tried first, and twice as many while the last is best.
FIRST_DIMS = 10
CPU_REPLICATES = 8
MOST_REPLICATES = 512


def mave(
    X: Matrix,
    y: Responses,
    dim: int | None = None,
    *,
    method: str = "mave",
    space: str = "mean",
    anchors: int | str | None = None,
    solver: str | None = None,
    max_dim: int | None = None,
    keep: int | None = None,
    standardize_y: bool = True,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool | None = None,
) -> Subspace:
    """Minimum average variance estimation of B in E(y | x) = g(Bᵀ x), where g is unknown.

    Args:
        X: (n, m), or (R, n, m) for replicates.
        y: (n,), or (n, q) for several responses that share B.
        dim: the number of directions. By default it is chosen, from 0 up, by leave-one-out error.
        method: "mave", or "opg" for the outer product of gradients.
        space: "mean", or "central" for all of y's distribution, such as its variance.
        anchors: how many rows get a local fit, or "all". By default about 100 do while the dimension
            falls, and up to 1,024 at the end.
        solver: of MAVE's direction step: "normal" equations, or matrix-free "lbfgs"; by default the faster.
        max_dim: a limit on the dimension that is chosen. By default there is none.
        keep: how many columns to screen X down to. The default is ⌈n / log n⌉, within 10 to 200.
        standardize_y: scale each response to unit variance, so that all count alike whatever their units.
        missing: "raise", or "allow" to use the rows that are complete in every response.
        memory: the bytes that a pass over X may use.
        devices: the JAX devices to work on.
        progress: whether to show a bar on standard error. By default, long work does on a terminal.

    Returns:
        The directions and a smoother on them.

    >>> X = np.random.default_rng(0).standard_normal((300, 6))
    >>> fit = mave(X, (0.6 * X[:, 0] + 0.8 * X[:, 1]) ** 2)
    >>> fit.dim, fit.basis[:2, 0].round(1)
    (1, array([0.6, 0.8]))
    """
    one_of(method, "method", ("mave", "opg"))
    one_of(space, "space", OPTIMISM)
    if solver is not None and one_of(solver, "solver", SOLVERS) and method == "opg":
        raise InputError('method "opg" has no direction step, so it takes no solver; leave it out')
    joints = joints_of(X, y, missing, memory, devices, progress)
    first = joints[0]
    columns = joints[0].problems.columns
    if isinstance(anchors, str):
        anchors = one_of(anchors, "anchors", ["all"]) and len(first.present)
    anchors = None if anchors is None else whole(anchors, "anchors")
    dim = None if dim is None else whole(dim, "dim")
    kept = min(
        usual_keep(first.problems.rows, dim) if keep is None else whole(keep, "keep"), columns
    )
    limit = min(dim or (kept if max_dim is None else whole(max_dim, "max_dim")), kept)
    first_most = limit if dim or max_dim else min(FIRST_DIMS, kept)
    each = 8 * len(first.present) * 12 * kept + 24 * kept**2 * 128
    check_fits(each, "the local fits", "pass a smaller keep")

    def fit(some: list[Joint]) -> list[Smoother | UnfitError]:
        outcomes: dict[int, Smoother | UnfitError] = {}
        screened = {}
        for i, joint in enumerate(some):
            try:
                screened[i] = _screened(joint, dim, kept)
            except UnfitError as error:
                outcomes[i] = error
        ready = list(screened)
        if not ready:
            return list(outcomes.values())
        prepared = [some[i].with_responses(standardize_y) for i in ready]
        data = Columns.of(
            prepared, np.array([screened[i] for i in ready]), central=space == "central"
        )
        descent = Descent(some[0], method, solver, anchors)
        ranks = data.white.rank
        optimism = _optimism(data.white.sample.y, space)
        most = first_most
        while True:
            ends = descent.ends(data.white, dim or 1, most)
            criteria = None if dim else descent.dimensions(data.white, ends, optimism)
            dims = np.full(len(prepared), dim) if criteria is None else criteria.argmin(axis=1)
            if most == limit or dims.max() < most:
                break
            most = min(2 * most, limit)
        for b in np.flatnonzero(short := ranks < (dim or 1)):
            outcomes[ready[b]] = low_rank(dim, ranks[b])
        for d in np.unique(dims[~short]):
            alike = np.flatnonzero((dims == d) & ~short)
            fits = picked(data, alike).smoothers(descent, ends[alike, d, :d])
            for b, found in zip(alike, fits, strict=True):
                outcomes[ready[b]] = (
                    found if criteria is None else replace(found, criteria=criteria[b])
                )
        return [outcomes[i] for i in range(len(some))]

    resources = first.resources
    together = min(CPU_REPLICATES, -(-len(joints) // cores()))
    if not resources.placement.prefers_batches:
        joints = one_device_each(joints, together)
    else:  # several batches, so that the host prepares one while the devices fit another
        together = min(resources.memory.block_size(each * cores() // 4 + 2**22), MOST_REPLICATES)
        together = resources.placement.batches_per_launch << together.bit_length() - 1
    with one_blas_thread():
        parts = resources.deal(
            fit, [joints[part] for part in slices(len(joints), together)], "fitting"
        )
    outcomes = [outcome for part in parts for outcome in part]
    tried = None if dim else first_most + 1
    return Subspace._of(joints, outcomes, f"{method}, {space}", dim, tried)


def usual_keep(rows: int, dim: int | None) -> int:
    usual = min(
        max(math.ceil(rows / math.log(max(rows, 3))), min(LEAST_KEPT, rows // 2), 1), MOST_KEPT
    )
    return max(usual, dim or 0)


def _optimism(y: np.ndarray, space: str) -> np.ndarray:
    """(B,), for centred responses (B, q, n). A parameter fits less of many unrelated ones by chance."""
    if space == "central":
        return np.full(len(y), OPTIMISM[space])
    gram = matmul(y, y.mT) if y.shape[1] <= y.shape[2] else matmul(y.mT, y)
    # This is one over the square root of the effective number of responses.
    share = np.linalg.norm(gram, axis=(1, 2)) / np.trace(gram, axis1=1, axis2=2)
    return OPTIMISM[space] * share


def _screened(joint: Joint, dim: int | None, kept: int) -> np.ndarray:
    joint.check(2 * (dim or 1) + 3)
    if kept == joint.problems.columns:
        return np.arange(kept)
    return joint.best(
        kept, relevance.curved, level_and_spread(joint.y, joint.present), joint.present
    )
