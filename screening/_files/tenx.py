"""The feature-barcode matrices of 10x Genomics, which store a column for each cell.

A feature is named by its ID, because symbols repeat. Cell Ranger 2 and 3 name the parts differently.
"""

from __future__ import annotations

import csv
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from screening._core.errors import InputError, optional, reading
from screening._data.design import Design, with_features
from screening._files.matrix_options import MatrixOptions
from screening._files.store_nodes import member

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from screening._files.store_nodes import Dataset, Group, Node

SPARSE_PARTS = ("data", "indices", "indptr", "shape")
# The columns of features.tsv after the ID. Cell Ranger ARC adds the last three.
FEATURE_COLUMNS = ("gene_symbol", "feature_type", "chromosome", "start", "end")


def is_tenx_group(node: Node) -> bool:
    return all(member(node, part) is not None for part in SPARSE_PARTS) and (
        node.name == "/matrix" or member(node, "barcodes") is not None
    )


def read_tenx_group(group: Group, options: MatrixOptions) -> Design:
    turned = replace(options, features_as_rows=True)
    design = turned.stored_sparse(group, "csc", group["shape"][:])
    if (features := member(group, "features")) is not None:
        columns = {"gene_symbol" if key == "name" else key: features.get(key) for key in features}
        columns.pop("_all_tag_keys", None)
    else:
        columns = {"id": member(group, "genes"), "gene_symbol": member(group, "gene_names")}
    count = design.shape[-1]
    about = {
        key: _values(column)
        for key, column in columns.items()
        if (key == "id" and column is not None) or getattr(column, "shape", None) == (count,)
    }
    frame = None
    if "id" in about:
        ids = about.pop("id")
        leading = {key: about[key] for key in FEATURE_COLUMNS if key in about}
        frame = optional("pandas", "a 10x matrix").DataFrame(leading | about, ids)
    barcodes = member(group, "barcodes")
    return labelled(design, None if barcodes is None else _values(barcodes), frame, options.name)


def _values(dataset: Dataset) -> np.ndarray:
    return dataset.asstr("utf-8")[:] if dataset.dtype.kind in "SO" else dataset[:]


def read_companions(matrix: Path) -> tuple[np.ndarray | None, pd.DataFrame | None]:
    """The barcodes and the frame of features beside a Matrix Market file, or None for each that is absent."""
    barcodes = _companion(matrix, "barcodes")
    features = _companion(matrix, "features", "genes")
    if features is not None:
        features = features.set_index(0).iloc[:, : len(FEATURE_COLUMNS)]
        features.columns = FEATURE_COLUMNS[: features.shape[1]]
    return None if barcodes is None else barcodes[0].to_numpy(object), features


def _companion(matrix: Path, *words: str) -> pd.DataFrame | None:
    """Read the table whose name has one of `words` in place of "matrix", after the same prefix."""
    before, word, after = matrix.name[: matrix.name.lower().rindex(".mtx")].rpartition("matrix")
    names = [f"{before}{one}{after}.tsv{packed}" for one in words for packed in (".gz", "")]
    for path in map(matrix.with_name, names if word else ()):
        if path.is_file():
            with reading(path, "its lines"):
                return optional("pandas", "a 10x matrix").read_csv(
                    path.resolve(),
                    sep="\t",
                    header=None,
                    dtype=str,
                    keep_default_na=False,
                    quoting=csv.QUOTE_NONE,
                )
    return None


def labelled(
    design: Design, barcodes: np.ndarray | None, features: pd.DataFrame | None, name: str
) -> Design:
    """Label the design with the barcodes and the features that there are, checking their lengths."""
    for kind, listed, count in zip(
        ("barcodes", "features"), (barcodes, features), design.shape, strict=True
    ):
        if listed is not None and len(listed) != count:
            raise InputError(
                f"{name} has a matrix for {count:,} {kind}, but lists {len(listed):,}; the list is "
                "truncated, has a header line or belongs to another matrix"
            )
    design = replace(design, may_hold_counts=True)
    if features is not None:
        design = with_features(design, features)
    if barcodes is None:
        return design
    return replace(design, row_labels=optional("pandas", "a 10x matrix").Index(barcodes))
