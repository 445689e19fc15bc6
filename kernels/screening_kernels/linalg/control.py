"""Loops and branches that run in Python on NumPy arrays, and are compiled on JAX's.

A host that has only a few problems can thus run a kernel without compiling it.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax import lax

from screening_kernels.linalg.products import AnyArray

T = TypeVar("T")


def while_loop(goes_on: Callable[[T], AnyArray], step: Callable[[T], T], state: T) -> T:
    """As `lax.while_loop`."""
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(state)):
        return lax.while_loop(goes_on, step, state)
    while goes_on(state):
        state = step(state)
    return state


def for_each_row(function: Callable[[AnyArray], T], rows: AnyArray) -> T:
    """As `lax.map`."""
    if isinstance(rows, jax.Array):
        return lax.map(function, rows)
    return jax.tree.map(lambda *arrays: np.stack(arrays), *map(function, rows))


def computed_if(needed: AnyArray, compute: Callable[[], T], otherwise: T) -> T:
    """The result of `compute` if it is `needed`. It is not run otherwise, unless under `vmap`."""
    if isinstance(needed, jax.Array):
        return lax.cond(needed, compute, lambda: otherwise)
    return compute() if needed else otherwise


def either(condition: AnyArray, chosen: T, otherwise: T) -> T:
    """One of two trees of arrays."""
    xp = condition.__array_namespace__()
    return jax.tree.map(lambda one, other: xp.where(condition, one, other), chosen, otherwise)
