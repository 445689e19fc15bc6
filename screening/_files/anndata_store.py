"""AnnData in HDF5 or Zarr. One matrix stays on disk, and only `obs` and `var` are loaded."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

from screening._core.errors import InputError, optional
from screening._data.design import Design, with_features
from screening._files.matrix_options import MatrixOptions
from screening._files.store_nodes import (
    is_stored_matrix,
    member,
    open_stored_matrix,
    text_attribute,
)

if TYPE_CHECKING:
    import pandas as pd

    from screening._files.store_nodes import Group, Node

# Where the raw matrix is stored. Files from before version 0.7 use the second path.
RAW_MATRICES = ("raw/X", "raw.X")


def is_anndata(node: Node) -> bool:
    """Whether a group is an AnnData. Before version 0.8, only its `obs` and `var` show that."""
    if encoding := text_attribute(node, "encoding-type"):
        return encoding == "anndata"
    frames = [member(node, name) for name in ("obs", "var")]
    return all(
        frame is not None and (text_attribute(frame, "encoding-type") or _is_records(frame))
        for frame in frames
    )


def _is_records(node: Node) -> bool:
    return hasattr(node, "dtype") and bool(node.dtype.names)


def read_anndata(group: Group, options: MatrixOptions) -> Design:
    """Open X, a layer or raw. `dataset` gives the path of any other matrix, such as an embedding."""
    options.refuse("features_as_rows")
    path = _path_of_matrix(group, options)
    design = open_stored_matrix(group[path], options)
    if path == "X" or path in RAW_MATRICES or path.startswith("layers/"):
        var = path.removesuffix("X") + "var" if path in RAW_MATRICES else "var"
        design = with_features(design, _frame(group, var, design.shape[-1], options.name))
        design = replace(design, may_hold_counts=True)
    elif not path.startswith(("obsm/", "obsp/")):
        return design
    obs = _frame(group, "obs", design.shape[-2], options.name)
    return replace(design, row_labels=obs.index, samples=obs)


def _path_of_matrix(group: Group, options: MatrixOptions) -> str:
    if options.dataset and options.layer:
        raise InputError("dataset and layer both choose a matrix of an AnnData; give only one")
    if options.dataset:
        paths = [options.dataset.strip("/")]
    elif options.layer:
        paths = [*(RAW_MATRICES if options.layer == "raw" else ()), f"layers/{options.layer}"]
    else:
        paths = ["X"]
    found = [path for path in paths if is_stored_matrix(member(group, path))]
    if len(found) > 1:
        raise InputError(
            f"{options.name} has both raw and a layer called 'raw'; "
            f"choose with dataset={found[0]!r} or dataset={found[1]!r}"
        )
    if found:
        return found[0]
    lacking = f"layer {options.layer!r}" if options.layer else f"matrix {paths[0]}"
    stored = member(group, "layers")
    layers = sorted(stored.keys()) if stored is not None and hasattr(stored, "keys") else []
    layers += ["raw"] * any(is_stored_matrix(member(group, path)) for path in RAW_MATRICES)
    remedy = f"choose one of {layers} with layer=" if layers else "it has no layers and no raw"
    raise InputError(f"{options.name} has no {lacking}; {remedy}")


def _frame(group: Group, path: str, length: int, file: str) -> pd.DataFrame:
    """`obs` or `var` as a pandas frame, which must have `length` rows."""
    node = group[path]
    if _is_records(node):
        frame = _frame_of_records(group, path)
    elif text_attribute(node, "encoding-version") == "0.1.0":  # Its columns cannot be read apart.
        frame = optional("anndata.io", "an AnnData file").read_elem(node)
    else:
        frame = _frame_by_column(node, f"{path} of {file}")
    if len(frame) != length:
        raise ValueError(f"its {path} has {len(frame):,} entries for {length:,} in the matrix")
    return frame


def _frame_by_column(node: Node, name: str) -> pd.DataFrame:
    """Read a frame, leaving out with a warning any column that this version of anndata cannot read."""
    read_elem = optional("anndata.io", "an AnnData file").read_elem
    pandas = optional("pandas", "an AnnData file")
    key = text_attribute(node, "_index")
    index = pandas.Index(read_elem(node[key]), name=None if key == "_index" else key)
    columns = {}
    for heading in node.attrs["column-order"]:
        try:
            columns[heading] = pandas.Series(read_elem(node[heading])).set_axis(range(len(index)))
        except Exception as error:
            message = f"left out the column {heading!r} of {name}, which cannot be read"
            warnings.warn(f"{message} ({str(error)[:200]})", UserWarning, stacklevel=2)
    return pandas.DataFrame(columns, range(len(index))).set_axis(index)


def _frame_of_records(group: Group, path: str) -> pd.DataFrame:
    """Read a frame from before version 0.7. Its categories are in `uns`, so the whole file is opened."""
    data = optional("anndata", "an AnnData file").read_h5ad(group.file.filename, backed="r")
    return getattr(data, path) if path in ("obs", "var") else data.raw.var
