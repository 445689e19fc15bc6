"""`mave`: the few linear combinations of the columns through which X acts on y."""

from collections.abc import Sequence

from screening._core.arguments import one_of, whole
from screening._core.errors import InputError
from screening._core.types import Matrix, Missing, Responses
from screening._reduction.descent import Descent
from screening._reduction.joint import Joint, attempted, joints_of
from screening._reduction.results import Subspace
from screening._runtime.shards import Device
from screening._runtime.threads import one_blas_thread
from screening_kernels.linalg.products import resolution_of
from screening_kernels.reduction.basis_step import SOLVERS
from screening_kernels.reduction.mave_fit import OPTIMISM, Passes, Settings, usual_keep

# Without `max_dim`, this many dimensions are tried first, and twice as many while the last is best.
FIRST_DIMS = 10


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

    >>> import numpy as np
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
    passes = Passes(method, anchors, solver, first.resources.placement.prefers_batches)
    resolution = resolution_of(first.problems.design.dtype)
    settings = Settings(passes, space, bool(standardize_y), resolution)

    def check(joint: Joint) -> None:
        joint.check(2 * (dim or 1) + 3)

    errors = [attempted(check, joint) for joint in joints]
    ready = [joint for joint, error in zip(joints, errors, strict=True) if error is None]
    with one_blas_thread():
        descent = Descent(settings, kept, dim, first_most, limit)
        fits = iter(descent.outcomes(ready) if ready else [])
    outcomes = [error or next(fits) for error in errors]
    tried = None if dim else first_most + 1
    return Subspace._of(joints, outcomes, f"{method}, {space}", dim, tried)
