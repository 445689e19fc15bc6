"""Loading a text table of a million columns, and one of a million rows, beside the libraries."""

import tempfile
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

import screening
from benchmarks.harness import OURS, Case, Contender, Skip
from benchmarks.machine import Machine
from benchmarks.screens import Call

# The fastest library may be this many times as fast.
MOST_LAG = 1.5
MOST_ARROW_COLUMNS = 20_000


class Table(NamedTuple):
    folder: tempfile.TemporaryDirectory  # It is deleted when this is.
    last_column: np.ndarray
    width: int

    @property
    def path(self) -> Path:
        return Path(self.folder.name, "X.csv")


def cases(machine: Machine, quick: bool) -> Iterator[Case]:
    many = 10**4 if quick else 10**6
    for rows, columns in ((20, many), (many, 20)):
        yield Case(
            f"tables: load {rows:,} x {columns:,}",
            partial(_write, rows, columns),
            [Contender(OURS, _ours), Contender("pyarrow", _arrow), Contender("pandas", _pandas)],
            _check,
            targets=dict.fromkeys(("pyarrow", "pandas"), 1 / MOST_LAG),
            rounds=3,
        )


def _write(rows: int, columns: int) -> Table:
    """An ID and then numbers of six decimals on each line, under a header."""
    values = np.random.default_rng(0).standard_normal((rows, columns)).round(6)
    table = Table(tempfile.TemporaryDirectory(), values[:, -1].copy(), columns)
    with table.path.open("w") as file:
        print("id", *(f"g{j}" for j in range(columns)), sep=",", file=file)
        file.writelines(
            f"s{i},{','.join(map(str, row.tolist()))}\n" for i, row in enumerate(values)
        )
    return table


def _ours(table: Table) -> Call:
    for library in ("pandas", "pyarrow.compute", "pyarrow.csv"):
        import_module(library)
    open_design = screening.open_design
    return lambda: open_design(table.path).columns([table.width - 1])[:, 0]


def _arrow(table: Table) -> Call:
    from pyarrow import csv

    import_module("pandas")  # pyarrow loads it to make an array.
    if table.width > MOST_ARROW_COLUMNS:
        raise Skip("it takes minutes and gigabytes on so many columns")
    return lambda: csv.read_csv(table.path).column(table.width).to_numpy()


def _pandas(table: Table) -> Call:
    import pandas

    return lambda: pandas.read_csv(table.path, index_col=0).iloc[:, -1].to_numpy()


def _check(table: Table, column: np.ndarray) -> str | None:
    return (
        None if np.allclose(column, table.last_column, rtol=1e-12, atol=0) else "the values differ"
    )
