"""Tables printed in columns, and files written whole or not at all."""

import csv
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np

from screening.errors import InputError

DELIMITERS = {".csv": ",", ".tsv": "\t"}


def checked_destination(path: Path) -> Path:
    """Refuse, before any work, a path that the result could not be written to."""
    if path.suffix.lower() not in DELIMITERS or path.is_dir():
        raise InputError(f"cannot write a table to {path}; name a file that ends in .csv or .tsv")
    folder = path.resolve().parent
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"cannot write {path}: its folder is missing or read-only; choose another")
    return path


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """A text file that takes the place of `path` only once it is whole."""
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".screening-") as folder:
            draft = Path(folder, target.name)
            with draft.open("w", newline="", encoding="utf-8") as file:
                yield file
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_table(table: Mapping[str, np.ndarray], path: Path) -> None:
    with replacing(path) as file:
        _write_rows(table, file, DELIMITERS[path.suffix.lower()])


def print_table(table: Mapping[str, np.ndarray]) -> None:
    """Aligned and rounded on a terminal; tab-separated and in full for a pipe or a file."""
    if not sys.stdout.isatty():
        _write_rows(table, sys.stdout, "\t")
        return
    columns = [
        [name, *(f"{v:.5g}" if values.dtype.kind == "f" else str(v) for v in values)]
        for name, values in table.items()
    ]
    widths = [max(map(len, column)) for column in columns]
    for row in zip(*columns, strict=True):
        print(*map(str.rjust, row, widths), sep="  ")


def _write_rows(table: Mapping[str, np.ndarray], file: TextIO, delimiter: str) -> None:
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    writer.writerow(table)
    writer.writerows(zip(*(map(str, values) for values in table.values()), strict=True))
