"""Gillard and Zhigljavsky's figures and table, and their direction inside Box and Wilson's search."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import screening
from benchmarks.papers import table_one
from benchmarks.papers.tables import estimate, table

ESTIMATORS = {"optimal": "C₁ = Xᵀ", "ols": "C₂ = C₃ = X⁺"}
CHANCE = "Pr(θᵀθ̂ > 0)"
RIDGE_ALPHAS = np.append(0, np.geomspace(1, 1e5, 31))
LASSO_RATIOS = np.linspace(0.01, 0.99, 50)
FACTORS, RUNS, STEPS = 200, 40, 5


def sections(folder: Path, quick: bool, replicates: int | None) -> Iterator[str]:
    from matplotlib.figure import Figure

    replicates = replicates or (200 if quick else 10_000)
    yield _table_one(replicates)
    for number, draw in enumerate((_by_correlation, _by_rows, _angles, _penalties), 1):
        figure = Figure((7, 3), layout="constrained")
        yield f"### Figure {number}\n\n" + draw(
            figure, max(replicates // (1 if number % 2 else 5), 2)
        )
        figure.savefig(folder / f"figure-{number}.png", dpi=110)


def ascent_sections(folder: Path, quick: bool, replicates: int | None) -> Iterator[str]:
    yield _ascent(replicates or (3 if quick else 100))


def _table_one(replicates: int) -> str:
    studies, rows = table_one.studies(replicates), []
    for (m, rho), study, printed in zip(table_one.CELLS, studies, table_one.PRINTED, strict=True):
        cells = zip(study.mean["acute"], study.se["acute"], printed, strict=True)
        rows.append([m, rho, *(f"{estimate(mean, se)} ({p:.3f})" for mean, se, p in cells)])
    off = table_one.deviations(np.array([study.mean["acute"] for study in studies]), replicates)
    return (
        f"### Table 1\n\n{table(['m', 'ρ', *table_one.COLUMNS], rows)}\n\nFrom glmnet's, in standard "
        f"errors: root mean square {np.sqrt((off**2).mean()):.2f}, largest {np.abs(off).max():.2f}."
    )


def _study(measure: Any, replicates: int, **settings: Any) -> Any:
    model = screening.models.gillard_zhigljavsky(**settings)
    return screening.simulate(model, partial(measure, model.theta), replicates=replicates)


def _chances(theta: np.ndarray, X: Any, y: Any) -> dict[str, np.ndarray]:
    return {name: screening.sign_probability(X, theta, estimator=name) for name in ESTIMATORS}


def _boxes(figure: Any, label: str, studies: dict[Any, Any]) -> str:
    for ax, (name, title) in zip(
        figure.subplots(1, 2, sharey=True), ESTIMATORS.items(), strict=True
    ):
        ax.boxplot([s.values[name] for s in studies.values()], whis=(1, 99), showfliers=False)
        ax.set(title=title, xlabel=label, ylabel=CHANCE, xticklabels=list(studies))
        ax.label_outer()
    rows = [
        [title, *(estimate(s.mean[name], s.se[name], 4) for s in studies.values())]
        for name, title in ESTIMATORS.items()
    ]
    return table([label, *studies], rows)


def _by_correlation(figure: Any, replicates: int) -> str:
    studies = {rho: _study(_chances, replicates, rho=rho) for rho in table_one.CORRELATIONS}
    return _boxes(figure, "ρ", studies)


def _by_rows(figure: Any, replicates: int) -> str:
    studies = {n: _study(_chances, replicates, n=n, rho=0.4) for n in (20, 50, 100, 150, 200)}
    return _boxes(figure, "N", studies)


def _angles(figure: Any, replicates: int) -> str:
    def measure(theta: np.ndarray, X: Any, y: Any) -> dict[str, np.ndarray]:
        found = {"optimal": screening.direction(X, y), "ols": screening.least_squares(X, y)}
        return {name: screening.models.angle(v, theta) / np.pi for name, v in found.items()}

    study, ax = _study(measure, replicates, rho=0.4), figure.subplots()
    for name, title in ESTIMATORS.items():
        ax.hist(
            study.values[name], np.linspace(0.38, 0.62, 49), density=True, alpha=0.6, label=title
        )
    ax.axvline(0.5, color="0.3", linestyle=":")
    ax.set(xlabel="angle between θ̂ and θ, over π", ylabel="density")
    ax.legend()
    rows = [[title, estimate(study.mean[k], study.se[k], 4)] for k, title in ESTIMATORS.items()]
    return table(["", "mean angle over π"], rows)


def _penalties(figure: Any, replicates: int) -> str:
    def measure(theta: np.ndarray, X: Any, y: Any) -> dict[str, np.ndarray]:
        path = screening.lasso_path(
            X, y, ratios=LASSO_RATIOS, fit_intercept=False, standardize=False
        )
        return _chances(theta, X, y) | {
            "ridge": screening.ridge_sign_probability(X, theta, RIDGE_ALPHAS),
            "lasso": path.dense() @ theta > 0,
        }

    study = _study(measure, replicates, n=200, rho=0.4)
    panels = {
        "ridge": (RIDGE_ALPHAS, "ridge penalty a"),
        "lasso": (LASSO_RATIOS, "lasso penalty λ / λ*"),
    }
    for ax, (name, (grid, label)) in zip(
        figure.subplots(1, 2, sharey=True), panels.items(), strict=True
    ):
        mean, se = study.mean[name], study.se[name]
        ax.fill_between(grid, mean - 2 * se, mean + 2 * se, alpha=0.3, linewidth=0)
        ax.plot(grid, mean)
        for (level, title), style in zip(ESTIMATORS.items(), ("--", ":"), strict=True):
            ax.axhline(study.mean[level], color="0.3", linestyle=style, label=title)
        ax.set(
            xlabel=label, ylabel=CHANCE, xscale="symlog" if name == "ridge" else "linear", xmargin=0
        )
        ax.label_outer()
    figure.axes[0].legend(loc="lower left")
    rows = [[title, estimate(study.mean[k], study.se[k], 4)] for k, title in ESTIMATORS.items()]
    for name, i in (("ridge", -1), ("lasso", study.mean["lasso"].argmax()), ("lasso", -1)):
        figures = estimate(study.mean[name][i], study.se[name][i], 4)
        rows.append([f"{panels[name][1]} = {panels[name][0][i]:g}", figures])
    return table(["", CHANCE], rows)


def _gain_per_run(seed: int, noise: float, **options: Any) -> float:
    """On a bowl whose top is far along ten factors and near along the rest, and is 100 above the start."""
    rng = np.random.default_rng(seed)
    top = rng.standard_normal(FACTORS) * np.where(np.arange(FACTORS) < 10, 10, 1)

    def height(x: np.ndarray) -> float:
        return float(100 * (1 - ((x - top) ** 2).sum() / (top**2).sum()))

    search = screening.BoxWilson(np.zeros(FACTORS), 1, runs=RUNS, seed=seed, **options)
    best = search.optimize(lambda x: height(x) + noise * rng.standard_normal(), STEPS)
    return height(best) / search.runs_made


def _ascent(searches: int) -> str:
    rows = []
    for design, noise in product(("orthogonal", "random"), (1, 5, 20)):
        optimal, least = (
            np.array(
                [_gain_per_run(s, noise, design=design, method=method) for s in range(searches)]
            )
            for method in ("optimal", "least_squares")
        )
        gains = (optimal, least, optimal - least)
        rows.append(
            [design, noise, *(estimate(g.mean(), g.std(ddof=1) / searches**0.5, 4) for g in gains)]
        )
    heading = ["design", "noise", "optimal", "least squares", "difference"]
    return f"### Gain per run of `BoxWilson`\n\n{table(heading, rows)}"
