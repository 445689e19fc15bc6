"""PLINK's tables of samples, which need no header because their first columns are fixed."""

import re

FAM = ["FID", "IID", "PAT", "MAT", "SEX", "PHENO"]
# What each kind of file calls its columns after the two IDs, as PLINK 2 does.
STEMS = {".pheno": "PHENO", ".phe": "PHENO", ".covar": "COVAR", ".cov": "COVAR", ".eigenvec": "PC"}
PLINK_TABLES = (".fam", *STEMS)
_FRACTION = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")


def plink_names(kind: str, rows: list[list[str]]) -> list[str] | None:
    """The columns' names, if the first rows of that kind of file are samples with PLINK's two IDs."""
    first, ids = rows[0], {tuple(row[:2]) for row in rows}
    if kind == ".fam" and len(first) == len(FAM):
        return list(FAM)
    if kind not in STEMS or len(first) < 3:
        return None
    # Other programs give the same suffixes to tables that have no IDs.
    if len(ids) < len(rows) or any(_FRACTION.fullmatch(cell) for pair in ids for cell in pair):
        return None
    return [*FAM[:2], *(f"{STEMS[kind]}{j}" for j in range(1, len(first) - 1))]
