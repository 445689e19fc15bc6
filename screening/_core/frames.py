"""What NumPy, pandas, polars, Arrow and xarray each call labels and categories.

None of those libraries is imported here unless the caller's data already comes from it. Their
classes share no interface, so the functions that convert between them take `Any`.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from screening._core.errors import optional

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


def _comes_from(data: object, library: str) -> bool:
    return any(kind.__module__.partition(".")[0] == library for kind in type(data).__mro__)


def _is_arrow_table(data: object) -> TypeGuard[pa.Table]:
    return _comes_from(data, "pyarrow") and hasattr(data, "column_names")


def unwrapped(data: Any) -> Any:
    """The values as a pandas or polars frame if the columns have names, or else as they are.

    pandas numbers the rows of what it converts, so ask `row_labels` about the original.
    """
    if _comes_from(data, "polars") and hasattr(data, "collect"):
        return data.collect()
    if _is_arrow_table(data):
        pandas = optional("pandas", "an Arrow table")
        # The categories of pandas cannot hold the null that a dictionary may have.
        return data.to_pandas(
            types_mapper=lambda kind: pandas.ArrowDtype(kind) if is_categorical_type(kind) else None
        )
    if not _comes_from(data, "xarray"):
        return data
    if hasattr(data, "data_vars"):
        return data.reset_coords(drop=True).to_pandas()
    has_names = data.ndim == 2 and data.dims[1] in getattr(data, "indexes", ())
    return data.to_pandas() if has_names else data.to_numpy()


def as_pandas(data: Any) -> Any:
    """A table or a column of polars, Arrow or xarray as pandas data. Anything else stays as it is."""
    if (
        _comes_from(data, "xarray")
        and row_labels(data) is not None
        and not hasattr(data, "data_vars")
    ):
        return data.to_pandas()
    data = unwrapped(data)
    return data.to_pandas() if hasattr(data, "to_pandas") else data


def row_labels(data: Any) -> pd.Index | None:
    """The pandas index that labels the rows, or None if the data came without labels."""
    if _comes_from(data, "xarray"):
        dims = list(data.dims)
        return getattr(data, "indexes", {}).get(dims[0]) if len(dims) in (1, 2) else None
    if _is_arrow_table(data):
        return _stored_index(data)
    index = getattr(data, "index", None)
    return index if hasattr(index, "get_indexer") else None


def _stored_index(table: pa.Table) -> pd.Index | None:
    """The index that pandas stored in an Arrow table, unless it only numbers the rows."""
    stored = (table.schema.pandas_metadata or {}).get("index_columns")
    if not stored:
        return None
    columns = [name for name in stored if name in table.column_names]
    index = table.select(columns).to_pandas().index
    numbering = not columns and index.name is None and (index.start, index.step) == (0, 1)
    return None if numbering else index


def is_frame(data: object) -> bool:
    return hasattr(data, "columns") and hasattr(data, "dtypes")


def is_tabular(data: object) -> bool:
    """Whether it is a frame or a labelled array, as opposed to a store or a sparse matrix."""
    libraries = "pandas", "polars", "pyarrow", "xarray"
    return any(_comes_from(data, name) for name in libraries) or is_frame(data)


def column_names(frame: Any) -> np.ndarray:
    if hasattr(frame.columns, "to_numpy"):
        return frame.columns.to_numpy(copy=True)
    return np.fromiter(frame.columns, object)


def columns_of(frame: Any) -> Sequence[Any]:
    if _comes_from(frame, "polars"):
        return frame.get_columns()
    return [column for _, column in frame.items()]


def columns_at(frame: Any, positions: np.ndarray) -> Any:
    """A frame of some columns, which must be distinct."""
    return frame[:, positions] if _comes_from(frame, "polars") else frame.iloc[:, positions]


def is_categorical(data: object) -> bool:
    kind = "type" if _comes_from(data, "pyarrow") else "dtype"
    return is_categorical_type(getattr(data, kind, ""))


def is_categorical_type(dtype: object) -> bool:
    return str(dtype).lower().startswith(("categor", "enum", "dictionary"))


def categories_of(data: object) -> list[Hashable] | None:
    """A categorical's classes in the order that it declares, or None if it declares none."""
    if (chunks := _dictionary_chunks(data)) is not None:
        listed = (value for chunk in chunks for value in chunk.dictionary.to_pylist())
        return list(dict.fromkeys(listed))
    dtype = getattr(data, "dtype", None)
    # A polars Categorical shares its categories with the whole process, and sorts as text.
    if _comes_from(data, "polars") and not str(dtype).startswith("Enum"):
        return None
    categories = getattr(dtype, "categories", None)
    return None if categories is None else list(categories)


def as_numpy(data: object, dtype: type | None = None) -> np.ndarray:
    """Like `numpy.asarray`, which would give a null of an Arrow dictionary one of its classes."""
    if (chunks := _dictionary_chunks(data)) is not None:
        return np.fromiter((value for chunk in chunks for value in chunk.to_pylist()), object)
    return np.asarray(data, dtype)


def _dictionary_chunks(data: object) -> list[pa.DictionaryArray] | None:
    if hasattr(getattr(data, "dtype", None), "pyarrow_dtype") and is_categorical(data):
        data = import_module("pyarrow").array(data)
    if not (_comes_from(data, "pyarrow") and is_categorical(data)):
        return None
    return list(getattr(data, "chunks", [data]))
