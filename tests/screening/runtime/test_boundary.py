"""Devices, hosts and the division of memory are the runtime's business alone."""

import ast
from pathlib import Path

import pytest

import screening
from screening._runtime.memory import MemoryPlan

PACKAGE = Path(screening.__file__).parent
RUNTIME_ONLY = {
    "hosts",
    "process_count",
    "process_index",
    "platform",
    "default_backend",
    "on_cpu",
    "is_host",
    "default_device",
    "memory.total",
    "placement.devices",
    "jax.devices",
    "jax.local_devices",
}
# A source says which device holds which part of it, and hands that back to the runtime.
SOURCES_TOO = {"_shards", "shards_of", "_local_columns", "reads_collectively"}


def names_in(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Attribute):
            yield node.attr
            yield ".".join(ast.unparse(node).split(".")[-2:])


@pytest.mark.parametrize(
    ("names", "allowed"),
    [(RUNTIME_ONLY, {"_runtime"}), (SOURCES_TOO, {"_runtime", "_sources"})],
    ids=["devices and hosts", "where X lies"],
)
def test_higher_layers_do_not_ask_where_they_run(names, allowed):
    files = {path.relative_to(PACKAGE): path for path in PACKAGE.rglob("*.py")}
    found = {
        str(name): asked
        for name, path in files.items()
        if name.parts[0] not in allowed and (asked := names.intersection(names_in(path)))
    }
    assert not found, "use a verb of Resources, or a named property of Placement"


@pytest.mark.parametrize("item_bytes", [1, 7, 1000, 10**9])
def test_a_panel_its_list_and_a_block_keep_to_their_shares(item_bytes):
    plan = MemoryPlan(10**6)
    for count, share in [
        (plan.block_size(item_bytes), 1),
        (plan.panel_size(item_bytes), 1 / 2),
        (plan.list_size(item_bytes), 1 / 4),
        (plan.tile_size(item_bytes, in_flight=5), 1 / 5),
    ]:
        assert count == 1 or count * item_bytes <= share * 10**6
        assert (count + 1) * item_bytes > share * 10**6
