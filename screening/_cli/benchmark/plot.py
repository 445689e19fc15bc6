"""Throughput against size: a row of panels for each sweep, and a column for each job."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from screening._cli.benchmark.comparison import UNITS
from screening._cli.benchmark.record import SWEEPS, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TITLES = {"xty": "Xᵀy", "mave": "screen, then MAVE"}
MARKERS = "os^Dv"
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def throughput(curves: Mapping[str, Sequence[Row]], title: str, figure: Figure) -> None:
    """`curves` has the rows of each line of the legend. A dotted line is the ceiling of its colour."""
    jobs = list(dict.fromkeys(row.job for rows in curves.values() for row in rows))
    figure.set_size_inches(max(1 + 2.5 * len(jobs), 7), 7)
    figure.suptitle(title)
    parts: Any = figure.subfigures(len(SWEEPS))
    handles = {}
    for (axis, sweep), part in zip(SWEEPS.items(), parts, strict=True):
        part.suptitle(sweep, fontsize="medium", fontweight="bold")
        panels = part.subplots(1, len(jobs), sharex=True, sharey=True, squeeze=False)[0]
        panels[0].set_ylabel(f"{UNITS[axis]} a second")
        for job, ax in zip(jobs, panels, strict=True):
            ax.set(xscale="log", yscale="log", xlabel=axis)
            for ticks in (ax.xaxis, ax.yaxis):
                ticks.set_major_formatter(_power_of_ten)
                ticks.set_minor_formatter("")
            ax.set_title(TITLES.get(job, job), fontsize="medium")
            ax.grid(True, color="0.92")
            for number, (name, every) in enumerate(curves.items()):
                rows = [
                    row for row in every if (row.job, row.axis) == (job, axis) and not row.fault
                ]
                sizes = [row.size for row in rows]
                style = {"color": f"C{number}", "marker": MARKERS[number % len(MARKERS)], "ms": 4}
                (handles[name],) = ax.plot(sizes, [row.work / row.warm for row in rows], **style)
                if all(row.ceiling for row in rows):
                    ceilings = [row.work / row.ceiling for row in rows]
                    ax.plot(sizes, ceilings, ":", color=style["color"], linewidth=1)
    (handles["the hardware's ceiling"],) = ax.plot([], [], ":", color="0.3", linewidth=1)
    figure.legend(
        handles.values(),
        handles,
        loc="outside lower center",
        ncols=max(len(jobs) + 1, 3),
        frameon=False,
    )


def _power_of_ten(value: float, place: int) -> str:
    """Without the mathematical text that the commands' plots turn off."""
    return "10" + str(round(math.log10(value))).translate(SUPERSCRIPTS)
