"""What `sis` returns."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from screening.errors import InputError, optional
from screening.inputs import Problems
from screening.paths.coefficients import Entries, Sparse
from screening.paths.results import LinearFit, common_fields
from screening.selection.choosing import Models


class Round(NamedTuple):
    screened: np.ndarray  # the columns that the pass offered, best first
    entered: np.ndarray
    left: np.ndarray
    model: np.ndarray
    criterion: float


@dataclass(frozen=True, eq=False, repr=False)
class ScreenedFit(LinearFit):
    """A `LinearFit`, with the rounds that led to it."""

    tune: str
    criterion: Any  # (…): of the chosen model
    n_rounds: Any  # (…)
    _screened: np.ndarray  # (…, rounds, k)
    _models: np.ndarray
    _criteria: np.ndarray  # (…, rounds)

    @classmethod
    def of(
        cls,
        problems: Problems,
        family: str,
        classes: np.ndarray | None,
        tune: str,
        history: list[tuple[np.ndarray, Models]],
    ) -> Self:
        """`history` has each round's newcomers, -2 for a problem that had finished, and its models."""
        last, batch = history[-1][1], problems.batch
        lane, _ = cells = np.nonzero(last.columns >= 0)
        entries = Entries(
            lane, last.columns[cells], last.coef[cells], last.mean[cells], np.abs(last.coef[cells])
        )

        def by_round(arrays: list[np.ndarray]) -> np.ndarray:
            return np.stack(arrays, axis=1).reshape(*batch, len(arrays), *arrays[0].shape[1:])

        screened = by_round([newcomers for newcomers, _ in history])
        return cls(
            **common_fields(problems, last.status, last.given, family, classes),
            _coefficients=Sparse(entries, (len(last.coef), 1, problems.columns)),
            alpha=last.alpha.reshape(batch),
            tune=tune,
            criterion=last.criterion.reshape(batch),
            n_rounds=np.asarray((screened[..., 0] > -2).sum(axis=-1)),
            _screened=screened,
            _models=by_round([models.columns for _, models in history]),
            _criteria=by_round([models.criterion for _, models in history]),
        ).settled()

    @property
    def rounds(self) -> list[Round]:
        """What entered and left one problem's model in each round."""
        if self.batch_axes:
            raise InputError("rounds belong to one problem; pick it first, as in result[0].rounds")
        rounds, before = [], np.empty(0, int)
        for i in range(self.n_rounds):
            screened, model = (row[row >= 0] for row in (self._screened[i], self._models[i]))
            changes = np.setdiff1d(model, before), np.setdiff1d(before, model)
            rounds.append(Round(screened, *changes, model, float(self._criteria[i])))
            before = model
        return rounds

    def history(self) -> Any:
        """`rounds` as a data frame, with the columns' names if X had any."""
        names = self._inputs.names
        rows = [
            [*((a if names is None else names[a]).tolist() for a in r[:-1]), r.criterion]
            for r in self.rounds
        ]
        return (
            optional("pandas", "history")
            .DataFrame(rows, columns=Round._fields)
            .rename_axis("round")
        )

    def __repr__(self) -> str:
        size = f"{self.indices.shape[-1]:,} of {self._inputs.columns:,} columns"
        facts = (
            f"up to {size}"
            if self.batch_axes
            else f"{size}, by {self.tune} in {self.n_rounds} rounds"
        )
        if not self.indices.size:
            facts += "; the model is empty, and lasso_cv may still predict"
        return self.summary(self.family, facts)
