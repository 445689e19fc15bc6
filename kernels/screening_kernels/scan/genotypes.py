"""Genotypes as PLINK packs them: two bits for each call, and here sixteen calls to a word.

A call's code is 0 for two copies of the counted allele, 1 if it is missing, 2 for one copy and 3 for
none. The first sample has the lowest bits, and a variant's words are padded with the code 3.
"""

from functools import reduce
from operator import add

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from screening_kernels.linalg.products import AnyArray

CALLS_PER_WORD = 16
LOW_BITS = np.uint32(0x5555_5555)
PATTERNS = 3**4  # of the four calls in a byte
DIGITS = np.arange(PATTERNS)[:, None] // 3 ** np.arange(4)[:, None, None] % 3  # (4, patterns, 1)
# With two words and these numbers of vectors, XLA makes one vectorised loop of a step's look-ups.
STEP_WORDS = 2
LANES = (16, 32)


def missing_bits(words: AnyArray) -> AnyArray:
    """The low bit of each missing call."""
    bits = words >> 1
    bits ^= words  # NumPy does these in place.
    bits &= words
    bits &= LOW_BITS
    return bits


def mean_calls(words: AnyArray, samples: int) -> AnyArray:
    """The float32 mean of each variant's calls that are not missing, or 0 if all are."""
    xp = words.__array_namespace__()
    fields = _copies(words)
    copies = xp.bitwise_count(fields) + xp.bitwise_count(fields & ~LOW_BITS)
    called = samples - xp.bitwise_count(missing_bits(words)).sum(axis=1, dtype=np.int32)
    return (copies.sum(axis=1, dtype=np.int32) / xp.maximum(called, 1)).astype(np.float32)


def unpacked(words: jax.Array, fills: jax.Array, first: jax.Array, count: int) -> jax.Array:
    """`count` samples from the `first`, as (1, samples, variants). A missing call takes its fill."""
    sample = (first + jnp.arange(count)).astype(np.uint32)
    word = words.T.at[sample // CALLS_PER_WORD].get(mode="promise_in_bounds")
    code = word >> 2 * (sample % CALLS_PER_WORD)[:, None] & 3
    copies = 2 - lax.population_count(code)
    return jnp.where(code == 1, fills, copies.astype(fills.dtype))[None]


def looked_up_sums(
    words: jax.Array, flipped: jax.Array, vectors: jax.Array, squared: jax.Array
) -> jax.Array:
    """Products of calls with vectors, by the method of the Four Russians. Missing calls count as 0.

    A byte holds four calls, so its term is one of 81 that all the variants share. One addition
    from a table of those replaces unpacking the byte and four multiplications.

    Args:
        words: (variants, words), in whole steps.
        flipped: (variants,), whether to count the other allele.
        vectors: (panels, samples, lanes).
        squared: (panels, lanes), whether a vector multiplies the squares of the calls.

    Returns:
        The sums (panels, variants, lanes).
    """
    homozygous = ~(words ^ words >> 1) & LOW_BITS
    counted = jnp.where(flipped[:, None], words ^ 3 * homozygous, words)
    by_step = _in_base_three(counted).T.reshape(-1, STEP_WORDS, len(words))
    lanes = vectors.shape[2]
    step_bytes = 4 * STEP_WORDS

    def of_panel(panel: tuple[jax.Array, jax.Array]) -> jax.Array:
        by_sample, is_squared = panel
        values = jnp.where(is_squared, DIGITS**2, DIGITS).astype(vectors.dtype)

        def tables(by_byte: jax.Array) -> jax.Array:
            return reduce(add, (by_byte[:, i, None] * values[i] for i in range(4)))

        def add_step(sums: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
            numbers, by_byte = step
            # Only a branch makes XLA write the tables out, and not compute each entry where it is used.
            zeros = jnp.zeros((len(by_byte), PATTERNS, lanes), vectors.dtype)
            table = lax.cond(by_byte.any(), tables, lambda _: zeros, by_byte).reshape(-1, lanes)
            for byte in range(step_bytes):
                pattern = (numbers[byte // 4] >> 8 * (byte % 4) & 127).astype(np.int32)
                terms = table.at[PATTERNS * byte + pattern]
                sums += terms.get(mode="promise_in_bounds", wrap_negative_indices=False)
            return sums, None

        # With a spare table, the compiler sees that no look-up needs its bounds checked.
        by_byte = by_sample.reshape(-1, step_bytes, 4, lanes)
        by_byte = jnp.pad(by_byte, ((0, 0), (0, 1), (0, 0), (0, 0)))
        zeros = jnp.zeros((len(words), lanes), vectors.dtype)
        return lax.scan(add_step, zeros, (by_step, by_byte))[0]

    return lax.map(of_panel, (vectors, squared))


def _copies(words: AnyArray) -> AnyArray:
    """Each code replaced by its number of copies, or by 0 if it is missing."""
    carriers = ~words & LOW_BITS
    return carriers + (carriers & ~(words >> 1))


def _in_base_three(words: jax.Array) -> jax.Array:
    """Each byte replaced by the number whose digits are its four numbers of copies."""
    copies = _copies(words)
    pairs = (copies & 0x3333_3333) + 3 * (copies >> 2 & 0x3333_3333)
    return (pairs & 0x0F0F_0F0F) + 9 * (pairs >> 4 & 0x0F0F_0F0F)
