"""Sends groups of rows to the device in as few launches as may be, and takes their results apart."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from screening._passes.lanes import Whitened
from screening._runtime.compiling import fetched
from screening._sources.whole import Launched, WholeMatrices
from screening_kernels.linalg.products import AnyArray
from screening_kernels.linalg.row_groups import RowGroups, divided, reweighted
from screening_kernels.penalised.ridge.decomposition import (
    Factors,
)
from screening_kernels.penalised.ridge.factored import (
    PENALTIES,
)
from screening_kernels.penalised.ridge.leave_one_out import PENALTIES_AT_ONCE

T = TypeVar("T")

# Groups share a launch if none then gets more than this many times its responses.
MOST_PADDING = 8


class Request(NamedTuple):
    """A group's arguments for `ridge_factors`. Arrays lead with (R or 1,)."""

    y: np.ndarray  # (n, q)
    alphas: AnyArray  # (q or 1, L), or None
    rows: RowGroups


# A first result, with arrays that lead with (R,); and the factors, which may still be on a device.
Found = tuple[T, Callable[[], Factors]]


def request_of(group: Whitened, alphas: np.ndarray | None) -> Request:
    shared = np.s_[: 1 if group.shares_rows else None]
    weights = group.X.weights
    scaled = RowGroups(weights[shared], group.fixed[shared], group.combinations[shared], None)
    rows = reweighted(scaled, total=np.where(group.total_weight > 0, group.total_weight, 1)[shared])
    return Request(divided(group.y.mT, np.sqrt(weights)), alphas, rows)


def launched(
    whole: WholeMatrices,
    kernel: Callable[..., tuple],
    groups: list[Whitened],
    requests: list[Request],
) -> list[Found[Any]]:
    """With one wait."""
    bundles = list(_bundles(groups))
    launches = []
    for bundle in bundles:
        request = _bundled([requests[number] for number in bundle])
        *_, height, responses = request.y.shape
        length = PENALTIES if request.alphas is None else request.alphas.shape[-1]
        beside = height * (responses + min(length, PENALTIES_AT_ONCE)) + responses * length
        launches.append(whole.launch(kernel, (request,), beside, scaling=groups[0].X.scaling))
    firsts = fetched([[first for first, _ in launch.parts] for launch in launches])
    results = {}
    for bundle, launch, first in zip(bundles, launches, firsts, strict=True):
        now = Launched(first, launch.owned).joined()
        later = Launched([factors for _, factors in launch.parts], launch.owned)
        for variant, number in enumerate(bundle):
            pick = partial(_of_group, variant, groups[number].lanes.shape[1])
            results[number] = pick(now), partial(_picked, pick, later)
    return [results[number] for number in range(len(groups))]


def _picked(pick: Callable[[Factors], Factors], later: Launched[Factors]) -> Factors:
    return pick(later.joined())


def _bundles(groups: list[Whitened]) -> Iterator[list[int]]:
    """The numbers of the groups in each launch, from that with the most responses down."""
    counts = [group.lanes.shape[1] for group in groups]
    bundle: list[int] = []
    for number in np.argsort(counts)[::-1].tolist():
        if bundle and counts[bundle[0]] > MOST_PADDING * counts[number]:
            yield bundle
            bundle = []
        bundle.append(number)
    yield bundle


def _bundled(requests: list[Request]) -> Request:
    """With the groups on a second axis, each repeating its responses to as many as the first has."""
    if len(requests) == 1:
        return jax.tree.map(itemgetter(np.s_[:, None]), requests[0])
    places = np.arange(requests[0].y.shape[2])
    shared = all(request.alphas is None or request.alphas.shape[1] == 1 for request in requests)
    filled = (
        Request(y.take(places, 2, mode="wrap"), a if shared else a.take(places, 1, mode="wrap"), r)
        for y, a, r in requests
    )
    return jax.tree.map(lambda *arrays: np.stack(arrays, axis=1), *filled)


# The fields of a launch's results that have an entry for each response.
_BY_RESPONSE = {"intercept", "covariate_coef", "loo_mse", "ill_conditioned", "along", "coef"}


def _of_group(variant: int, responses: int, found: T) -> T:
    def pick(path: tuple, array: np.ndarray) -> np.ndarray:
        return array[:, variant, :responses] if path[0].name in _BY_RESPONSE else array[:, variant]

    return jax.tree.map_with_path(pick, found)
