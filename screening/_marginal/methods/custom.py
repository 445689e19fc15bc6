"""A caller's own score for which larger is better, whatever its sign."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
from jax.typing import ArrayLike

from screening._core.errors import InputError

OwnScore = Callable[[jax.Array, jax.Array], ArrayLike]


@dataclass(frozen=True)
class LargerIsBetter:
    """A class and not a closure, so that an estimator which holds one can be pickled."""

    function: OwnScore
    signed = True

    def __call__(self, x: jax.Array, y: jax.Array) -> ArrayLike:
        return self.function(x, y)

    @property
    def __name__(self) -> str:
        return getattr(self.function, "__name__", "a function")


def larger_is_better(function: OwnScore) -> LargerIsBetter:
    """Mark your own score as one whose largest values are best, such as a negated error.

    An unmarked score is ranked by its absolute value, as a correlation is. Under a marked one a
    constant column scores -inf and not 0, so that it still ranks last. It works as a decorator too.

    Args:
        function: a JAX function of one column and the response, which returns a number.

    Returns:
        A function to pass as `method`, wherever your own score is taken.

    >>> from screening import screen
    >>> closeness = larger_is_better(lambda x, y: -((x - y) ** 2).mean())
    >>> screen([[9, 1, 2], [0, 2, 2], [7, 4, 1]], [1, 2, 3], k=2, method=closeness).indices
    array([1, 2])
    """
    if not callable(function):
        raise InputError(
            f"larger_is_better was given {function!r}; pass a function of a column and the response"
        )
    return LargerIsBetter(function)
