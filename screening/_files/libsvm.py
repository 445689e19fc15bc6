"""The text format of LIBSVM and SVMlight: on each line a label, and then pairs of index:value."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from screening._core.errors import optional, require
from screening._data.design import Design
from screening._files.delimited import kind_of, opened
from screening._files.matrix_options import MatrixOptions
from screening._runtime.memory import check_fits
from screening._sources.recoded import without_codes

SUFFIXES = (".libsvm", ".svm", ".svmlight")
INSPECTED_BYTES = 2**16
_LINE = re.compile(rb"[-+.\deE]+(\s+qid:\d+)?(\s+\d+:[^\s:,]+)*")


def is_libsvm(path: Path) -> bool:
    """Tell by the suffix or else by the first lines, since published files have all sorts of names."""
    if kind_of(path) in SUFFIXES:
        return True
    if not path.is_file():
        return False
    try:
        with opened(path) as file:
            start = file.read(INSPECTED_BYTES)
    except Exception:  # The reader that its name calls for will say what is wrong with it.
        return False
    if len(start) == INSPECTED_BYTES:
        start = start.rpartition(b" ")[0]
    lines = [line.partition(b"#")[0].strip() for line in start.splitlines()]
    return any(b":" in line for line in lines) and all(map(_LINE.fullmatch, filter(None, lines)))


def read_libsvm(path: Path, options: MatrixOptions) -> Design:
    """A column is named by its index in the file, and the labels are the column `label` of `samples`."""
    options.refuse("dataset", "layer", "features_as_rows")
    require("a LIBSVM file", "pandas")
    load = optional("sklearn.datasets", "a LIBSVM file").load_svmlight_file
    with opened(path) as file:
        matrix, labels, queries = load(file, zero_based=True, query_id=True)
    check_fits(32 * matrix.shape[1], f"the columns of {options.name}", "renumber them from 1")
    # The format counts from 1, but scikit-learn writes it from 0.
    first = 0 if (matrix.indices == 0).any() else 1
    design = options.sparse(matrix[:, first:])
    if (codes := options.codes) is not None:
        labels = without_codes(labels, codes)
    samples = {"label": labels} | ({"qid": queries} if len(queries) == len(labels) else {})
    return replace(
        design,
        names=np.arange(first, matrix.shape[1]),
        samples=optional("pandas", "a LIBSVM file").DataFrame(samples),
        omits_zero_columns=True,
    )
