"""Text from a file or from standard input, however it was saved."""

from __future__ import annotations

import codecs
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import BinaryIO

import chardet
import click

from fakecluster.errors import InputError, Problem

MAX_BYTES = 64 * 2**20
STANDARD_INPUT = "<stdin>"
Limit = int | Callable[[bytes], int]  # in bytes, or by how the file begins
_BEGINNING_BYTES = 2**16

_ENCODINGS = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# Text has none of these, and a terminal would obey some of them.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


@dataclass(frozen=True)
class Source:
    """A file's text, with `\\n` for line ends. `name` is what messages call the file."""

    name: str
    text: str
    encoding: str = field(default="utf-8", compare=False)  # as Python names it
    line_end: str = field(default="\n", compare=False)  # in the file

    def as_saved(self) -> bytes:
        """The text with the file's own encoding and line ends."""
        return self.text.replace("\n", self.line_end).encode(self.encoding)

    def problem_at(self, offset: int, cause: str, remedy: str = "") -> Problem:
        """A problem at the line and column of `text[offset]`."""
        line = self.text.count("\n", 0, offset) + 1
        return Problem(self.name, cause, remedy, line, offset - self.text.rfind("\n", 0, offset))


def read_source(
    path: str | os.PathLike[str], max_bytes: Limit = MAX_BYTES, from_terminal: bool = False
) -> Source:
    """Read a text file, or standard input for `-`. Whatever goes wrong is an InputError.

    Text `from_terminal` loses its colours.
    """
    name = STANDARD_INPUT if path == "-" else os.fspath(path)
    try:
        if path != "-":
            with open(path, "rb") as stream:
                data = _read_at_most(stream, max_bytes, name)
        elif sys.stdin is None or sys.stdin.isatty():
            raise InputError(Problem(name, "nothing is piped in.", "Pipe a file in, or name one."))
        else:
            data = _read_at_most(sys.stdin.buffer, max_bytes, name)
    except FileNotFoundError:
        raise InputError(Problem(name, "there is no such file.", "Check the path.")) from None
    except IsADirectoryError:
        raise InputError(Problem(name, "this is a folder.", "Name a file in it.")) from None
    except OSError as error:
        cause = f"cannot be read: {error.strerror or error}."
        raise InputError(Problem(name, cause, "Check the path and its permissions.")) from None
    return decode_source(name, data, from_terminal)


def decode_source(name: str, data: bytes, from_terminal: bool = False) -> Source:
    """Text from UTF-8, UTF-16, UTF-32 or Windows-1252, with or without a byte-order mark."""
    remedy = "Give a text file, saved as UTF-8."
    has_mark, data = data.startswith(codecs.BOM_UTF8), data.removeprefix(codecs.BOM_UTF8)
    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
    encoding = found["encoding"] or "utf-8"
    try:
        text = data.decode(encoding).lstrip("\ufeff").removesuffix("\x1a")
    except UnicodeDecodeError:
        raise InputError(Problem(name, "this is binary data, not text.", remedy)) from None
    line_end = "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"
    if "\r" in text:
        # A doubled CR comes from converting a file's line ends twice.
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if from_terminal:
        text = _CONTROL_CHARACTER.sub("", click.unstyle(text)) if "\0" not in text else text
    source = Source(name, text, "utf-8-sig" if has_mark else encoding, line_end)
    if control := _CONTROL_CHARACTER.search(text):
        cause = f"this is binary data, not text (control character {ord(control[0]):#04x})."
        raise InputError(source.problem_at(control.start(), cause, remedy))
    return source


def _read_at_most(stream: BinaryIO, allowed: Limit, name: str) -> bytes:
    data = stream.read(_BEGINNING_BYTES)
    max_bytes = allowed(data) if callable(allowed) else allowed
    size_on_disk = os.path.getsize(name) if os.path.isfile(name) else 0  # a pipe has none
    if max(size_on_disk, len(data)) <= max_bytes:
        data += stream.read(max_bytes + 1 - len(data))
        if len(data) <= max_bytes:
            return data
    limit = f"{max_bytes / 2**20:g} MiB" if max_bytes >= 2**20 else f"{max_bytes:,} bytes"
    cause = f"the file is larger than the limit of {limit}."
    raise InputError(Problem(name, cause, "Check that it is the right file, or split it."))
