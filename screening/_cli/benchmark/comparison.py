"""Sets the results of two runs side by side."""

from collections.abc import Iterator

from screening._cli.benchmark.record import SWEEPS, Record, Row
from screening._core.errors import InputError
from screening._core.output import visible

UNITS = {"columns": "values of X", "replicates": "replicates"}


def compared(a: Record, b: Record) -> Iterator[str]:
    """The lines of a table: warm throughput at each size that both ran, and then at each one's best."""
    ours, theirs = a.series(), b.series()
    if not (shared := [series for series in ours if series in theirs]):
        raise InputError(
            "the two files have no job and dtype in common; run both with the same jobs and --dtypes"
        )
    for letter, record in zip("AB", (a, b), strict=True):
        versions = (f"{name} {record.software.get(name)}" for name in ("screening", "jax"))
        yield f"{letter}  {record.heading}; {visible(', '.join([*versions, str(record.date)]))}"
    for axis, title in SWEEPS.items():
        yield f"\n{title}. Warm throughput, in {UNITS[axis]} a second"
        yield f"{'job':8}{'dtype':9}{'size in A':>22}{'A':>11}{'size in B':>22}{'B':>11}{'B / A':>9}"
        for series in (series for series in shared if series[0] == axis):
            by_size = {row.size: row for row in theirs[series]}
            for row in (row for row in ours[series] if row.size in by_size):
                yield _line(row, by_size[row.size])
            best = (max(rows, key=_right_rate) for rows in (ours[series], theirs[series]))
            yield _line(*best) + "  best of each"
    if alone := sorted({" in ".join(series[1:]) for series in ours.keys() ^ theirs.keys()}):
        yield f"\nIn one file only: {visible(', '.join(alone))}."


def _right_rate(row: Row) -> float:
    """A wrong answer sets no record."""
    return 0 if row.fault else row.work / row.warm


def _line(a: Row, b: Row) -> str:
    def side(row: Row) -> str:
        sizes = row.shape[1:] if row.axis == "columns" else row.shape
        rate = "WRONG" if row.fault else f"{_right_rate(row):.2e}"
        return f"{' × '.join(f'{size:,}' for size in sizes):>22}{rate:>11}"

    ratio = "" if a.fault or b.fault else f"{_right_rate(b) / _right_rate(a):,.2f}"
    return f"{visible(a.job):8}{a.dtype:9}{side(a)}{side(b)}{ratio:>9}"
