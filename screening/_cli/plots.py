"""The commands' plots. Each has a panel for each of the first few responses."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from screening._core.errors import optional
from screening._core.output import replacing, visible
from screening._data.design import Design
from screening._data.results import Batch
from screening._linear.cross_validation import CrossValidation
from screening._linear.results import LinearFit
from screening._marginal.hits import Screen
from screening._reduction.plots import MOST_PANELS, index_panels, plot_indices

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from screening._reduction.results import Components, Subspace

Drawing = Callable[["Figure"], None]
# A problem's key in a result: its position, or () if the result has only one.
Place = int | tuple[()]
# The most points behind the hits: for all the responses, and for one.
MOST_SCORES = 2**20
MOST_POINTS = 200_000
MOST_BARS = 30


def save(drawing: Drawing, path: Path) -> None:
    with optional("matplotlib", "a plot").rc_context(
        {"text.parse_math": False, "axes.formatter.use_mathtext": False}
    ):
        figure = optional("matplotlib.figure", "a plot").Figure(layout="constrained")
        drawing(figure)
        with replacing(path) as draft:
            figure.savefig(draft, dpi=150)


def _panels(figure: Figure, result: Batch, columns: int = 1) -> list[tuple[Place, np.ndarray]]:
    """Each problem's place in the result, with its row of axes."""
    places: list[Place] = [*range(len(result.status))[:MOST_PANELS]] if result.batch_axes else [()]
    figure.set_size_inches(10, 0.5 + 3.2 * len(places))
    axes = figure.subplots(len(places), columns, squeeze=False)
    for name, row in zip(result.response_names or (), axes, strict=False):
        row[0].set_title(visible(name), loc="left")
    return list(zip(places, axes, strict=True))


def manhattan(hits: Screen, best: Callable[[int], Screen], design: Design, figure: Figure) -> None:
    """Plot the `best` columns along the genome, or else in their order, and mark the hits."""
    others = best(max(min(MOST_POINTS, MOST_SCORES // np.size(hits.status)), 1))
    about = design.annotations or {}
    is_genomic = (
        "chromosome" in about and "position" in about and about["position"].dtype.kind in "iu"
    )
    if is_genomic:
        names, first, number = np.unique(
            about["chromosome"].astype(str), return_index=True, return_inverse=True
        )
        order = np.argsort(first)
        names = names[order]
        number = np.argsort(order)[number]
        starts = np.full(len(names), np.inf)
        lengths = np.zeros(len(names))
        np.minimum.at(starts, number, about["position"])
        within = about["position"] - starts[number]
        np.maximum.at(lengths, number, within + 1)
        along = (lengths.cumsum() - lengths)[number] + within
    for place, (ax,) in _panels(figure, hits):
        tested = hits.test is not None
        for problem, marked in (others[place], False), (hits[place], True):
            which = problem.indices
            shade = np.array(["0.45", "0.7"])[number[which] % 2] if is_genomic else "0.55"
            height = problem.neg_log10_p if tested else np.abs(problem.scores)
            ax.scatter(
                along[which] if is_genomic else which,
                height,
                9 if marked else 4,
                "tab:red" if marked else shade,
                linewidths=0,
                rasterized=True,
            )
        ax.set(
            ylabel="−log₁₀ p" if tested else "|score|",
            xlabel="chromosome" if is_genomic else "column",
        )
        if is_genomic:
            ax.set_xticks(
                lengths.cumsum() - lengths / 2, list(map(visible, names)), fontsize="small"
            )


def coefficients(fit: LinearFit, validation: CrossValidation | None, figure: Figure) -> None:
    """The largest coefficients, beside the losses if they chose the penalty."""
    for place, axes in _panels(figure, fit, 1 if validation is None else 2):
        problem = fit[place]
        order = np.argsort(np.abs(problem.coef))[-MOST_BARS:]
        names = problem.indices[order] if problem.names is None else problem.names[order]
        axes[0].barh(
            range(len(order)), problem.coef[order], tick_label=list(map(visible, names)) or None
        )
        axes[0].tick_params(axis="y", labelsize="x-small")
        axes[0].set_xlabel("coefficient")
        if validation is not None:
            validation[place].plot(axes[1]).xaxis.set_major_formatter("{x:g}")


def indices(result: Subspace | Components, figure: Figure) -> None:
    (fit,) = result._fits
    axes = index_panels(figure, len(fit.training.y), len(fit.training.x))
    plot_indices(fit.training.x, fit.training, axes)
