"""YAML that a file keeps as text inside its own YAML."""

from __future__ import annotations

import textwrap

from fakecluster.formats.clusters.trees import put
from fakecluster.formats.documents import parse_document
from fakecluster.formats.source import Source
from fakecluster.formats.values import Value

_MAX_VALUES = 100_000


def parse_inner(text: Value, file: Source) -> Value:
    """The text is padded, so that a problem in a block has the file's own line and column."""
    line = text.line or 0
    first = next((each for each in file.text.split("\n")[line:] if each.strip()), "")
    indent = " " * (len(first) - len(first.lstrip()))
    padded = Source(text.source, "\n" * line + textwrap.indent(text.data, indent))
    return parse_document(padded, _MAX_VALUES)


def open_inner(text: Value, file: Source) -> Value:
    """Put the mapping that the text holds in its place. Its `raw` is still the text."""
    inner = parse_inner(text, file)
    if isinstance(inner.data, dict) and text.parent is not None:
        inner.raw = text.raw
        put(text.parent, text.key, inner)
    return inner
