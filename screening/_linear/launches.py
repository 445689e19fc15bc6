"""The program that follows the paths of a launch's lanes."""

from functools import partial
from typing import Any

import jax
from jax import lax

from screening_kernels.linalg.standardise import Scaling
from screening_kernels.penalised.descent import Solver
from screening_kernels.penalised.lasso import Stretch, follow


def follow_lanes(
    solver: Solver,
    columns: jax.Array,
    factors: jax.Array,
    *own: Any,
    scaling: Scaling,
    by_column: bool,
    lock_step: int | None,
) -> Stretch:
    one, lanes = partial(follow, solver, scaling=scaling, by_column=by_column), len(own[0].y)
    if lanes == 1:  # unbatched loops need not select each lane's state at every step
        return jax.tree.map(
            lambda a: a[None], one(*jax.tree.map(lambda a: a[0], (columns, factors, *own)))
        )
    shared = (jax.numpy.broadcast_to(a, (lanes, *a.shape[1:])) for a in (columns, factors))
    return lax.map(lambda lane: one(*lane), (*shared, *own), batch_size=lock_step or lanes)
