"""Reads an optimised program, as XLA prints it, for the work that one launch of it does."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

# These only name or arrange buffers.
NOT_KERNELS = {
    *("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"),
    *("opt-barrier", "add-dependency", "async-done", "copy-done"),
}
# These read no more of their first operand than they give.
PICKING = {"slice", "dynamic-slice", "gather"}
# These use each value of an operand for one value of their result.
ONE_FOR_ONE = {"bitcast", "reshape", "transpose", "convert", "copy"}

_HEADING = re.compile(r"^(ENTRY )?%(\S+) \(.*\{$")
_INSTRUCTION = re.compile(r"^\s+(?:ROOT )?%(\S+) = (.+?) ([a-z][\w-]*)\((.*?)\)(,.*)?$")
_ARRAY = re.compile(r"(\w+)\[([\d,]*)\]")


class Array(NamedTuple):
    dtype: str  # as XLA names it
    size: int


class Instruction(NamedTuple):
    name: str
    results: list[Array]
    opcode: str
    operands: list[str]  # or a parameter's number
    attributes: str

    def named(self, *keys: str) -> list[str]:
        """The computations that these attributes name."""
        values = re.findall(rf"\b(?:{'|'.join(keys)})=(\{{.*?\}}|%[\w.-]+)", self.attributes)
        return re.findall(r"%([\w.-]+)", " ".join(values))


Computation = dict[str, Instruction]


@dataclass(frozen=True)
class Structure:
    """Loops of known length count at every step, and those of unknown length at one."""

    kernels: int = 0
    reads: float = 0.0  # of X, or of a whole copy of it in its own type
    sorts: tuple[int, ...] = ()  # the values in each sort of the program's text
    open_loops: tuple[int, ...] = ()  # the kernels in a step of each loop of unknown length

    def __add__(self, other: "Structure") -> "Structure":
        return Structure(
            self.kernels + other.kernels,
            self.reads + other.reads,
            self.sorts + other.sorts,
            self.open_loops + other.open_loops,
        )

    def repeated(self, times: int) -> "Structure":
        return Structure(times * self.kernels, times * self.reads, self.sorts, self.open_loops)


class Program:
    """A program that may take X, which is known by its type and size."""

    def __init__(self, text: str, X: Array) -> None:
        self.X = X
        self.computations: dict[str, Computation] = {}
        for line in text.splitlines():
            if heading := _HEADING.match(line):
                current = self.computations[heading[2]] = {}
                if heading[1]:
                    self.entry = heading[2]
            elif parts := _INSTRUCTION.match(line):
                name, shape, opcode, operands, attributes = parts.groups("")
                results = [
                    Array(dtype, math.prod(map(int, re.findall(r"\d+", sizes))))
                    for dtype, sizes in _ARRAY.findall(shape)
                ]
                names = re.findall(r"%([\w.-]+)", operands) or [operands] * (opcode == "parameter")
                current[name] = Instruction(name, results, opcode, names, attributes)

    def structure(self, choose: Callable[..., Structure] = max) -> Structure:
        """Where the program branches, `choose` picks the way with the most work, or the least."""
        return self._of_computations([self.entry], choose)

    def _of_computations(self, names: Iterable[str], choose: Callable[..., Structure]) -> Structure:
        total = Structure()
        for computation in map(self.computations.__getitem__, names):
            for step in computation.values():
                total += self._of_instruction(step, computation, choose)
        return total

    def _of_instruction(
        self, step: Instruction, beside: Computation, choose: Callable[..., Structure]
    ) -> Structure:
        if step.opcode in NOT_KERNELS:
            return Structure()
        if step.opcode == "while":
            body = self._of_computations(step.named("body"), choose)
            if known := re.search(r'"known_trip_count":\{"n":"(\d+)"', step.attributes):
                return body.repeated(int(known[1]))
            body += self._of_computations(step.named("condition"), choose)
            return Structure(open_loops=(body.kernels,)) + body
        if step.opcode == "conditional":
            names = step.named("true_computation", "false_computation", "branch_computations")
            branches = [self._of_computations([name], choose) for name in names]
            return choose(branches, key=lambda branch: (branch.reads, branch.kernels))
        if step.opcode in ("call", "async-start"):
            return self._of_computations(step.named("to_apply", "calls"), choose)
        read = sum(
            self._values_read(step, place, self.X.size)
            for place, operand in enumerate(step.operands)
            if beside[operand].results == [self.X] and operand not in step.operands[:place]
        )
        return Structure(1, read / self.X.size, self._sorts(step))

    def _values_read(self, step: Instruction, place: int, size: int) -> int:
        """How many of the `size` values of one operand a kernel reads."""
        if step.opcode == "fusion":
            fused = self.computations[step.named("calls")[0]]
            (parameter,) = (
                i for i in fused.values() if (i.opcode, i.operands) == ("parameter", [str(place)])
            )
            return self._values_used(parameter, fused, size)
        if step.opcode == "dynamic-update-slice" and place == 0:
            return 0
        return step.results[0].size if step.opcode in PICKING and place == 0 else size

    def _values_used(self, source: Instruction, fused: Computation, size: int) -> int:
        """The same within a fusion, whose parts share what they load."""
        used = [
            self._values_used(user, fused, size)
            if user.opcode in ONE_FOR_ONE
            else self._values_read(user, user.operands.index(source.name), size)
            for user in fused.values()
            if source.name in user.operands
        ]
        return min(sum(used), size) if used else size

    def _sorts(self, step: Instruction) -> tuple[int, ...]:
        if step.opcode == "fusion":
            fused = self.computations[step.named("calls")[0]].values()
            return tuple(size for part in fused for size in self._sorts(part))
        by_library = re.search(r'custom_call_target="[^"]*[sS]ort', step.attributes)
        return (step.results[0].size,) if step.opcode == "sort" or by_library else ()
