"""What the lasso's driver is given, and what it returns."""

from typing import NamedTuple

import numpy as np

from screening.paths.coefficients import Entries
from screening_kernels.losses import Loss
from screening_kernels.penalties import Shape
from screening_kernels.standardise import Scaling


class Settings(NamedTuple):
    loss: Loss
    shape: Shape
    l1_ratio: float
    tol: float
    scaling: Scaling
    factors: np.ndarray | None  # (m,), positive; infinite for a column that is left out
    # A path ends, and is empty from there on, once it has this many columns.
    enough: int | None = None
    y_unit: np.ndarray | float = 1.0  # (P,): what each lane's y and penalties were divided by


class Solved(NamedTuple):
    """A panel's paths. Rows of `entries` are numbered as lane * L + penalty."""

    entries: Entries
    free: np.ndarray  # (P, L, c)
    gap: np.ndarray  # (P, L)
    largest: np.ndarray  # (P,)
    status: np.ndarray  # (P,)
