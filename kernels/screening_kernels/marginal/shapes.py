"""Whether a textbook tail holds, judged from the shapes of a column and a response. NumPy or JAX.

The t test is exact if either of the two is normal. Otherwise its error depends on the products of
their skewnesses and of their kurtoses, and Cramér's series says how large it is.
"""

import math
from typing import NamedTuple, Self

from screening_kernels.linalg.products import AnyArray, dots
from screening_kernels.linalg.row_groups import divided
from screening_kernels.marginal.saddlepoint import CENTRE

# A tail holds if it is within a quarter of the truth, as far out as p = 5 × 10⁻⁸.
MOST_TAIL_ERROR = math.log(1.25)
FAR = 5.45
# A vector is taken for normal unless its skewness is this many standard errors from 0. Its kurtosis,
# whose own law is skewed, may be one more.
RESPONSE_ERRORS = 3.0
COLUMN_ERRORS = 2.5
# Only a vector that has little more than two values has a kurtosis below this.
TWO_VALUED = -1.5
WEIGHT_ERRORS = 2.0


class Shape(NamedTuple):
    """The moments (…) of vectors about 0."""

    count: AnyArray  # of the rows in use
    length: AnyArray
    skew: AnyArray
    kurtosis: AnyArray  # in excess of the normal's

    @classmethod
    def of(cls, vectors: AnyArray, count: AnyArray) -> Self:
        """Of vectors (…, n), which are 0 on the rows that are not among the `count` in use."""
        squares = vectors * vectors
        total = dots(vectors, vectors)
        divisor = total + (total == 0)
        skew = count**0.5 * dots(squares, vectors) / divisor**1.5
        kurtosis = count * dots(squares, squares) / divisor**2 - 3 * (total > 0)
        return cls(count, total**0.5, skew, kurtosis)

    def looks_normal(self, errors: float) -> AnyArray:
        """(…): whether a normal sample could well have this shape."""
        limit = 24 * (errors + 1) ** 2
        return (self.count * self.skew**2 <= 6 * errors**2) & (
            (self.count * self.kurtosis**2 <= limit)
            | ((self.kurtosis > TWO_VALUED) & (self.kurtosis < 0))
        )


def tail_error(skew: AnyArray | float, kurtosis: AnyArray, z: AnyArray | float) -> AnyArray:
    """The log of how many times the normal's two tails beyond z a sum of that shape has, at most."""
    xp = kurtosis.__array_namespace__()
    third = skew * z**3 / 6
    return xp.logaddexp(third, -third) - math.log(2) + xp.maximum(kurtosis, 0) * z**4 / 24


def misleads(
    column: Shape, response: Shape, z: AnyArray, self_normalised: bool = False
) -> AnyArray:
    """Whether the normal tail beyond z is too light for the product of two such vectors, shuffled.

    A sum that is divided by the length of its own terms suffers twice as much from their skewness.
    """
    skew = (1 + self_normalised) * column.skew * response.skew / column.count**0.5
    kurtosis = column.kurtosis * response.kurtosis / column.count
    is_wrong = tail_error(skew, kurtosis, z.clip(max=FAR)) > MOST_TAIL_ERROR
    is_exact = column.looks_normal(COLUMN_ERRORS) | response.looks_normal(RESPONSE_ERRORS)
    return (z > CENTRE) & is_wrong & ~is_exact


def weights_misfit(residuals: AnyArray, weights: AnyArray) -> AnyArray:
    """(…): whether whitened residuals (…, n) of length 1 grow with their weights.

    They do not under inverse variances, and they do under sampling weights.
    """
    used = weights > 0
    count = used.sum(axis=-1)
    excess = divided(weights, weights.sum(axis=-1)) * count[..., None] - used
    error = (2 * dots(excess, excess)) ** 0.5 / count.clip(1)
    return dots(excess, residuals**2) > WEIGHT_ERRORS * error + 1e-6
