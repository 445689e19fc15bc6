"""Tells the columns that identify a table's rows from those that measure them."""

import re

import numpy as np

# PLINK's columns beside a sample's own ID.
FAMILY_COLUMNS = ("FID", "SID", "PAT", "MAT")
_WORDS = (
    "sample|subject|patient|participant|individual|person|animal|mouse|cell|row|obs|record|run|case"
)
# Both Python and Arrow read this pattern.
ID_HEADING = (
    rf"^((?i:({_WORDS}|observation)s?[ _.-]?(id|name|names|no|nr|num|number|index)?|#?[fie]?id|.*[ _.-]id"
    r"|index|idx|no\.?|nr\.?|#|name|barcode|unnamed: ?\d+|__index_level_\d+__|level_0)|.*[a-z]I[dD])$"
)


def names_an_id(name: object) -> bool:
    return isinstance(name, str) and bool(re.match(ID_HEADING, name))


def is_status(name: str, column: np.ndarray) -> bool:
    """Whether it has two values beside the missing ones, or is cases and controls in PLINK's coding."""
    values = set(column[~np.isnan(column)])
    return len(values) <= 2 or (name.lower() == "case" and values <= {-9, 0, 1, 2})


def id_among(names: np.ndarray, values: np.ndarray) -> str | None:
    """The name of a column of a numeric table that is called an ID and holds distinct whole numbers."""
    for j in (j for j in {*range(min(len(names), 4)), len(names) - 1} if names_an_id(names[j])):
        column = values[:, j]
        if (column == column.round()).all() and len(np.unique(column)) == len(column) > 3:
            return names[j]
    return None
