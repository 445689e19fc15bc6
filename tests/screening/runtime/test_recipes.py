"""What docs/gpu.md tells a user to install and to call, which no run on a CPU would check."""

import inspect
import re
import tomllib
from pathlib import Path

import jax

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs" / "gpu.md").read_text()


def test_each_cuda_extra_is_listed_with_its_version_driver_and_capability():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    installed = {
        name: re.search(r"jax\[cuda(\d+)\]", needs[0])[1]
        for name, needs in extras.items()
        if name.startswith("cuda")
    }
    listed = re.findall(r'"\.\[(cuda\d*)\]"` \| (\d+) \| \d+ or newer \| [\d.]+ or newer', PAGE)
    assert dict(listed) == installed
    assert "12" in installed.values()


def test_the_recipe_for_several_hosts_claims_every_device():
    keywords = re.findall(r"jax\.distributed\.initialize\((\w*)", PAGE)
    assert set(keywords) == {"local_device_ids"}
    assert "local_device_ids" in inspect.signature(jax.distributed.initialize).parameters
