"""What a node's runtime_env agent does for a new worker, with Ray's own plugins."""

from __future__ import annotations

import importlib
import logging
import os
import pickle
import re
import shutil
import sys
import tempfile
import traceback
import zipfile
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from ray._private import ray_constants
from ray._private.runtime_env import context, packaging, py_modules, setup_hook, working_dir
from ray.runtime_env import RuntimeEnv as RaysRuntimeEnv

from fakecluster.errors import FakeClusterError
from fakecluster.rayside.core import archives, runtime_envs
from fakecluster.rayside.core.gcs import GcsClient
from fakecluster.sim.kernel.clock import NS_PER_S
from fakecluster.sim.patching.loops import VirtualLoop
from fakecluster.sim.runtime.processes import Death, Process
from fakecluster.sim.world.nodes import Node

if TYPE_CHECKING:
    from fakecluster.rayside.core.session import Session

_DEFAULT_TIMEOUT_S = 600
_AGENTS_LOG = logging.Logger("runtime_env agent", logging.CRITICAL)


class _Files(NamedTuple):
    working_dir: str | None
    import_folders: list[str]


class WorkerSetup:
    """Each node unpacks a package once, and installs a list of requirements once."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._kernel = session.world.kernel
        self._root: str | None = None
        self._pinned_until_s: dict[str, float] = {}
        self._unpacked: dict[tuple[Node, str, str], str] = {}
        self._installed_at_s: dict[tuple[Node, tuple[str, ...]], float] = {}

    def prepare(self, worker: Process) -> str | None:
        """On the worker's first strand, which holds its lease. Returns why it failed, if it did."""
        assert worker.job is not None and worker.node is not None
        if logging_config := getattr(worker.job.config, "serialized_py_logging_config", None):
            pickle.loads(logging_config)._apply()
        fields, config = runtime_envs.fields_of(worker.runtime_env), worker.job.config
        try:
            if fields:
                files = self._files(worker.node, fields)
                self._install(worker, fields, files)
                self._enter(files, fields.get("env_vars") or {})
            for module in fields.get("preload_modules") or ():
                importlib.import_module(module)
        except FakeClusterError as error:
            return str(error)  # it also fails the test
        except Exception:
            return f"[Node {worker.node.ip}] {traceback.format_exc()}"
        hook = os.environ.get(ray_constants.WORKER_PROCESS_SETUP_HOOK_ENV_VAR)
        if hook and (problem := setup_hook.load_and_execute_setup_hook(hook)):
            self._session.runtime.workers.kill(worker, Death(problem))
            self._kernel.check_caller()
        # Ray adds these only for the first task, so the hook has not had them.
        sys.path[:0] = reversed([*config.code_search_path, *config.py_driver_sys_path])
        return None

    def pin(self, uri: str, seconds: float) -> None:
        self._pinned_until_s[uri] = self._kernel.clock.now + seconds

    def collect_packages(self) -> None:
        """The GCS drops an uploaded package once its pin has expired and no process uses it."""
        runtime, now_s = self._session.runtime, self._kernel.clock.now
        for job in runtime.jobs:  # Ray does not pin what is to expire at once
            for uri in re.findall(r'"(gcs://[^"]+)"', job.runtime_env.text):
                self._pinned_until_s.setdefault(uri, 0)
        if expired := [uri for uri, until_s in self._pinned_until_s.items() if until_s <= now_s]:
            used = {job.runtime_env.text for job in runtime.jobs if job.ended_ns is None}
            used |= {worker.runtime_env.text for worker in runtime.workers.by_pid.values()}
            for uri in expired:
                if not any(uri in text for text in used):
                    self._session.kv.pop((b"", uri.encode()), None)
                    del self._pinned_until_s[uri]

    def close(self) -> None:
        if self._root is not None:
            shutil.rmtree(self._root, ignore_errors=True)

    def _enter(self, files: _Files, variables: Mapping[str, str]) -> None:
        if files.working_dir is not None:
            os.chdir(files.working_dir)
        own_path = os.environ["PYTHONPATH"].split(os.pathsep) if "PYTHONPATH" in variables else []
        if folders := [*files.import_folders, *filter(None, own_path)]:
            self._session.switch.import_first_from(folders)
            listed = [*files.import_folders, os.environ.get("PYTHONPATH", "")]
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, listed))

    def _files(self, node: Node, fields: Mapping[str, Any]) -> _Files:
        uri = fields.get("working_dir")
        folder = self._unpack(node, working_dir.WorkingDirPlugin, uri) if uri else None
        uris = fields.get("py_modules") or ()
        modules = [self._unpack(node, py_modules.PyModulesPlugin, each) for each in uris]
        return _Files(folder, [*modules, *filter(None, [folder])])

    def _unpack(self, node: Node, kind: Any, uri: str) -> str:
        key = (node, kind.name, uri)
        if key not in self._unpacked:
            self._root = self._root or tempfile.mkdtemp(
                prefix="runtime_env", dir=self._session.folder
            )
            plugin = kind(os.path.join(self._root, node.name), GcsClient(self._session))
            with self._kernel.visit():  # no other worker of the node may see it half done
                self._unpacked[key] = _create(plugin, uri)
        return self._unpacked[key]

    def _install(self, worker: Process, fields: Mapping[str, Any], files: _Files) -> None:
        if not (packages := runtime_envs.packages_of(fields)):
            return
        runtime_envs.check_installed(packages, files.working_dir or "")
        assert worker.job is not None and worker.node is not None
        job, clock, config = worker.job, self._kernel.clock, fields.get("config") or {}
        started_s = clock.now
        is_jobs = packages == runtime_envs.packages_of(runtime_envs.fields_of(job.runtime_env))
        if is_jobs and config.get("eager_install", True):  # each node began it unasked
            started_s = max(job.started_ns, worker.node.joined_ns) / NS_PER_S
        install_s = self._session.world.spec.install_s or 0
        timeout_s = config.get("setup_timeout_seconds", _DEFAULT_TIMEOUT_S)
        if 0 <= timeout_s < install_s:
            self._kernel.sleep(timeout_s, "its runtime_env")
            raise TimeoutError(
                f"Failed to install runtime_env within the timeout of {timeout_s} seconds."
            )
        done_s = self._installed_at_s.setdefault((worker.node, packages), started_s + install_s)
        self._kernel.sleep(max(0, done_s - clock.now), "its runtime_env")


def _create(plugin: Any, uri: str) -> str:
    """The folder in which the plugin has put a package."""
    loop, found = VirtualLoop(), context.RuntimeEnvContext()
    runtime_env = RaysRuntimeEnv()
    try:
        if urlsplit(uri).path.endswith(".whl") or uri.endswith(".whl"):  # Ray would run pip
            resources, gcs = plugin._resources_dir, plugin._gcs_client
            download = packaging.download_and_unpack_package(uri, resources, gcs, _AGENTS_LOG)
            archives.check_zip(path := loop.run_until_complete(download))
            with zipfile.ZipFile(path) as wheel:
                wheel.extractall(packaging.get_local_dir_from_uri(uri, resources))
        else:
            loop.run_until_complete(plugin.create(uri, runtime_env, found, _AGENTS_LOG))
    finally:
        loop.close()
    plugin.modify_context([uri], runtime_env, found, _AGENTS_LOG)
    return str(found.env_vars["PYTHONPATH"].partition(os.pathsep)[0])
