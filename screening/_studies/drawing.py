"""Draws the replicates of a model, so that each depends only on the seed and its number."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal
from jax.typing import ArrayLike

from screening._core.errors import InputError
from screening._runtime.buffers import aligned_empty, on_default_device
from screening._runtime.compiling import compiled, jitted
from screening._runtime.placement import Placement
from screening._runtime.threads import in_parallel
from screening_kernels.linalg.products import AnyArray

# Draws one replicate from a key.
ModelFunction: TypeAlias = Callable[[jax.Array], Sequence[ArrayLike] | ArrayLike]

# Replicates are drawn in blocks whose size depends on the model alone, each in the same place of the
# same compiled code, so not even its rounding depends on the chunks. A CPU's block stays in cache.
MOST_BLOCK_BYTES = 2**27


class Model:
    """A model whose numbers are traced, so that studies which differ only in them compile once."""

    def __call__(self, key: jax.Array) -> tuple[jax.Array, ...]:
        raise NotImplementedError


class Drawer:
    """Compiles a model, and draws any range of its replicates."""

    @jax.transfer_guard("allow")
    def __init__(
        self,
        model: ModelFunction,
        seed: int,
        missing_allowed: bool,
        placement: Placement,
    ) -> None:
        self.x64 = bool(jax.enable_x64.value)  # type: ignore[attr-defined]
        self.seed = np.array(divmod(seed, 2**32), np.uint32)
        self.compiled: Callable[..., list[AnyArray]]
        if isinstance(model, Model):
            self.arrays = jax.eval_shape(model, _key(self.seed))
            self.compiled = partial(_of_any_model(missing_allowed), model)
        else:
            # Compiled anew for each study, since a function may read variables that have changed.
            self.arrays = _checked_outputs(model)
            self.compiled = jitted(partial(_block, model, missing_allowed=missing_allowed))
        self.bytes = max(sum(math.prod(a.shape) * a.dtype.itemsize for a in self.arrays), 64)
        fitting = min(8 * placement.tile_cells, MOST_BLOCK_BYTES) // self.bytes
        self.joins_in_numpy = placement.shares_memory
        self.block = 1 << max(fitting.bit_length() - 1, 0)

    @jax.transfer_guard("allow")
    def draw(self, span: slice) -> tuple[list[jax.Array], np.ndarray]:
        """The arrays of some replicates, and which of the replicates are finite."""

        def block(first: int) -> list[AnyArray]:
            numbers = np.arange(first, first + self.block).astype(np.uint32)
            with jax.enable_x64(self.x64):
                return self.compiled(self.seed, numbers)

        firsts = range(span.start - span.start % self.block, span.stop, self.block)
        if not self.joins_in_numpy:
            join = compiled(_joined, count=span.stop - span.start)
            *arrays, finite = join(list(map(block, firsts)), np.int32(span.start - firsts[0]))
            return arrays, np.asarray(finite)

        count = span.stop - span.start
        buffers = [aligned_empty((count, *a.shape), a.dtype) for a in self.arrays]
        usable = np.empty(count, bool)

        def fill(first: int) -> None:
            start = max(first, span.start)
            stop = min(first + self.block, span.stop)
            for buffer, drawn in zip([*buffers, usable], block(first), strict=True):
                wanted = np.asarray(drawn)[start - first : stop - first]
                buffer[start - span.start : stop - span.start] = wanted

        fill(firsts[0])  # The first runs alone, or every thread would compile the model.
        in_parallel(fill, firsts[1:])
        return on_default_device(buffers), usable


def _joined(blocks: list[list[jax.Array]], start: jax.Array, count: int) -> list[jax.Array]:
    wholes = map(jnp.concatenate, zip(*blocks, strict=True))
    return [jax.lax.dynamic_slice_in_dim(whole, start, count) for whole in wholes]


def _key(seed: AnyArray) -> jax.Array:
    """A threefry key. Under `vmap`, the other generators make a replicate depend on its batch."""
    return jax.random.wrap_key_data(seed, impl="threefry2x32")


def _replicate(model: ModelFunction, key: jax.Array) -> list[jax.Array]:
    with jax.default_matmul_precision("highest"):
        drawn = model(key)
    arrays = drawn if isinstance(drawn, tuple | list) else [drawn]
    return [jnp.asarray(array) for array in arrays]


def _block(
    model: ModelFunction, seed: jax.Array, numbers: jax.Array, missing_allowed: bool
) -> list[jax.Array]:
    def one(number: jax.Array) -> list[jax.Array]:
        arrays = _replicate(model, jax.random.fold_in(_key(seed), number))
        flaws = [jnp.isinf(a) if missing_allowed else ~jnp.isfinite(a) for a in arrays]
        return [*arrays, ~jnp.stack([flaw.any() for flaw in flaws]).any()]

    return jax.vmap(one)(numbers)


@cache
def _of_any_model(missing_allowed: bool) -> Callable[..., list[AnyArray]]:
    return jitted(partial(_block, missing_allowed=missing_allowed))


def _checked_outputs(model: ModelFunction) -> list[jax.core.AbstractValue]:
    def trace() -> ClosedJaxpr:
        return jax.make_jaxpr(lambda key: _replicate(model, key))(_key(np.zeros(2, np.uint32)))

    try:
        traced = trace()
        again = trace()
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"model cannot be traced ({type(error).__name__}: {str(error).partition(chr(10))[0]}); "
            "write it as model(key) returning a tuple of arrays, with jax.random and jax.numpy in "
            "place of NumPy, jnp.where in place of `if`, and shapes that do not depend on the key"
        ) from error
    if not traced.out_avals:
        raise InputError("model returned no arrays; return a tuple of them, such as (X, y)")
    for first, second in zip(_constants(traced), _constants(again), strict=False):
        if first.tobytes() != second.tobytes():
            raise InputError(
                "model draws from a generator outside JAX, such as NumPy's, so every replicate "
                "would get the same values; draw with jax.random from its key, or draw what "
                "should stay fixed outside the model"
            )
    return list(traced.out_avals)


def _constants(traced: ClosedJaxpr) -> list[np.ndarray]:
    atoms = [*traced.jaxpr.outvars, *(atom for step in traced.eqns for atom in step.invars)]
    values = [*traced.consts, *(atom.val for atom in atoms if isinstance(atom, Literal))]
    keys = jax.dtypes.prng_key
    return [np.asarray(v) for v in values if not jnp.issubdtype(jax.typeof(v).dtype, keys)]
