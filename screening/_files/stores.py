"""HDF5 files and Zarr stores: finds the matrices in them by what each group says that it is."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from screening._core.errors import optional
from screening._data.design import Design
from screening._files import anndata_store, tenx
from screening._files.matrix_options import MatrixOptions
from screening._files.store_nodes import is_stored_matrix, member, open_stored_matrix

if TYPE_CHECKING:
    from screening._files.store_nodes import Node

ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")


def is_zarr(path: Path) -> bool:
    return path.suffix.lower() == ".zarr" or any((path / name).is_file() for name in ZARR_MARKERS)


def read_zarr(path: Path, options: MatrixOptions) -> Design:
    root = optional("zarr", "a Zarr store").open(path.resolve(strict=True), mode="r")
    return _read_store(root, options)


def read_hdf5(path: Path, options: MatrixOptions) -> Design:
    root = optional("h5py", "an HDF5 file").File(path.resolve(strict=True), "r")
    return _read_store(root, options)


def _read_store(root: Node, options: MatrixOptions) -> Design:
    if anndata_store.is_anndata(root):
        return anndata_store.read_anndata(root, options)
    node = member(root, options.dataset.strip("/")) if options.dataset else root
    if not _is_readable(node):
        node = options.chosen(_matrices_in(root))
    options = replace(options, dataset=None)
    if anndata_store.is_anndata(node):
        return anndata_store.read_anndata(node, options)
    options.refuse("layer")
    if tenx.is_tenx_group(node):
        return tenx.read_tenx_group(node, options)
    return open_stored_matrix(node, options)


def _is_readable(node: Node) -> bool:
    return node is not None and (
        is_stored_matrix(node) or anndata_store.is_anndata(node) or tenx.is_tenx_group(node)
    )


def _matrices_in(root: Node) -> dict[str, Node]:
    """The store's matrices by path. HDF5 links are followed only if the file itself holds none."""
    if hasattr(root, "shape"):
        return {"": root} if _is_readable(root) else {}
    if hasattr(root, "members"):
        return _outermost(root.members(max_depth=None))
    found: dict[str, Node] = {}
    for visit in (root.visit, root.visit_links):
        names: list[str] = []
        visit(names.append)
        if found := _outermost((name, member(root, name)) for name in names):
            break
    return found


def _outermost(nodes: Iterable[tuple[str, Node]]) -> dict[str, Node]:
    """The readable nodes that are not inside another, as an AnnData's layers and embeddings are."""
    found = {name: node for name, node in nodes if _is_readable(node)}
    return {
        name: node
        for name, node in found.items()
        if not any(parent.as_posix() in found for parent in Path(name).parents)
    }
