"""A table from a file, with what is known so far of its samples and its columns."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property

import numpy as np

from screening._core.errors import InputError
from screening._core.notes import listing, setting
from screening._data.identifiers import ID_HEADING
from screening._files.cells import Cells, Notation, Numbers, Positions, flags, texts, trimmed
from screening._files.libraries import pa, pc
from screening._files.samples import Samples

LISTED_COLUMNS = 12
PREVIEW_ROWS = 32


@dataclass(frozen=True, eq=False)
class Sheet:
    path: str
    names: np.ndarray  # of the columns
    cells: Cells
    notation: Notation
    lines: np.ndarray  # where each row is in the file, or each column once the sheet is transposed
    place: str = "line"  # what the file calls those
    header: bool | None = True  # whether the first line is names; None if that is in doubt
    header_line: int | None = None  # set while `names` holds a first line that may yet be a row
    comments: Sequence[str] = ()
    delimiter: str | None = None
    index: tuple[int, ...] = ()  # the columns that were a data frame's index
    headings: np.ndarray | None = None  # once it is transposed, the file's name for each row
    samples: Samples | None = None
    set_aside: frozenset[int] = frozenset()  # the columns that are used only if they are named
    annotations: dict[str, np.ndarray] = field(default_factory=dict)  # of each column
    is_plink: bool = False  # whether PLINK's codes for a missing value apply
    holds_genotypes: bool = False

    @property
    def rows(self) -> int:
        return self.cells.shape[0]

    @property
    def is_transposed(self) -> bool:
        return self.headings is not None

    @cached_property
    def preview(self) -> Numbers:
        """The first rows, which show cheaply what a column cannot be."""
        start = self.cells.part(range(min(self.rows, PREVIEW_ROWS)))
        # The first column is apart, because its IDs would slow the conversion of each row.
        parts = np.split(np.arange(len(self.names)), [1])
        first, rest = (start.part(columns=part).numbers(self.notation) for part in parts)
        return Numbers(
            np.hstack([first.values, rest.values]), np.hstack([first.is_text, rest.is_text])
        )

    @cached_property
    def named_like_ids(self) -> list[int]:
        is_named = flags(pc.match_substring_regex(texts(self.names), ID_HEADING))
        return np.flatnonzero(is_named).tolist()

    def text(self, j: int) -> pa.Array:
        return trimmed(self.cells.part(columns=[j]).columns()[0])

    def numbers(self, columns: Positions) -> Numbers:
        return self.cells.part(columns=columns).numbers(self.notation)

    def row_at(self, row: int) -> str:
        if self.headings is not None:
            return f"column {self.headings[row]!r}"
        return f"{self.place} {self.lines[row]}"

    def cell_at(self, row: int, j: int) -> str:
        if self.headings is not None:
            return f"{self.place} {self.lines[j]}, in column {self.headings[row]!r}"
        return f"{self.row_at(row)}, in column {self.names[j]!r}"

    def called(self, name: str, any_case: bool = True) -> list[int]:
        """The columns with that name, or else those that differ from it just in case."""
        found = np.flatnonzero(self.names == name).tolist()
        if not found and any_case:
            folded = name.lstrip("#").casefold()
            found = [
                j
                for j, heading in enumerate(self.names)
                if heading.lstrip("#").casefold() == folded
            ]
        return found

    def find(self, name: str, any_case: bool = True) -> int | None:
        found = self.called(name, any_case)
        if len(found) > 1:
            raise InputError(
                f"{self.path} has several columns called {name!r}: "
                f"{listing(repr(self.names[j]) for j in found)}; rename all but one"
            )
        return found[0] if found else None

    def data_columns(self, without: Collection[int] = ()) -> np.ndarray:
        return np.delete(np.arange(len(self.names)), np.array([*self.set_aside, *without], int))

    def setting_aside(self, columns: Iterable[int]) -> Sheet:
        return replace(self, set_aside=self.set_aside | set(columns))

    def only_rows(self, rows: np.ndarray) -> Sheet:
        if np.array_equal(rows, np.arange(self.rows)):
            return self
        samples = None if self.samples is None else self.samples.part(rows)
        sheet = replace(self, cells=self.cells.part(rows), samples=samples)
        if self.headings is not None:
            return replace(sheet, headings=self.headings[rows])
        return replace(sheet, lines=self.lines[rows])

    def headed(self) -> Sheet:
        """The sheet with its first line taken for names."""
        return replace(self, header=True, header_line=None)

    def headless(self) -> Sheet:
        """The sheet with its first line taken for a row."""
        if self.header_line is None:
            return self
        return replace(
            self,
            names=np.array([f"x{j}" for j in range(len(self.names))], object),
            cells=self.cells.below(self.names),
            lines=np.insert(self.lines, 0, self.header_line),
            header=False,
            header_line=None,
        )

    def settled(self) -> Sheet:
        """The sheet with its first line taken for what it seems to be. A doubtful line is refused."""
        if self.header is None:
            raise InputError(
                f"the first row of {self.path} may be names or may be data; set {setting('header', True)} "
                f"or {setting('header', False)}, or give every column a name that is not a number"
            )
        if self.header and not self.rows:
            raise InputError(f"{self.path} has a header and no rows; add a row for each sample")
        return self.headed() if self.header else self.headless()


def find_column(name: str, sheets: Sequence[Sheet]) -> tuple[Sheet, int]:
    """The first sheet that has the column. An exact name comes before one in another case."""
    for any_case in (False, True):
        for sheet in sheets:
            if (j := sheet.find(name, any_case)) is not None:
                return sheet, j
    names = [heading for sheet in sheets for heading in sheet.names if heading]
    folded = {heading.lower(): heading for heading in names}
    near = [folded[heading] for heading in get_close_matches(name.lower(), folded, 1)]
    advice = (
        f"did you mean {near[0]!r}?"
        if near
        else f"choose from {listing(map(repr, names), LISTED_COLUMNS)}"
    )
    raise InputError(
        f"there is no column {name!r} in {' or '.join(sheet.path for sheet in sheets)}; {advice}"
    )
