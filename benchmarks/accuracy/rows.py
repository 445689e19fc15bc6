"""The rows and tables of the accuracy suite."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING

from benchmarks.papers.tables import estimate, table

if TYPE_CHECKING:
    from screening import Study

QUICK_REPLICATES = 4


@dataclass(frozen=True)
class Settings:
    """What the command line asked for. A quick run only tries the code, and may leave out rows."""

    quick: bool = False
    asked_replicates: int | None = None

    def replicates(self, usual: int) -> int:
        return self.asked_replicates or (QUICK_REPLICATES if self.quick else usual)


@dataclass(frozen=True)
class Target:
    """The range in which a figure must lie."""

    least: float = -inf
    most: float = inf

    def verdict(self, value: float) -> str:
        if self.most == inf:
            bounds = f"≥ {self.least:g}"
        elif self.least == -inf:
            bounds = f"≤ {self.most:g}"
        else:
            bounds = f"{self.least:g} to {self.most:g}"
        return f"target {bounds}, {'met' if self.least <= value <= self.most else 'MISSED'}"


@dataclass(frozen=True)
class Figure:
    """Our figure, and what it is held against. A median, or one fit to real data, has no `se`."""

    value: float
    se: float | None = None
    target: Target | None = None
    printed: float | None = None  # only if it was read in the paper itself

    def text(self, digits: int) -> str:
        ours = f"{self.value:g}" if self.se is None else estimate(self.value, self.se, digits)
        beside = [] if self.printed is None else [f"printed {self.printed:g}"]
        if self.target:
            beside.append(self.target.verdict(self.value))
        return f"{ours} ({'; '.join(beside)})" if beside else ours


@dataclass(frozen=True)
class Row:
    design: str
    figures: Mapping[str, Figure]  # by the heading of their column
    replicates: int = 1
    failed: int = 0

    @classmethod
    def of(
        cls,
        design: str,
        study: "Study",
        targets: Mapping[str, Target] = {},
        printed: Mapping[str, float] = {},
    ) -> "Row":
        """A column for each measure of a study. `targets` and `printed` go by the measure's name."""
        figures = {
            name: Figure(mean, study.se[name], targets.get(name), printed.get(name))
            for name, mean in study.mean.items()
        }
        return cls(design, figures, study.replicates, study.failed)


@dataclass(frozen=True)
class Table:
    title: str
    rows: Sequence[Row]
    digits: int = field(default=2, kw_only=True)

    def markdown(self) -> str:
        columns = list(dict.fromkeys(name for row in self.rows for name in row.figures))
        lines = [self._cells(row, columns) for row in self.rows]
        return f"### {self.title}\n\n{table(['design', *columns, 'replicates'], lines)}"

    def _cells(self, row: Row, columns: list[str]) -> list[str]:
        texts = {name: figure.text(self.digits) for name, figure in row.figures.items()}
        failed = f", of which {row.failed:,} FAILED" if row.failed else ""
        return [
            row.design,
            *(texts.get(name, "") for name in columns),
            f"{row.replicates:,}{failed}",
        ]
