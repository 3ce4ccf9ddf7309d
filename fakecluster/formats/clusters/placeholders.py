"""Templates: Jinja, `$VAR`, Terraform's `${...}` and `PLACEHOLDER_X`. None is ever evaluated.

A template is often not YAML. So each placeholder is masked by private-use characters of the same
width, which keeps columns true, and is put back, filled or not, after parsing. One that is left
unfilled matters only if a reader needs the value that holds it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from fakecluster.errors import InputError, Problem
from fakecluster.formats.clusters.trees import Substitute, put
from fakecluster.formats.documents import parse_documents, resolve_scalar
from fakecluster.formats.source import Source
from fakecluster.formats.values import MAX_PROBLEMS, Checker, Value, printable
from fakecluster.spec.settings import Spelling

_PLACEHOLDER = re.compile(
    r"(?:\$|(?<!\\)\\)?\{\{(?P<jinja>[^{}\n]{1,300})\}\}"
    r"|\$\{(?P<braced>[^{}\n]{1,300})\}"
    r"|\$(?P<bare>[A-Za-z_]\w{0,99})"
    r"|\bPLACEHOLDER_(?P<word>\w{1,100})"
    r"|<(?P<angled>[A-Za-z][\w-]{1,99})>"
)
_LITERAL = r"""(?:"[^"]*"|'[^']*'|[\w.]+)"""
_JINJA = re.compile(
    r"""(?:env\[\s*["'](?P<indexed>\w+)["']\s*\]"""
    rf"""|env\.get\(\s*["'](?P<got>\w+)["']\s*(?:,\s*(?P<fallback>{_LITERAL})\s*)?\)"""
    r"|(?:env\.|\.Values\.|\.)?(?P<plain>[\w./-]+))"
    r"(?:\s*\|\s*(?:int|float|string|quote"
    rf"|default[( ]\s*(?P<default>{_LITERAL})(?:,\s*\w+)?\s*\)?))*"
)
_SHELL = re.compile(r"(?P<name>\w+)(?::?[-=](?P<default>.*)|:?\?.*)?")
_TERRAFORM = re.compile(r"(?:\w+\((?:\d+, *)?)*(?:var\.)?(?P<name>[\w.]+)\)*")
_STATEMENT = re.compile(r"^ *(\{%|%\{|\{\{-? *(?:if|range|with|end|else|include)\b)", re.MULTILINE)
_JINJA_COMMENT = re.compile(r"^ *\{#[^\n]{0,1000}#\} *$", re.MULTILINE)

_MASKS = range(0xF0000, 0xFFFFE)
_PADDING = "\U0010fffd"
_MASK_ALONE = re.compile(f"^( *)([\U000f0000-\U000ffffd]{_PADDING}*) *$", re.MULTILINE)


@dataclass(frozen=True)
class Placeholder:
    """A variable in a cluster file. `name` is what `--var` calls it."""

    text: str
    name: str
    default: str | None = None

    def remedy(self, spell: Spelling) -> str:
        if not re.fullmatch(r"[\w./-]+", self.name):
            return "Render the template first."
        return f"Fill it with {spell('variables', printable(self.name), 'VALUE')}."


def find_placeholder(text: str) -> Placeholder | None:
    """The first placeholder in some text."""
    match = _PLACEHOLDER.search(text[:1000])
    return _placeholder(match) if match else None


def _placeholder(match: re.Match[str]) -> Placeholder:
    inner = match[str(match.lastgroup)].strip(" -")
    if match["jinja"] and (parts := _JINJA.fullmatch(inner)):
        default = parts["default"] or parts["fallback"]
        name = parts["indexed"] or parts["got"] or parts["plain"]
        return Placeholder(match[0], name, default and default.strip("\"'"))
    if match["braced"] and (parts := _SHELL.fullmatch(inner) or _TERRAFORM.fullmatch(inner)):
        return Placeholder(match[0], parts["name"], parts.groupdict().get("default"))
    return Placeholder(match[0], inner)


class Template:
    """A file, and the variables to fill it with."""

    def __init__(self, source: Source, variables: Mapping[str, object]) -> None:
        self.source, self.variables = source, {name: str(each) for name, each in variables.items()}
        self.names: set[str] = set()  # all that a variable could fill
        self.defaults_taken: dict[Value, Placeholder] = {}
        self._masks: dict[str, str] = {}
        self._fillings: dict[int, str] = {ord(_PADDING): ""}
        self._defaulted: dict[str, Placeholder] = {}
        self._unmasked: dict[str, tuple[str, Placeholder | None]] = {}

    def documents(self, max_values: int, check: Checker) -> list[Value]:
        """The documents, with aliases written out so that changing one place changes no other."""
        masked = _PLACEHOLDER.sub(self._mask, _JINJA_COMMENT.sub("", self.source.text))
        try:
            documents = parse_documents(Source(self.source.name, masked), max_values, check)
        except InputError as error:
            documents = parse_documents(self._with_blocks_as_keys(masked, error), max_values, check)
        return [self._unmask(document) for document in documents]

    def _with_blocks_as_keys(self, masked: str, error: InputError) -> Source:
        """A placeholder alone on its line may stand for entries: try it as a key."""
        if statements := self._statement_problems():
            lines = {problem.line for problem in error.problems}
            is_logic = lines & {problem.line for problem in statements}
            raise InputError(*statements, *(() if is_logic else error.problems)) from None
        as_keys, count = _MASK_ALONE.subn(self._as_key, masked)
        if not count:
            raise error
        return Source(self.source.name, as_keys)

    def _as_key(self, match: re.Match[str]) -> str:
        is_filled = find_placeholder(self._fillings.get(ord(match[2][0]), "")) is None
        return match[1] + match[2].translate(self._fillings) if is_filled else f"{match[0]}:"

    def _statement_problems(self) -> list[Problem]:
        cause = "this line is template logic, which is never executed here."
        remedy = "Render the template first, and pipe the result in with - as the file."
        matches = zip(range(MAX_PROBLEMS), _STATEMENT.finditer(self.source.text), strict=False)
        return [self.source.problem_at(match.start(1), cause, remedy) for _, match in matches]

    def _mask(self, match: re.Match[str]) -> str:
        if match[0] not in self._masks and len(self._masks) < len(_MASKS):
            self._masks[match[0]] = self._new_mask(_placeholder(match))
        return self._masks.get(match[0], match[0])

    def _new_mask(self, placeholder: Placeholder) -> str:
        self.names |= {placeholder.name, placeholder.text}
        value = self.variables.get(placeholder.name, self.variables.get(placeholder.text))
        if value is not None and (value.startswith(("{", "[")) or "\n" in value):
            return value  # a whole mapping or list: the parser must see it
        code = _MASKS[len(self._masks)]
        if value is None and placeholder.default is not None:
            value, self._defaulted[chr(code)] = placeholder.default, placeholder
        self._fillings[code] = placeholder.text if value is None else value
        return chr(code).ljust(len(placeholder.text), _PADDING)

    def _unmask_text(self, text: str) -> tuple[str, Placeholder | None]:
        if text not in self._unmasked:
            defaulted = (self._defaulted[char] for char in text if char in self._defaulted)
            self._unmasked[text] = (text.translate(self._fillings), next(defaulted, None))
        return self._unmasked[text]

    def _unmask_raw(self, value: Value) -> str:
        return value.raw if value.raw.isascii() else self._unmask_text(value.raw)[0]

    def _unmask(self, value: Value) -> Value:
        kind = Value if self._unmask_raw(value) == value.raw else Substitute
        copy = kind(value.data, value.raw, value.source, value.line, value.column)
        copy.key_place = value.key_place
        if isinstance(value.data, dict):
            copy.data = {}
            for key, child in value.data.items():
                put(copy, key if key.isascii() else self._unmask_text(key)[0], self._unmask(child))
        elif isinstance(value.data, list):
            copy.data = list(value.data)
            for index, child in enumerate(value.data):
                put(copy, index, self._unmask(child))
        elif not value.raw.isascii():
            copy.raw, defaulted = self._unmask_text(value.raw)
            copy.data = resolve_scalar(copy.raw)
            if defaulted:
                self.defaults_taken[copy] = defaulted
        return copy
