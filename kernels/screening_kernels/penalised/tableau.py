"""The lasso on a working set, solved exactly by pivots of its Gram matrix (the sweep operator).

The *basic* columns A are those whose coefficients are kept stationary, each with a fixed sign. With G the
Gram matrix and N the other columns, the tableau is

    T[A, A] = −G[A, A]⁻¹      T[A, N] = G[A, A]⁻¹ G[A, N]      T[N, N] = G[N, N] − G[N, A] T[A, N].

So row j says how the basic coefficients and the other gradients follow a move of coefficient j. Each step
moves the coefficient that is furthest from stationary, until it is stationary and becomes basic, or a basic
one reaches zero and leaves (Goldfarb and Idnani 1983). The objective never rises, and the basic columns stay
independent, so neither collinear columns nor copies slow it down.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.products import AnyArray, einsum, matmul
from screening_kernels.penalised.loops import Loops

# A large tableau is updated this many rows at a time, which then stay in a core's cache.
PANEL_ROWS = 128
# The blocks of steps in a round, beside two steps for each slot. The gradient is then computed afresh.
MOST_BLOCKS = 64
FIXED_BLOCKS = 2


class Point(NamedTuple):
    """Coefficients, with the quadratic's gradient there."""

    coef: jax.Array
    gradient: jax.Array


class Tableau(NamedTuple):
    """The swept Gram matrix of a working set of S slots."""

    matrix: AnyArray  # (S, S); the row and the column of a slot mean nothing unless it is filled in
    signs: AnyArray  # (S,), of the basic coefficients, and 0 for the others
    squares: AnyArray  # (S,): the Gram matrix's diagonal, or 0 for a slot that is not filled in

    @classmethod
    def empty(cls, size: int, dtype: jnp.dtype) -> Self:
        """With no slot filled in."""
        return cls(jnp.zeros((size, size), dtype), jnp.zeros(size, dtype), jnp.zeros(size, dtype))

    def cleared(self, clear: jax.Array) -> Self:
        """If `clear`, with no slot filled in."""
        return self._replace(
            signs=jnp.where(clear, 0, self.signs), squares=jnp.where(clear, 0, self.squares)
        )

    @property
    def inflation(self) -> jax.Array:
        """The largest variance inflation factor of a basic column, which tells how many digits are lost."""
        return (-jnp.diagonal(self.matrix) * self.squares * jnp.abs(self.signs)).max()


class Pending(NamedTuple):
    """A block of B pivots, which are applied to the matrix together, as one product.

    A pivot on slot k clears row and column k, and subtracts `vector vectorᵀ / pivot` from the whole.
    """

    vectors: jax.Array  # (B, S)
    reciprocals: jax.Array  # (B,), of the pivots; 0 for a step that made none
    cleared_at: jax.Array  # (S,): the last step that cleared each slot, or -1

    @classmethod
    def none(cls, block: int, like: jax.Array) -> Self:
        """For slots `like` these (S,)."""
        vectors = jnp.zeros((block, len(like)), like.dtype)
        return cls(vectors, vectors[:, 0], jnp.full(len(like), -1, jnp.int32))

    def row(self, matrix: jax.Array, slot: jax.Array) -> jax.Array:
        """(S,): one row of the matrix as it will be."""
        steps = jnp.arange(len(self.vectors))
        since = self.cleared_at[slot]
        weights = jnp.where(steps >= since, self.vectors[:, slot] * self.reciprocals, 0)
        old = jnp.where((self.cleared_at < 0) & (since < 0), matrix[slot], 0)
        return old - (weights[:, None] * self._standing()).sum(axis=0)

    def with_pivot(
        self, step: jax.Array, at: jax.Array, vector: jax.Array, reciprocal: jax.Array
    ) -> Self:
        """With one more, on the slot that the mask `at` marks, if there is one."""
        return type(self)(
            lax.dynamic_update_index_in_dim(self.vectors, vector, step, 0),
            lax.dynamic_update_index_in_dim(self.reciprocals, reciprocal, step, 0),
            jnp.where(at, step.astype(jnp.int32), self.cleared_at),
        )

    def applied(self, matrix: jax.Array, loops: Loops) -> jax.Array:
        """The matrix after all of the pivots."""
        vectors = self._standing()
        scaled = vectors.T * self.reciprocals
        untouched = self.cleared_at < 0
        size = len(matrix)
        height = PANEL_ROWS if loops.end_early and not size % PANEL_ROWS else size

        def update(panel: jax.Array | int, matrix: jax.Array) -> jax.Array:
            rows, left, stay = (
                lax.dynamic_slice_in_dim(array, panel * height, height)
                for array in (matrix, scaled, untouched)
            )
            rows = jnp.where(stay[:, None] & untouched, rows, 0) - matmul(left, vectors)
            return lax.dynamic_update_slice_in_dim(matrix, rows, panel * height, 0)

        return (
            update(0, matrix)
            if height == size
            else lax.fori_loop(0, size // height, update, matrix)
        )

    def _standing(self) -> jax.Array:
        """The vectors, without the entries that later pivots cleared."""
        return jnp.where(jnp.arange(len(self.vectors))[:, None] >= self.cleared_at, self.vectors, 0)


class Search(NamedTuple):
    """The state of the steps in `descend`."""

    point: Point
    signs: jax.Array  # (S,), as in the tableau
    # (S,): the move that makes the basic coefficients stationary, beside what the other gradients then lose.
    correction: jax.Array
    correcting: jax.Array  # whether that move is still to be made
    movable: jax.Array  # (S,)
    entering: jax.Array  # the slot to move after that
    unfinished: jax.Array


def block_size(size: int) -> int:
    """The pivots in a block. A longer one reads the matrix less often, but costs more in each step."""
    return min(max(size // 16, 8), 32)


def descend(
    tableau: Tableau,
    start: Point,
    levels: jax.Array,
    slack: jax.Array,
    wanted: jax.Array,
    loops: Loops,
    to_the_end: bool = False,
) -> tuple[Tableau, jax.Array, jax.Array]:
    """Minimise the quadratic plus Σ level |coef|, over the slots that are filled in.

    Args:
        tableau: whose basic coefficients have its signs in `start`.
        start: the coefficients and their gradient.
        levels: (S,), of the penalty.
        slack: a column enters only if its gradient exceeds its level by more than this share.
        wanted: whether to move at all.
        loops: how to run the steps.
        to_the_end: whether even a device that cannot end a loop early tests each block for the minimum.

    Returns:
        The new tableau, the new coefficients, and whether the steps ran out before the minimum.
    """
    block = block_size(len(levels))
    # A column whose residual on the basic ones is shorter than this may be rounding alone.
    least_pivots = tableau.squares * jnp.finfo(levels.dtype).eps ** 0.75

    def take_block(_: jax.Array, state: tuple[jax.Array, Search]) -> tuple[jax.Array, Search]:
        matrix, search = state
        search, pending = loops.repeat(
            lambda step, state: _step(step, *state, matrix, levels, least_pivots, slack),
            (search, Pending.none(block, levels)),
            lambda state: state[0].unfinished,
            most=block,
            fixed=block,
        )
        return pending.applied(matrix, loops), search

    excess = jnp.abs(tableau.signs) * start.gradient + tableau.signs * levels
    first = Search(
        point=start,
        signs=tableau.signs,
        correction=matmul(excess, tableau.matrix),
        correcting=jnp.asarray(True),
        movable=tableau.squares > 0,
        entering=jnp.zeros((), jnp.int32),
        unfinished=wanted,
    )
    matrix, last = Loops(loops.end_early or to_the_end).repeat(
        take_block,
        (tableau.matrix, first),
        lambda state: state[1].unfinished,
        most=MOST_BLOCKS + 2 * len(levels) // block,
        fixed=FIXED_BLOCKS,
    )
    return tableau._replace(matrix=matrix, signs=last.signs), last.point.coef, last.unfinished


def minimum(
    gram: jax.Array,
    start: Point,
    levels: jax.Array,
    slack: jax.Array,
    wanted: jax.Array,
    loops: Loops,
) -> jax.Array:
    """The coefficients that `descend` finds, from a new tableau of this Gram matrix."""
    tableau = Tableau(gram, jnp.zeros_like(levels), jnp.diagonal(gram))
    return descend(tableau, start, levels, slack, wanted, loops, to_the_end=True)[1]


def _step(
    step: jax.Array,
    search: Search,
    pending: Pending,
    matrix: jax.Array,
    levels: jax.Array,
    least_pivots: jax.Array,
    slack: jax.Array,
) -> tuple[Search, Pending]:
    """Move along the correction, or else with the entering coefficient, and pivot where the move ends."""
    (coef, gradient), signs, correction, correcting, movable, j, unfinished = search
    slots = jnp.arange(len(coef))
    basic = signs != 0
    is_entering = (slots == j) & ~correcting
    entering_sign = jnp.sign(jnp.where(coef[j] == 0, -gradient[j], coef[j]))
    entering_row = pending.row(matrix, j)
    dependent = entering_row[j] <= least_pivots[j]
    slope = gradient[j] + levels[j] * entering_sign
    entering_move = -slope / jnp.maximum(entering_row[j], least_pivots[j])
    direction = jnp.where(correcting, correction, -entering_move * entering_row)
    direction = jnp.where(unfinished & movable, direction, 0)
    move = jnp.where(is_entering & unfinished, entering_move, jnp.where(basic, direction, 0))

    # The move ends early if it would take a coefficient across zero.
    crosses = move * jnp.where(is_entering, entering_sign, signs) < 0
    stops = jnp.where(crosses, jnp.abs(coef / move), 1)
    k = lax.argmin(stops, 0, jnp.int32)
    length = jnp.minimum(stops[k], 1)
    blocked = crosses[k] & (stops[k] <= 1)
    excess = jnp.where(basic & unfinished & correcting, gradient + levels * signs, 0)
    coef = jnp.where(blocked & (slots == k), 0, coef + length * move)
    gradient -= length * jnp.where(basic, excess, direction)

    leaves = blocked & basic[k]
    completed = unfinished & ~blocked & ~correcting
    enters = completed & ~dependent
    slot = jnp.where(leaves, k, j)
    at = (slots == slot) & (leaves | enters)
    row = pending.row(matrix, slot)
    reciprocal = jnp.where(leaves | enters, 1 / row[slot], 0)
    vector = jnp.where(at, jnp.where(leaves, 1, -1), jnp.where(movable, row, 0))
    signs = jnp.where(at, jnp.where(leaves, 0, entering_sign), signs)
    # What is left of the correction must now hold the coefficient that left at zero.
    correction = jnp.where(at, excess, correction) - vector * (correction[slot] * reciprocal)
    correcting &= blocked
    movable &= ~(is_entering & completed & dependent)

    # A coefficient that is neither zero nor basic goes first.
    violation = jnp.where(coef == 0, jnp.abs(gradient) / levels - 1, jnp.inf)
    violation = jnp.where(movable & (signs == 0), violation, 0)
    j = lax.argmax(violation, 0, jnp.int32)
    unfinished &= correcting | (violation[j] > slack)
    search = Search(
        Point(coef, gradient), signs, (1 - length) * correction, correcting, movable, j, unfinished
    )
    return search, pending.with_pivot(step, at, vector, reciprocal)


class Projection(NamedTuple):
    """B new columns, regressed on the basic ones."""

    rows: jax.Array  # (B, S): theirs in the tableau, of which the basic slots hold the coefficients
    corner: jax.Array  # (B, B): the Gram matrix of their residuals


def projected(tableau: Tableau, products: jax.Array, gram: jax.Array) -> Projection:
    """From the new columns' products (B, S) with the working set, and (B, B) with each other."""
    basic = tableau.signs != 0
    with_basic = jnp.where(basic, products, 0)
    explained = matmul(with_basic, tableau.matrix)
    rows = jnp.where(basic, 0, products) - explained
    return Projection(rows, gram + einsum("as,bs->ab", with_basic, explained))


def filled_in(tableau: Tableau, places: jax.Array, new: Projection, squares: jax.Array) -> Tableau:
    """With new columns in these slots (B,), none of which is basic. One beyond the last is ignored."""
    rows = placed(new.rows, places, new.corner)
    matrix = tableau.matrix.at[places].set(rows, mode="drop")
    return tableau._replace(
        matrix=matrix.at[:, places].set(rows.T, mode="drop"),
        squares=placed(tableau.squares, places, squares),
    )


def placed(array: jax.Array, places: jax.Array, values: jax.Array) -> jax.Array:
    """`array[..., places] = values` for a small array, which compiles and runs sooner than a scatter."""
    matches = places[:, None] == jnp.arange(array.shape[-1])
    source = jnp.where(matches, jnp.arange(len(places))[:, None], -1).max(axis=0)
    return jnp.where(source >= 0, values[..., source], array)
