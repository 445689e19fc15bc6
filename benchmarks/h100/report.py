"""The table of each call's programs. The optimised text of each program is saved beside it."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.h100.calls import Call, calls, uncalled
from benchmarks.h100.capture import captured
from benchmarks.h100.structure import Array, Program, Structure
from benchmarks.h100.target import card, compiled_for_h100

HEADING = (
    "| program | launches | kernels | reads of X | sorts | scratch | "
    "kernels in a step of each open loop |\n|---|---|---|---|---|---|---|"
)
LEGEND = """\
Compiled for an H100 without one: these are counts, and none is a time. Kernels and reads are totals
over the launches, and a read of a copy of part of X is not one of X. An open loop is one of unknown
length: the GPU waits for the host at each of its steps, and the totals count one step. A range is
from the cheapest branches to the dearest."""


def main(only: str, quick: bool, in_earnest: bool, folder: Path) -> int:
    """With `quick`, the programs are those of a small X. The status is 1 if any call failed."""
    try:
        card()
    except RuntimeError as error:
        raise SystemExit(f'{error}\nInstall "jax[cuda13]==0.10.2"; it needs no card.') from None
    folder.mkdir(parents=True, exist_ok=True)
    failed = False
    with (folder / "h100.md").open("w", encoding="utf-8") as file:

        def show(line: str) -> None:
            print(line, flush=True)
            print(line, file=file, flush=True)

        show(LEGEND)
        for call in (call for call in calls() if re.search(only, call.name)):
            try:
                for line in _section(call, quick, in_earnest, folder / "h100"):
                    show(line)
            except Exception as error:  # One call's failure should not cost the others' tables.
                failed = True
                show(f"FAILED: {type(error).__name__}: {str(error)[:500]}")
        show(f"\nNot called: {', '.join(uncalled())}.")
    return failed


def _section(call: Call, quick: bool, in_earnest: bool, folder: Path) -> Iterator[str]:
    yield f"\n### {call.name}\n"
    wanted = call.sizes.small if quick else call.sizes.full
    traffic, shape, memory, origin = captured(call, wanted, in_earnest or quick)
    yield (
        f"X: {' × '.join(f'{size:,}' for size in shape)}. "
        f"Launches: {traffic.launches}. Waits: {traffic.waits}. Sent: {_bytes(traffic.to_device)}. "
        f"Fetched: {_bytes(traffic.to_host)}. `memory`: {_bytes(memory)}. "
        f"The results were {origin}.\n"
    )
    yield HEADING
    folder /= re.sub(r"\W+", "-", call.name)
    folder.mkdir(parents=True, exist_ok=True)
    launches = {id(launch.program): launch for launch in traffic.programs}
    counts = Counter(id(launch.program) for launch in traffic.programs)
    least, most, scratches = Structure(), Structure(), [0]
    for number, (key, launch) in enumerate(launches.items()):
        compiled = compiled_for_h100(launch)
        text = compiled.as_text() or ""
        stem = re.sub(r"\W", "", launch.name)
        (folder / f"{number}-{stem}.txt").write_text(text)
        program = Program(text, Array("f32", math.prod(shape)))
        low, high = (program.structure(choose).repeated(counts[key]) for choose in (min, max))
        scratches.append(compiled.memory_analysis().temp_size_in_bytes)  # type: ignore[union-attr]
        yield _row(f"`{launch.name}`", counts[key], low, high, scratches[-1], memory)
        least += low
        most += high
    if len(launches) > 1:
        yield _row("all", traffic.launches, least, most, max(scratches), memory)


def _row(
    name: str, launches: int, least: Structure, most: Structure, scratch: int, memory: int
) -> str:
    def span(low: str, high: str) -> str:
        return low if low == high else f"{low} to {high}"

    cells = [
        name,
        f"{launches:,}",
        span(f"{least.kernels:,}", f"{most.kernels:,}"),
        span(f"{least.reads:.2f}", f"{most.reads:.2f}"),
        f"{len(most.sorts)}, of up to {max(most.sorts):,} values" if most.sorts else "0",
        _bytes(scratch) + ", **over `memory`**" * (scratch > memory),
        ", ".join(map(str, most.open_loops)),
    ]
    return f"| {' | '.join(cells)} |"


def _bytes(size: float) -> str:
    power = min(int(math.log10(max(size, 1))) // 3, 3)
    return f"{size / 1000**power:.3g} {('B', 'kB', 'MB', 'GB')[power]}"
