"""The studies of the two papers, through the public functions."""

from collections.abc import Iterator

from benchmarks.harness import Case, Report
from benchmarks.machine import Machine
from benchmarks.papers import directions, multivariate, table_one


def cases(machine: Machine, quick: bool) -> Iterator[Case | Report]:
    yield Report("gillard-zhigljavsky", directions.sections)
    yield Report("steepest-ascent", directions.ascent_sections)
    yield from table_one.cases(quick)
    yield Report("sparser-models", multivariate.sparse_sections)
    yield Report("ahmed-mohammad", multivariate.sections)
