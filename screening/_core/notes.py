"""Notes on how input was read, and the spelling of a setting in a message."""

import logging
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from itertools import islice

LISTED = 5
logger = logging.getLogger("screening")


def as_keyword(name: str, value: object) -> str:
    return f"{name}={'' if value is None else repr(value)}".replace("'", '"')


# The command puts its own spelling here while it runs.
spelling: ContextVar[Callable[[str, object], str]] = ContextVar("spelling", default=as_keyword)


def setting(name: str, value: object = None) -> str:
    """A setting as the user would type it: a keyword in Python, and an option in the command."""
    return spelling.get()(name, value)


def note(message: str) -> None:
    """Say what was left out or decided. It goes to standard error unless logging is set up."""
    logger.warning(message)


def listing(items: Iterable[object], most: int = LISTED) -> str:
    """The first few, with dots if there are more."""
    first = [str(item) for item in islice(items, most + 1)]
    return ", ".join(first[:most]) + ", ..." * (len(first) > most)
