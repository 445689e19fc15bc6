"""A table from a file: which of its columns identify the rows, and the rest as X or as a data frame."""

import codecs
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

import numpy as np

from screening.design import Design
from screening.errors import InputError, optional
from screening.identifiers import FAMILY_COLUMNS, is_numbering, is_status, names_an_id, possible_ids
from screening.sources.host import HostSource

SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average", "median", "sd")
LISTED = 12


@dataclass(frozen=True)
class Dialect:
    """The options of `open_design` that describe a table."""

    id_column: str | bool | None = None
    features_as_rows: bool = False
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    na: Sequence[str] = ()
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f'decimal is {self.decimal!r}; it must be "." or ","')
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise InputError(
                f"delimiter is {self.delimiter!r}; pass one character, or leave it out to have it found"
            )
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise InputError(
                f"encoding is {self.encoding!r}; pass one such as 'utf-8', 'cp1252' or 'utf-16'"
            ) from None
        if isinstance(self.na, str):
            raise InputError(f"na is one string; pass a list of spellings, as in na=[{self.na!r}]")


@dataclass
class Sheet:
    path: Path
    names: list[str]
    values: np.ndarray  # (n, m), with NaN for a gap or for text
    texts: dict[int, dict[int, str]]  # by column and row
    spelled: dict[int, list[str]]  # the columns that may be IDs, as they were written
    place: str  # what a row is called in the file
    numbers: Sequence[int]  # of each row there
    labels: Any = None
    hidden: set[int] = field(default_factory=set)  # the columns that are not data

    @classmethod
    def of_frame(cls, path: Path, frame: Any, id_column: Any) -> Self:
        if not frame.index.equals(optional("pandas", "a table").RangeIndex(len(frame))):
            frame = frame.reset_index(
                names=[name or "" for name in frame.index.names], allow_duplicates=True
            )
        names = list(map(str, frame.columns))
        numeric = np.array([t.kind in "biuf" for t in frame.dtypes], bool)
        floats = [t.itemsize for t in frame.dtypes if t.kind == "f"]
        narrow = max(floats, default=8) <= 4
        narrow &= all(
            t.itemsize <= 2 or names_an_id(name)
            for name, t in zip(names, frame.dtypes, strict=True)
            if t.kind in "iu"
        )
        values = np.full(frame.shape, np.nan, np.float32 if narrow else float, order="F")
        values[:, numeric] = frame.iloc[:, numeric].to_numpy(values.dtype, na_value=np.nan)
        texts = {
            int(j): frame.iloc[:, j].reset_index(drop=True).dropna().astype(str).to_dict()
            for j in np.flatnonzero(~numeric)
        }
        ids = possible_ids(names, id_column)
        spelled = {j: frame.iloc[:, j].astype(str).tolist() for j in ids}
        return cls(path, names, values, texts, spelled, "row", range(len(frame)))

    def identify(self, id_column: str | bool | None, wanted: Collection[str] = ()) -> Self:
        """Find the IDs, which are none of the `wanted` columns. False says that there are none."""
        empty = np.isnan(self.values).all(axis=0)
        self.hidden = {
            j for j, name in enumerate(self.names) if not name and empty[j] and j not in self.texts
        }
        if id_column is False or len(self.names) == 1:
            return self
        bare = [name.lstrip("#") for name in self.names]
        family = {j for j, name in enumerate(bare) if name in FAMILY_COLUMNS}
        if "IID" in bare:  # relatives share their FID, so it is no candidate
            self.hidden |= family
        candidates = [
            j for j in self.spelled if j not in self.hidden and self.names[j] not in wanted
        ]
        found = [j for j in candidates if self._holds_ids(j, id_column is not None)]
        self.hidden |= family
        if isinstance(id_column, str):
            found = [*found, self.position(id_column)]
        elif found:
            found.sort(
                key=lambda j: (
                    bare[j] == "IID",
                    not is_numbering(self.values[:, j]),
                    bool(self.names[j]),
                    -j,
                )
            )
        if found:
            self.hidden |= set(found)
            self.labels = self._labels(found[-1])
        return self

    def _holds_ids(self, j: int, settled: bool) -> bool:
        name, column = self.names[j], self.values[:, j]
        whole = j in self.texts or bool((np.isnan(column) | (column == column.round())).all())
        varied = len(set(self.spelled[j])) > max(len(column) / 2, min(2, len(column) - 1))
        if (
            whole
            and varied
            and (
                not name or names_an_id(name) or (j in self.texts and np.isnan(column).mean() > 0.5)
            )
        ):
            return True
        if whole and names_an_id(name) and j not in self.texts and not is_status(name, column):
            raise InputError(
                f"the column {name!r} of {self.path} is named like IDs, but repeats them; give each "
                "sample its own, or rename the column if it is data"
            )
        if whole and not settled and j == 0 and len(column) >= 6 and (np.diff(column) > 0).all():
            raise InputError(
                f"the first column of {self.path}, {name!r}, counts upwards, so it may be IDs or a feature; "
                f'set id_column="{name}", or id_column=False if the table has no IDs'
            )
        return False

    def _labels(self, j: int) -> Any:
        ids = self.spelled[j]
        if (
            self.names[j] == "IID"
            and len(set(ids)) < len(ids)
            and self.names[0].lstrip("#") == "FID"
        ):
            ids = [f"{family}_{own}" for family, own in zip(self.spelled[0], ids, strict=True)]
        if ids[-1].lower().rstrip(":") in SUMMARIES:
            raise InputError(
                f"{self.path} has {ids[-1]!r} at {self.at(len(ids) - 1)}, which looks like a summary "
                "and not a sample; delete it"
            )
        seen: dict[str, int] = {}
        for row, sample in enumerate(ids):
            if not sample or seen.setdefault(sample, row) != row:
                fault = (
                    f"repeats the ID {sample!r} of {self.at(seen[sample])}"
                    if sample
                    else "has no ID"
                )
                raise InputError(
                    f"{self.path} {fault} at {self.at(row)}; give each sample an ID of its own"
                )
        return labels_of(ids)

    def at(self, row: int) -> str:
        return f"{self.place} {self.numbers[row]}"

    def position(self, name: str) -> int:
        if name not in self.names:
            raise unknown_column(name, [self])
        if self.names.count(name) > 1:
            raise InputError(f"{self.path} has several columns called {name!r}; rename all but one")
        return self.names.index(name)

    def data_columns(self, without: Collection[str] = ()) -> list[int]:
        return [
            j for j, name in enumerate(self.names) if j not in self.hidden and name not in without
        ]

    def _refuse_text(self, j: int, advice: str) -> None:
        row, text = next(iter(self.texts[j].items()))
        raise InputError(
            f"{self.path} has the text {text[:40]!r} at {self.at(row)}, "
            f"in column {self.names[j]!r}; {advice}"
        )

    def design(self, without: Collection[str] = ()) -> Design:
        columns = self.data_columns(without)
        for j in (j for j in columns if self.texts.get(j)):
            self._refuse_text(
                j, "features must be numbers, so correct it, list it in na=, or drop the column"
            )
        if not columns or not len(self.values):
            raise InputError(
                f"{self.path} has no features; check its delimiter, and which way round it is"
            )
        names = np.array(self.names, object)[columns]
        return Design(HostSource(self.values[:, columns]), False, names, self.labels)

    def frame(self, columns: Sequence[int]) -> Any:
        """Text columns hold classes."""
        series = []
        for j in columns:
            if self.texts.get(j) and not np.isnan(self.values[:, j]).all():
                self._refuse_text(
                    j, "the column also holds numbers, so correct it, or list it in na="
                )
            texts = self.texts.get(j)
            series.append(
                [texts.get(row) for row in range(len(self.values))] if texts else self.values[:, j]
            )
        frame = optional("pandas", "a table").DataFrame(dict(enumerate(series)), self.labels)
        return frame.set_axis([self.names[j] for j in columns], axis=1)


def unknown_column(name: str, sheets: Sequence[Sheet]) -> InputError:
    names = [own for sheet in sheets for own in sheet.names if own]
    folded = {own.lower(): own for own in names}
    near = [folded[own] for own in get_close_matches(name.lower(), folded, 1)]
    listed = ", ".join(map(repr, names[:LISTED])) + ", ..." * (len(names) > LISTED)
    return InputError(
        f"there is no column {name!r} in {' or '.join(str(sheet.path) for sheet in sheets)}; "
        + (f"did you mean {near[0]!r}?" if near else f"choose from {listed}")
    )


def labels_of(ids: Any) -> Any:
    """A pandas index, of integers if that is what every ID spells, as pandas itself would read them."""
    index = optional("pandas", "a table").Index(ids, dtype=object)
    return index.astype(int) if index.str.fullmatch(r"0|[1-9]\d{0,17}").all() else index
