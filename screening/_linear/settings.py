"""What the lasso's driver is given, and what it returns."""

from typing import NamedTuple

import numpy as np

from screening._linear.coefficients import Entries
from screening_kernels.linalg.standardise import Scaling
from screening_kernels.penalised.families import Family
from screening_kernels.penalised.penalties import Shape


class Settings(NamedTuple):
    family: Family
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
