"""A runtime_env: what a job uploads, what a task inherits, and what is refused."""

from __future__ import annotations

import functools
import importlib.metadata
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from ray._private.runtime_env import py_modules, setup_hook, working_dir

from fakecluster.rayside import versions
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.runtime.processes import RuntimeEnv

_NEEDS_A_PROCESS = ("conda", "container", "image_uri", "java_jars", "_nsight", "_rocprof_sys")
_LOCAL_SCHEMES = ("gcs", "file", "local")
_IN_WORKING_DIR = "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}"
_FILE_OPTION = re.compile(r"(?:-r|--requirement)[ =]*(.+)")
_INSTALLS = re.compile(r"(?:-e|--editable)[ =]*")


def upload(job_config: Any, ray_worker: Any, scratch: str) -> None:
    """As Ray's `connect` does. The job's files and its hook go to the GCS."""
    if runtime_env := job_config.runtime_env:
        options = {**versions.gitignore_option(), "scratch_dir": scratch}
        runtime_env = py_modules.upload_py_modules_if_needed(runtime_env, **options)
        runtime_env = working_dir.upload_working_dir_if_needed(runtime_env, **options)
        runtime_env = setup_hook.upload_worker_process_setup_hook_if_needed(runtime_env, ray_worker)
        runtime_env.pop("excludes", None)
        job_config.set_runtime_env(runtime_env, validate=True)


def inherited(parent: RuntimeEnv, serialized: str) -> RuntimeEnv:
    """A child's fields replace its parent's, but for `env_vars`, as in Ray's core worker."""
    if serialized in ("", "{}"):
        return parent
    runtime_env = _merged(parent.text, serialized)
    _check(fields_of(runtime_env))
    return runtime_env


@functools.lru_cache(maxsize=256)
def _merged(parent_text: str, child_text: str) -> RuntimeEnv:
    parent, child = json.loads(parent_text), json.loads(child_text)
    variables = {**(parent.get("env_vars") or {}), **(child.get("env_vars") or {})}
    merged = {**parent, **child, **({"env_vars": variables} if variables else {})}
    return RuntimeEnv(json.dumps(merged, sort_keys=True), variables)


@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> Mapping[str, Any]:
    return dict(json.loads(text))


def fields_of(runtime_env: RuntimeEnv) -> Mapping[str, Any]:
    return _parsed(runtime_env.text)


def packages_of(fields: Mapping[str, Any]) -> tuple[str, ...]:
    asked = fields.get("pip") or fields.get("uv") or ()
    if isinstance(asked, str):
        raise refusal(f'The virtual environment "{asked}" of a runtime_env', "needs its own Python")
    return tuple(asked.get("packages", ()) if isinstance(asked, Mapping) else asked)


def _check(fields: Mapping[str, Any]) -> None:
    """Ray ignores a field that neither it nor a plugin knows, and so do we."""
    plugins = re.findall(r'"class"', os.environ.get("RAY_RUNTIME_ENV_PLUGINS", ""))
    for name, value in fields.items():
        is_plugins = plugins and name not in _known_fields()
        is_other_python = name == "py_executable" and value != sys.executable
        if value and (name in _NEEDS_A_PROCESS or is_plugins or is_other_python):
            raise refusal(f'runtime_env={{"{name}": ...}}', "needs a separate worker process")
    for uri in filter(None, (fields.get("working_dir"), *(fields.get("py_modules") or ()))):
        if urlsplit(uri).scheme not in _LOCAL_SCHEMES:
            raise refusal(f"Downloading {uri} for a runtime_env")
    check_installed(line for line in packages_of(fields) if _IN_WORKING_DIR not in line)


def _known_fields() -> set[str]:
    from ray.runtime_env import RuntimeEnv as RaysRuntimeEnv

    return set(RaysRuntimeEnv.known_fields)


def check_installed(lines: Iterable[str], working_folder: str = "") -> None:
    """Nothing is installed, so all that is asked for must be there already."""
    for line in _requirements(lines, working_folder, Path()):
        if lack := _lack(line):
            raise refusal(f'Installing "{line}" for a runtime_env', f"is not simulated, and {lack}")


def _requirements(lines: Iterable[str], working_folder: str, listed_in: Path) -> Iterator[str]:
    """As in pip, a file that another names is looked for beside that one: in `listed_in`."""
    for raw in lines:
        line = re.sub(r"(^|\s)(#|--hash).*", "", raw.replace(_IN_WORKING_DIR, working_folder))
        line = line.strip(" \t\\")
        if listed := _FILE_OPTION.fullmatch(line):
            name = listed[1].strip("\"'")
            if urlsplit(name).scheme in ("http", "https"):
                raise refusal(f"Downloading {name} for a runtime_env")
            path = listed_in / name
            text = path.read_text(encoding="utf-8-sig")
            yield from _requirements(text.splitlines(), working_folder, path.parent)
        elif line and (_INSTALLS.match(line) or not line.startswith("-")):  # else pip's own option
            yield _INSTALLS.sub("", line)


@functools.lru_cache(maxsize=256)
def _lack(line: str) -> str:
    try:
        wanted = Requirement(line)
        if wanted.marker is not None and not wanted.marker.evaluate():
            return ""
        version = importlib.metadata.version(wanted.name)
    except InvalidRequirement:
        return "it names no package that this Python might have"
    except importlib.metadata.PackageNotFoundError:
        return "this Python lacks it"
    is_met = wanted.specifier.contains(version, prereleases=True)
    return "" if is_met else f"this Python has {wanted.name} {version}"
