"""Checks a list of penalties."""

import math

import numpy as np

from screening._core.errors import InputError
from screening._core.tables import numbers
from screening._core.types import Numbers
from screening._runtime.memory import check_fits


def penalties(given: Numbers, name: str, batch: tuple[int, ...], zero_allowed: bool) -> np.ndarray:
    """One number, (L,) or (…, L), as a row for each problem."""
    values = np.array(numbers(given, name).values, np.float64, ndmin=1)
    if not values.size or values.shape[:-1] not in ((), batch):
        each = f", or {(*batch, 'L')} for each problem".replace("'", "") if batch else ""
        raise InputError(
            f"{name} has shape {values.shape}; pass one or more penalties as (L,){each}"
        )
    bad = values[~(np.isfinite(values) & (values >= 0))]
    if len(bad):
        raise InputError(f"{name} holds {bad[0]:g}; penalties must be finite and not negative")
    if not zero_allowed and not values.all():
        raise InputError(
            f"{name} holds 0, where the lasso has no unique solution; use ridge_path for 0"
        )
    check_fits(
        128 * math.prod(batch) * values.shape[-1], "the paths", "pass fewer penalties or responses"
    )
    return np.broadcast_to(values, (*batch, values.shape[-1])).reshape(-1, values.shape[-1])
