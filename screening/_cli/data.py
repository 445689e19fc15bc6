"""Passes a command's files and options to `join`."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from screening._data.second_order import interactions
from screening._files.dialect import Dialect
from screening._files.joining import join


def load(arguments: argparse.Namespace) -> dict[str, Any]:
    """X and the other data as keyword arguments, with `missing`."""
    given = vars(arguments)
    options = {f.name: given[f.name] for f in fields(Dialect) if given[f.name] is not None}
    options["classes"] = _items(arguments.classes)
    data = join(
        arguments.X,
        _items(arguments.y),
        response=_items(arguments.response) or None,
        covariates=_items(given.get("covariates")),
        weights=_items(given.get("weights")),
        groups=_items(given.get("groups")),
        missing=arguments.missing,
        **options,
    )
    return data | {"X": interactions(data["X"])} if arguments.interactions else data


def _items(given: str | list[str] | None) -> list[str]:
    """Split arguments at their commas, except in the name of a file that exists."""
    items = [given] if isinstance(given, str) else given or []
    return [part for item in items for part in ([item] if Path(item).exists() else item.split(","))]
