"""Tables whose samples are their columns, and the formats that say so themselves."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from screening._core.errors import InputError
from screening._core.notes import listing, note, setting
from screening._data.identifiers import names_an_id
from screening._files.cells import flags, texts
from screening._files.delimited import GCT_MARKS
from screening._files.headers import has_digit
from screening._files.libraries import pc
from screening._files.lines import split_lines
from screening._files.samples import Samples
from screening._files.sheet import Sheet

ANNOTATION = (
    r"(?i)^((gene|transcript|probe)?[ _.]?(description|length|chr|chrom|chromosome|"
    r"start|end|stop|pos|position|bp|strand|symbol|entrez|entrez[ _.]?gene[ _.]?id))?$"
)
FEATURE_HEADING = re.compile(
    r"(gene|probe|feature|snp|variant|protein)s?([ _.-]?(id|name)s?)?$|id_ref$", re.IGNORECASE
)
# Each format's first headings, with what results call them. The features' names are under "name".
FEATURE_COUNTS = {"Geneid": "name"} | {
    name: name for name in ("Chr", "Start", "End", "Strand", "Length")
}
TRAW = {
    "CHR": "chromosome",
    "SNP": "name",
    "(C)M": None,
    "POS": "position",
    "COUNTED": "counted_allele",
    "ALT": "other_allele",
}
ALLELE = re.compile(r"[A-Z]|[ACGT]+")


def recognised(sheet: Sheet) -> Sheet:
    """Transpose the table if it is in a known format that has a column for each sample."""
    start = list(sheet.names[:6])
    lowered = [name.lower().lstrip("#") for name in start]
    if sheet.comments and sheet.comments[0].startswith(GCT_MARKS):
        return _gct(sheet.headed())
    if any(line.startswith("!series_matrix_table_begin") for line in sheet.comments):
        return _series_matrix(sheet.headed())
    if start == list(FEATURE_COUNTS):
        return _after(sheet.headed(), list(FEATURE_COUNTS.values()))
    if start == list(TRAW):
        sheet = _after(sheet.headed(), list(TRAW.values()))
        return replace(sheet, samples=_split_ids(sheet), holds_genotypes=True)
    if len(start) > 4 and lowered[0] in ("chr", "chrom") and lowered[1:3] == ["start", "end"]:
        # QTLtools adds a group and a strand to the four columns of FastQTL and tensorQTL.
        more = start[4:] if lowered[5:] in (["strand"], ["strd"]) else []
        return _after(sheet.headed(), ["chromosome", "start", "end", "name", *more])
    if not sheet.header and _is_bimbam(sheet):
        sheet = _after(sheet.headless(), ["name", "counted_allele", "other_allele"])
        return replace(sheet, samples=None, holds_genotypes=True)
    return sheet


def _after(sheet: Sheet, titles: Sequence[str | None]) -> Sheet:
    """Transpose a table whose samples follow the columns with these titles. None drops a column."""
    described = {title: j for j, title in enumerate(titles) if title}
    return _transposed(
        sheet, np.arange(len(titles), len(sheet.names)), described.pop("name"), described
    )


def _transposed(
    sheet: Sheet, columns: np.ndarray, named_by: int | None, described: Mapping[str, int]
) -> Sheet:
    if not len(columns) or not sheet.rows:
        raise InputError(f"{sheet.path} has no columns of samples, or no rows; check its delimiter")
    names = sheet.lines.astype(str) if named_by is None else sheet.text(named_by)
    return replace(
        sheet,
        names=np.asarray(names).astype(object),
        cells=sheet.cells.part(columns=columns).transposed(),
        headings=sheet.names[columns],
        samples=Samples.of(sheet.names[columns], "header") if sheet.header else None,
        annotations={title: _annotation(sheet, j, title) for title, j in described.items()},
        index=(),
        set_aside=frozenset(),
    )


def _annotation(sheet: Sheet, j: int, title: str) -> np.ndarray:
    if (
        title not in ("chromosome", "counted_allele", "other_allele")
        and not sheet.preview.is_text[:, j].any()
    ):
        values, is_text = sheet.numbers([j])
        if not is_text.any() and not np.isnan(values).all():
            is_whole = (np.abs(values) < 2**53).all() and (values == values.round()).all()
            return values[:, 0].astype(int if is_whole else float)
    return np.asarray(sheet.text(j), object)


def header_samples(sheet: Sheet) -> Samples:
    """The header as IDs, blank above the features' names and the usual annotations."""
    return Samples(texts(np.where(_describes_features(sheet), "", sheet.names)), heading="header")


def _describes_features(sheet: Sheet) -> np.ndarray:
    """Whether each column describes the features, and so is no sample whatever another file says."""
    describes = flags(pc.match_substring_regex(texts(sheet.names), ANNOTATION)).copy()
    describes[list(sheet.index)] = True
    first = sheet.names[0]
    has_labels = (
        len(sheet.names) > 1
        and sheet.preview.is_text[:, 0].sum() > sheet.preview.is_text[:, 1].sum()
    )
    describes[0] |= has_labels or names_an_id(first) or bool(FEATURE_HEADING.match(first))
    return describes


def with_samples_as_columns(sheet: Sheet, known: np.ndarray | None = None) -> Sheet:
    """Transpose a table, keeping its annotations apart. `known` are columns that are surely samples."""
    values, is_text = sheet.preview
    names = sheet.names
    describes = is_text.sum(axis=0) > (~np.isnan(values)).sum(axis=0)
    describes |= _describes_features(sheet)
    if known is not None:
        is_numbered = np.array(list(map(has_digit, names)))
        if is_numbered[known].all():
            describes |= ~is_numbered
        describes[known] = False
    return _with_annotations(sheet, np.flatnonzero(~describes), np.flatnonzero(describes))


def with_sample_pattern(sheet: Sheet, pattern: str) -> Sheet:
    """The samples are the columns that fit the pattern, and the * stands for each one's ID."""
    before, _, after = pattern.partition("*")
    fit = re.compile(f"{re.escape(before)}(.+){re.escape(after)}", re.IGNORECASE)
    found = {
        j: match[1].strip() for j, name in enumerate(sheet.names) if (match := fit.fullmatch(name))
    }
    if not found:
        raise InputError(
            f"no column of {sheet.path} fits {setting('sample_columns', pattern)}; write a heading with "
            f"one * in place of the sample's ID, given {listing(map(repr, sheet.names))}"
        )
    # Other measures of the same samples describe no feature as a whole.
    of_a_sample = re.compile(rf"[ ._]({'|'.join(map(re.escape, found.values()))})($|[ ._])")
    others = [
        j for j, name in enumerate(sheet.names) if j not in found and not of_a_sample.search(name)
    ]
    sheet = _with_annotations(sheet, np.array(list(found)), np.array(others, int))
    return replace(sheet, samples=Samples.of(np.array(list(found.values())), "header"))


def _with_annotations(sheet: Sheet, columns: np.ndarray, others: np.ndarray) -> Sheet:
    """The first of the other columns that tells the rows apart names the features."""
    named = [j for j in others if sheet.names[j] or sheet.preview.is_text[:, j].any()] or list(
        others[:1]
    )
    labelling = (j for j in named if j == 0 or sheet.preview.is_text[:, j].any())
    distinct = (j for j in labelling if 2 * len(sheet.text(j).unique()) > sheet.rows)
    named_by = next(distinct, named[0] if named else None)
    described = {sheet.names[j]: j for j in named if j != named_by and sheet.names[j]}
    if described:
        note(f"took {listing(described)} in {sheet.path} for annotations, and not for samples")
    return _transposed(sheet, columns, named_by, described)


def _gct(sheet: Sheet) -> Sheet:
    """Read a GCT, whose second line counts the features, the samples and (in 1.3) their annotations."""
    sizes = [int(size) for size in re.findall(r"\d+", "".join(sheet.comments[1:2]))]
    features, samples, of_features, of_samples = (
        [*sizes, 1, 0] if len(sizes) == 2 else [*sizes, 0, 0, 0, 0][:4]
    )
    if sheet.cells.shape != (features + of_samples, 1 + of_features + samples):
        raise InputError(
            f"line 2 of {sheet.path} promises {features:,} features and {samples:,} samples, but the table "
            f"has {sheet.rows:,} rows and {len(sheet.names):,} columns; "
            "it is truncated, or that line is wrong"
        )
    return _after(sheet, ["name", *sheet.names[1 : 1 + of_features]]).setting_aside(
        range(of_samples)
    )


def _series_matrix(sheet: Sheet) -> Sheet:
    """GEO's comments give each sample's characteristics, as in "age: 41". They become columns."""
    sheet = _after(sheet, ["name"])
    traits: dict[str, list[str]] = {}
    for comment in sheet.comments:
        if comment.startswith("!Sample_characteristics"):
            line = split_lines(comment.encode(), sheet.delimiter or "\t", 0)
            cells = line.line(0).to_pylist()[1 : 1 + sheet.rows] if len(line) else []
            for row, (name, colon, value) in enumerate(cell.partition(":") for cell in cells):
                if colon:
                    traits.setdefault(name, [""] * sheet.rows)[row] = value
    if not traits:
        return sheet
    cells = sheet.cells.transposed()
    for values in reversed(traits.values()):
        cells = cells.below(np.array(values, object))
    return replace(
        sheet,
        names=np.concatenate([np.array(list(traits), object), sheet.names]),
        cells=cells.transposed(),
        lines=np.concatenate([np.full(len(traits), len(sheet.comments)), sheet.lines]),
        set_aside=frozenset(range(len(traits))),
    )


def _split_ids(sheet: Sheet) -> Samples | None:
    """A .traw heads each column FID_IID, which can be undone if the underscores allow."""
    pairs = []
    for heading in [] if sheet.headings is None else sheet.headings:
        parts = heading.split("_")
        half = len(parts) // 2
        if len(parts) == 2 or parts[0] == "0":
            pairs.append((parts[0], "_".join(parts[1:])))
        elif parts[:half] == parts[half:]:
            pairs.append(("_".join(parts[:half]),) * 2)
        else:
            return sheet.samples
    return Samples(
        texts([individual for _, individual in pairs]),
        texts([family for family, _ in pairs]),
        "IID",
    )


def _is_bimbam(sheet: Sheet) -> bool:
    """Whether each line is a variant's name, its two alleles, and dosages from 0 to 2."""
    if len(sheet.names) < 6 or not all(map(ALLELE.fullmatch, sheet.names[1:3])):
        return False
    values, is_text = sheet.preview
    return not is_text[:, 3:].any() and not (np.abs(values[:, 3:] - 1) > 1).any()
