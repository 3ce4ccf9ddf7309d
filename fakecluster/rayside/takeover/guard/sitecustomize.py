"""Loaded, through PYTHONPATH, by every Python that a simulated test starts: refuses real Ray.

That Python may not have fakecluster installed, so this needs only the standard library.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


class NotSimulated(NotImplementedError):
    pass


def _refuse(*_: object, **__: object) -> None:
    raise NotSimulated(
        "This process was started by a simulated test, and may not start or join real Ray.\n"
        "  Use Ray's run_string_as_driver, or run the test with --fakecluster-backend=real."
    )


def _guard_services(services: Any) -> None:
    services.canonicalize_bootstrap_address = services.start_ray_process = _refuse


def _guard_node(node: Any) -> None:
    node.Node.__init__ = _refuse


def _forward_command(scripts: Any) -> None:
    """For `/full/path/to/ray status`, which PATH does not catch."""
    command = os.environ.get("FAKECLUSTER_RAY_COMMAND")
    if command:
        scripts.main = lambda: os.execv(command, [command, *sys.argv[1:]])


def _load(spec: Any) -> Any:
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _install() -> None:
    imports = _load(importlib.machinery.PathFinder.find_spec("fakecluster_imports", [_HERE]))
    imports.when_imported("ray._private.services", _guard_services)
    imports.when_imported("ray._private.node", _guard_node)
    imports.when_imported("ray.scripts.scripts", _forward_command)
    others = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    if shadowed := importlib.machinery.PathFinder.find_spec("sitecustomize", others):
        _load(shadowed)


if __name__ == "sitecustomize" and sys.version_info >= (3, 9):
    _install()
