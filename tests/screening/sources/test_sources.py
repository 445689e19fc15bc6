import shutil
import sys

import anndata
import bed_reader
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from scipy import sparse

import screening
from screening import InputError, interactions, open_design
from screening._linear import driver
from screening._sources import chunked
from screening._sources import sparse as sparse_source


def genotypes(rng, n=64, m=640):
    X = rng.binomial(2, 0.15, (n, m)).astype(np.float32)
    X[:, 5], X[:, 6] = 0, 2
    return X, X[:, 3] - 2 * X[:, 400] + 0.1 * rng.standard_normal(n)


def saved(X, folder, kind):
    file = folder / f"X.{kind.split()[0]}"
    match kind.split():
        case ["csr" | "csc" | "coo" as form]:
            return sparse.coo_array(X).asformat(form)
        case ["repeats"]:
            half = sparse.csr_array(X / 2)
            return sparse.csr_array(
                (half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr), X.shape
            )
        case ["arrow"]:
            return pa.table({f"g{j}": x for j, x in enumerate(X.T)})
        case ["anndata"]:
            return anndata.AnnData(sparse.csr_matrix(X))
        case ["h5ad", form]:
            anndata.AnnData(
                X if form == "dense" else sparse.coo_matrix(X).asformat(form)
            ).write_h5ad(file)
        case ["npz"]:
            sparse.save_npz(file, sparse.csc_array(X))
        case ["h5", *chunks]:
            with h5py.File(file, "w") as store:
                store.create_dataset(
                    "a/X",
                    data=X,
                    chunks=tuple(map(int, chunks)) or None,
                    compression="gzip" if chunks else None,
                )
        case ["zarr", *chunks]:
            zarr.create_array(file, data=X, chunks=tuple(map(int, chunks)))
        case ["bed"]:
            bed_reader.to_bed(file, X)
        case ["parquet"]:
            pd.DataFrame(X).add_prefix("g").to_parquet(file)
    return open_design(file)


KINDS = [
    "csr",
    "csc",
    "coo",
    "repeats",
    "arrow",
    "anndata",
    "h5ad csr",
    "h5ad csc",
    "h5ad dense",
    "npz",
    "h5",
    "h5 4 640",
    "zarr 64 50",
    "zarr 20 300",
    "bed",
    "parquet",
]


@pytest.fixture(scope="module")
def dense_results():
    """Every kind is given the same data, so these are computed once."""
    return []


@pytest.mark.parametrize("kind", KINDS)
def test_every_source_gives_the_dense_result(
    rng, tmp_path, monkeypatch, in_place, dense_results, kind
):
    for module, name in ((driver, "WHOLE_COLUMNS"), (driver, "WHOLE_CELLS")):
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(sparse_source, "ENTRIES", 500)
    (X, y), Z = genotypes(rng), rng.standard_normal(64)
    source = saved(X, tmp_path, kind)
    calls = (
        lambda X: screening.scores(X, y, covariates=Z, memory=2**17),
        lambda X: screening.screen(X, np.column_stack([y, Z]), 640, depth=False).indices,
        lambda X: screening.scores(screening.prepare(X), y, method="spearman"),
        lambda X: screening.direction(X, y) / 100,
        lambda X: screening.lasso_path(X, y, ratios=[0.3, 0.1], tol=1e-8).predict(X),
        lambda X: screening.ridge_path(X, y, [10.0]).dense(),
        lambda X: screening.sis(X, y, max_rounds=2).dense(),
    )
    dense_results[:] = dense_results or [call(X) for call in calls]
    for call, expected in zip(calls, dense_results, strict=True):
        np.testing.assert_allclose(call(source), expected, atol=3e-5)


@pytest.mark.parametrize("kind", ["csr", "csc", "zarr 20 300", "bed"])
def test_gaps_take_the_mean_in_a_pass_and_when_gathered(rng, tmp_path, kind):
    X, y = genotypes(rng)
    X[rng.uniform(size=X.shape) < 0.05] = np.nan
    source, whole = saved(X, tmp_path, kind), np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    expected = screening.scores(whole, y)
    np.testing.assert_allclose(screening.scores(source, y, missing="allow"), expected, atol=1e-5)
    np.testing.assert_allclose(
        screening.screen(source, y, 640, missing="allow").dense(), expected, atol=1e-5
    )
    if kind != "bed":
        with pytest.raises(InputError, match="NaN at row"):
            screening.screen(source, y)


def test_a_sparse_file_beyond_memory_is_streamed(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(sparse_source, "machine_memory", lambda: 1)
    X, y = genotypes(rng)
    design = saved(X, tmp_path, "h5ad csr")
    for call in (
        lambda X: screening.scores(X, y, memory=10**4),
        lambda X: screening.sis(X, y).dense(),
        lambda X: screening.scores(X, y, method="sirs"),
    ):
        np.testing.assert_allclose(call(design), call(X), atol=1e-5)
    assert design.source.converted is None


@pytest.mark.parametrize("chunks", ["8 640", "64 10", "16 100"])
def test_a_pass_reads_each_chunk_about_once(rng, tmp_path, monkeypatch, in_place, chunks):
    X = rng.standard_normal((64, 640), np.float32)
    design, read, load = saved(X, tmp_path, f"h5 {chunks}"), [], chunked.ChunkedSource.load
    monkeypatch.setattr(chunked.ChunkedSource, "load", lambda *a: read.append(load(*a)) or read[-1])
    screening.scores(design, X[:, 0], memory=2**19)
    assert sum(part.size for part in read) <= 1.3 * X.size


def test_plink_results_carry_the_variants_and_match_samples_by_id(rng, tmp_path):
    X, y = genotypes(rng)
    ids = [f"s{i}" for i in range(64)]
    bed_reader.to_bed(
        tmp_path / "g.bed",
        X,
        {"iid": ids, "allele_1": ["T"] * 640, "bp_position": np.arange(640) * 10},
    )
    top = (
        screening.screen(open_design(tmp_path / "g.bed"), pd.Series(y, ids)[::-1])
        .to_frame()
        .iloc[0]
    )
    assert (
        top[["name", "position", "counted_allele"]].tolist() == ["sid401", 4000, "T"]
        and top["beta"] < 0
    )


@pytest.mark.parametrize(
    ("line", "labels"),
    [
        ("f{0} s{0} 0 0 1 -9", ["s0", "s1", "s2"]),
        ("f{0}\t1 0 0 0 0.5 NA 1.5", ["f0_1", "f1_1", "f2_1"]),
        ("0 -1{0} 0 0 2 case", [-10, -11, -12]),
        ("NA NA{0} 0 0 1 NA", ["NA0", "NA1", "NA2"]),
    ],
)
def test_a_fam_labels_the_samples_by_plinks_rules(tmp_path, line, labels):
    bed_reader.to_bed(tmp_path / "g.bed", np.eye(3))
    (tmp_path / "g.fam").write_text("".join(line.format(i) + "\n" for i in range(3)))
    design = open_design(tmp_path / "g.bed")
    assert design.row_labels.tolist() == labels
    np.testing.assert_array_equal(design.columns(range(3)), np.eye(3))


@pytest.mark.parametrize(
    ("suffix", "text", "cause"),
    [
        (".fam", "a 1 0 0 1 1\nb 1 0 0 1 1\na 1 0 0 1 1\n", "repeats the ID '1' of family 'a'"),
        (".fam", "a 1\nb 2\nc 3\n", "lacks the fields FID IID"),
        (".fam", "a 1 0 0 1 1\nb 2 0 0 1 1\nc 3", "line 3"),
        (".bim", "1 a 0 1 A G\n1 b 0 2 A G\n1 c 0", "six fields on line 3"),
    ],
)
def test_a_damaged_companion_of_a_bed_is_named(tmp_path, suffix, text, cause):
    bed_reader.to_bed(tmp_path / "g.bed", np.eye(3))
    (tmp_path / f"g{suffix}").write_text(text)
    with pytest.raises(InputError, match=f"g{suffix}.*{cause}"):
        open_design(tmp_path / "g.bed")


@pytest.mark.parametrize(
    "kind", ["npz", "h5", "h5 4 640", "h5ad csr", "bed", "parquet", "zarr 20 300"]
)
def test_a_truncated_file_is_named(rng, tmp_path, kind):
    X, y = genotypes(rng)
    saved(X, tmp_path, kind)
    file = tmp_path / f"X.{kind.split()[0]}"
    cut, part = tmp_path / f"cut{file.suffix}", "c/1/1" if file.is_dir() else ""
    for other in tmp_path.glob("X.*"):
        (shutil.copytree if other.is_dir() else shutil.copy)(other, cut.with_suffix(other.suffix))
    (cut / part).write_bytes((cut / part).read_bytes()[:-100])
    with pytest.raises(InputError, match=rf"cut\{file.suffix}.*truncated"):
        screening.screen(open_design(cut), y)


def test_a_missing_reader_gives_the_install_command(rng, tmp_path, monkeypatch):
    saved(genotypes(rng)[0], tmp_path, "bed")
    monkeypatch.setitem(sys.modules, "bed_reader", None)
    with pytest.raises(ImportError, match="pip install bed-reader"):
        open_design(tmp_path / "X.bed")


@pytest.mark.parametrize("offset", [0, 1000])
def test_interactions_are_the_stored_products(rng, monkeypatch, dtype, offset):
    X = (rng.standard_normal((64, 70)) + offset * (np.arange(70) % 3 == 0)).astype(dtype)
    X[:, 4], X[:, 7] = rng.choice([-1, 1], 64), 1 / X[:, 6]
    (i, j), y = np.triu_indices(70), X[:, 1] * X[:, 20] + 0.1 * rng.standard_normal(64)
    design, stored = interactions(pd.DataFrame(X).add_prefix("f")), X[:, i].astype(float) * X[:, j]
    settled = ~((i == 6) & (j == 7))  # that product is constant but for rounding
    for options in ({"memory": 2**17}, {"covariates": X[:, 2], "weights": np.arange(64)}):
        found, expected = (screening.scores(x, y, **options)[settled] for x in (design, stored))
        np.testing.assert_allclose(found, expected, atol=3e-5 if dtype == np.float32 else 1e-9)
    fit = screening.sis(design, y)
    assert fit.names.tolist() == ["f1*f20"] and design.names[[0, -1]].tolist() == ["f0^2", "f69^2"]
    np.testing.assert_allclose(
        fit.predict(design), screening.sis(stored, y).predict(stored), atol=1e-4
    )


def test_a_result_too_large_for_memory_is_refused_at_once():
    design = interactions(np.ones((4, 10**6), np.float32))
    for call in (
        screening.scores,
        screening.lasso_path,
        screening.mave,
        lambda X, y: screening.screen(X, y, method="dcor"),
    ):
        with pytest.raises(InputError, match="GB"):
            call(design, np.arange(4.0))
