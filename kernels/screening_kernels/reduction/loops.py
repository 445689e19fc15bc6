"""Loops that run until a test fails, in the form that suits the device.

A GPU waits for the host at every test of a loop of unknown length, and never in one of known length.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

State = TypeVar("State")

STEPS_PER_TEST = 8


def iterate(
    unfinished: Callable[[State], jax.Array],
    step: Callable[[State], State],
    state: State,
    lock_step: bool,
    most: int | None = None,
) -> State:
    """The result of `lax.while_loop`.

    In `lock_step`, the steps run in blocks of known length, and those after the end change nothing.
    If there can be at `most` a few steps, one block holds them all.
    """
    if not lock_step:
        return lax.while_loop(unfinished, step, state)

    def guarded(_: jax.Array, state: State) -> State:
        going = unfinished(state)
        return jax.tree.map(lambda new, old: jnp.where(going, new, old), step(state), state)

    def block(state: State) -> State:
        return lax.fori_loop(0, most or STEPS_PER_TEST, guarded, state)

    return block(state) if most else lax.while_loop(unfinished, block, state)
