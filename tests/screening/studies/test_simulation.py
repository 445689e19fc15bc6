import pickle
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import screening
from benchmarks.traffic import watching
from screening import InputError, Status, models, redraw, simulate
from screening._runtime import placement
from screening_kernels import pearson


def regression(key):
    design, noise = jax.random.split(key)
    X = jax.random.normal(design, (12, 700))
    return X, X @ jnp.linspace(0, 1, 700) + jax.random.normal(noise, (12,))


def normal(key):
    return (jax.random.normal(key, (3,)),)


def test_a_replicate_depends_only_on_the_seed_and_its_number():
    def run(**options):
        return simulate(regression, lambda X, y: {"y": y}, **{"seed": 5} | options).values["y"]

    whole = run(replicates=150)
    np.testing.assert_array_equal(
        run(replicates=70, memory=10**6, devices=jax.devices()), whole[:70]
    )
    np.testing.assert_array_equal(run(replicates=3, memory=1), whole[:3])
    np.testing.assert_array_equal(redraw(regression, 149, seed=5)[1], whole[149])
    np.testing.assert_allclose(
        regression(jax.random.fold_in(jax.random.key(5), 77))[1], whole[77], atol=1e-4
    )
    assert not np.isin(run(replicates=9, seed=5 + 2**32), whole).any()


def test_means_errors_and_the_table(capsys):
    study = simulate(
        normal, lambda z: {"z": z, "up": z[:, 0] > 0}, replicates=999, memory=20_000, progress=True
    )
    z = study.values["z"].astype(float)
    np.testing.assert_allclose(study.mean["z"], z.mean(axis=0))
    np.testing.assert_allclose(study.se["z"], z.std(axis=0, ddof=1) / 999**0.5)
    assert study.values["up"].dtype == bool and study.mean["up"] == np.mean(z[:, 0] > 0)
    copy = pickle.loads(pickle.dumps(study))
    assert copy.to_frame()["mean"].tolist() == [*study.mean["z"], study.mean["up"]]
    assert not copy.values["z"].flags.writeable and "999 replicates, 0 failed" in repr(copy)
    assert "replicates" in capsys.readouterr().err


def test_a_model_follows_the_callers_precision_and_its_changed_variables():
    scale = 1.0

    def model(key):
        return (scale * jax.random.normal(key),)

    first = redraw(model, 0)[0]
    scale = 2.0
    assert redraw(model, 0)[0] == 2 * first and first.dtype == np.float32
    with jax.enable_x64(True):
        assert (
            simulate(model, lambda z: {"z": z}, replicates=70_000).values["z"].dtype == np.float64
        )


@pytest.mark.parametrize("where", ["model", "argument", "result"])
def test_failed_replicates_are_counted_reported_and_left_out(where):
    def model(key):
        X, y = regression(key)
        return X, jnp.where((where == "model") & (X[0, 0] > 1.5), jnp.nan, y)

    def measure(X, y):
        spoilt = np.where(X[:, 0, :1] > 1.5, np.nan, 1)
        scores = screening.scores(X, y * spoilt if where == "argument" else y)
        return {"up": scores[:, 3] > 0, "y": y * spoilt if where == "result" else y}

    X, y = simulate(regression, lambda X, y: {"X": X, "y": y}, replicates=60).values.values()
    bad = X[:, 0, 0] > 1.5
    with pytest.warns(RuntimeWarning, match=f"{bad.sum()} of 60 replicates failed") as caught:
        study = simulate(model, measure, replicates=60)
    cause = Status.DRAW_NOT_FINITE if where == "model" else Status.MEASURE_NOT_FINITE
    assert len(caught) == 1 and study.failed == bad.sum() > 0
    np.testing.assert_array_equal(study.status, bad * cause)
    assert np.isnan(study.values["y"][bad]).all()
    assert study.mean["up"] == pytest.approx(np.mean(screening.scores(X, y)[~bad, 3] > 0))


def test_gaps_can_be_allowed():
    def model(key):
        return (jnp.sqrt(jax.random.normal(key)),)

    study = simulate(model, lambda z: {"gap": jnp.isnan(z)}, replicates=1000, missing="allow")
    assert study.failed == 0 and study.mean["gap"] == pytest.approx(0.5, abs=0.05)


def test_troubled_fits_are_warned_of_once():
    def measure(X, y):
        return {"found": models.coverage(screening.screen(X, 0 * y, 5), [0, 1])}

    with pytest.warns(
        RuntimeWarning, match="20 fits in the measure ended CONSTANT_RESPONSE"
    ) as caught:
        study = simulate(regression, measure, replicates=20, memory=10**6)
    assert len(caught) == 1 and study.mean["found"] == 0


def test_memory_does_not_grow_with_the_replicates():
    def peak(replicates):
        tracemalloc.start()
        simulate(
            model, lambda X, y: {"x": np.asarray(X)[:, 0, 0]}, replicates=replicates, memory=2**23
        )
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    model = models.gillard_zhigljavsky(m=1000)
    redraw(model, 0)
    assert peak(3000) < 2**23


@pytest.mark.parametrize(
    ("model", "measure", "message"),
    [
        (normal, lambda z: {"m": z.mean()}, r"'m' has shape \(\).*keep the first axis"),
        (normal, lambda z: {"m": z.mean(axis=0)}, r"'m' has shape \(3,\)"),
        (normal, lambda z: z, "return a dict"),
        (normal, lambda z: {"m": ["a"] * len(z)}, "real numbers"),
        (normal, lambda z: {"m": z[:, : len(z)]}, "pad it"),
        (normal, lambda z: {str(len(z)): z}, "same names"),
        (lambda key: (np.random.default_rng(int(key[0])).normal(),), dict, "cannot be traced"),
        (lambda key: (1.0 if jax.random.normal(key) > 0 else 0.0,), dict, "jnp.where"),
        (
            lambda key: (normal(key)[0] + np.random.default_rng().normal(size=3),),
            dict,
            "outside JAX",
        ),
        (lambda key: (np.random.default_rng().normal(),), dict, "outside JAX"),
        (lambda key: {"z": normal(key)}, dict, "tuple of arrays"),
    ],
)
def test_misuse_says_how_to_mend_it(model, measure, message):
    with pytest.raises(InputError, match=message):
        simulate(model, measure, replicates=3)


@pytest.mark.parametrize(
    ("rho", "expected"), [(0, [0.649, 0.304, 0.144, 0.045]), (0.8, [0.730, 0.232, 0.078, 0.033])]
)
def test_table_1_agrees_with_a_simulation_by_glmnet(rho, expected):
    from benchmarks.papers.table_one import acute

    study = simulate(models.gillard_zhigljavsky(rho=rho), acute, replicates=3000)
    error = study.se["acute"] * (1 + 3000 / 5000) ** 0.5
    assert (np.abs(study.mean["acute"] - expected) < 3.5 * error).all()


def test_on_a_device_only_the_measures_leave_it(request):
    def model(key):
        X = jax.random.normal(key, (12, 40))
        theta = jnp.where(jnp.arange(40) < 2, 1.0, 0.0)
        return X, X @ theta / (X[0, 0] < 1), theta  # some replicates fail

    def measure(X, y, theta):
        scores = jax.jit(jax.vmap(pearson))(X, y)
        return {
            "best": scores.max(axis=1),
            "covered": models.coverage(scores, [0, 1], k=5),
            "size": models.minimum_model_size(scores, theta),
            "false": models.false_discoveries(scores, [0, 1], k=5),
            "angle": models.angle(scores, theta),
            "distance": models.subspace_distance(scores[..., None], np.eye(40, 2)),
        }

    with pytest.warns(RuntimeWarning):
        expected = simulate(model, measure, replicates=50)
    request.getfixturevalue("gpu_route")
    request.getfixturevalue("monkeypatch").setattr(placement, "ACCELERATOR_CELLS", 2**13)
    with watching() as seen, pytest.warns(RuntimeWarning):
        found = simulate(model, measure, replicates=50)
    assert seen.to_host <= 50 * (1 + 6 * 8) + 200, seen
    for name, values in expected.values.items():
        np.testing.assert_allclose(found.values[name], values, rtol=1e-5)
