"""YAML and JSON as Values that know their line and column. Nothing in a file is executed.

    check = Checker()
    root = parse_document(read_source(path))
    check.mapping(root, known=("jobs",))
    for job in check.items(check.required(root["jobs"])):
        cpus = check.number(job["cpus"], default=1)
    check.finish()

Values are built straight from the parser's events: that needs no recursion, lets the limits
stop a bad file early, and is several times quicker than PyYAML's own composer.
"""

from __future__ import annotations

import json
import re
from typing import Any, NoReturn

import yaml

from fakecluster.errors import InputError, Problem
from fakecluster.formats.source import Source
from fakecluster.formats.values import Checker, Value, printable, quoted
from fakecluster.garbage import collector_paused

__all__ = ["Checker", "Value", "parse_document", "parse_documents", "resolve_scalar"]

MAX_DEPTH = 100
MAX_VALUES = 5_000_000  # with every alias written out

_TOO_DEEP = (
    f"the nesting passes the limit of {MAX_DEPTH} levels.",
    "Check that it is the right file, or flatten it.",
)
_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS: dict[str, bool | None] = {
    spelling: meaning
    for meaning, words in {True: "true yes on", False: "false no off", None: "null ~ "}.items()
    for word in words.split(" ")
    for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(
    r"[-+]?(?:(?P<decimal>0|[1-9][0-9_]*)|(?P<octal>0[0-7]+)|(?P<hex>0x[0-9a-fA-F]+)"
    r"|(?P<float>(?=.*[.eE])(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?))"
)
_BASES = {"decimal": 10, "octal": 8, "hex": 16}
_CORE_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = {"!", *(_CORE_TAG + name for name in ("str", "binary", "timestamp"))}
_TYPED_TAGS = {_CORE_TAG + name for name in ("int", "float", "bool", "null", "map", "seq")}
_JSON_ESCAPE = re.compile(r"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)
# YAML has no place for these, but text pasted from elsewhere has them in comments and strings.
_UNPRINTABLE = re.compile("[\x7f-\x84\x86-\x9f\ufffe\uffff]")


def parse_documents(
    source: Source, max_values: int = MAX_VALUES, check: Checker | None = None, octal: bool = True
) -> list[Value]:
    """Every document that is not empty, with aliases and merge keys resolved.

    Problems that leave the file readable, such as a duplicate key, go to `check` if one is given,
    to be raised along with the reader's own.
    With `octal`, 0600 is 384, as Kubernetes and Ray read it.
    """
    builder = _Builder(source.name, max_values, octal)
    text = _as_yaml(source.text)
    try:
        with collector_paused():
            builder.build(_Parser(text))
    except yaml.MarkedYAMLError as error:
        problem = _syntax_problem(Source(source.name, text), error)
        raise InputError(*builder.check.problems, problem) from None
    except (yaml.YAMLError, UnicodeError) as error:
        cause = f"this is not valid YAML or JSON: {printable(str(error))}"
        raise InputError(Problem(source.name, cause, "Save the file as UTF-8 text.")) from None
    if check is None:
        builder.check.finish()
    else:
        check.problems += builder.check.problems
    return [document for document in builder.documents if not document.absent]


def parse_document(source: Source, max_values: int = MAX_VALUES, octal: bool = True) -> Value:
    """The only document of a file."""
    documents = parse_documents(source, max_values, octal=octal)
    if not documents:
        raise InputError(Problem(source.name, "the file is empty.", "Check the path.", 1, 1))
    if len(documents) > 1:
        raise InputError(documents[1].problem("a second document starts here.", "Keep only one."))
    return documents[0]


def resolve_scalar(text: str, octal: bool = True) -> Any:
    """What unquoted text means: a number, a truth value, None, or itself. Dates stay text."""
    if text in _WORDS:
        return _WORDS[text]
    match = _NUMBER.fullmatch(text) if len(text) < 100 else None
    if match is None:
        return text
    digits = text.replace("_", "")
    if match.lastgroup == "float":
        return float(digits)
    return int(digits, 10 if match["octal"] and not octal else _BASES[str(match.lastgroup)])


class _OpenCollection:
    """A mapping or list whose end is still to come."""

    __slots__ = ("anchor", "count_before", "height", "key", "merges", "value")

    def __init__(self, value: Value, anchor: str | None, count_before: int) -> None:
        self.value, self.anchor, self.count_before = value, anchor, count_before
        self.height = 1
        self.key: tuple[str, tuple[int, int], bool] | None = None  # text, place, is it `<<`
        self.merges: list[Value] = []


class _Builder:
    def __init__(self, name: str, max_values: int, octal: bool) -> None:
        self.name, self.max_values, self._octal = name, max_values, octal
        self.check = Checker()
        self.documents: list[Value] = []
        self._open: list[_OpenCollection] = []
        self._anchors: dict[str, tuple[Value, int, int]] = {}  # value, count, height
        self._count = 0

    def build(self, parser: Any) -> None:
        stack, name = self._open, self.name
        scalars: dict[str, tuple[Any, str]] = {}  # most repeat: resolve and store each once
        while (event := parser.get_event()) is not None:
            kind = type(event)
            if kind is yaml.ScalarEvent:
                mark, raw = event.start_mark, event.value
                known = scalars.get(raw)
                if known is None:
                    known = scalars[raw] = (resolve_scalar(raw, self._octal), raw)
                data, raw = known
                top = stack[-1] if stack else None
                if top and top.key is None and type(top.value.data) is dict and not event.anchor:
                    is_merge = raw == "<<" and not event.style
                    top.key = (raw, (mark.line + 1, mark.column + 1), is_merge)
                    continue
                value = Value(
                    raw if event.style else data, raw, name, mark.line + 1, mark.column + 1
                )
                if event.tag:
                    value.data = raw if self._is_text_tag(event.tag, value) else data
                if event.anchor:
                    self._anchors[event.anchor] = (value, 1, 0)
                self._place(value, 1)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                self._start(event, {} if kind is yaml.MappingStartEvent else [])
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                self._end()
            elif kind is yaml.AliasEvent:
                self._alias(event)
            elif kind is yaml.DocumentEndEvent:
                self._anchors.clear()

    def _start(self, event: Any, empty: object) -> None:
        mark = event.start_mark
        value = Value(empty, "", self.name, mark.line + 1, mark.column + 1)
        if event.tag:
            self._is_text_tag(event.tag, value)
        self._limit_depth(value, 1)
        self._anchors.pop(event.anchor, None)
        self._open.append(_OpenCollection(value, event.anchor, self._count))

    def _end(self) -> None:
        closed = self._open.pop()
        if closed.merges:
            self._merge(closed)
        if closed.anchor:
            count = self._count - closed.count_before + 1
            self._anchors[closed.anchor] = (closed.value, count, closed.height)
        self._place(closed.value, 1, closed.height)

    def _merge(self, closed: _OpenCollection) -> None:
        """Apply a mapping's `<<` keys. Its own keys win, and then the earlier merged ones."""
        for merged in closed.merges:
            for part in merged.data if type(merged.data) is list else [merged]:
                if type(part.data) is dict:
                    for key, entry in part.data.items():
                        closed.value.data.setdefault(key, entry)
                else:
                    cause = f'"<<" merges mappings, but this is {part.shown}.'
                    self.check.add(part.problem(cause, "Write <<: *name of a mapping."))

    def _alias(self, event: Any) -> None:
        mark = event.start_mark
        value = Value(None, "", self.name, mark.line + 1, mark.column + 1)
        if event.anchor not in self._anchors:
            name = printable(event.anchor)
            cause = f"*{name} refers to no finished anchor."
            self._stop(value.problem(cause, f"Define &{name} earlier, and not around this place."))
        target, count, height = self._anchors[event.anchor]
        value.data, value.raw = target.data, target.raw
        self._limit_depth(value, height)
        self._place(value, count, height)

    def _place(self, value: Value, count: int, height: int = 0) -> None:
        """Put a finished value into the mapping or list around it."""
        self._count += count
        if self._count > self.max_values:
            cause = f"the file passes the limit of {self.max_values:,} values, aliases included."
            self._stop(value.problem(cause, "Use fewer aliases of aliases, or a smaller file."))
        if not self._open:
            self.documents.append(value)
            return
        top = self._open[-1]
        if height >= top.height:
            top.height = height + 1
        value.parent, siblings = top.value, top.value.data
        if type(siblings) is list:
            value.key = len(siblings)
            siblings.append(value)
        elif top.key is None:
            if isinstance(value.data, dict | list):
                remedy = "Keys are plain text. If this is a {{ template }}, render it first."
                self._stop(value.problem(f"{value.shown} is used as a key.", remedy))
            top.key = (value.raw, (value.line or 0, value.column or 0), False)
        else:
            (key, value.key_place, is_merge), top.key = top.key, None
            value.key = key
            if is_merge:
                top.merges.append(value)
            elif (first := siblings.setdefault(key, value)) is not value:
                cause = f"duplicate key {quoted(key)}, first given on line {first.key_place[0]}."
                self.check.add(value.key_problem(cause, "Remove one of the two."))

    def _is_text_tag(self, tag: str, value: Value) -> bool:
        if tag not in _TEXT_TAGS and tag not in _TYPED_TAGS:
            cause = f"the tag {printable(tag.replace(_CORE_TAG, '!!'))} is not supported."
            self.check.add(value.problem(cause, "Write a plain value: nothing here is executed."))
        return tag not in _TYPED_TAGS

    def _limit_depth(self, value: Value, height: int) -> None:
        if len(self._open) + height > MAX_DEPTH:
            self._stop(value.problem(*_TOO_DEEP))

    def _stop(self, problem: Problem) -> NoReturn:
        raise InputError(*self.check.problems, problem)


def _as_yaml(text: str) -> str:
    """Smooth over the few things that JSON allows and a YAML parser does not."""
    text = _UNPRINTABLE.sub("\ufffd", text)
    if not re.match(r'\s*(?:\[\s*)*\{\s*"', text):
        return text
    return _JSON_ESCAPE.sub(_join_surrogates, text.replace("\t", " "))


def _join_surrogates(match: re.Match[str]) -> str:
    if not match[1]:
        return match[0]
    character = json.loads(f'"{match[1].lower()}"')
    return f"\\U{ord(character):08x}"


def _syntax_problem(source: Source, error: yaml.MarkedYAMLError) -> Problem:
    mark = error.problem_mark or error.context_mark
    line, column = (mark.line + 1, mark.column + 1) if mark else (1, 1)
    if "nesting depth" in str(error.problem):  # libyaml reads ahead, and may get there first
        return Problem(source.name, *_TOO_DEEP, line, column)
    cause = f"this is not valid YAML or JSON: {error.problem}"
    if error.context and error.context_mark:
        cause += f" ({error.context} from line {error.context_mark.line + 1})"
    # The parser often notices a fault one line late.
    nearby = "\n".join(source.text.split("\n", line)[max(0, line - 2) : line])
    if source.text.lstrip().startswith("```"):
        remedy = "Remove the Markdown code fence (```) around the file."
    elif "\t" in nearby:
        remedy = "Use spaces here, not tabs."
    elif "\xa0" in nearby:
        remedy = "Replace the no-break spaces here or just above with plain ones."
    else:
        remedy = "Check the indentation, quotes and brackets here and just above."
    return Problem(source.name, cause + ".", remedy, line, column)
