"""Loaded, through PYTHONPATH, by every Python that a simulated test starts.

There, `ray.init()` starts a simulation of that process's own, and real Ray is refused. That Python
may not have fakecluster installed, so this needs only the standard library.
"""

from __future__ import annotations

import functools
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
        "  To join the test's cluster, call ray.init(address=...) in the script that the test "
        "starts, or submit it as a job. Or run the test with --fakecluster-backend=real."
    )


def _simulating(start: Any, is_join: Any) -> Any:
    @functools.wraps(start)
    def simulate_and_start(*args: Any, **kwargs: Any) -> Any:
        if importlib.util.find_spec("fakecluster") and not is_join(*args, **kwargs):
            importlib.import_module("fakecluster.backends.active").simulate_until_exit()
        return start(*args, **kwargs)

    return simulate_and_start


def _guard_init(ray: Any) -> None:
    def is_join(address: str | None = None, **_: object) -> bool:
        return (address or os.environ.get("RAY_ADDRESS") or "local") != "local"

    ray.init = _simulating(ray.init, is_join)


def _guard_test_clusters(utils: Any) -> None:
    for kind in (utils.Cluster, utils.AutoscalingCluster):
        kind.__init__ = _simulating(kind.__init__, lambda *_, **__: False)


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
    patching = os.path.join(_HERE, os.pardir, os.pardir, "sim", "patching")
    module = _load(importlib.machinery.PathFinder.find_spec("import_hooks", [patching]))
    sys.meta_path.insert(0, imports := module.ImportHooks())
    imports.when_imported("ray", _guard_init)
    imports.when_imported("ray.cluster_utils", _guard_test_clusters)
    imports.when_imported("ray._private.services", _guard_services)
    imports.when_imported("ray._private.node", _guard_node)
    imports.when_imported("ray.scripts.scripts", _forward_command)
    others = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    if shadowed := importlib.machinery.PathFinder.find_spec("sitecustomize", others):
        _load(shadowed)


if __name__ == "sitecustomize" and sys.version_info >= (3, 9):
    _install()
