"""Lists of columns, one for each problem, as the rows of an array that is padded with -1."""

import numpy as np


def sizes(lists: np.ndarray) -> np.ndarray:
    return np.count_nonzero(lists >= 0, axis=-1)


def widened(lists: np.ndarray, width: int) -> np.ndarray:
    """Pad or cut the lists to that width."""
    widths = [(0, 0)] * (lists.ndim - 1) + [(0, max(width - lists.shape[-1], 0))]
    return np.pad(lists, widths, constant_values=-1)[..., :width]


def first(lists: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The first `counts` entries of each list, in an array no wider than they need."""
    kept = np.where(np.arange(lists.shape[-1]) < counts[..., None], lists, -1)
    return kept[..., : sizes(kept).max(initial=0)]


def packed(lists: np.ndarray) -> np.ndarray:
    """Move all the padding to the end of each list."""
    return np.take_along_axis(lists, np.argsort(lists < 0, axis=-1, kind="stable"), axis=-1)


def ascending(lists: np.ndarray) -> np.ndarray:
    """Sort each list into X's order. As an unsigned number, the padding sorts last."""
    return np.sort(lists.astype(np.uint64), axis=-1).astype(np.int64)


def joined(*parts: np.ndarray) -> np.ndarray:
    """Join the lists end to end, keeping each column only where it first comes."""
    lists = np.concatenate(parts, axis=-1)
    order = np.argsort(lists, axis=-1, kind="stable")
    repeated = np.empty(lists.shape, bool)
    steps = np.diff(np.take_along_axis(lists, order, axis=-1), axis=-1, prepend=-1)
    np.put_along_axis(repeated, order, steps == 0, axis=-1)
    return packed(np.where(repeated, -1, lists))


def taken(table: np.ndarray, places: np.ndarray, padding: int = -1) -> np.ndarray:
    """Each problem's entries of `table` (P, w, …) at its `places` (P, …), and `padding` for each -1."""
    ids = np.arange(len(table)).reshape(-1, *[1] * (places.ndim - 1))
    found = table[ids, places]
    found[places < 0] = padding
    return found


def places(lists: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each problem's `wanted` columns are in its list."""
    found = (wanted[..., None] == lists[..., None, :]).argmax(axis=-1)
    return np.where(wanted < 0, -1, found)


def among(lists: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each entry is also in its problem's list of `others`."""
    span = max(lists.max(initial=0), others.max(initial=0)) + 2
    offsets = span * np.arange(len(lists))[:, None]
    return np.isin(lists + offsets, others + offsets) & (lists >= 0)
