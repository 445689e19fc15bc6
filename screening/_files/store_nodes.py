"""The groups and arrays of HDF5 and Zarr, which h5py and zarr present alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from screening._core.tables import NUMERIC_KINDS
from screening._data.design import Design
from screening._files.matrix_options import MatrixOptions

if TYPE_CHECKING:
    import h5py

    # zarr's groups and arrays have the same methods as h5py's, so these types stand for both.
    Group: TypeAlias = h5py.Group
    Dataset: TypeAlias = h5py.Dataset
    Node: TypeAlias = h5py.HLObject

SPARSE_ENCODINGS = {"csr_matrix": "csr", "csc_matrix": "csc"}


def member(group: Node, name: str) -> Node | None:
    """A group's member, or None if there is no such member or it is a broken link."""
    if not hasattr(group, "keys"):
        return None
    try:
        return group[name]
    except (KeyError, RuntimeError):  # h5py raises the second for a loop of links.
        return None


def text_attribute(node: Node, name: str) -> str:
    value = node.attrs.get(name, "")
    return value.decode() if isinstance(value, bytes) else str(value)


def _sparse_form(node: Node) -> str | None:
    """The format, csr or csc, of a sparse matrix. Before version 0.7, AnnData marked one as h5sparse does."""
    encoding = SPARSE_ENCODINGS.get(text_attribute(node, "encoding-type"))
    return encoding or text_attribute(node, "h5sparse_format") or None


def is_stored_matrix(node: Node) -> bool:
    """Whether it is a sparse matrix, or an array of numbers with two axes or more."""
    if hasattr(node, "keys"):
        return _sparse_form(node) is not None
    shape = getattr(node, "shape", None) or ()
    return len(shape) >= 2 and np.dtype(node.dtype).kind in NUMERIC_KINDS


def open_stored_matrix(node: Node, options: MatrixOptions) -> Design:
    if (form := _sparse_form(node)) is None:
        return options.dense(node)
    shape = node.attrs["shape" if "shape" in node.attrs else "h5sparse_shape"]
    return options.stored_sparse(node, form, shape)
