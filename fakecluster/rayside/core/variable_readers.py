"""Where the installed Ray reads an environment variable, found in its source.

All simulated processes share one import of each library. A variable that is read inside a
function needs nothing. One that is read into a module's constants needs those statements run
again for each process. That fails if an import goes on to use the constant, unless it is only
as the default of a dataclass's field, as in Ray Data's `DataContext`.
"""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from types import CodeType
from typing import NamedTuple

import ray

_LIBRARIES = ("serve", "data", "train", "tune", "air", "dashboard/modules/job", "dashboard/consts*")
_CORE = ("_private", "_common", "autoscaler", "scripts", "util", "dag", "experimental", "*.py")
_LEFT_OUT = {"tests", "examples", "thirdparty", "thirdparty_files"}


class Constants(NamedTuple):
    """The statements of one module that depend on some variables."""

    module: str
    code: CodeType
    copies: frozenset[tuple[str, str]]  # each module that has one of the constants, and its name
    defaults: tuple[tuple[str, str, str], ...]  # the module's dataclass, its field and the constant


def may_be_rays(variable: str) -> bool:
    """Whether the name is like those that Ray's Python reads. Any other needs no search."""
    return variable.startswith(("RAY_", "TRAIN_", "TUNE_", "SERVE_")) and not variable[4:].islower()


def is_read_by_core(variable: str) -> bool:
    return bool(_mentioning(_CORE, [f'"{variable}"']))


@functools.cache
def constants_from(variables: frozenset[str]) -> tuple[Constants, ...] | None:
    """The libraries' constants that follow from these. None if an import makes more of them."""
    found = []
    for module, tree in _mentioning(_LIBRARIES, (f'"{name}"' for name in variables)).items():
        related, spellings = _dependent(tree, variables, set())
        reads = [node for node in related if _looks_up(ast.walk(node), variables, spellings)]
        statements, names = _dependent(tree, set(), _targets(reads))
        helpers = {
            node.name
            for node in tree.body
            if isinstance(node, ast.FunctionDef) and _refers(ast.walk(node), variables, spellings)
        }
        copies = {(module, name) for name in names}
        defaults = dict(_field_defaults(tree, names))
        users = _mentioning(_LIBRARIES, spellings | helpers) | {module: tree}
        for user, users_tree in users.items():
            others = (node for node in users_tree.body if node not in statements)
            run = [each for node in others for each in _run_at_import(node) if each not in defaults]
            if _refers(run, set(), names | helpers) or _looks_up(run, variables, spellings):
                return None
            imports = (node for node in users_tree.body if isinstance(node, ast.ImportFrom))
            for node, alias in ((n, a) for n in imports for a in n.names if a.name in names):
                if alias.asname or not f".{module}".endswith(f".{node.module}"):
                    return None
                copies.add((user, alias.name))
        if statements:
            code = compile(ast.Module(statements, []), module, "exec")
            found.append(Constants(module, code, frozenset(copies), tuple(defaults.values())))
    return tuple(found)


def _field_defaults(
    tree: ast.Module, names: Set[str]
) -> Iterator[tuple[ast.AST, tuple[str, str, str]]]:
    """Yields each default of a dataclass's field that is one of these constants."""
    for cls in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        is_dataclass = "dataclass" in map(ast.unparse, cls.decorator_list)
        for field in cls.body if is_dataclass and not cls.bases else ():
            match field:
                case ast.AnnAssign(target=ast.Name(id=key), value=ast.Name(id=name) as default):
                    if name in names:
                        yield default, (cls.name, key, name)


def _dependent(
    tree: ast.Module, variables: Set[str], names: set[str]
) -> tuple[list[ast.stmt], set[str]]:
    """The assignments that depend on these, however indirectly, and their targets."""
    candidates = [node for node in tree.body if _only_assigns(node)]
    while True:
        chosen = [node for node in candidates if _refers(ast.walk(node), variables, names)]
        if (targets := _targets(chosen)) <= names:
            return chosen, names
        names = names | targets


def _targets(statements: Iterable[ast.stmt]) -> set[str]:
    names = (n for statement in statements for n in ast.walk(statement) if isinstance(n, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _looks_up(nodes: Iterable[ast.AST], variables: Set[str], spellings: Set[str]) -> bool:
    """Whether the code may read a variable. To put its name in a constant or a set does not."""
    uses = (node for node in nodes if isinstance(node, ast.Call | ast.Subscript | ast.Compare))
    return any(_refers(_run_at_import(use), variables, spellings) for use in uses)


def _only_assigns(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return all(map(_only_assigns, (*node.body, *node.orelse)))
    return isinstance(node, ast.Assign | ast.AnnAssign)


def _refers(nodes: Iterable[ast.AST], variables: Set[str], names: Set[str]) -> bool:
    return any(
        (isinstance(node, ast.Constant) and node.value in variables)
        or (isinstance(node, ast.Name) and node.id in names)
        or (isinstance(node, ast.Attribute) and node.attr in names)
        for node in nodes
    )


def _run_at_import(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the node and all in it, but the bodies of functions."""
    yield node
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        children: Iterable[ast.AST] = (node.args, *getattr(node, "decorator_list", ()))
    else:
        children = ast.iter_child_nodes(node)
    for child in children:
        yield from _run_at_import(child)


def _mentioning(parts: tuple[str, ...], words: Iterable[str]) -> dict[str, ast.Module]:
    """The modules in these parts of Ray whose text has one of the words."""
    if not (wanted := list(words)):
        return {}
    pattern = re.compile("|".join(rf"(?<!\w){re.escape(word)}(?!\w)" for word in wanted))
    texts = _texts(parts).items()
    likely = ((name, text) for name, text in texts if any(word in text for word in wanted))
    return {name: ast.parse(text) for name, text in likely if pattern.search(text)}


@functools.cache
def _texts(parts: tuple[str, ...]) -> dict[str, str]:
    root = Path(ray.__file__).parent
    tops = [path for part in parts for path in root.glob(part)]
    paths = [path for top in tops for path in (top.rglob("*.py") if top.is_dir() else [top])]
    steps = {path: path.relative_to(root.parent).with_suffix("").parts for path in sorted(paths)}
    return {
        ".".join(names).removesuffix(".__init__"): path.read_text("utf-8")
        for path, names in steps.items()
        if _LEFT_OUT.isdisjoint(names)
    }
