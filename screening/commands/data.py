"""Finds a command's X, response, covariates and weights among its files."""

import argparse
import re
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from screening.commands.matching import LISTED, Matcher
from screening.design import Design
from screening.errors import InputError, optional, require
from screening.files.delimited import kind_of
from screening.files.npy import map_npy
from screening.files.opening import BED_READERS, is_table, open_matrix, open_sheet, refuse_foreign
from screening.files.sheet import Dialect, Sheet, unknown_column
from screening.second_order import interactions

ROLES = ("y", "covariates", "weights")


def is_file(item: str) -> bool:
    return is_table(Path(item)) or kind_of(Path(item)) == ".npy"


def load(
    arguments: argparse.Namespace, say: Callable[[str], None]
) -> tuple[Design, dict[str, Any]]:
    """X, and the other data as keyword arguments, with `missing`."""
    given = {role: _items(getattr(arguments, role, None)) for role in ROLES}
    picked = _items(arguments.response)
    files = {role: [Path(item) for item in items if is_file(item)] for role, items in given.items()}
    names = {role: [item for item in items if not is_file(item)] for role, items in given.items()}
    names["y"] += picked
    if not (files["y"] or names["y"]):
        raise InputError("no response is given; name a file, or a column of X's table, after X")
    wanted = [name for own in names.values() for name in own]
    if kind_of(arguments.X) == ".bed":  # before a table asks for only one of them
        require("a .bed file", *BED_READERS)

    chosen = {f.name: getattr(arguments, f.name) for f in fields(Dialect)}
    dialect = Dialect(**{name: value for name, value in chosen.items() if value is not None})
    beside = replace(
        dialect, features_as_rows=False, header=None if is_table(arguments.X) else dialect.header
    )
    tables = [path for own in files.values() for path in own if is_table(path)]
    sheets = {path: open_sheet(path, beside, wanted, beside_x=True) for path in tables}
    if picked:
        files["y"] = []
    responses = [sheets[path] for path in files["y"] if path in sheets]
    design, own = _open_x(arguments, dialect, wanted, responses, say)
    holders = [*sheets.values(), *own]
    for name in wanted:
        if not any(name in sheet.names for sheet in holders):
            _refuse_unknown(name, holders)
    for sheet in responses:
        if len(columns := [sheet.names[j] for j in sheet.data_columns(wanted)]) > 1:
            listed = ", ".join(columns[:LISTED]) + ", ..." * (len(columns) > LISTED)
            say(
                f"the responses are {len(columns)} columns of {sheet.path}: {listed}; --response picks fewer"
            )

    rows, data = Matcher(design, arguments.X, arguments.missing == "allow", say), {}
    for role in ROLES:
        parts = [
            rows.table(sheets[p], sheets[p].data_columns(wanted)) if p in sheets else map_npy(p)
            for p in files[role]
        ]
        for name in names[role]:
            holder = next(sheet for sheet in holders if name in sheet.names)
            parts.append(rows.table(holder, [holder.position(name)]))
        if parts:
            data[role] = _joined(parts)
    return interactions(design) if arguments.interactions else design, rows.finished(data)


def _open_x(
    arguments: argparse.Namespace,
    dialect: Dialect,
    wanted: list[str],
    responses: list[Sheet],
    say: Callable[[str], None],
) -> tuple[Design, list[Sheet]]:
    """X, and its own table of named columns if it has one."""
    path = arguments.X
    if not is_table(path) or arguments.dataset:
        design = open_matrix(path, arguments.dataset, arguments.features_as_rows)
        if design.samples is None:
            return design, []
        return design, [Sheet.of_frame(path, design.samples, None).identify(False)]
    own = open_sheet(path, dialect, wanted)
    named = {sheet.names[j] for sheet in responses for j in sheet.data_columns()}
    shared = {name for name in named & set(own.names) if not re.fullmatch(r"x\d+", name)}
    if shared:
        say(
            f"left {', '.join(sorted(shared))} out of the features of {path}, as a response has that name"
        )
    return own.design(without={*wanted, *shared}), [own]


def _refuse_unknown(name: str, holders: list[Sheet]) -> NoReturn:
    refuse_foreign(Path(name))
    if holders and not Path(name).is_file():
        raise unknown_column(name, holders)
    raise InputError(
        f"{name!r} is neither a column of a table nor a kind of file that holds one; "
        "name a .csv, .tsv, .txt, .parquet or .npy file"
    )


def _items(given: Any) -> list[str]:
    """Commas separate them, except in the name of a file that exists."""
    items = [given] if isinstance(given, str) else given or []
    return [
        part
        for item in items
        for part in ([item] if is_file(item) and Path(item).exists() else item.split(","))
    ]


def _joined(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    pandas = optional("pandas", "a table")
    if len(set(map(len, parts))) > 1 or any(np.ndim(part) > 2 for part in parts):
        raise InputError(
            "the files to be joined differ in their rows; give each one row for each sample"
        )
    return pandas.concat([pandas.DataFrame(part) for part in parts], axis=1)
