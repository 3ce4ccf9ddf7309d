"""The one-expression changes that can be made to a module of Ray, and how to make one."""

from __future__ import annotations

import ast
import copy
import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_V1, _V2 = "ray.autoscaler._private.", "ray.autoscaler.v2."
# The half of the suite that answers for each module.
MODULES = {
    f"{_V1}autoscaler": "v1",
    f"{_V1}load_metrics": "v1",
    f"{_V1}resource_demand_scheduler": "v1",
    f"{_V2}scheduler": "v2",
    f"{_V2}instance_manager.reconciler": "v2",
    f"{_V2}instance_manager.instance_manager": "v2",
    f"{_V2}instance_manager.common": "v2",
    f"{_V2}utils": "v2",
}
_FLIPS = {
    ast.Lt: [ast.GtE, ast.LtE],
    ast.LtE: [ast.Gt, ast.Lt],
    ast.Gt: [ast.LtE, ast.GtE],
    ast.GtE: [ast.Lt, ast.Gt],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
}
_OPERATORS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult}
_CONNECTIVES = {ast.And: ast.Or, ast.Or: ast.And}
_FUNCTIONS = {"min": "max", "max": "min", "any": "all", "all": "any"}


@dataclass(frozen=True)
class Mutant:
    module: str
    number: int  # among the changes of its module
    line: int
    statement_lines: range  # up to its own last: one of them runs if it does
    before: str
    after: str

    @property
    def half(self) -> str:
        return MODULES[self.module]

    @property
    def key(self) -> str:
        return f"{self.module}:{self.number}"

    def __str__(self) -> str:
        path = self.module.removeprefix("ray.autoscaler.").replace(".", "/")
        return f"{path}.py:{self.line}  `{self.before}` -> `{self.after}`"


def path_of(module: str) -> Path:
    """Found without importing Ray."""
    ray = importlib.util.find_spec("ray")
    assert ray is not None and ray.origin is not None, "Ray is not installed"
    return Path(ray.origin).parents[1] / f"{module.replace('.', '/')}.py"


def mutants_of(module: str) -> Iterator[Mutant]:
    tree = ast.parse(path_of(module).read_bytes())
    statement_lines = {
        inner: statement.lineno
        for statement in ast.walk(tree)  # outer ones come first, and are overwritten
        if isinstance(statement, ast.stmt)
        for inner in ast.walk(statement)
    }
    for number, (node, changed) in enumerate(_changes(tree)):
        before, after = ast.unparse(node), ast.unparse(changed)
        lines = range(statement_lines[node], (node.end_lineno or node.lineno) + 1)
        yield Mutant(module, number, node.lineno, lines, before, after)


def mutated(source: bytes, number: int) -> ast.AST:
    tree = ast.parse(source)
    node, changed = list(_changes(tree))[number]

    class Swap(ast.NodeTransformer):
        def visit(self, visited: ast.AST) -> ast.AST:
            return (
                ast.copy_location(changed, node) if visited is node else self.generic_visit(visited)
            )

    return ast.fix_missing_locations(Swap().visit(tree))


def _changes(tree: ast.AST) -> Iterator[tuple[ast.expr | ast.stmt, ast.AST]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.IfExp):
            yield node.test, ast.Constant(False)
        elif isinstance(node, ast.Compare):
            for flip in _FLIPS[type(node.ops[0])]:
                yield node, _with(node, ops=[flip(), *node.ops[1:]])
        elif isinstance(node, ast.BinOp | ast.AugAssign) and type(node.op) in _OPERATORS:
            yield node, _with(node, op=_OPERATORS[type(node.op)]())
        elif isinstance(node, ast.BoolOp):
            yield node, _with(node, op=_CONNECTIVES[type(node.op)]())
        elif isinstance(node, ast.Call) and (name := getattr(node.func, "id", "")) in _FUNCTIONS:
            yield node, _with(node, func=ast.Name(_FUNCTIONS[name], ast.Load()))


def _with(node: ast.AST, **fields: object) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed
