"""A penalised quadratic on a small working set: coordinate sweeps mixed with Newton steps."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from screening_kernels.linalg.decompositions import all_batched, solve_positive
from screening_kernels.linalg.products import matmul
from screening_kernels.penalised.penalties import Penalty

# Problems up to this size are faster several at a time, as lanes of a vector, than one by one.
MOST_IN_LANES = 64


class Mix(NamedTuple):
    """A solve takes up to `steps` steps, each a Newton step and some coordinate sweeps.

    The device and the size of the problem change nothing else.
    """

    steps: int
    sweeps: int  # with none, all coordinates move at once, which is one kernel on a GPU

    @classmethod
    def on(cls, cpu: bool, size: int) -> "Mix":
        if not cpu:
            return cls(30, 0)
        # Lanes wait for the slowest among them, so small sets go back sooner to be selected anew.
        return cls(3, 20) if size <= MOST_IN_LANES else cls(30, 6)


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
    """Descend from `start` until `solved`, or for `mix.steps` steps."""
    least_damping = 30 * jnp.finfo(hessian.dtype).eps

    def step(state: tuple) -> tuple:
        count, point, damping = state
        point, length = _newton(hessian, point, penalty, damping)
        damping = jnp.clip(damping * jnp.where(length < 0.2, 10, 0.1), least_damping, 1)
        if mix.sweeps:
            point = _sweeper(mix.sweeps)(hessian, point, _steps(hessian, point, penalty))
        else:
            point = _all_at_once(hessian, point, penalty)
        return count + 1, point, damping

    def unfinished(state: tuple) -> jax.Array:
        return (state[0] == 0) | ((state[0] < mix.steps) & ~solved(state[1]))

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


def _one_kernel(function: Callable[..., Any], *operands: Any) -> Any:
    """Call a function that loops over small steps, compiled whole.

    Before JAX 0.12 a CPU otherwise dispatches the operations of each step one by one.
    """

    def tagged(*operands: Any) -> Any:
        found = jax.jit(function)(*operands)
        return set_xla_metadata(found, xla_cpu_small_call="true", inlineable="false")

    return lax.platform_dependent(*operands, cpu=tagged, default=function)


def _sweeper(count: int) -> Callable[[jax.Array, Point, _Steps], Point]:
    @jax.custom_batching.custom_vmap
    def sweep(*operands: object) -> Point:
        return _one_kernel(partial(_sweeps, count), *operands)

    @sweep.def_vmap
    def in_lanes(lanes: int, batched: list, *operands: object) -> tuple[Point, Any]:
        """With the batch last, an update is a vector operation across problems."""
        operands = all_batched(lanes, batched, operands)
        point = sweep(*jax.tree.map(lambda array: jnp.moveaxis(array, 0, -1), operands))
        return jax.tree.map(lambda array: jnp.moveaxis(array, -1, 0), point), jax.tree.map(
            lambda _: True, point
        )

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
    direction = jnp.nan_to_num(solve_positive(system, force))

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
