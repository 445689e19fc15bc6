"""How the package reports trouble: an error for bad input, a status for one problem in a batch."""

import warnings
from enum import IntEnum

import numpy as np


class InputError(ValueError):
    """The input cannot be used. The message says what is wrong, where, and what to do."""


class Status(IntEnum):
    """How one problem in a batch ended."""

    OK = 0
    CONSTANT_RESPONSE = 1
    TOO_FEW_ROWS = 2
    NOT_CONVERGED = 3
    SEPARABLE = 4
    ILL_CONDITIONED = 5

    @property
    def advice(self) -> str:
        return _ADVICE[self]


_ADVICE = {
    Status.OK: "nothing to do",
    Status.CONSTANT_RESPONSE: "the response is constant, or the covariates explain all of it",
    Status.TOO_FEW_ROWS: "too few rows are complete; fill the gaps or drop covariates",
    Status.NOT_CONVERGED: "a gap is above tol; see `gap`, and raise tol or the smallest penalty",
    Status.SEPARABLE: (
        "some columns predict part of the response perfectly, so their coefficients have no finite "
        "best value; penalise them with the lasso, or drop them"
    ),
    Status.ILL_CONDITIONED: (
        "the columns' scales differ too much for the smallest penalties; standardise them"
    ),
}


def warn_of(status: np.ndarray) -> None:
    """Warn once for all the problems of a call that did not end well."""
    failed = np.flatnonzero(status != Status.OK)
    if len(failed):
        first = Status(status.flat[failed[0]])
        where = (
            ", ".join(map(str, np.unravel_index(failed[0], status.shape))) if status.ndim else ""
        )
        count = f"{len(failed)} of {status.size} problems, first [{where}]: " if where else ""
        warnings.warn(f"{count}{first.name}: {first.advice}", RuntimeWarning, stacklevel=3)
