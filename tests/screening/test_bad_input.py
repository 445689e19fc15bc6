import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from screening import InputError, direction, open_design, prepare, scores, screen
from tests.reference import ar1, problem

X, y = problem(np.random.default_rng(0))


def having(array, where, value):
    array = np.array(array, float)
    array[where] = value
    return array


BAD = [
    ({"X": y}, r"X has shape \(40,\).*X\[:, None\]"),
    ({"X": X[:, :0]}, "empty"),
    ({"X": [[1, 2], [3]]}, "not a rectangular"),
    ({"X": None}, "X has shape"),
    ({"X": "X.npy"}, "open_design"),
    ({"y": sparse.csr_array(X[:, :2])}, "toarray"),
    ({"X": X + 1j}, "complex"),
    ({"X": X.astype(str)}, "X holds text"),
    ({"X": pd.DataFrame({"a": y, "id": "s1"})}, "column 'id' of X holds text, such as 's1'"),
    ({"X": X.T}, r"y has shape \(40,\), but with X of shape \(300, 40\).*transposed"),
    ({"X": X[None]}, r"must be \(1, 40\) or \(1, 40, q\)"),
    ({"X": X[:2], "y": y[:2]}, "too few rows: 2 "),
    ({"X": having(X, (5, 9), np.inf), "missing": "allow"}, "infinite value at row 5, column 9"),
    ({"X": having([X, X], (1, 5, 9), np.nan), "y": [y, y]}, "row 5, column 9 of replicate 1"),
    ({"y": having(y, 7, np.nan)}, 'y has NaN at row 7; .*missing="allow"'),
    ({"y": having(X[:, :2], (7, 1), np.inf)}, "y has an infinite value at row 7, column 1"),
    ({"y": X[:, :0]}, "y has shape"),
    ({"covariates": X[:, :38]}, "too few rows.*38 covariate"),
    ({"covariates": y[1:]}, "covariates has shape"),
    ({"covariates": having(X[:, :2], (3, 1), np.nan)}, "covariates has NaN at row 3, column 1"),
    ({"weights": having(np.ones(40), 6, -1)}, "weights has -1 at row 6"),
    ({"weights": having(np.ones(40), 6, np.nan)}, "weights has nan at row 6"),
    ({"weights": np.zeros(40)}, "all 0"),
    ({"weights": np.ones(3)}, "weights has shape"),
    ({"noise_cov": np.ones((40, 40))}, "not positive definite, from row 1"),
    ({"noise_cov": having(np.ones(40), 2, 0)}, "diagonal is 0 at row 2"),
    ({"noise_cov": np.tril(ar1(40))}, "not symmetric"),
    ({"noise_cov": having(ar1(40), (1, 2), np.nan)}, r"NaN or infinity at \[1, 2\]"),
    ({"noise_cov": ar1(5)}, "X has 40 rows"),
    ({"k": 0}, "k is 0"),
    ({"k": 2.5}, "k is 2.5"),
    ({"p": 0}, "p is 0"),
    ({"fdr": 5}, "fdr is 5"),
    ({"p": 0.1, "method": "xty"}, "no test"),
    ({"method": "Pearson"}, "choose from 'pearson'"),
    ({"family": "binomial"}, "takes two classes"),
    ({"missing": "drop"}, "missing is 'drop'"),
    ({"memory": "1G"}, "number of bytes"),
    ({"devices": ["cpu"]}, "list of JAX devices"),
]


@pytest.mark.parametrize(("change", "message"), BAD, ids=[message for _, message in BAD])
def test_the_message_says_what_and_where(change, message):
    with pytest.raises(InputError, match=message):
        screen(**{"X": X, "y": y} | change)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("call", [scores, screen, direction, lambda X, y: prepare(X)])
def test_every_function_finds_a_bad_value_even_where_y_is_zero(call, value, order, dtype):
    bad = np.asarray(having(X, (39, 299), value), dtype, order=order)
    with pytest.raises(InputError, match="row 39, column 299"):
        call(bad, having(y, 39, 0))


def test_a_table_too_large_for_memory_is_refused_at_once():
    with pytest.raises(InputError, match="use screen"):
        scores(np.broadcast_to(y[:, None], (40, 10**12)), y)


def test_a_traced_call_points_to_the_kernels():
    with pytest.raises(InputError, match="screening_kernels"):
        jax.jit(scores)(X, y)


@pytest.mark.parametrize("keep", [0, 5, 60, 128, 5000])
def test_a_truncated_file(tmp_path, keep):
    path = tmp_path / "X.npy"
    np.save(path, X)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=r"X\.npy is truncated"):
        open_design(path)


def test_a_pickled_file_is_never_loaded(tmp_path):
    np.save(tmp_path / "X.npy", X.astype(object))
    with pytest.raises(InputError, match=r"not a \.npy file of numbers"):
        open_design(tmp_path / "X.npy")
