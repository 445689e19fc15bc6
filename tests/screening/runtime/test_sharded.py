import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal

import screening
from screening._runtime import compiling, placement
from screening._runtime.buffers import aligned_empty
from screening._sources.resident import ResidentSource
from tests import tour

DEVICES = jax.devices("cpu")


def sharded(X, *axes, devices=DEVICES):
    with jax.enable_x64(True):
        return jax.device_put(X, NamedSharding(Mesh(devices, ("d",)), PartitionSpec(*axes)))


@pytest.mark.parametrize(
    ("data", "name"),
    [(tour.wide, name) for name in tour.WIDE] + [(tour.stack, name) for name in tour.ANY_SHAPE],
)
def test_columns_or_replicates_on_several_devices_give_the_result_of_one(data, name, request):
    (X, y), call = data(), tour.WIDE[name]
    expected = tour.expected(data, name)
    devices = DEVICES[:2] if name in tour.COSTLY else DEVICES
    axes = (None, "d") if X.ndim == 2 else ("d",)
    # Reading in place is the same for every caller of a scan, and compiles for each size of tile.
    if X.ndim == 2 and name not in tour.COSTLY:
        request.getfixturevalue("in_place")
    tour.assert_same(call(X, y, devices=devices), expected)
    tour.assert_same(call(sharded(X, *axes, devices=devices), y), expected)


@pytest.mark.parametrize("shape", [(9, 3), (9, 5), (4200, 41), (7, 9, 30), (2, 9, 31)], ids=str)
def test_sizes_that_the_devices_do_not_divide(rng, shape, in_place):
    X, y = rng.standard_normal(shape), rng.standard_normal(shape[:-1])
    expected = screening.screen(X, y, 4)
    for given in (X, screening.prepare(X, devices=DEVICES)):
        found = screening.screen(given, y, 4, devices=DEVICES, memory=12_000)
        assert_array_equal(found.indices, expected.indices)
        assert_allclose(found.inflation, expected.inflation)


@pytest.mark.parametrize("axes", [("d",), ()], ids=["by rows", "replicated"])
@pytest.mark.parametrize("columns", [40, 41])
def test_any_sharding_is_accepted(rng, axes, columns):
    X, y = rng.standard_normal((12, columns)), rng.standard_normal(12)
    assert_allclose(screening.scores(sharded(X, *axes), y), screening.scores(X, y), atol=1e-12)


def test_a_pass_is_one_program_in_which_no_device_waits_for_another(monkeypatch, in_place):
    (X, y), texts, jitted = tour.wide(), [], compiling.jitted

    def watched(*how):
        def call(*arguments):
            texts.append(jitted(*how).lower(*arguments).as_text())
            return jitted(*how)(*arguments)

        return call

    compiling._compilation.cache_clear()
    monkeypatch.setattr(compiling, "jitted", watched)
    monkeypatch.setattr(ResidentSource, "read", None)  # so X cannot leave its devices
    screening.screen(sharded(X, None, "d"), y, 5)
    compiling._compilation.cache_clear()
    (whole,) = {text for text in texts if "manual_computation" in text}
    assert "num_partitions = 4" in whole
    assert not any(
        word in whole for word in ("all_gather", "all_reduce", "all_to_all", "collective")
    )


def test_a_gap_is_named_by_its_column_in_the_whole():
    X, y = tour.wide()
    X[3, 23_456] = np.nan
    halves = sharded(X, None, "d", devices=DEVICES[:2])
    with pytest.raises(screening.InputError, match="row 3, column 23456"):
        screening.screen(halves, y)
    tour.assert_same(*([screening.scores(given, y, missing="allow")] for given in (halves, X)))


def test_a_matrix_larger_than_the_device_is_prepared_on_the_host(rng, gpu_route, monkeypatch):
    X, y = rng.standard_normal((20, 500)), rng.standard_normal(20)
    assert screening.prepare(X).source._shards
    monkeypatch.setattr(placement, "free_memory", lambda device: X.nbytes // 2)
    design = screening.prepare(X)
    assert design.source._shards is None
    assert_allclose(screening.scores(design, y, memory=X.nbytes // 8), screening.scores(X, y))


def test_a_device_that_runs_out_of_memory_unannounced_leaves_x_on_the_host(gpu_route, monkeypatch):
    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(ResidentSource, "copied", exhausted)
    assert screening.prepare(np.eye(20, 500)).source._shards is None


def test_prepare_puts_one_private_copy_on_a_device(gpu_route, monkeypatch):
    X = aligned_empty((20, 500), np.dtype(float))  # which a CPU device would share
    X[:] = np.eye(20, 500)
    sent = []
    put = jax.device_put
    monkeypatch.setattr(jax, "device_put", lambda *a, **o: sent.append(put(*a, **o)) or sent[-1])
    design = screening.prepare(X)
    (piece,) = design.source.pieces.values()
    assert piece is sent[0]
    X[:] = 7
    assert_array_equal(piece[0], np.eye(20, 500))


@pytest.mark.parametrize("devices", [DEVICES[:1], DEVICES[:2]], ids=len)
def test_a_device_gets_a_long_batch_in_several_launches(devices, monkeypatch):
    sizes = []

    def doubled(values):
        sizes.append(len(values))
        return 2 * values

    monkeypatch.setattr(compiling, "MOST_LANES", 4)
    found = compiling.compiled(doubled).on_batch([np.arange(21)], 21, devices)
    assert_array_equal(found, 2 * np.arange(21))
    assert sizes == [4]


def test_a_study_uses_every_device():
    def measure(z):
        return {"device": np.full(len(z), z.device.id), "z": z}

    def study(**options):
        return screening.simulate(
            lambda key: (jax.random.normal(key),), measure, replicates=40, **options
        )

    spread = study(devices=DEVICES)
    assert set(spread.values["device"]) == {device.id for device in DEVICES}
    assert_array_equal(spread.values["z"], study(devices=DEVICES[:1]).values["z"])
