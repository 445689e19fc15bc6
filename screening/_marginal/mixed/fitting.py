"""Fits each response's model without X's columns, and gives its heritability."""

from typing import NamedTuple

import numpy as np

from screening._data.problems import Problems
from screening._marginal.mixed.columns import WHOLE
from screening._marginal.mixed.kinship import mean_diagonals
from screening._marginal.mixed.null import Null, estimated_ratio, linear_model, quasi_likelihood
from screening._marginal.mixed.refit import NO_COLUMN, Refitter
from screening._marginal.mixed.sample import Sample
from screening_kernels.mixed.reml import WIDE, heritability
from screening_kernels.penalised.families import Family


class Fitted(NamedTuple):
    null: Null
    heritability: np.ndarray  # (q,)
    heritability_se: np.ndarray  # (q,)


def fitted(problems: Problems, family: Family, sample: Sample) -> Fitted:
    """For responses of one replicate that vary, and have rows enough.

    The heritability of two classes is that of their indicator, since PQL's variance is biased low.
    """
    _, kinship, _, lattice = sample
    null = linear_model(problems, sample)
    estimate = estimated_ratio(null, lattice)
    if kinship.matrices is not None:
        each = np.arange(len(null.y))
        refitter = Refitter(
            null, kinship.matrices[WHOLE], null.y[:0], each, np.full(len(each), NO_COLUMN)
        )
        estimate = refitter.fit(lattice, estimate.place, WIDE).estimate
    shares = heritability(lattice, estimate, mean_diagonals(kinship, problems.used[0]))
    if family.least_squares:
        return Fitted(null._replace(ratio=lattice.ratio(estimate.place)), *shares)
    return Fitted(quasi_likelihood(problems, family, sample), *shares)
