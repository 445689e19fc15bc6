import os
import subprocess
import sys
from pathlib import Path

import pytest

from screening._runtime import cache

ROOT = Path(__file__).parents[3]
RUN = """
from screening._runtime.cache import keep_compiled_programs
keep_compiled_programs()
import sys
assert "jax" not in sys.modules
import jax
assert jax.jit(lambda x: 2 * x + 1)(3) == 7
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The command's own cache folder, in an environment that has none of JAX's settings."""
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(cache, "user_cache_dir", lambda name: str(tmp_path))
    return tmp_path


def test_a_torn_entry_is_written_again(folder):
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, (ROOT, ROOT / "kernels")))
    subprocess.run([sys.executable, "-c", RUN], env=os.environ, check=True)
    entry, *_ = folder.glob(cache.ENTRIES)
    whole = entry.read_bytes()
    cache.keep_compiled_programs()
    assert entry.read_bytes() == whole
    entry.write_bytes(whole[: len(whole) // 2])
    subprocess.run([sys.executable, "-c", RUN], env=os.environ, check=True)
    assert len(entry.read_bytes()) > 0.9 * len(whole)


@pytest.mark.parametrize(("own", "kept"), [(True, "34"), (False, "01234")])
def test_only_the_commands_own_folder_is_cut_down_to_its_latest_entries(
    folder, monkeypatch, own, kept
):
    if not own:
        folder = folder / "the user's"
        folder.mkdir()
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    monkeypatch.setattr(cache, "MOST_BYTES", 250)
    (folder / cache.CHECKED).touch()
    for used in range(5):
        (folder / f"{used}-cache").write_bytes(bytes(100))
        os.utime(folder / f"{used}-cache", (used, 0))
    cache.keep_compiled_programs()
    assert sorted(entry.name[0] for entry in folder.glob(cache.ENTRIES)) == list(kept)


def test_a_folder_that_cannot_be_made_is_no_error_and_xla_is_kept_out_of_it(folder):
    (folder / "file").touch()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "file")
    cache.keep_compiled_programs()
    assert os.environ["JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"] == "none"
