"""Ray's autoscaler process: its configuration file, and stopping and starting it."""

from __future__ import annotations

import json
import secrets
import threading
from pathlib import Path

from fakecluster.backends.real import nodes
from fakecluster.backends.real.local_host import LocalHost
from fakecluster.backends.real.provider import LocalProvider
from fakecluster.backends.real.spawner import Spawner
from fakecluster.errors import AutoscalerError
from fakecluster.rayside.autoscaler.config import autoscaling_config
from fakecluster.spec.pools import ClusterSpec


class MonitorProcess:
    def __init__(self, spec: ClusterSpec, folder: Path, spawner: Spawner, host: LocalHost) -> None:
        self.spec = spec
        self._file = folder / f"autoscaling-{secrets.token_hex(4)}.json"
        self._spawner = spawner
        self._host = host
        self._cloud_address = ""
        self._outages = 0
        self._lock = threading.Lock()

    def configure(self, cloud_address: str) -> str:
        """Write the configuration file, and return its name."""
        self._cloud_address = cloud_address
        self.edit(self.spec)
        return str(self._file)

    def edit(self, spec: ClusterSpec) -> None:
        """Both autoscalers read the file again at every tick."""
        nodes.check_spec(spec)
        provider = {
            "type": "external",
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "foreground_node_launch": True,
            "module": f"{LocalProvider.__module__}.{LocalProvider.__name__}",
            "cloud_address": self._cloud_address,
            "use_node_id_as_ip": True,
        }
        draft = self._file.with_suffix(".draft")
        draft.write_text(json.dumps(autoscaling_config(spec, provider)))
        draft.replace(self._file)
        self.spec = spec

    def stop(self) -> None:
        with self._lock:
            self._outages += 1
            if pid := nodes.daemon_pid(self._host.head_node, "monitor"):
                self._spawner.kill(self._host.head.daemons, only_pid=pid)

    def start_again(self) -> None:
        """Undo one `stop`."""
        with self._lock:
            self._outages -= 1
            if not self._outages:
                with self._spawner.collecting(self._host.head.daemons):
                    nodes.start_monitor_again(self._host.head_node)

    def require_alive(self) -> None:
        with self._lock:
            if self.spec.autoscaler and not self._outages:
                try:
                    nodes.require_daemon(self._host.head_node, "monitor")
                except RuntimeError as death:
                    raise AutoscalerError(str(death)) from None
