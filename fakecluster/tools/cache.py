"""Results that were slow to get, kept on disk."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Any

from fakecluster.errors import InputError, Problem
from fakecluster.report.files import check_writable, write_atomically


def digest(value: object) -> str:
    """A key for anything whose `repr` says all of it."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "fakecluster")


class Cache:
    """A folder with one JSON file for each key."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @classmethod
    def create(cls, folder: Path) -> Cache:
        """Make the folder, and refuse it now if it could not be written to later."""
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            remedy = "Name another folder for the cache."
            raise InputError(Problem(str(folder), f"{error.strerror}.", remedy)) from None
        check_writable(folder / "key.json")
        return cls(folder)

    def get(self, key: str) -> Any:
        """None if the key is missing or its file is damaged."""
        try:
            checksum, content = json.loads(self._path(key).read_bytes())
        except (OSError, ValueError, TypeError, RecursionError):
            return None
        return content if checksum == digest(json.dumps(content)) else None

    def put(self, key: str, content: object) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._path(key), json.dumps([digest(json.dumps(content)), content]))

    def forget(self, key: str) -> None:
        with contextlib.suppress(OSError):
            self._path(key).unlink()

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.json"
