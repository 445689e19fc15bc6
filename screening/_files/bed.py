"""A PLINK 1 fileset: the genotypes of a .bed, the samples of its .fam and the variants of its .bim."""

import csv
from pathlib import Path

from screening._core.errors import InputError, reading, require
from screening._data.design import Design, with_features
from screening._files import plink_tables
from screening._files.delimited import read_delimited
from screening._files.dialect import Dialect
from screening._files.id_columns import repeated_id, samples_in
from screening._files.libraries import pd
from screening._files.matrix_options import MatrixOptions
from screening._sources.plink import BedSource

BED_READERS = ("bed_reader", "pandas", "pyarrow")
MAGIC = b"l\x1b"
BIM = ["chromosome", "name", "centimorgans", "position", "counted_allele", "other_allele"]


def is_text(bed: Path) -> bool:
    """Whether a .bed is not PLINK's but a table of phenotypes, as QTL tools write, with no .bim."""
    try:
        with bed.open("rb") as file:
            start = file.read(2)
        return start.startswith(b"#") or not (start == MAGIC or bed.with_suffix(".bim").exists())
    except OSError:
        return False


def read_bed(path: Path, options: MatrixOptions) -> Design:
    """Open a fileset. `na` is ignored here, because a .bed has a fixed code for a missing call."""
    options.refuse("dataset", "layer", "features_as_rows")
    path.stat()
    require("a .bed file", *BED_READERS)
    labels = _sample_labels(path.with_suffix(".fam"))
    variants = _variants(path.with_suffix(".bim"))
    source = BedSource(path, len(labels), len(variants))
    return with_features(Design(source, False, row_labels=labels), variants)


def _sample_labels(fam: Path) -> "pd.Index":
    sheet = plink_tables.recognised(read_delimited(fam, Dialect(delimiter=" ", header=False)))
    if not sheet.is_plink:
        raise InputError(
            f"{fam} lacks the fields {' '.join(plink_tables.PEDIGREE)}; it is not PLINK's"
        )
    samples = samples_in(sheet, 1)
    labels = samples.labels
    if not labels.is_unique:
        again = labels.duplicated().argmax()
        raise repeated_id(sheet, samples, (labels == labels[again]).argmax(), again)
    return labels


def _variants(bim: Path) -> "pd.DataFrame":
    with reading(bim, "its lines"):
        table = pd.read_csv(
            bim.resolve(),
            sep=r"\s+",
            header=None,
            dtype=str,
            keep_default_na=False,
            quoting=csv.QUOTE_NONE,
        )
        is_short = table.iloc[:, -1] == ""
        if table.shape[1] != len(BIM) or is_short.any():
            line = is_short.argmax() + 1 if table.shape[1] == len(BIM) else 1
            raise InputError(
                f"{bim} does not have six fields on line {line}; it is truncated or not PLINK's"
            )
        table = table.set_axis(BIM, axis=1).astype({"position": int})
    return table.drop(columns="centimorgans").set_index("name")
