"""A cloud behind Ray's public NodeProvider, for what only `ray up` clusters do.

Its machines understand `ray start`, `sleep N` and `false`, and note every command that they get.
"""

import subprocess
import time
from dataclasses import dataclass, field

import ray
import yaml
from ray._private.parameter import RayParams
from ray.autoscaler import tags
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID
from ray.autoscaler._private.subprocess_output_util import ProcessRunnerError
from ray.autoscaler.command_runner import CommandRunnerInterface
from ray.autoscaler.node_provider import NodeProvider

_EMPTY_LISTS = [
    "cluster_synced_files",
    *(f"{kind}_commands" for kind in ("initialization", "setup", "head_setup", "worker_setup")),
]
_clouds = {}  # by cluster name, which is all that Ray tells a provider


@dataclass
class Machine:
    name: str
    ip: str
    tags: dict
    node_config: dict = field(default_factory=dict)
    reachable_at: float = 0
    docker: dict | None = None
    commands: list = field(default_factory=list)
    exports: str = ""  # what stood before its last command
    ray: object = None

    def end_ray(self):
        if self.ray is not None:
            self.ray.kill_all_processes(allow_graceful=True)
        self.ray = None


@dataclass
class Cloud:
    boot_s: float = 0  # until a new machine can be reached
    create_s: float = 0  # how long a call to create machines takes
    refused_commands: set = field(default_factory=lambda: {"false"})
    refused_calls: set = field(default_factory=set)  # to create machines, counted from 1
    ignores_terminations: bool = False
    restarts_stopped_machines: bool = False  # as AWS does, under their old names
    is_safe_to_scale: bool = True
    listing_fails: bool = False
    without_address: set = field(default_factory=set)  # machines whose address it cannot give
    machines: dict = field(default_factory=dict)  # all that it ever had
    running: list = field(default_factory=list)
    creations: list = field(default_factory=list)  # (second, count)
    terminations: dict = field(default_factory=dict)  # the second, by machine
    started_s: float = 0

    def add(self, name, node_tags, **details):
        ip = f"127.0.0.{len(self.machines) + 1}"
        self.machines[name] = Machine(name, ip, dict(node_tags), **details)
        self.running.append(name)

    def lose(self, name):
        self.running.remove(name)
        self.machines[name].end_ray()

    @property
    def second(self):
        return round(time.time() - self.started_s)


class Provider(NodeProvider):
    def __init__(self, provider_config, cluster_name):
        super().__init__(provider_config, cluster_name)
        self._cloud = _clouds[cluster_name]

    def non_terminated_nodes(self, tag_filters):
        if self._cloud.listing_fails:
            raise ConnectionError("the cloud does not answer")
        return [n for n in self._cloud.running if tag_filters.items() <= self.node_tags(n).items()]

    def is_running(self, node_id):
        is_up = time.time() >= self._cloud.machines[node_id].reachable_at
        return is_up and not self.is_terminated(node_id)

    def is_terminated(self, node_id):
        return node_id not in self._cloud.running

    def safe_to_scale(self):
        return self._cloud.is_safe_to_scale

    def node_tags(self, node_id):
        return self._cloud.machines[node_id].tags

    def set_node_tags(self, node_id, new_tags):
        self.node_tags(node_id).update(new_tags)

    def internal_ip(self, node_id):
        if node_id in self._cloud.without_address:
            raise LookupError("the cloud has no address for this machine")
        return self._cloud.machines[node_id].ip

    def create_node(self, node_config, node_tags, count):
        cloud = self._cloud
        cloud.creations.append((cloud.second, count))
        if len(cloud.creations) in cloud.refused_calls:
            raise RuntimeError("the cloud has no capacity")
        if cloud.create_s:
            time.sleep(cloud.create_s)
        for _ in range(count):
            name, up_s = f"m{len(cloud.machines)}", time.time() + cloud.boot_s
            if cloud.restarts_stopped_machines:
                name = next((each for each in cloud.machines if each not in cloud.running), name)
            cloud.add(name, node_tags, node_config=node_config, reachable_at=up_s)

    def terminate_node(self, node_id):
        self._cloud.terminations[node_id] = self._cloud.second
        if not self._cloud.ignores_terminations:
            self._cloud.lose(node_id)

    def get_command_runner(self, _, node_id, *others):
        machine = self._cloud.machines[node_id]
        machine.docker = others[-1]
        return Shell(self._cloud, machine)


class Shell(CommandRunnerInterface):
    def __init__(self, cloud, machine):
        self._cloud = cloud
        self._machine = machine

    def run(self, cmd, environment_variables=None, **_):
        self._machine.exports, _, command = cmd.rpartition("; ")
        if (
            time.time() < self._machine.reachable_at
            or self._machine.name not in self._cloud.running
        ):
            raise TimeoutError("no route to the machine")
        if command == "uptime" or command.startswith("mkdir"):
            return
        self._machine.commands.append(command)
        if command in self._cloud.refused_commands:
            raise ProcessRunnerError("Command failed", "ssh_command_failed", code=1, command=cmd)
        if command.startswith("sleep "):
            time.sleep(float(command.split()[1]))
        elif command.startswith("ray start"):
            self._start_ray(environment_variables)

    def run_rsync_up(self, source, target, options=None):
        self._machine.commands.append(f"rsync {target}")

    def _start_ray(self, variables):
        machine = self._machine
        machine.end_ray()
        resources = dict(variables.get("RAY_OVERRIDE_RESOURCES", machine.node_config))
        identity = {
            "RAY_CLOUD_INSTANCE_ID": machine.name,
            "RAY_NODE_TYPE_NAME": machine.tags[tags.TAG_RAY_USER_NODE_TYPE],
        }
        params = RayParams(
            node_ip_address=machine.ip,
            num_cpus=resources.pop("CPU", 0),
            num_gpus=resources.pop("GPU", 0),
            resources=resources,
            labels=variables.get("RAY_OVERRIDE_LABELS"),
            env_vars=identity,
        )
        machine.ray = ray._private.node.Node(params, head=False)


class Launcher:
    """A machine that is told no resources finds those that its `node_config` names."""

    def __init__(self, request, path, version):
        self._request = request
        self._version = version
        self._config = None
        self.path = path
        self.provider = {"type": "external", "module": f"{__name__}.Provider"}
        self.cloud = _clouds["own"] = Cloud()

    def start(self, pools=None, provider=None, head_cpus=0, tick_s=5, **settings):
        """Without `pools` there is one, "cpu". Returns the FakeCluster."""
        head = {"resources": {"CPU": head_cpus}, "node_config": {}, "max_workers": 0}
        types = {
            name: {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 50, **pool}
            for name, pool in (pools or {"cpu": {}}).items()
        }
        self._config = {
            "cluster_name": "own",
            "provider": self.provider | (provider or {}),
            "auth": {"ssh_user": "ray"},
            "head_node_type": "head",
            "available_node_types": {**types, "head": {**head, **types.get("head", {})}},
            "max_workers": 50,
            **{key: [] for key in _EMPTY_LISTS},
            "worker_start_ray_commands": ["ray start"],
            "file_mounts": {},
            "idle_timeout_minutes": 5,
        }
        self.edit(**settings)
        kinds = {tags.TAG_RAY_NODE_KIND: "head", tags.TAG_RAY_USER_NODE_TYPE: "head"}
        self.cloud.add(FAKE_HEAD_NODE_ID, {**kinds, tags.TAG_RAY_NODE_STATUS: "up-to-date"})
        variables = f"RAY_enable_autoscaler_v2={int(self._version == 'v2')}"
        variables += f" AUTOSCALER_UPDATE_INTERVAL_S={tick_s}"
        options = f"--head --num-cpus={head_cpus} --autoscaling-config='{self.path}'"
        subprocess.check_output(f"{variables} ray start {options}", shell=True)
        ray.init(address="auto", log_to_driver=False)
        cluster = self._request.getfixturevalue("fake_cluster")
        self.cloud.started_s = time.time() - cluster.now
        return cluster

    def edit(self, pools=None, **settings):
        for name, changes in (pools or {}).items():
            if changes is None:
                del self._config["available_node_types"][name]
            else:
                self._config["available_node_types"][name] |= changes
        self._config |= settings
        self.path.write_text(yaml.safe_dump(self._config, sort_keys=False))

    def commands(self, machine):
        return self.cloud.machines[machine].commands

    def restart_ray(self, machine):
        resources = {"RAY_OVERRIDE_RESOURCES": {"CPU": 1}}
        Shell(self.cloud, self.cloud.machines[machine]).run("ray start", resources)

    def add_node_by_hand(self):
        return ray._private.node.Node(RayParams(num_cpus=1), head=False).node_id

    def stop(self):
        ray.shutdown()
        subprocess.run("ray stop", shell=True, capture_output=True)
        del _clouds["own"]
