"""Another Ray to run on: that of another Python, or a release that uv installs into a cache."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fakecluster.errors import InputError, Problem
from fakecluster.formats.values import printable, quoted
from fakecluster.rayside import versions
from fakecluster.tools.cache import cache_home

INSTALLED = "installed"
_RELEASE = re.compile(r"\d{1,3}\.\d{1,3}(\.\d{1,3}(rc\d{1,3})?)?")


@dataclass(frozen=True)
class RayChoice:
    """How to start a process that has this Ray."""

    name: str = INSTALLED
    python: str = sys.executable
    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)


def find_ray(name: str, option: str) -> RayChoice:
    """The Ray that `name` stands for: `installed`, a release, a Python, or an environment."""
    if name == INSTALLED:
        return RayChoice()
    if _RELEASE.fullmatch(name):
        folders = [str(_installed_release(name, option)), os.environ.get("PYTHONPATH", "")]
        path = os.pathsep.join(filter(None, folders))
        return RayChoice(name, environment={**os.environ, "PYTHONPATH": path})
    python = shutil.which(name) or shutil.which(os.path.join(name, "bin", "python"))
    if python is None:
        cause = f"{quoted(name)} is neither a Python nor a release of Ray."
        remedy = f"Give a release such as 2.55.1, the path of a Python, or {INSTALLED}."
        raise InputError(Problem(option, cause, remedy))
    # A Ray that this PYTHONPATH puts first must not hide that Python's own.
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    path = os.pathsep.join(each for each in folders if not Path(each, "ray").is_dir())
    return RayChoice(name, os.path.abspath(python), {**os.environ, "PYTHONPATH": path})


def _installed_release(release: str, option: str) -> Path:
    """A folder with that Ray alone. All other packages, the user's too, stay this Python's."""
    if versions.release(release) < versions.OLDEST:
        cause = "Ray {} is older than {}.{}, the oldest that fakecluster supports."
        raise InputError(Problem(option, cause.format(release, *versions.OLDEST)))
    folder = cache_home() / "rays" / f"{release}-{sysconfig.get_config_var('SOABI')}"
    if folder.is_dir():
        return folder
    print(f"Installing Ray {release} into {folder}", file=sys.stderr)
    wanted = f"ray=={release}{'.*' * (release.count('.') == 1)}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:  # so that it is whole or absent
        command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps"]
        command += ["--python", sys.executable, "--target", f"{scratch}/ray", wanted]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            said = printable(" ".join(done.stderr.split()), 600)
            raise InputError(Problem(option, f"uv could not install Ray {release}: {said}"))
        if not folder.is_dir():  # another command may have been quicker
            os.rename(f"{scratch}/ray", folder)
    return folder
