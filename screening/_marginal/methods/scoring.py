"""What a method makes of a panel of problems."""

from dataclasses import dataclass

import numpy as np

from screening._data.problems import Problems
from screening._data.row_groups import RowGroups
from screening._marginal.significance import Test
from screening._sources.tiling import MOST_ROWS
from screening_kernels.marginal.scores import Scorer
from screening_kernels.scan.moments import RowVectors


@dataclass(frozen=True)
class Scoring:
    """What to contract X with, and how to score a column in float64.

    Arrays lead with (R, q) or broadcast to it.
    """

    problems: Problems
    groups: RowGroups
    probe: RowVectors
    scorer: Scorer
    responses: np.ndarray  # (R, q, …, n), as `scorer.exact` takes them
    status: np.ndarray
    plain: bool = False
    test: Test | None = None
    y_norm: np.ndarray | None = None


@dataclass(frozen=True)
class Tabled:
    """The scores themselves, from a method that is not a function of moments."""

    problems: Problems
    table: np.ndarray  # (R, q, m), with NaN for a column that has no score
    status: np.ndarray


def rounding_of(rows: int, dtype: np.dtype) -> np.ndarray:
    """A bound on the relative error of a tile's sums, at least wide enough to catch every tie."""
    rows = min(rows, MOST_ROWS)
    error = max((8 + rows**0.5 + rows / 32) * np.finfo(dtype).eps, 1e-12)
    return np.full((1, 1), error, dtype)
