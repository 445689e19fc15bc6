"""Designs, models and measures for `simulate`."""

from screening.models.designs import ar1, equicorrelated, random_balance
from screening.models.measures import (
    angle,
    coverage,
    false_discoveries,
    minimum_model_size,
    subspace_distance,
)
from screening.models.papers import ahmed_mohammad, gillard_zhigljavsky

__all__ = [
    "ahmed_mohammad",
    "angle",
    "ar1",
    "coverage",
    "equicorrelated",
    "false_discoveries",
    "gillard_zhigljavsky",
    "minimum_model_size",
    "random_balance",
    "subspace_distance",
]
