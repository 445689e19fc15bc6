"""What `simulate` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from screening._core.errors import Status, optional
from screening._data.results import frozen
from screening._runtime.memory import slices

if TYPE_CHECKING:
    import pandas

SHOWN = 12
SUMMED_CELLS = 2**20


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The measures of R replicates. `mean` and `se` are over those that did not fail.

    Attributes:
        values: each measure, (R, …), with NaN for a replicate that could not be measured.
        status: (R,), which says why a replicate failed.
        troubles: how many fits inside the measure ended with each bad status.
        seed: the study's seed, with which `redraw` gives any replicate again.

    >>> study = Study({"error": np.array([1.0, 3.0])}, np.zeros(2, int), {}, seed=0)
    >>> study.mean, study.se
    ({'error': 2.0}, {'error': 1.0})
    """

    values: dict[str, np.ndarray]
    status: np.ndarray
    troubles: dict[Status, int]
    seed: int

    def __post_init__(self) -> None:
        for array in (self.status, *self.values.values()):
            frozen(array)

    def __reduce__(self) -> tuple[object, ...]:
        return Study, (self.values, self.status, self.troubles, self.seed)

    @property
    def replicates(self) -> int:
        return len(self.status)

    @property
    def failed(self) -> int:
        """How many replicates failed. `np.flatnonzero(study.status)` lists them."""
        return int(np.count_nonzero(self.status))

    @cached_property
    def mean(self) -> dict[str, Any]:
        """The mean of each measure: a float, or an array if the measure is one."""
        return {name: _plain(self._average(v, 0, 1)) for name, v in self.values.items()}

    @cached_property
    def se(self) -> dict[str, Any]:
        """The Monte-Carlo standard error of each mean."""
        spare = (self.replicates - self.failed - 1) or np.nan
        return {
            name: _plain(np.sqrt(self._average(values, self.mean[name], 2) / spare))
            for name, values in self.values.items()
        }

    def _average(self, values: np.ndarray, centre: float | np.ndarray, power: int) -> np.ndarray:
        """The mean of (values − centre)^power, in float64 and a few replicates at a time."""
        parts = slices(len(values), SUMMED_CELLS // max(values[:1].size, 1))
        kept = (values[part][self.status[part] == Status.OK].astype(float) for part in parts)
        total = sum(((some - centre) ** power).sum(axis=0) for some in kept)
        return np.asarray(total) / ((self.replicates - self.failed) or np.nan)

    def __getitem__(self, r: int) -> dict[str, np.ndarray]:
        """The measures of replicate r."""
        return {name: values[r] for name, values in self.values.items()}

    def to_dict(self) -> dict[str, list[object]]:
        """The means and their errors as a table.

        Returns:
            A list for each heading, with a row for each number that is measured and its place in
            the measure's array.
        """
        rows = [
            (name, place, np.asarray(mean)[place], np.asarray(self.se[name])[place])
            for name, mean in self.mean.items()
            for place in np.ndindex(np.shape(mean))
        ]
        table: dict[str, list[object]] = {
            column: [row[i] for row in rows]
            for i, column in enumerate(("measure", "index", "mean", "se"))
        }
        counts = {"replicates": self.replicates - self.failed, "failed": self.failed}
        return table | {column: [count] * len(rows) for column, count in counts.items()}

    def to_frame(self) -> "pandas.DataFrame":
        """The table of `to_dict`, for pandas.

        Returns:
            A data frame.
        """
        return optional("pandas", "to_frame").DataFrame(self.to_dict())

    def report(self) -> str:
        """What went wrong, if anything did.

        Returns:
            A line for each cause, with its remedy.
        """
        lines = [
            f"{count:,} of {self.replicates:,} replicates failed and are left out of the means, "
            f"first {np.argmax(self.status == cause)}: {Status(cause).advice}"
            for cause, count in enumerate(np.bincount(self.status))
            if cause and count
        ]
        lines += [
            f"{count:,} fits in the measure ended {status.name} and count in the means: {status.advice}"
            for status, count in self.troubles.items()
        ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        lines = []
        for name, mean in self.mean.items():
            if np.size(mean) > SHOWN:
                lines.append(f"  {name}: shape {np.shape(mean)}")
                continue
            pairs = zip(np.ravel(mean), np.ravel(self.se[name]), strict=True)
            lines.append(f"  {name}: {', '.join(f'{m:.4g} ± {se:.2g}' for m, se in pairs)}")
        heading = f"Study({self.replicates:,} replicates, {self.failed:,} failed)"
        return "\n".join([heading, *lines, *self.report().splitlines()])


def _plain(array: np.ndarray) -> float | np.ndarray:
    return frozen(array) if array.ndim else float(array)
