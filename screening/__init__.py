"""Regression with far more variables than observations, on JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from screening.design import Design, open_design
    from screening.directions import direction, random_balance
    from screening.errors import InputError, Status
    from screening.marginal import scores, screen
    from screening.prepared import prepare
    from screening.results import Screen

__version__ = "0.1.0"

# Names load on first use, so that the command can answer before JAX is imported.
_MODULE_OF = {
    "Design": "design",
    "InputError": "errors",
    "Screen": "results",
    "Status": "errors",
    "direction": "directions",
    "open_design": "design",
    "prepare": "prepared",
    "random_balance": "directions",
    "scores": "marginal",
    "screen": "marginal",
}
__all__ = [
    "Design",
    "InputError",
    "Screen",
    "Status",
    "direction",
    "open_design",
    "prepare",
    "random_balance",
    "scores",
    "screen",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'screening' has no attribute {name!r}")
    return getattr(import_module(f"screening.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
