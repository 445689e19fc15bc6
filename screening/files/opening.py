"""`open_design`: chooses a reader by the file's name."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from scipy import sparse

from screening.design import Design, as_design
from screening.errors import InputError, optional, reading, require
from screening.files.delimited import kind_of, read_delimited
from screening.files.npy import map_npy
from screening.files.plink_tables import PLINK_TABLES
from screening.files.sheet import Dialect, Sheet, labels_of
from screening.sources.plink import read_plink

TEXT = (".csv", ".tsv", ".tab", ".txt", *PLINK_TABLES)
PARQUET = (".parquet", ".pq")
CONTAINERS = (".h5", ".hdf5", ".zarr")
MATRICES = (".npy", ".npz", ".h5ad", ".bed", *CONTAINERS)
BED_READERS = ("bed_reader", "pandas")
# What to do with the files that people most often try and that have no reader.
CONVERSIONS = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "save the sheet as .csv"),
    **dict.fromkeys(
        (".vcf", ".bcf", ".bgen", ".pgen", ".ped"), "convert it with plink2 --make-bed"
    ),
    ".bim": "name the .bed file beside it",
}


def open_design(
    path: str | os.PathLike[str],
    *,
    dataset: str | None = None,
    id_column: str | bool | None = None,
    features_as_rows: bool = False,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    na: Sequence[str] = (),
    encoding: str = "utf-8-sig",
) -> Design:
    """Open a file as X. It must not change while the design is in use.

    .npy, .zarr, .h5, .h5ad and PLINK's .bed stay on disk, and may exceed memory. SciPy's sparse .npz
    and tables (.csv, .tsv and .txt, plain or as .gz, .bz2 or .xz, and .parquet) are read into memory.

    Args:
        dataset: which array of an HDF5 or Zarr group, if it has several.
        id_column: a table's column of sample IDs, or False for none. By default it is found.
        features_as_rows: for a table or a .npy file whose columns are the samples.
        header, delimiter, decimal: found from a text table itself, unless that is ambiguous.
        na: more spellings of a gap, such as ["-9"].
    """
    dialect = Dialect(id_column, features_as_rows, header, delimiter, decimal, na, encoding)
    path = Path(path)
    if is_table(path) and dataset is None:
        return open_sheet(path, dialect).design()
    usual = vars(Dialect(features_as_rows=features_as_rows))
    if unused := [name for name, value in vars(dialect).items() if value != usual[name]]:
        raise _unhonoured(path, unused[0])
    return open_matrix(path, dataset, features_as_rows)


def _unhonoured(path: Path, option: str) -> InputError:
    return InputError(f"{path} is a kind of file that cannot honour {option}; leave it out")


def refuse_foreign(path: Path) -> None:
    if advice := CONVERSIONS.get(kind_of(path)):
        raise InputError(f"cannot read {path}; {advice}")


def is_table(path: Path) -> bool:
    return kind_of(path) in TEXT + PARQUET


def open_sheet(
    path: Path, dialect: Dialect, wanted: Collection[str] = (), beside_x: bool = False
) -> Sheet:
    """A table `beside_x` need not have the ID column that the dialect names."""
    sheet = read_delimited(path, dialect) if kind_of(path) in TEXT else _read_parquet(path, dialect)
    named = dialect.id_column
    unknown = (
        isinstance(named, str)
        and named not in sheet.names
        and (beside_x or dialect.features_as_rows)
    )
    return sheet.identify(None if unknown else named, wanted)


def _read_parquet(path: Path, dialect: Dialect) -> Sheet:
    require("a Parquet file", "pandas", "pyarrow")
    pandas = optional("pandas", "a Parquet file")
    with reading(path, "its columns"):
        sheet = Sheet.of_frame(path, pandas.read_parquet(path.resolve()), dialect.id_column)
    if not dialect.features_as_rows:
        return sheet
    return Sheet.of_frame(
        path, sheet.identify(dialect.id_column).frame(sheet.data_columns()).T, None
    )


def open_matrix(path: Path, dataset: str | None = None, turned: bool = False) -> Design:
    kind, name = path.suffix.lower(), os.fspath(path)
    if dataset and kind not in CONTAINERS:
        raise _unhonoured(path, "dataset")
    refuse_foreign(path)
    if kind not in MATRICES:
        raise InputError(
            f"cannot tell what {path} holds; its name must end in "
            f"{', '.join(MATRICES + TEXT[:4] + PARQUET[:1])}"
        )
    if turned and kind != ".npy":
        raise _unhonoured(path, "features_as_rows")
    if kind == ".npy":
        array = map_npy(path)
        return as_design(array.swapaxes(-1, -2) if turned and array.ndim > 1 else array, name)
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
