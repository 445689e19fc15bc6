"""The squares and pairwise products of a matrix's columns, each made where it is used."""

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.linalg.products import AnyArray
from screening_kernels.linalg.pytree import pytree
from screening_kernels.scan.windows import GridWindow, Shape


def pairs_of(factors: int, columns: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The two factors i ≤ j of each column. The order is (0, 0), (0, 1), … (1, 1), (1, 2), …

    >>> import numpy as np
    >>> pairs_of(3, np.arange(6))
    (array([0, 0, 0, 1, 1, 2]), array([0, 1, 2, 1, 2, 2]))
    """
    xp = columns.__array_namespace__()
    # Counted from the end, the rows of the triangle have the lengths 1, 2, 3, …
    later = factors * (factors + 1) // 2 - 1 - columns.astype(int)
    row = ((xp.sqrt(8.0 * later + 1) - 1) / 2).astype(int)
    return factors - 1 - row, factors - 1 - later + row * (row + 1) // 2


@pytree
class ProductWindow(GridWindow):
    """A window on the products of the columns of `data`, which is (n, factors)."""

    def read_stored(self, shape: Shape) -> jax.Array:
        _, first_row, first_column = self.origin
        rows = lax.dynamic_slice_in_dim(
            self.data, first_row, shape[1], allow_negative_indices=False
        )
        pairs = pairs_of(self.data.shape[1], first_column + jnp.arange(shape[2]))
        # Otherwise a square root would be taken for every row.
        i, j = lax.optimization_barrier(pairs)
        return (rows.take(i, axis=1, mode="clip") * rows.take(j, axis=1, mode="clip"))[None]
