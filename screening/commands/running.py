"""`screening screen`, `fit` and `reduce`."""

import argparse
import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import screening
from screening.commands.data import load
from screening.commands.plots import Drawing, coefficients, indices, manhattan, save
from screening.errors import InputError
from screening.files.npy import map_npy
from screening.output import print_table, write_table
from screening.paths.results import least_loo_error

Table = dict[str, np.ndarray]
REDUCERS = {
    "mave": "mave",
    "opg": "mave",
    "sparse-mave": "sparse_mave",
    "sier": "sier",
    "spls": "spls",
    "mave-sier": "mave_sier",
}
FITTERS = {"lasso": "lasso_cv", "ridge": "ridge_path", "sis": "sis"}


def run(arguments: argparse.Namespace, say: Callable[[str], None]) -> None:
    design, data = load(arguments, say)
    if arguments.plot and design.batched:
        raise InputError("a plot shows one matrix, and X has replicates; leave --plot out")
    data |= {
        "X": design,
        "memory": arguments.memory,
        "progress": arguments.progress or sys.stderr.isatty(),
    }
    table, drawing = {"screen": _screen, "fit": _fit, "reduce": _reduce}[arguments.command](
        arguments, data, say
    )
    if arguments.output:
        write_table(table, arguments.output)
    else:
        print_table(table)
    if arguments.plot:
        save(drawing, arguments.plot)


def _options(
    arguments: argparse.Namespace, function: Callable[..., Any], user: str, **renamed: str
) -> dict[str, Any]:
    """Those of the command's own options that were given. One that the function lacks is refused."""
    options, accepted = {}, inspect.signature(function).parameters
    for name in arguments.options:
        if (value := getattr(arguments, name)) is not None:
            if (own := renamed.get(name, name)) not in accepted:
                raise InputError(
                    f"{user} cannot honour --{name.replace('_', '-')}; leave it out".replace(
                        "--k;", "-k;"
                    )
                )
            options[own] = value
    return options


def _screen(
    arguments: argparse.Namespace, data: dict[str, Any], say: Callable[[str], None]
) -> tuple[Table, Drawing]:
    options = _options(arguments, screening.screen, "screen")
    if arguments.noise_cov:
        data["noise_cov"] = map_npy(arguments.noise_cov)
    hits = screening.screen(**data, **options)

    def every_score() -> np.ndarray:
        return screening.scores(
            **data, **{k: v for k, v in options.items() if k not in ("k", "p", "fdr")}
        )

    return hits.to_dict(), partial(manhattan, hits, every_score, data["X"])


def _fit(
    arguments: argparse.Namespace, data: dict[str, Any], say: Callable[[str], None]
) -> tuple[Table, Drawing]:
    model, fixed = arguments.model, arguments.alpha is not None
    function = (
        screening.lasso_path if model == "lasso" and fixed else getattr(screening, FITTERS[model])
    )
    result = function(
        **data,
        **_options(
            arguments,
            function,
            f"--model {model}" + " with --alpha" * (fixed and model == "lasso"),
            alpha="alphas",
        ),
    )
    if isinstance(result, screening.CrossValidation):
        fit = result.best
    elif isinstance(result, screening.Path):
        fit = result.at(0) if fixed or result.loo_mse is None else least_loo_error(result)
    else:
        fit = result
    one = fit[0] if np.shape(fit.status) == (1,) else fit
    say(
        f"{one}"
        + (f"; the positive class is {np.ravel(one.classes)[1]}" if one.classes is not None else "")
    )
    return _with_unpenalised(fit), partial(coefficients, fit, result)


def _with_unpenalised(fit: Any) -> Table:
    """The whole model: the intercept and the covariates, which have the index -1, and then the columns."""
    like = fit._inputs.covariates
    terms = np.array(
        ["(intercept)", *(like.coded_names(fit.covariate_coef.shape[-1]) if like else ())], object
    )
    given = np.concatenate([np.expand_dims(fit.intercept, -1), fit.covariate_coef], axis=-1)
    first, rest = (
        fit.listed(np.ones(given.shape, bool), index=-1, name=terms, coef=given),
        fit.to_dict(),
    )
    blank = {
        name: np.full(len(table["coef"]), None)
        for name, table in (("first", first), ("rest", rest))
    }
    columns = dict.fromkeys([*list(first)[:-1], *rest])
    return {
        c: np.concatenate([first.get(c, blank["first"]), rest.get(c, blank["rest"])])
        for c in columns
    }


def _reduce(
    arguments: argparse.Namespace, data: dict[str, Any], say: Callable[[str], None]
) -> tuple[Table, Drawing]:
    function, y = getattr(screening, REDUCERS[arguments.model]), data.pop("y")
    renamed = {"dim": "n_components"} if arguments.model in ("sier", "spls") else {}
    options = _options(arguments, function, f"--method {arguments.model}", **renamed)
    result = function(
        data.pop("X"),
        y,
        **data,
        **options,
        **({"method": "opg"} if arguments.model == "opg" else {}),
    )
    say(str(result))
    table = result.to_dict()
    if isinstance(result, screening.Components):
        responses = getattr(y, "columns", range(np.size(result.intercept)))
        names = {f"coef_{k}": f"coef_{name}" for k, name in enumerate(responses)}
        table = {names.get(column, column): values for column, values in table.items()}
        say(f"the intercepts are {np.ravel(result.intercept).tolist()}")
    return table, partial(indices, result)
