"""Reads from a `while` loop's bytecode whether the loop can bring about its own end."""

from __future__ import annotations

import dis
import enum
import functools
import sys
from collections.abc import Iterator
from types import CodeType

Path = tuple[str, ...]  # a variable, and the attributes that are taken of it

_DO_NOTHING = frozenset({"NOP", "EXTENDED_ARG", "JUMP_ABSOLUTE", "JUMP_BACKWARD"})
_CPU_CLOCKS = ("process_time", "thread_time")  # they run on while the virtual clock stands
_CLOCKS = frozenset({"time", "monotonic", "perf_counter", "now", "utcnow"})
_CLOCK: Path = ("the clock",)
_ARITHMETIC = ("BINARY_", "INPLACE_")
_LEAVES = ("RETURN_", "RAISE_", "YIELD_")
_VARIABLES = ("FAST", "DEREF", "GLOBAL", "NAME")


class Shape(enum.Enum):
    EMPTY = "it does nothing at all"
    WAITING = "it changes nothing that it tests, so only other code can end it"
    TIMED = "it tests the clock"
    UNCLEAR = "it may change what it tests"
    COUNTING = "it computes what it tests"
    FOR = "a for loop"


@functools.lru_cache(maxsize=1024)
def shapes_around(code: CodeType, offset: int) -> tuple[Shape, ...]:
    """The shapes of the loops around an instruction, innermost first."""
    instructions = list(dis.get_instructions(code))
    # A loop ends with the last jump back to its start.
    ends = {i.argval: i.offset for i in instructions if _is_jump(i) and i.argval <= i.offset}
    around = [(start, end) for start, end in ends.items() if start <= offset <= end]
    return tuple(
        _shape([each for each in instructions if start <= each.offset <= end])
        for start, end in sorted(around, reverse=True)
    )


def _shape(loop: list[dis.Instruction]) -> Shape:
    names = [each.opname for each in loop]
    if next(name for name in names if name != "EXTENDED_ARG") == "FOR_ITER":
        return Shape.FOR
    if _DO_NOTHING.issuperset(names):
        return Shape.EMPTY
    if not _has_exit(loop):
        return Shape.WAITING
    if any(str(each.argval).startswith(_CPU_CLOCKS) for each in loop):
        return Shape.COUNTING
    tested, used, stored = _accesses(loop)
    if _CLOCK in tested:
        return Shape.TIMED
    if any(_starts(each, tested) for each in stored):
        is_computed = any(name.startswith(_ARITHMETIC) for name in names)
        return Shape.COUNTING if is_computed else Shape.UNCLEAR
    return Shape.UNCLEAR if any(_starts(each, tested) for each in used) else Shape.WAITING


def _has_exit(loop: list[dis.Instruction]) -> bool:
    first, last = loop[0].offset, loop[-1].offset
    jumps_out = any(_is_jump(each) and not first <= each.argval <= last for each in loop)
    return jumps_out or _is_test(loop[-1]) or any(e.opname.startswith(_LEAVES) for e in loop)


def _accesses(loop: list[dis.Instruction]) -> tuple[set[Path], set[Path], set[Path]]:
    """What the loop tests, what it reads for another purpose, and what it assigns."""
    tested: set[Path] = set()
    used: set[Path] = set()
    stored: set[Path] = set()
    reads: list[Path] = []  # of the present statement
    times = {_CLOCK}  # and the variables that are computed from it
    for name, value in _steps(loop):
        if name.startswith("LOAD_") and name != "LOAD_CONST" and value in _CLOCKS:
            reads.insert(0, _CLOCK)
        if name.startswith("LOAD_") and name.split("_")[1] in _VARIABLES:
            reads.append((value,))
        elif name == "LOAD_ATTR" and reads:
            reads[-1] += (value,)
        elif name == "TEST":
            tested.update(reads, [_CLOCK] if times.intersection(reads) else [])
            reads = []
        elif name.startswith("STORE_") or name == "POP_TOP":
            if name == "STORE_ATTR" and reads:
                owner = reads.pop()
                stored.add(owner if owner[-1] == value else (*owner, value))
            elif name != "POP_TOP":
                stored.add((value,))
                times.update([(value,)] if times.intersection(reads) else [])
            used.update(reads)
            reads = []
    return tested, used, stored


def _steps(loop: list[dis.Instruction]) -> Iterator[tuple[str, str]]:
    """The instructions' names and arguments, the same in every version of Python."""
    for each in loop:
        if _is_test(each):
            yield "TEST", ""
        elif each.opname == "LOAD_ATTR" and sys.version_info >= (3, 12) and (each.arg or 0) & 1:
            yield "LOAD_METHOD", each.argval
        elif each.opname.count("_FAST") == 2:  # two instructions in one
            first, _, second, _ = each.opname.split("_")
            yield from zip((f"{first}_FAST", f"{second}_FAST"), each.argval, strict=True)
        else:
            yield each.opname, each.argval if isinstance(each.argval, str) else ""


def _starts(prefix: Path, paths: set[Path]) -> bool:
    return any(path[: len(prefix)] == prefix for path in paths)


def _is_jump(instruction: dis.Instruction) -> bool:
    return instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs


def _is_test(instruction: dis.Instruction) -> bool:
    return _is_jump(instruction) and "_IF_" in instruction.opname
