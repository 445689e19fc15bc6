"""The base of families and penalties, which lets any subclass pass through `jit`."""

from abc import ABC
from collections.abc import Hashable, Iterable
from typing import ClassVar, Self

import jax
import numpy as np

# The names of an object's traced attributes, and the names and values of its other attributes.
Layout = tuple[tuple[str, ...], tuple[tuple[str, Hashable], ...]]


class Parameterised(ABC):
    """An object whose attributes are its parameters. Every subclass is registered as a pytree.

    Integers, text and functions are compiled in. Any other attribute must be a float, an array or a
    pytree of those. It is traced, so that a new value compiles nothing.

    Attributes:
        name: what results and messages call it. The default is the class's name in lower case.
    """

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[list[object], Layout]:
        attributes = vars(self)
        fixed = {name: value for name, value in attributes.items() if _is_compiled_in(value)}
        traced = tuple(name for name in attributes if name not in fixed)
        return [attributes[name] for name in traced], (traced, tuple(fixed.items()))

    @classmethod
    def _unflatten(cls, layout: Layout, leaves: Iterable[object]) -> Self:
        traced, fixed = layout
        rebuilt = object.__new__(cls)
        vars(rebuilt).update(fixed)
        vars(rebuilt).update(zip(traced, leaves, strict=True))
        return rebuilt


def _is_compiled_in(value: object) -> bool:
    return isinstance(value, int | np.integer | str) or callable(value)
