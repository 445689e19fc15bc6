"""Standard output and error for a command, either of which may be closed or have lost its reader."""

import errno
import io
import os
import sys
from contextlib import suppress
from typing import TextIO


class Forgiving(io.TextIOBase):
    """A stream whose failure does not stop the work, because the result goes elsewhere."""

    def __init__(self, stream: TextIO | None) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        if self.stream is not None:
            with suppress(OSError):
                self.stream.write(text)
                self.stream.flush()
        return len(text)

    def isatty(self) -> bool:
        return self.stream is not None and self.stream.isatty()


def require_standard_output() -> None:
    if sys.stdout is None:
        raise OSError(errno.EBADF, "standard output is closed; name a file with -o")


def hold_closed_descriptors() -> None:
    """Open the null device on any closed standard stream.

    Otherwise the next file opened would take that stream's number, and get what is printed.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
