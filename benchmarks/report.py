"""A run's figures as text."""

from benchmarks.harness import Result, Timing
from benchmarks.machine import Machine


def heading(machine: Machine) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    return (
        f"{machine.processor}, {machine.cores} cores, {machine.memory / 2**30:.0f} GiB; "
        f"device: {machine.device}; BLAS: {machine.blas}\n{versions}"
    )


def table(result: Result) -> str:
    lines = [f"\n{result.name}", f"  {'':22}{'first':>10}{'warm':>10}{'memory':>10}{'÷ ours':>9}"]
    return "\n".join(lines + [_line(result, timing, result.ours) for timing in result.timings])


def _line(result: Result, timing: Timing, ours: Timing) -> str:
    if timing.first is None or timing.warm is None or ours.warm is None:
        return f"  {timing.name:22}skipped: {timing.skipped}"
    ratio = timing.warm / ours.warm
    notes = [f"WRONG: {timing.fault}"] if timing.fault else []
    notes += [timing.verdict] if timing.verdict else []
    if timing is ours:
        notes += [f"second run {duration(timing.second)}"] if timing.second else []
        notes += [f"{amount / timing.warm:,.1f} {unit}/s" for unit, amount in result.work.items()]
        if timing.warm_memory is not None:
            notes.append(f"{timing.warm_memory / 1e6:.0f} MB warm")
        if result.most_memory:
            met = (timing.warm_memory or timing.memory) <= result.most_memory
            notes.append(f"target {result.most_memory / 1e6:.0f} MB {'met' if met else 'MISSED'}")
        if most := result.most_seconds:
            notes.append(f"target {duration(most)} {'met' if timing.warm <= most else 'MISSED'}")
    if target := result.targets.get(timing.name):
        notes.append(f"target {target:.2f} {'met' if ratio >= target else 'MISSED'}")
    times = f"{duration(timing.first):>10} {duration(timing.warm):>9}"
    figures = f"{times}{timing.memory / 1e6:>7.0f} MB{ratio:>9.2f}"
    return f"  {timing.name:22}{figures}  {'; '.join(notes)}".rstrip()


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"
