"""Runs a method over a batch, as many problems at a time as memory allows, and joins the results."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from screening._core.errors import Status
from screening._data.design import Design
from screening._data.families import in_range
from screening._data.problems import Missing, Problems, problems_of, too_few_rows
from screening._marginal.all_scores import tabulate
from screening._marginal.best_scores import Search
from screening._marginal.hits import Screen
from screening._marginal.inflation import sample_stride
from screening._marginal.methods import METHODS, Method
from screening._marginal.methods.scoring import Tabled
from screening._marginal.ranking import Hits, Rule, from_table
from screening._passes.shortlist import BYTES_PER_CANDIDATE
from screening._runtime.memory import check_fits
from screening._runtime.resources import Resources

# More responses than this leave too few columns in a tile that fits the cache.
MOST_RESPONSES = 1024


def problems_for(
    method: Method,
    design: Design,
    y: Any,
    covariates: Any,
    weights: Any,
    noise_cov: Any,
    missing: Missing,
    resources: Resources,
) -> Problems:
    classes = method is METHODS["anova"]
    problems = problems_of(design, y, covariates, weights, noise_cov, missing, resources, classes)
    return problems if method.family == "gaussian" else in_range(problems, method.family)[0]


def score_table(
    problems: Problems, method: Method, resources: Resources
) -> tuple[np.ndarray, np.ndarray]:
    """All the scores (…, m), and each problem's status (…)."""
    shape = problems.y.shape[:2]
    check_fits(
        math.prod(shape) * problems.columns * problems.precision.itemsize,
        "the scores",
        "use screen, which keeps only the best",
    )
    table = np.zeros((*shape, problems.columns), problems.precision)
    status = np.empty(shape, np.int8)
    panels = list(_panels(problems, method, 0, resources))
    for panel, own in resources.in_turn(panels, "scoring"):
        scoring = method.score(method.transform(panel), own)
        if isinstance(scoring, Tabled):
            table[panel.place] = np.nan_to_num(scoring.table, copy=False, nan=method.no_score)
        else:
            tabulate(scoring, table[panel.place], own)
        status[panel.place] = scoring.status
    _check_rows(problems, method, status)
    return table.reshape(*problems.batch, -1), status.reshape(problems.batch)


def best_columns(
    problems: Problems, method: Method, rule: Rule, resources: Resources, inflation: bool = True
) -> Screen:
    rule, count = (
        rule._replace(k=rule.k and min(int(rule.k), problems.columns)),
        math.prod(problems.batch),
    )
    check_fits(32 * count * (rule.k or 0), "the result", "pass a smaller k")
    stride = sample_stride(count, problems.columns) * inflation
    held = 2 * BYTES_PER_CANDIDATE * (rule.k or 8) + (stride and 8 * problems.columns // stride)

    def select(panel: Problems, resources: Resources) -> tuple[Hits, dict[str, Any]]:
        return _selected(panel, method, rule, stride, resources)

    panels = list(_panels(problems, method, held, resources))
    parts = resources.deal_passes(select, panels, "screening")
    found = _assembled(
        parts, problems, method, rule.k if rule.p is None and rule.fdr is None else None
    )
    _check_rows(problems, method, found.status)
    return found


def _check_rows(problems: Problems, method: Method, status: Any) -> None:
    if np.all(status == Status.TOO_FEW_ROWS):
        raise too_few_rows(problems, spare=1 if method.name in ("xty", "holp") else 2)


def _panels(
    problems: Problems, method: Method, held: int, resources: Resources
) -> Iterator[Problems]:
    """As many problems at a time as memory allows, each holding `held` bytes."""
    check_fits(
        24 * problems.columns * method.tabled,
        "this method's scores",
        "use 'pearson', or fewer columns",
    )
    n, used, own = problems.y.shape[2], problems.used, problems.own
    each = held + 48 * n + 24 * problems.columns * method.tabled
    if (
        np.isnan(problems.y).any()
        or problems.differ_by_replicate
        or own
        or method.family != "gaussian"
    ):
        # Each problem may then have a group of its own.
        vectors = 2 + sum(
            c.shape[-2] for c in (problems.covariates, own and own.covariates) if c is not None
        )
        each += 32 * n * (vectors + (0 if problems.correlation is None else n))
    most = (
        1
        if method.shared_rows and (used != used[0, 0]).any()
        else resources.memory.panel_size(each)
    )
    return problems.panels(
        min(most, resources.placement.even_panel(used[..., 0].size)), MOST_RESPONSES
    )


def _selected(
    panel: Problems, method: Method, rule: Rule, stride: int, resources: Resources
) -> tuple[Hits, dict[str, Any]]:
    """A panel's hits, and its facts (R, q), of which some are None."""
    scoring = method.score(method.transform(panel), resources)
    facts: dict[str, Any] = dict.fromkeys(("_kind", "df", "_scale", "inflation", "y_norm"))
    if isinstance(scoring, Tabled):
        table = scoring.table.reshape(scoring.status.size, -1)
        hits = from_table(table, rule.k or 1, scoring.status.ravel() == Status.OK, method)
    else:
        hits, facts["inflation"] = Search(scoring, rule, stride, resources).run()
        facts["y_norm"] = scoring.y_norm
        if scoring.test:
            facts["_kind"], facts["df"], facts["_scale"] = scoring.test
    rows = scoring.problems.used.sum(axis=2)
    return hits, facts | {"status": scoring.status.astype(np.int8), "n": rows}


def _assembled(
    parts: list[tuple[Hits, dict[str, Any]]], problems: Problems, method: Method, k: int | None
) -> Screen:
    """Panels come in the order of the batch, so they join end to end."""
    width = k or max(hits.indices.shape[1] for hits, _ in parts)
    tables = zip(*(hits.widened(width) for hits, _ in parts), strict=True)
    indices, exact, norms = (np.concatenate(t).reshape(*problems.batch, width) for t in tables)
    facts: dict[str, Any] = {
        name: first
        if not isinstance(first, np.ndarray)
        else np.concatenate([f[name].ravel() for _, f in parts]).reshape(problems.batch)
        for name, first in parts[0][1].items()
    }
    y_norm, slopes, names = facts.pop("y_norm"), None, problems.design.names
    if y_norm is not None:
        slopes = np.divide(
            y_norm[..., None], norms, np.where(indices < 0, np.nan, np.inf), where=norms > 0
        )
    return Screen(
        **Screen.fields_of(problems),
        method=method.name,
        columns=problems.columns,
        indices=indices,
        scores=exact.astype(problems.precision),
        names=Screen.names_of(indices, names),
        _exact=exact,
        _annotations=problems.design.annotations,
        _slopes=slopes,
        **facts,
    ).settled()
