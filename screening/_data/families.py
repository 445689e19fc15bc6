"""What each family of responses accepts, and how it reports a prediction."""

from dataclasses import replace

import numpy as np
from scipy import special

from screening._core.errors import InputError
from screening._core.labels import label
from screening._data.problems import Problems

MEAN_OF = {"gaussian": np.asarray, "binomial": special.expit, "poisson": np.exp}


def in_range(problems: Problems, family: str) -> tuple[Problems, np.ndarray | None]:
    """The problems with classes coded 0 and 1, and those classes (q, 2) if the family has them."""
    table, y = problems.y_table, problems.y
    if family == "binomial":
        return _two_classes(problems)
    if table.classes:
        raise InputError(
            f"y holds classes, which are not numbers; fit it with family='binomial', not {family!r}"
        )
    if family == "poisson" and (y < 0).any():
        replicate, response, row = np.argwhere(y < 0)[0]
        raise InputError(
            f"y is {y[replicate, response, row]:g} at row {label(table.rows, row)}{_of(problems, response)}, "
            "but family 'poisson' takes counts; they cannot be negative"
        )
    return problems, None


def _of(problems: Problems, response: int) -> str:
    several = problems.y.shape[1] > 1
    return f" of response {label(problems.response_names, response)}" if several else ""


def _two_classes(problems: Problems) -> tuple[Problems, np.ndarray]:
    table, y = problems.y_table, problems.y
    responses = y.shape[1]
    named = list(table.classes or [None])
    named = named if len(named) == responses else named * responses
    everywhere = np.unique(y[~np.isnan(y)])
    coded, classes = np.empty_like(y), []
    for j, names in enumerate(named):
        own = y[:, j]
        values = everywhere if len(everywhere) <= 2 else np.unique(own[~np.isnan(own)])
        if len(values) > 2:
            raise InputError(
                f"y{_of(problems, j)} has {len(values)} different values, such as {values[0]:g}, "
                f"{values[1]:g} and {values[2]:g}, but family 'binomial' takes two classes; recode it, "
                "and if one of them means unknown, make that a gap"
            )
        values = np.array([0, 1]) if np.isin(values, (0, 1)).all() else values[[0, -1]]
        coded[:, j] = np.where(np.isnan(own), np.nan, own == values[1])
        classes.append(values.astype(table.values.dtype) if names is None else names[[0, -1]])
    return replace(problems, y=coded), np.array(classes)
