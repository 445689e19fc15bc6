"""Opens the files that hold a matrix, as opposed to a table."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scipy import sparse

from screening.design import Design, as_design
from screening.errors import InputError, optional, reading, require
from screening.files.npy import map_npy
from screening.files.sheet import labels_of
from screening.sources.plink import read_plink

CONTAINERS = (".h5", ".hdf5", ".zarr")
MATRICES = (".npy", ".npz", ".h5ad", ".bed", *CONTAINERS)
BED_READERS = ("bed_reader", "pandas")


def is_matrix(path: str | os.PathLike[str]) -> bool:
    """Whether `open_matrix` reads this file or folder. A .bed.gz is a table."""
    return Path(path).suffix.lower() in MATRICES


def open_matrix(
    path: str | os.PathLike[str],
    *,
    dataset: str | None = None,
    layer: str | None = None,
    features_as_rows: bool = False,
    na: Sequence[str] = (),
) -> Design:
    """Open a matrix as X. An option that the file cannot honour is refused."""
    name = os.fspath(path)
    path = Path(path)
    kind = path.suffix.lower()
    if not is_matrix(path):
        raise InputError(
            f"cannot tell what {path} holds; its name must end in {', '.join(MATRICES)}"
        )
    unused = {
        "dataset": dataset and kind not in CONTAINERS,
        "layer": layer,
        "features_as_rows": features_as_rows and kind != ".npy",
        "na": na,
    }
    for option in filter(unused.get, unused):
        raise InputError(f"{path} is a kind of file that cannot honour {option}; leave it out")
    if kind == ".npy":
        array = map_npy(path)
        turned = features_as_rows and array.ndim > 1
        return as_design(array.swapaxes(-1, -2) if turned else array, name)
    with reading(path, "its start"):
        path = path.resolve(strict=True)  # so that no reader takes it for a URL
        if kind == ".bed":
            require("a .bed file", *BED_READERS)
            source, ids, variants = read_plink(Path(name))
            return Design(source, False, variants.pop("name"), labels_of(ids), variants)
        if kind == ".npz":
            matrix = sparse.load_npz(path)
            if matrix.format in ("csr", "csc"):
                matrix.check_format()
        elif kind == ".h5ad":
            matrix = optional("anndata", "a .h5ad file").read_h5ad(path, backed="r")
        elif kind == ".zarr":
            matrix = _array_in(optional("zarr", "a Zarr store").open(path, mode="r"), dataset, name)
        else:
            matrix = _array_in(optional("h5py", "an HDF5 file").File(path, "r"), dataset, name)
        return as_design(matrix, name)


def _array_in(store: Any, dataset: str | None, name: str) -> Any:
    def matrices(group: Any, prefix: str) -> dict[str, Any]:
        if hasattr(group, "shape"):
            return {prefix: group} if len(group.shape or ()) >= 2 else {}
        return {
            k: v
            for key in list(group.keys())
            for k, v in matrices(group[key], f"{prefix}/{key}".lstrip("/")).items()
        }

    found = matrices(store, "")
    if dataset is None and len(found) == 1:
        return next(iter(found.values()))
    if dataset is None or dataset.strip("/") not in found:
        raise InputError(f"{name} holds the matrices {sorted(found)}; name one of them in dataset=")
    return found[dataset.strip("/")]
