"""A penalised quadratic on a small working set: coordinate sweeps mixed with Newton steps."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from screening_kernels.penalties import Penalty
from screening_kernels.products import matmul

MOST_STEPS = 30


class Mix(NamedTuple):
    """What one step of the solve is made of. The device and the batch change nothing else."""

    sweeps: int  # with none, all coordinates move at once, which suits one problem on a GPU
    newton: bool

    @classmethod
    def on(cls, platform: str, size: int) -> "Mix":
        """A Newton step costs a CPU about as much as 30 sweeps, and saves more when the set is large."""
        return cls(0 if platform != "cpu" else 20 if size <= 64 else 6, True)


class Point(NamedTuple):
    w: jax.Array
    pull: jax.Array  # minus the quadratic's gradient at w


def minimise(
    hessian: jax.Array,
    start: Point,
    penalty: Penalty,
    solved: Callable[[Point], jax.Array],
    mix: Mix,
) -> Point:
    """Descend from `start` until `solved`, or for `MOST_STEPS` steps."""
    least_damping = 30 * jnp.finfo(hessian.dtype).eps

    def step(state: tuple) -> tuple:
        count, point, damping = state
        if mix.newton:
            point, length = _newton(hessian, point, penalty, damping)
            damping = jnp.clip(damping * jnp.where(length < 0.2, 10, 0.1), least_damping, 1)
        if mix.sweeps:
            point = _sweeper(mix.sweeps)(hessian, point, _steps(hessian, point, penalty))
        else:
            point = _all_at_once(hessian, point, penalty)
        return count + 1, point, damping

    def unfinished(state: tuple) -> jax.Array:
        return (state[0] == 0) | ((state[0] < MOST_STEPS) & ~solved(state[1]))

    return lax.while_loop(unfinished, step, (0, start, jnp.asarray(least_damping, hessian.dtype)))[
        1
    ]


class _Steps(NamedTuple):
    """A coordinate's update is `keep * w + gain * pull`, soft-thresholded."""

    keep: jax.Array
    gain: jax.Array
    threshold: jax.Array

    def of(self, point: Point) -> jax.Array:
        free = self.keep * point.w + self.gain * point.pull
        return free - jnp.clip(free, -self.threshold, self.threshold)


def _steps(hessian: jax.Array, point: Point, penalty: Penalty) -> _Steps:
    """A non-convex penalty is replaced by its tangent, which lies above it."""
    diagonal = jnp.diagonal(hessian)
    gain = 1 / jnp.where(diagonal > 0, diagonal + penalty.l2, jnp.inf)
    return _Steps(diagonal * gain, gain, penalty.slope(point.w) * gain)


@partial(jax.jit, static_argnums=0)
def _sweeps(count: int, hessian: jax.Array, point: Point, steps: _Steps) -> Point:
    """Cyclic coordinate descent. Any trailing axes are lanes of separate problems."""
    size = len(hessian)

    def update(j: jax.Array, point: Point) -> Point:
        at = partial(
            lax.dynamic_index_in_dim, index=j, keepdims=False, allow_negative_indices=False
        )
        here = jax.tree.map(at, point)
        new = jax.tree.map(at, steps).of(here)
        w = lax.dynamic_update_index_in_dim(point.w, new, j, 0, allow_negative_indices=False)
        return Point(w, point.pull - at(hessian) * (new - here.w))

    return lax.fori_loop(0, count, lambda _, point: lax.fori_loop(0, size, update, point), point)


def _sweeper(count: int) -> Callable[[jax.Array, Point, _Steps], Point]:
    def as_one_kernel(*operands: object) -> Point:
        # Before JAX 0.12 a CPU otherwise dispatches each update's operations one by one.
        return set_xla_metadata(
            _sweeps(count, *operands), xla_cpu_small_call="true", inlineable="false"
        )

    @jax.custom_batching.custom_vmap
    def sweep(*operands: object) -> Point:
        return lax.platform_dependent(*operands, cpu=as_one_kernel, default=partial(_sweeps, count))

    @sweep.def_vmap
    def in_lanes(lanes: int, batched: list, *operands: object) -> tuple[Point, Point]:
        """With the batch last, an update is a vector operation across problems."""

        def last(array: jax.Array, has_lanes: bool) -> jax.Array:
            return jnp.moveaxis(
                array if has_lanes else jnp.broadcast_to(array, (lanes, *array.shape)), 0, -1
            )

        point = sweep(*jax.tree.map(last, list(operands), batched))
        return jax.tree.map(lambda array: jnp.moveaxis(array, -1, 0), point), Point(True, True)

    return sweep


def _newton(
    hessian: jax.Array, point: Point, penalty: Penalty, damping: jax.Array
) -> tuple[Point, jax.Array]:
    """A step towards the minimum with the present support and signs, and its length."""
    w, active = point.w, point.w != 0
    bend = (
        penalty.l2
        + penalty.shape.curvature(jnp.abs(w), penalty.l1)
        + damping * jnp.diagonal(hessian)
    )
    system = jnp.where(active & active[:, None], hessian, 0) + jnp.diag(jnp.where(active, bend, 1))
    force = jnp.where(active, point.pull - penalty.l2 * w - jnp.sign(w) * penalty.slope(w), 0)
    factor = lax.linalg.cholesky(system, symmetrize_input=False)
    direction = jnp.nan_to_num(jax.scipy.linalg.cho_solve((factor, True), force))

    # A coefficient stops where it reaches zero. Up to the first such stop the step must descend.
    stops = jnp.where(direction * w < 0, -w / direction, jnp.inf)
    lengths = jnp.append(
        jnp.array([0, 1, 0.7, 0.5, 0.25, 0.1, 0.03], w.dtype), jnp.minimum(stops.min(), 1)
    )
    trials = jnp.where(lengths[:, None] >= stops, 0, w + lengths[:, None] * direction)
    point, best = _best(hessian, point, penalty, trials)
    return point, lengths[best]


def _all_at_once(hessian: jax.Array, point: Point, penalty: Penalty) -> Point:
    """Every coordinate's own update, taken together as far as that helps."""
    target = _steps(hessian, point, penalty).of(point)
    lengths = 0.25 ** jnp.arange(8, dtype=hessian.dtype)[:, None]
    return _best(hessian, point, penalty, (1 - lengths) * point.w + lengths * target)[0]


def _best(
    hessian: jax.Array, point: Point, penalty: Penalty, trials: jax.Array
) -> tuple[Point, jax.Array]:
    """The trial with the lowest objective, and its number."""
    w, moves = point.w, trials - point.w
    pushes = matmul(moves, hessian)
    # Summed term by term as changes, which rounding cannot swamp near the minimum.
    sparse = penalty.shape.value(jnp.abs(trials), penalty.l1) - penalty.shape.value(
        jnp.abs(w), penalty.l1
    )
    sparse = penalty.l1 * (jnp.abs(trials) - jnp.abs(w)) if penalty.shape.convex else sparse
    smooth = moves * (pushes / 2 - point.pull + penalty.l2 * (w + moves / 2))
    best = jnp.nanargmin((sparse + smooth).sum(axis=1))
    return Point(trials[best], point.pull - pushes[best]), best
