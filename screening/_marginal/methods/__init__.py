"""The scoring methods. Each turns a panel of problems into a `Scoring` for the pass, or into a `Tabled`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from screening._core.arguments import one_of
from screening._core.errors import InputError
from screening._data.families import family_of
from screening._data.problems import Problems
from screening._marginal.methods import columnwise
from screening._marginal.methods.anova import anova
from screening._marginal.methods.correlation import pearson, ranked, working
from screening._marginal.methods.holp import holp
from screening._marginal.methods.scoring import Scoring, Tabled
from screening._marginal.methods.xty import xty
from screening._runtime.resources import Resources
from screening_kernels.penalised.families import GAUSSIAN, Family


class Method(NamedTuple):
    name: str
    score: Callable[[Problems, Resources], Scoring | Tabled]
    honours: tuple[str, ...] = ()  # of covariates, weights and noise_cov
    tested: bool = False
    tabled: bool = False
    shared_rows: bool = False  # whether all the problems of a panel must use the same rows
    transform: Callable[[Problems], Problems] = lambda problems: problems
    family: Family = GAUSSIAN
    signed: bool = False  # whether the largest score is best, and not the largest in absolute value

    @property
    def no_score(self) -> float:
        """What a constant column scores. No column has less strength."""
        return -np.inf if self.signed else 0.0

    def strength(self, scores: np.ndarray) -> np.ndarray:
        """What the columns are ranked by, largest first."""
        return scores if self.signed else np.abs(scores)


_EVERY = ("covariates", "weights", "noise_cov")
METHODS = {
    method.name: method
    for method in (
        Method("pearson", pearson, _EVERY, tested=True),
        Method("xty", xty, _EVERY),
        Method("spearman", pearson, _EVERY[:1], tested=True, shared_rows=True, transform=ranked),
        Method("anova", anova, _EVERY[:2], tested=True),
        Method("holp", holp, _EVERY[:2], tabled=True),
        Method("sirs", columnwise.sirs, tabled=True, shared_rows=True),
        Method("dcor", columnwise.dcor, tabled=True, shared_rows=True),
    )
}


def method_of(given: Any, family: str | Family, **options: Any) -> Method:
    """The method, once it is known to honour the family and each of the `options` that is not None."""
    family = family_of(family)
    if callable(given):
        name = getattr(given, "__name__", "a function")
        signed = getattr(given, "signed", False)
        score = columnwise.of_function(given)
        method = Method(name, score, tabled=True, shared_rows=True, signed=signed)
    else:
        method = METHODS[one_of(given, "method", METHODS)]
    if not family.least_squares:
        if method is not METHODS["pearson"]:
            raise InputError(
                f"method {method.name!r} takes no family, so leave family={family.name!r} out; "
                "or for that family's score test, use method 'pearson'"
            )
        method = method._replace(
            honours=_EVERY[:2], transform=partial(working, family), family=family
        )
    for name, value in options.items():
        if value is not None and name not in method.honours:
            which = f"method {method.name!r}" if family.least_squares else f"family {family.name!r}"
            raise InputError(
                f"{which} cannot honour {name}; leave it out, or use Gaussian 'pearson'"
            )
    return method
