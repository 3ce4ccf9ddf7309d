"""Real fixes to Ray's autoscaler, and how to undo one.

The suite cannot catch three of them. Only real clouds have the instance type that the status names
for a pending launch. A running instance without a node no longer occurs, because of another fix.
And since 2.55, only a debug line shows that a cluster without an autoscaler miscounts its nodes.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml
from mutants import path_of


@dataclass(frozen=True)
class Regression:
    number: int
    what: str
    fixed_in: str
    half: str
    file: str
    edits: Sequence[Sequence[str]]
    function: str = ""

    @property
    def module(self) -> str:
        return f"ray.autoscaler.{self.file.removesuffix('.py').replace('/', '.')}"

    @property
    def key(self) -> str:
        return f"{self.module}:fix{self.number}"

    def __str__(self) -> str:
        return f"{self.fixed_in}  {self.what}"

    @property
    def statement_lines(self) -> list[int]:
        """The lines of the functions that it edits; none if it edits what runs at import."""
        source = path_of(self.module).read_text(encoding="utf-8")
        pairs = zip(source.splitlines(), self.undone(source).splitlines(), strict=False)
        line = next(number for number, (old, new) in enumerate(pairs, start=1) if old != new)
        functions = (x for x in ast.walk(ast.parse(source)) if isinstance(x, ast.FunctionDef))
        spans = [range(x.lineno, (x.end_lineno or 0) + 1) for x in functions]
        return [*next((span for span in spans if line in span), ())]

    def undone(self, source: str) -> str:
        """Raises a LookupError unless each text to replace stands exactly once in its place."""
        lines = source.splitlines(keepends=True)
        functions = (x for x in ast.walk(ast.parse(source)) if isinstance(x, ast.FunctionDef))
        spans = (slice(x.lineno - 1, x.end_lineno) for x in functions if x.name == self.function)
        span = next(spans, slice(0, 0)) if self.function else slice(None)
        text = "".join(lines[span])
        for old, new in self.edits:
            if text.count(old) != 1:
                raise LookupError(f"{self.file} has {old!r} {text.count(old)} times ({self})")
            text = text.replace(old, new)
        lines[span] = [text]
        return "".join(lines)


def regressions() -> list[Regression]:
    entries = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))
    return [Regression(number, **entry) for number, entry in enumerate(entries)]
