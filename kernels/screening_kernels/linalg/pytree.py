"""Dataclasses that pass through `jit`."""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")


def static() -> Any:
    """Marks a field that is compiled in, not traced."""
    return field(metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """A frozen dataclass that is a pytree.

    `jax.tree_util.register_dataclass` will not do: it takes two classes of the same shape for
    equal, and `jit` then sometimes runs the code compiled for the other one.
    """
    declared = fields(dataclass(frozen=True)(cls))  # type: ignore[arg-type]
    fixed = [f.name for f in declared if f.metadata]
    traced = [f.name for f in declared if not f.metadata]
    jax.tree_util.register_pytree_node(
        cls,
        lambda node: ([getattr(node, n) for n in traced], tuple(getattr(node, n) for n in fixed)),
        lambda kept, children: cls(**dict(zip(fixed + traced, (*kept, *children), strict=True))),
    )
    return cls
