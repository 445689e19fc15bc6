"""Text tables as people save them: finds the comments, the delimiter and the header."""

import bz2
import gzip
import io
import lzma
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from screening._core.errors import InputError, reading
from screening._core.notes import note, setting
from screening._data.identifiers import names_an_id
from screening._files.cells import Cells, Notation, flags, trimmed
from screening._files.dialect import UTF8, Dialect
from screening._files.headers import Header, find_header, is_names, is_number, sampled, usual_width
from screening._files.libraries import pc
from screening._files.lines import (
    COMMENT_MARKS,
    LINE_END,
    MOST_COLUMNS,
    SPACES,
    UNUSED,
    Lines,
    plain_rows,
    split_lines,
)
from screening._files.sheet import Sheet

OPENERS: dict[str, Callable[..., IO[bytes] | gzip.GzipFile]] = {
    ".gz": gzip.open,
    ".bgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
DELIMITERS = ("\t", ";", ",", "|")
SAMPLED_LINES = 40
LEAST_MAPPED_BYTES = 2**24
# An ID such as 007 or 1E5, or one of very many digits, would not survive as a float.
PLAIN_NUMBER = re.compile(r"(-?(0|[1-9]\d{0,8})(\.\d+)?([eE][-+]\d+)?|NA)?")
GCT_MARKS = ("#1.2", "#1.3")


def kind_of(path: Path) -> str:
    """The suffix that says what a file holds, such as .csv for data.csv.gz."""
    suffix = path.suffix.lower()
    return path.with_suffix("").suffix.lower() if suffix in OPENERS else suffix


def opened(path: Path) -> IO[bytes] | gzip.GzipFile:
    """Open a file to read its bytes, through any compression that its name states."""
    return OPENERS.get(path.suffix.lower(), open)(path, "rb")


def read_delimited(path: Path, dialect: Dialect) -> Sheet:
    with reading(path, "its lines"):
        text = _utf8(path, dialect.encoding)
    file = text if isinstance(text, mmap) else io.BytesIO(text)
    comments = _comments(file)
    start = file.tell()
    head = list(islice(iter(file.readline, b""), SAMPLED_LINES))
    delimiter = dialect.delimiter or _delimiter(head)
    lines = split_lines(b"".join(head), delimiter, len(comments) + 1)
    if not len(lines):
        lines.rectangle(0, str(path))
        raise InputError(f"{path} is empty, or has only comments; write or copy it again")
    width = usual_width(lines)
    lines = lines.without_comments(width)
    header = _commented_header(comments, lines, width, delimiter) or find_header(lines, width)
    body = lines.part(slice(header.end, None))
    skipped = int(body.numbers[0]) - len(comments) - 1 if len(body) else len(head)
    if lines.unclosed and not len(body):
        skipped = lines.unclosed - len(comments) - 1
    start += sum(map(len, head[:skipped]))
    first_number = len(comments) + skipped + 1
    if delimiter == "," and not dialect.delimiter:
        _refuse_split_decimals(body, header, path)
    is_numeric = [False] * width
    if not _may_have_decimal_commas(body, delimiter, dialect):
        is_numeric = _numeric_columns(body, header, width)
    if plain := plain_rows(text, start, delimiter, is_numeric):
        cells = plain[0]
        numbers = first_number + plain[1]
    else:
        with reading(path, "its lines"):
            lines = split_lines(text[start:], delimiter, first_number).without_comments(width)
        cells = lines.rectangle(width, str(path))
        numbers = lines.numbers
    sheet = headed_sheet(path, header, cells, numbers, dialect)
    return replace(sheet, comments=comments, delimiter=delimiter)


def headed_sheet(
    path: Path, header: Header, cells: Cells, numbers: np.ndarray, dialect: Dialect
) -> Sheet:
    if len(header.names) != cells.shape[1]:
        raise InputError(
            f"{path} has {len(header.names)} cells on line {header.number}, and {cells.shape[1]} on "
            "the others; give each column one name, or delete that line if it is a note"
        )
    names = header.names
    while len(names) > 1 and not names[-1] and _is_empty(cells.part(columns=[len(names) - 1])):
        names = names[:-1]  # The lines end with a delimiter.
    if header.types:
        note(f"skipped line {header.types} of {path}, which gives types or units")
    return Sheet(
        str(path),
        names,
        cells.part(columns=range(len(names))),
        Notation(dialect.decimal, dialect.na),
        numbers,
        header=header.verdict if dialect.header is None else dialect.header,
        header_line=header.number,
    )


def _is_empty(column: Cells) -> bool:
    return bool(flags(pc.equal(trimmed(column.columns()[0]), "")).all())


def _contents(path: Path) -> bytes | mmap:
    """A large plain file is mapped, since copying it would take a fifth as long as parsing it."""
    with opened(path) as file:
        if path.suffix.lower() in OPENERS or path.stat().st_size < LEAST_MAPPED_BYTES:
            return file.read()
        return mmap(file.fileno(), 0, access=ACCESS_READ)


def _utf8(path: Path, encoding: str) -> bytes | mmap:
    """The file's text in UTF-8, with plain line breaks."""
    text = _contents(path)
    advice = (
        f"save it as UTF-8, or set its encoding, as in {setting('encoding', 'cp1252')} or "
        f"{setting('encoding', 'utf-16')}"
    )
    # ASCII is UTF-8 already, and needs no copy.
    if encoding != UTF8 or np.frombuffer(text, np.uint8).max(initial=0) > 127:
        try:
            text = str(text, encoding).removeprefix("\ufeff").encode()
        except UnicodeError as error:
            raise InputError(
                f"{path} is not {encoding.removesuffix('-sig')} text; {advice}"
            ) from error
    if any(text.find(mark.encode()) >= 0 for mark in ("\0", LINE_END, UNUSED)):
        raise InputError(f"{path} holds control characters, so it is not a text table; {advice}")
    if text.find(b"\r") >= 0:
        return text[:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return text


def _comments(file: io.BytesIO | mmap) -> list[str]:
    """Read the comments and the blank lines that start a file, and stop after them."""
    comments: list[str] = []
    for line in iter(file.readline, b""):
        text = line.decode().rstrip("\n")
        gives_size = len(comments) == 1 and comments[0].startswith(GCT_MARKS)
        is_comment = text.startswith(COMMENT_MARKS) and not text.upper().startswith("#N/A")
        if text.strip(" \t,;") and not (is_comment or gives_size):
            file.seek(-len(line), io.SEEK_CUR)
            break
        comments.append(text)
    return comments


def _commented_header(
    comments: list[str], lines: Lines, width: int, delimiter: str
) -> Header | None:
    """The header, if it is written as the last comment, as PLINK 2, QTL tools and NumPy write it."""
    marked = [k for k, text in enumerate(comments) if text.startswith("#")]
    marked = [k for k in marked if not comments[k].startswith(("#q2:", "##", *GCT_MARKS))]
    if not marked or not len(lines):
        return None
    last = split_lines(comments[marked[-1]][1:].encode(), delimiter, marked[-1] + 1)
    rows = sampled(lines)
    if len(last) != 1 or last.lengths[0] != width or is_names(rows[0], rows[1:]):
        return None
    if names_an_id(rows[0][0]):
        return None
    return Header(np.asarray(last.line(0), object), True, marked[-1] + 1, 0)


def _delimiter(head: list[bytes]) -> str:
    """The delimiter that cuts the most lines into the same number of cells."""
    bare = [re.sub(rb'"[^"]*"', b"q", line) for line in head if line.strip()]
    bare = [line for line in bare if not line.startswith((b"#", b"!"))] or bare
    widths = {
        delimiter: Counter(line.count(delimiter.encode()) + 1 for line in bare)
        for delimiter in DELIMITERS
    }
    best = max(DELIMITERS, key=lambda delimiter: _cut(widths[delimiter]).lines)
    cut = _cut(widths[best])
    by_spaces = _cut(Counter(len(line.split()) for line in bare))
    # Names often hold spaces, so spaces win a tie only if the header lacks the other delimiter.
    wins_ties = bool(bare) and best.encode() not in bare[0]
    if by_spaces.width > cut.width and by_spaces.lines + wins_ties > cut.lines:
        return SPACES
    return SPACES if best == "\t" and cut.lines and _mixes_spaces(bare, widths[best]) else best


class _Cut(NamedTuple):
    width: int  # the usual number of cells
    lines: int  # how many have it


def _cut(widths: Counter[int]) -> _Cut:
    """The commonest width, provided that it is several cells and at least half the lines have it."""
    for width, count in widths.most_common(1):
        if width > 1 and 2 * count >= widths.total():
            return _Cut(width, count)
    return _Cut(1, 0)


def _mixes_spaces(lines: list[bytes], widths: Counter[int]) -> bool:
    """Whether spaces separate cells as well as tabs do, as they may in PLINK's tables."""
    if not any(b" " in line for line in lines):
        return False
    words = [line.split() for line in lines]
    if len(set(map(len, words))) > 1:
        return False
    if len(widths) > 1 or words[0][0].lstrip(b"#") in (b"FID", b"IID"):
        return True
    # Names may hold spaces, but a header would not then have as many words as every row.
    return len(words[0]) > max(widths) and is_number(words[0][-1].decode())


def _numeric_columns(body: Lines, header: Header, width: int) -> list[bool]:
    """Whether each column can be read straight as numbers, because its spelling is not needed."""
    rows = [body.line(i).to_pylist() for i in range(len(body) if width <= MOST_COLUMNS else 0)]
    if not rows or any(len(row) != len(header.names) for row in rows):
        return [False] * width
    return [
        j > 0 and not names_an_id(name) and all(PLAIN_NUMBER.fullmatch(row[j]) for row in rows)
        for j, name in enumerate(header.names)
    ]


def _may_have_decimal_commas(body: Lines, delimiter: str, dialect: Dialect) -> bool:
    if dialect.decimal is not None:
        return dialect.decimal == ","
    cells = (cell for row in sampled(body) for cell in row)
    return delimiter == ";" or any("," in cell and is_number(cell) for cell in cells)


def _refuse_split_decimals(body: Lines, header: Header, path: Path) -> None:
    """One column of numbers such as 1,5 looks like two columns, of which the first has no name."""
    rows = sampled(body)
    if len(header.names) != 2 or header.names[0]:
        return
    is_whole = all(re.fullmatch(r"-?\d{1,18}", row[0]) and row[-1].isdigit() for row in rows)
    if is_whole and (np.diff([int(row[0]) for row in rows]) != 1).any():
        raise InputError(
            f"{path} may be one column with decimal commas; set {setting('delimiter', ';')} if so, "
            f"or else {setting('delimiter', ',')}"
        )
