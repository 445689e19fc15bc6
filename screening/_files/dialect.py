"""The options that say how to read a file."""

from collections.abc import Sequence
from dataclasses import dataclass

from screening._core.errors import InputError
from screening._core.notes import setting

UTF8 = "utf-8-sig"


@dataclass(frozen=True)
class Dialect:
    """The options of `open_design`, which documents them."""

    dataset: str | None = None
    layer: str | None = None
    id_column: str | bool | None = None
    features_as_rows: bool = False
    sample_columns: str | None = None
    classes: Sequence[str] = ()
    text_as_classes: bool = False
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    na: Sequence[str] = ()
    encoding: str = UTF8

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(_refusal("decimal", self.decimal, '"." or ","'))
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(
                _refusal("delimiter", self.delimiter, "one character but a quote, or leave it out")
            )
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(
                _refusal("encoding", self.encoding, "one such as 'utf-8', 'cp1252' or 'utf-16'")
            ) from None
        for name, given in (("na", self.na), ("classes", self.classes)):
            if isinstance(given, str):
                raise InputError(f"{name} is one string; pass a list, as in {name}=[{given!r}]")


def _refusal(name: str, value: object, wanted: str) -> str:
    return f"{setting(name).rstrip('=')} is {value!r}; pass {wanted}"
