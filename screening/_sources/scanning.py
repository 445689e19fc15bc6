"""A scan: the moments of every column of X against a few row vectors, a block at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from screening._runtime.buffers import staged_window
from screening._runtime.compiling import Program, compiled
from screening._runtime.memory import slices
from screening._runtime.resources import Resources
from screening._runtime.shards import Block, Device, Span
from screening._runtime.threads import cores, in_parallel, kernel_settings
from screening._sources.scan_plan import MOST_CORE_COLUMNS, ScanPlan, plan_scan
from screening._sources.tiling import Axis, Cut, shared_size, tiled
from screening_kernels.scan.moments import Moments, Place, RowVectors, tile_moments
from screening_kernels.scan.walks import Walk, typical_row
from screening_kernels.scan.windows import GridWindow, Window

if TYPE_CHECKING:
    from screening._sources.source import Source

T = TypeVar("T")
U = TypeVar("U")
Finish = Callable[[Moments, Place], T]

# A shift is the median of three rows, and prepared statistics are three rows too.
THREE_ROWS = Span.of(0, 3)


@dataclass(frozen=True)
class Scan(Generic[T]):
    """One pass over X: contract it with `vectors`, and `finish` each block's moments on the device.

    `finish` is a pytree. Its arrays, like the vectors, lead with the scanned replicates or with 1.
    """

    vectors: RowVectors
    finish: Finish[T]
    replicates: range
    bfloat16: bool = False  # whether the responses' product may be rounded to that type
    plain: bool = False  # whether the basis and the weights are those of `plain_vectors`


def plain_vectors(responses: np.ndarray) -> RowVectors:
    """The vectors for `responses` and for each column's unweighted mean and mean square."""
    rows = responses.shape[2]
    uniform = np.full((1, 1, rows), 1 / rows, responses.dtype)
    return RowVectors(responses, uniform, uniform)


@dataclass
class StagedTiles:
    """The copies of a small X that its last scan made, by their device and their place in X."""

    plan: ScanPlan | None = None
    windows: dict[tuple[Device, Span, Span, Span], Window] = field(default_factory=dict)

    def __reduce__(self) -> tuple[type, tuple]:
        """A pickled source leaves its copies behind."""
        return StagedTiles, ()


def scan_tiles(
    source: "Source", scan: Scan[T], consume: Callable[[Block, T], None], resources: Resources
) -> None:
    """Scan dense tiles with compiled kernels. Each launch takes the same tile of every shard."""
    statistics = source._statistics if scan.plain else None
    if statistics:
        nothing = scan.vectors.responses[:1, :0]
        scan = replace(scan, vectors=scan.vectors._replace(basis=nothing, weights=nothing))
    with kernel_settings():
        plan = plan_scan(source, scan, resources)
        launcher = _Launcher(source, statistics, scan, plan)

    def deliver(index: int) -> None:
        first = scan.replicates.start
        blocks = [Block(r.moved(-first), j) for r, j in plan.tiling.blocks(index)]
        found = zip(blocks, launcher.finished(blocks), strict=True)
        owning = [(block, result) for block, result in found if not block.is_empty]
        in_parallel(lambda pair: consume(*pair), owning)

    resources.map(deliver, range(plan.tiling.number), "reading X")


def scan_moments(
    source: "Source",
    scan: Scan[T],
    consume: Callable[[Block, T], None],
    resources: Resources,
    moments: Callable[[slice], list[np.ndarray]],
    most: int = MOST_CORE_COLUMNS,
    least_blocks: int = 1,
) -> None:
    """Scan one replicate of a source that has a quicker way to its moments than dense tiles.

    For at `most` so many columns, `moments` gives the four fields of `Moments`, each (count, columns).
    """
    dtype = scan.vectors.responses.dtype
    cut = Cut(
        Axis.COLUMNS,
        line_bytes=48 * (1 + sum(part.shape[1] for part in scan.vectors)),
        best_lines=most,
        size=lambda length, most: shared_size(-(-length // least_blocks), most),
        least_lines=16,
    )

    def deliver(block: Block) -> None:
        span = block.columns
        found = moments(span.owned)
        fields = [np.zeros((1, len(part), span.size), dtype) for part in found]
        with np.errstate(over="ignore"):
            for padded, part in zip(fields, found, strict=True):
                padded[0, :, span.local] = part
        finish = compiled(_finish)
        consume(block, finish(Moments._make([*fields, None]), None, scan.finish, block.place))

    tiled(source, range(1), cut, resources).map(deliver, "reading X", resources)


class _Operands(NamedTuple, Generic[T]):
    """A scan's arrays, cut to one tile."""

    vectors: RowVectors
    finish: Finish[T]


class _Launcher(Generic[T]):
    """Runs the kernels of a scan. Every list here has an entry for each device."""

    def __init__(
        self, source: "Source", statistics: "Source | None", scan: Scan[T], plan: ScanPlan
    ) -> None:
        self.scan = scan
        self.plan = plan
        self.devices = list(plan.tiling.shards)
        self.tiles = self._reader(source)
        self.statistics = self._reader(statistics) if statistics else None
        tuning = "reordered" if plan.walk == "sweep" else None
        self.contract: Program = compiled(
            _contract, tuning=tuning, walk=plan.walk, bfloat16=scan.bfloat16
        )
        self.sent: dict[Span, list[_Operands[T]]] = {}

    def finished(self, blocks: list[Block]) -> list[T]:
        """What the scan's `finish` makes of each block."""
        rows = self.plan.rows
        known = self.statistics(blocks, THREE_ROWS) if self.statistics else [None] * len(blocks)
        vectors, finishes = zip(*self._operands(blocks, rows[0]), strict=True)
        places = [block.place for block in blocks]
        if len(rows) == 1:
            tiles = self.tiles(blocks, rows[0])
            return self._run(self.contract, tiles, vectors, known, finishes, places)
        if self.statistics:
            shifts = known
        else:
            shifts = self._run(compiled(_typical_row), self.tiles(blocks, THREE_ROWS))

        def contract_rows(span: Span) -> list[Moments]:
            vectors = [operands.vectors for operands in self._operands(blocks, span)]
            return self._run(self.contract, self.tiles(blocks, span), vectors, shifts)

        totals: Sequence[Moments | None] = [None] * len(blocks)
        for part in slices(len(rows), 2 * cores()):  # so that memory does not grow with the rows
            for moments in in_parallel(contract_rows, rows[part]):
                totals = self._run(compiled(_merged), totals, moments)
        return self._run(compiled(_finish_merged), totals, known, finishes, places)

    def _run(self, program: Program[U], *operands: Sequence[object]) -> list[U]:
        return program.on(self.devices, list(zip(*operands, strict=True)))

    def _reader(self, source: "Source") -> Callable[[list[Block], Span], Sequence[Window]]:
        """A function from blocks and some of their rows to windows on them."""
        plan = self.plan
        in_place = {} if plan.staged else {d: source._windows(d) for d in self.devices}
        readers = {device: source._reader_for(device) for device in self.devices if plan.staged}
        # A small X that is tiled alike a second time will be again, so its copies are then kept.
        staged = source._staged
        again = staged is not None and plan.keepable and staged.plan == plan
        if staged is not None and not again:
            source._staged = StagedTiles(plan)
        kept = staged.windows if staged and again else {}

        def window(device: Device, block: Block, rows: Span) -> Window:
            spans = block.replicates.moved(self.scan.replicates.start), rows, block.columns
            if in_place:
                return in_place[device](*spans)
            if (device, *spans) in kept:
                return kept[device, *spans]
            tile = readers[device](*map(_filled_part, spans, source.shape))
            shape = block.replicates.size, rows.size, block.columns.size
            copy = staged_window(tile, shape, source.by_column, device)
            if again:
                kept[device, *spans] = copy
            return copy

        return lambda blocks, rows: [
            window(device, block, rows) for device, block in zip(self.devices, blocks, strict=True)
        ]

    def _operands(self, blocks: list[Block], rows: Span) -> list[_Operands[T]]:
        """Those that every launch shares are sent to the devices once."""
        if rows in self.sent:
            return self.sent[rows]
        operands = [
            _Operands(
                RowVectors(*(_cut(_of_replicates(part, r), rows, 2) for part in self.scan.vectors)),
                jax.tree.map(partial(_of_replicates, span=r), self.scan.finish),
            )
            for r, _ in blocks
        ]
        tiling = self.plan.tiling
        if tiling.replicates.number == 1 and tiling.lines.number > 2:
            operands = list(map(jax.device_put, operands, self.devices))
            self.sent[rows] = operands
        return operands


def _filled_part(span: Span, length: int) -> slice:
    """What a tile reads of an axis. One that owns nothing still needs a value."""
    return slice(min(span.start, length - 1), min(max(span.end, span.start + 1), length))


def _of_replicates(array: np.ndarray, span: Span) -> np.ndarray:
    return array if len(array) == 1 else _cut(array, span, 0)


def _cut(array: np.ndarray, span: Span, axis: int) -> np.ndarray:
    """The span of an axis, with zeros wherever it owns nothing."""
    before = (slice(None),) * axis
    owned = array[(*before, span.owned)]
    if owned.shape[axis] == span.size:
        return owned
    cut = np.zeros((*array.shape[:axis], span.size, *array.shape[axis + 1 :]), array.dtype)
    cut[(*before, span.local)] = owned
    return cut


def _contract(
    tile: Window,
    vectors: RowVectors,
    known: Window | None,
    finish: Finish[T] | None = None,
    place: Place | None = None,
    *,
    walk: Walk,
    bfloat16: bool,
) -> Moments | T:
    """The first row of `known` is the shift. Without a `finish`, the moments are a part of a sum."""
    shift = known.cut(1, 0, 1).read() if known else None
    moments = tile_moments(tile, vectors, shift, walk, bfloat16)
    if finish is None or place is None:
        return moments
    return _finish(moments, known, finish, place._replace(tile=tile))


def _finish(moments: Moments, statistics: Window | None, finish: Finish[T], place: Place) -> T:
    if statistics:
        basis = statistics.cut(1, 1, 1).read()
        square = statistics.cut(1, 2, 1).read()
        moments = moments._replace(basis=basis, square=square)
    return finish(moments, place)


def _typical_row(top: Window) -> Window:
    row = typical_row(top)
    return GridWindow(row, jnp.zeros(3, int), (len(row), 1, row.shape[2]), by_column=False)


def _merged(total: Moments | None, moments: Moments) -> Moments:
    def add(name: str) -> jax.Array:
        term = getattr(moments, name).astype(np.float64)
        return getattr(total, name) + term if total else term

    return Moments(moments.shift, add("cross"), add("basis"), add("square"))


def _finish_merged(total: Moments, statistics: Window | None, finish: Finish[T], place: Place) -> T:
    moments = jax.tree.map(lambda part: part.astype(total.shift.dtype), total)
    return _finish(moments, statistics, finish, place)
