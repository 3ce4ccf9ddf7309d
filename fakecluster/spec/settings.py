"""The one table of settings. A row is a keyword of FakeCluster, a flag and an axis of `compare`.

The rows are the keys of three typed dictionaries, which hold only the settings that were given.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypedDict, get_args

from fakecluster.errors import InputError, Problem, UnknownName, unknown_name
from fakecluster.spec.machines import MACHINE_IDLE_S
from fakecluster.spec.pools import AUTOSCALERS, ClusterSpec, Pool
from fakecluster.spec.text import escaped
from fakecluster.spec.units import parse_amount, parse_count, parse_duration_s, parse_resources

ORDERS = ("fifo", "priority", "critical-path")
# Writes a setting's name, and perhaps a key and a value, as the user would give them.
Spelling = Callable[..., str]


@dataclasses.dataclass(frozen=True)
class Setting:
    """One row. `usage` is the flag, and then its argument: none, a VALUE or a KEY=VALUE."""

    usage: str
    help: str
    parse: Callable[[str], Any] = str
    is_axis: bool = True


def _one_of(what: str, names: Sequence[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in names:
            raise unknown_name(what, text, names)
        return text

    return parse


def _system_share(text: str) -> dict[str, float]:
    amounts = parse_resources(text)
    for name in amounts:
        _one_of("resource", ("CPU", "memory"))(name)
    return amounts


class FileSettings(TypedDict, total=False):
    """How a cluster file is read."""

    variables: Annotated[
        Mapping[str, object], Setting("--var NAME=VALUE", "Fill a placeholder, such as $NAME.")
    ]
    cluster: Annotated[str, Setting("--cluster NAME", "Which cluster, if the file has several.")]
    overrides: Annotated[
        Mapping[str, object],
        Setting(
            "--set KEY=VALUE",
            "Override max_workers, idle_timeout_minutes, upscaling_speed, POOL.min_workers, "
            "POOL.max_workers, or one of the file's own keys by its dotted path.",
        ),
    ]
    machines: Annotated[
        Mapping[str, str],
        Setting("--machine POOL=TYPE", "Pack a KubeRay group's pods onto TYPE, or TYPE:spot."),
    ]
    reserved: Annotated[
        Mapping[str, float],
        Setting(
            "--reserved RESOURCES",
            "What pods cannot have of each machine, such as CPU=0.5,memory=3GiB.",
            _system_share,
            is_axis=False,
        ),
    ]


class ClusterSettings(FileSettings, total=False):
    """How a cluster runs."""

    autoscaler: Annotated[
        str | None,
        Setting(
            "--autoscaler v1|v2",
            "Run this autoscaler, even if the file has autoscaling off.",
            _one_of("autoscaler", AUTOSCALERS),
        ),
    ]
    boot_s: Annotated[
        float | Mapping[Any, float],  # by pool, with None for all the others
        Setting("--boot [POOL=]TIME", "A node's start-up.  [default: 60s]", parse_duration_s),
    ]
    pod_start_s: Annotated[
        float,
        Setting(
            "--pod-start TIME",
            "A pod's start-up on a machine that is up.  [default: 10s]",
            parse_duration_s,
        ),
    ]
    node_autoscaler: Annotated[
        str,
        Setting(
            "--node-autoscaler NAME",
            f"{' or '.join(MACHINE_IDLE_S)}.  [default: by the file's labels]",
            _one_of("node autoscaler", list(MACHINE_IDLE_S)),
        ),
    ]
    machine_idle_s: Annotated[
        float,
        Setting("--machine-idle TIME", "How long a machine without pods stays.", parse_duration_s),
    ]
    worker_start_s: Annotated[
        float,
        Setting("--worker-start TIME", "A worker's start-up.  [default: 0]", parse_duration_s),
    ]
    install_s: Annotated[
        float,
        Setting("--install TIME", "A runtime_env's install.  [default: 10s]", parse_duration_s),
    ]
    idle_timeout_s: Annotated[
        float, Setting("--idle-timeout TIME", "How long an idle node stays.", parse_duration_s)
    ]
    max_workers: Annotated[int, Setting("--max-workers N", "For all pools together.", parse_count)]
    upscaling_speed: Annotated[
        float, Setting("--upscaling-speed N", "As in Ray's configuration.", parse_amount)
    ]
    update_interval_s: Annotated[
        float,
        Setting("--update-interval TIME", "Between the autoscaler's ticks.", parse_duration_s),
    ]
    head_resources: Annotated[
        Mapping[str, float],
        Setting("--head-resources RESOURCES", "Such as CPU=4.", parse_resources, is_axis=False),
    ]
    system_config: Annotated[
        Mapping[str, Any], Setting("--system-config NAME=VALUE", "One of Ray's _system_config.")
    ]
    autoscaler_env: Annotated[
        Mapping[str, str | float],
        Setting("--autoscaler-env NAME=N", "A variable that the autoscaler reads.", parse_count),
    ]
    seed: Annotated[
        int, Setting("--seed N", "The same seed gives the same run.", parse_count, is_axis=False)
    ]


class RunSettings(ClusterSettings, total=False):
    """Also how a workload is replayed."""

    exact: Annotated[bool, Setting("--exact", "Run quiet ticks too, and send each request.")]
    order: Annotated[
        str,
        Setting(
            f"--order {'|'.join(ORDERS)}",
            "Which ready job starts first.  [default: fifo]",
            _one_of("order", ORDERS),
        ),
    ]
    strict: Annotated[bool, Setting("--strict", "Let no job overtake one that does not fit.")]
    targets: Annotated[
        Sequence[str],
        Setting("--target JOB...", "Run only this job and what it needs.", is_axis=False),
    ]
    cpus_per_task: Annotated[
        Mapping[str, float],
        Setting("--task-cpus TASK=CPUS", "The CPUs of every job of one kind.", parse_amount),
    ]
    from_s: Annotated[
        float,
        Setting(
            "--from TIME", "Leave out earlier jobs, and start the clock here.", parse_duration_s
        ),
    ]
    until_s: Annotated[
        float, Setting("--until TIME", "Leave out the jobs from then on.", parse_duration_s)
    ]
    ignore_memory: Annotated[
        bool,
        Setting(
            "--ignore-memory/--keep-memory",
            "Drop the jobs' memory requests.  [default: for a trace, if no pool states memory]",
        ),
    ]
    skip_oversized: Annotated[
        bool,
        Setting(
            "--skip-oversized/--keep-oversized",
            "Leave out jobs that fit no pool, instead of failing.  [default: for a trace]",
        ),
    ]


TABLE: dict[str, Setting] = {
    name: get_args(row)[1] for name, row in RunSettings.__annotations__.items()
}


def as_flag(name: str, key: str = "", value: str = "") -> str:
    """Such as `--var N=5`."""
    return f"{TABLE[name].usage.split()[0]} {key}{value and '='}{value}".rstrip()


def as_keyword(name: str, key: str = "", value: str = "") -> str:
    """Such as `variables={"N": 5}`."""
    return f'{name}={{"{key}": {value or "..."}}}' if key else f"{name}="


def applied(spec: ClusterSpec, settings: ClusterSettings, spell: Spelling) -> ClusterSpec:
    """The cluster with these settings in place of its own. Mappings are merged key by key."""
    own = {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec)}
    changes: dict[str, Any] = {
        name: {**own[name], **value} if isinstance(value, Mapping) else value
        for name, value in settings.items()
        if name in own
    }
    if "head_resources" in settings:
        changes["head"] = Pool.from_ray(spec.head.name, settings["head_resources"], max_workers=0)
    spec = dataclasses.replace(spec, **changes)
    boots = settings.get("boot_s", {})
    boots = dict(boots) if isinstance(boots, Mapping) else {None: boots}
    if None in boots:
        boots = dict.fromkeys((pool.name for pool in spec.pools), boots.pop(None)) | boots
    try:
        for name, boot_s in boots.items():
            spec = spec.with_pool(name, boot_s=boot_s)
    except UnknownName as error:
        raise InputError(Problem(spell("boot_s"), escaped(str(error)))) from None
    return spec
