"""Text from a file or from standard input, however it was saved."""

from __future__ import annotations

import codecs
import os
import re
import stat
import sys
from dataclasses import dataclass
from typing import BinaryIO

from fakecluster.errors import InputError, Problem

MAX_BYTES = 64 * 2**20
STANDARD_INPUT = "<stdin>"

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_ENCODING_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Text has none of these, and a terminal would obey some of them.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


@dataclass(frozen=True)
class Source:
    """A file's text, with `\\n` for line ends. `name` is what messages call the file."""

    name: str
    text: str

    def problem_at(self, offset: int, cause: str, remedy: str = "") -> Problem:
        """A problem at the line and column of `text[offset]`."""
        line = self.text.count("\n", 0, offset) + 1
        return Problem(self.name, cause, remedy, line, offset - self.text.rfind("\n", 0, offset))


def read_source(path: str | os.PathLike[str], max_bytes: int = MAX_BYTES) -> Source:
    """Read a text file, or standard input for `-`. Whatever goes wrong is an InputError."""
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
    return decode_source(name, data)


def decode_source(name: str, data: bytes) -> Source:
    """Text from UTF-8, UTF-16, UTF-32 or Windows-1252, with or without a byte-order mark."""
    encoding = _encoding_of(data)
    remedy = "Give a text file, saved as UTF-8."
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        try:
            if encoding != "utf-8":
                raise
            text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252")
        except UnicodeDecodeError:
            raise InputError(Problem(name, "this is binary data, not text.", remedy)) from None
    text = text.lstrip("\ufeff").removesuffix("\x1a")
    if "\r" in text:
        # A doubled CR comes from converting a file's line ends twice.
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    source = Source(name, text)
    if control := _CONTROL_CHARACTER.search(text):
        cause = f"this is binary data, not text (control character {ord(control[0]):#04x})."
        raise InputError(source.problem_at(control.start(), cause, remedy))
    return source


def _read_at_most(stream: BinaryIO, max_bytes: int, name: str) -> bytes:
    if _size_on_disk(stream) <= max_bytes:
        data = stream.read(max_bytes + 1)
        if len(data) <= max_bytes:
            return data
    limit = f"{max_bytes / 2**20:g} MiB" if max_bytes >= 2**20 else f"{max_bytes:,} bytes"
    cause = f"the file is larger than the limit of {limit}."
    raise InputError(Problem(name, cause, "Check that it is the right file, or split it."))


def _size_on_disk(stream: BinaryIO) -> int:
    """The size of a regular file, and 0 for a stream whose size only reading can tell."""
    try:
        status = os.fstat(stream.fileno())
    except OSError:
        return 0
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _ENCODING_BY_MARK.items():
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows as a zero byte beside each ASCII character.
    zeros = [byte == 0 for byte in data[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False, True, False] else "utf-8"
