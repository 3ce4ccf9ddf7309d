"""The finished runs of a comparison, kept on disk so that an interrupted one can resume."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import json
import os
from collections.abc import Iterable
from pathlib import Path

from fakecluster.report.files import write_atomically
from fakecluster.tools.replay.child import Result
from fakecluster.tools.replay.scenario import Scenario

_RESULT_KEYS = {"summary", "jobs", "notes", "failure"}


def default_folder() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "fakecluster", "compare")


def key_of(scenario: Scenario) -> str:
    """It changes with the files, the options and the releases, so no stale result is used."""
    releases = [importlib.metadata.version(name) for name in ("fakecluster", "ray")]
    limits = sorted(item for item in os.environ.items() if item[0].startswith("AUTOSCALER_"))
    return hashlib.sha256(ascii((releases, limits, scenario)).encode()).hexdigest()[:32]


class Journal:
    """One file for each run, named by its key."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, key: str) -> Result | None:
        """None if the run is missing or its file is damaged."""
        try:
            result: Result = json.loads(self._path(key).read_bytes())
            is_whole = result.pop("checksum", None) in (None, _checksum(result))  # it is optional
            return result if is_whole and result.keys() == _RESULT_KEYS else None
        except (OSError, ValueError, TypeError, AttributeError, RecursionError):
            return None

    def put(self, key: str, result: Result) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._path(key), json.dumps({**result, "checksum": _checksum(result)}))

    def forget(self, keys: Iterable[str]) -> None:
        for key in keys:
            with contextlib.suppress(OSError):
                self._path(key).unlink()

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.json"


def _checksum(result: Result) -> str:
    return hashlib.sha256(json.dumps(result).encode()).hexdigest()
