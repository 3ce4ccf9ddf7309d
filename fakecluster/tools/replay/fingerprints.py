"""Tells whether the code and the files that a run used are still the same."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import fakecluster

_CODE_AND_ITS_DATA = (".py", ".yaml", ".json", ".csv")
_OUR_FOLDER = os.path.dirname(fakecluster.__file__)


@functools.cache
def installed_code() -> tuple[str, list[str]]:
    """A digest of Ray's files and ours, and the releases of this Python and all its packages."""
    ray = importlib.util.find_spec("ray")
    if not (ray and ray.origin):
        raise ModuleNotFoundError(name="ray")
    code = hashlib.sha256()
    for top in (os.path.dirname(ray.origin), _OUR_FOLDER):
        for folder, _, names in sorted(os.walk(top)):
            for name in sorted(name for name in names if name.endswith(_CODE_AND_ITS_DATA)):
                code.update(Path(folder, name).read_bytes())
    packages = (path.name for folder in sys.path for path in Path(folder).glob("*.dist-info"))
    return code.hexdigest(), [sys.version, *sorted(packages)]


def watch_reading() -> dict[str, str]:
    """A mapping that gets a stamp for each of the user's files that this process reads."""
    stamps: dict[str, str] = {}
    others = (sys.prefix, sys.base_prefix, _OUR_FOLDER, "/proc", "/sys", "/dev")
    others_folders = tuple(os.path.join(folder, "") for folder in others)

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            path, is_read = (
                os.path.abspath(os.fsdecode(arguments[0])),
                not arguments[2] & os.O_CREAT,
            )
            if is_read and not path.startswith(others_folders):
                with contextlib.suppress(ValueError):  # an import may open only the bytecode
                    path = importlib.util.source_from_cache(path) if path.endswith(".pyc") else path
                stamps.setdefault(path, _stamp(path))

    sys.addaudithook(note)
    return stamps


def are_unchanged(stamps: Mapping[str, str]) -> bool:
    return all(_stamp(path) == stamp for path, stamp in stamps.items())


def _stamp(path: str) -> str:
    if not os.path.isfile(path):
        return "no file"
    return f"{os.path.getsize(path)} bytes at {os.path.getmtime(path)}"
