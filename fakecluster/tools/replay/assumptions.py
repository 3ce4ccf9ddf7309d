"""The values behind a figure that came from us, and not from the user."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from fakecluster.formats.clusters import ClusterFile
from fakecluster.formats.clusters.cluster_file import DEFAULT_BOOT_S
from fakecluster.record import events
from fakecluster.record.explanation import some_of
from fakecluster.record.run import Assumption, RunRecord
from fakecluster.report.figures import format_duration
from fakecluster.spec.machines import SPOT, format_amount
from fakecluster.spec.pools import DEFAULT_DELAYS
from fakecluster.spec.settings import as_flag
from fakecluster.spec.workload import Workload
from fakecluster.tools.replay.pricing import Quotes
from fakecluster.tools.replay.scenario import Scenario, Script

_REPLICA_COUNTS = {"num_replicas", "autoscaling_config"}


def of_run(scenario: Scenario, record: RunRecord) -> tuple[Assumption, ...]:
    """Those that bear on this run: a pool that never had a node assumes nothing."""
    file, pools = scenario.file, {machine.pool for machine in record.machines}
    workers = {machine.pool for machine in record.machines if not machine.is_head}
    found = [
        *of_launches(file, workers),
        *_of_scaling_down(file, workers),
        *of_prices(file, scenario.prices, pools),
        *_of_work(scenario, record),
    ]
    if (
        any(event.kind == events.HEAD_LAUNCHED for event in record.events)
        and not file.spec.head.boot_s
    ):
        value = "that of the quickest pool"
        found.append(
            Assumption("a new head's boot time", value, f"--boot {file.spec.head.name}=TIME")
        )
    is_preempted = any(event.detail.startswith("Preempt") for event in record.events)
    spot = [name for name, each in file.offerings.items() if name in pools and each.market == SPOT]
    if spot and not is_preempted:
        found.append(Assumption("preemptions", f"none in {some_of(spot)}", "the workload's faults"))
    return tuple(dict.fromkeys(found))


def of_launches(file: ClusterFile, pools: Collection[str]) -> Iterator[Assumption]:
    """What decides how soon the workers of these pools are there."""
    spec, given = file.spec, file.settings
    names = [pool.name for pool in spec.pools if pool.name in pools]
    boots = given.get("boot_s", {})
    stated = boots if isinstance(boots, dict) and None not in boots else names
    unstated = [name for name in names if name not in stated]
    if spec.autoscaler and unstated:
        yield _setting("boot time", f"{DEFAULT_BOOT_S}s for {some_of(unstated)}", "boot_s")
    if spec.autoscaler and "pod_start_s" not in given and spec.packing.keys() & names:
        value = f"{format_duration(spec.pod_start_s)} on a machine that is up"
        yield _setting("pod start", value, "pod_start_s")
    yield from _of_machines(file, names)


def of_prices(file: ClusterFile, quotes: Quotes, pools: Collection[str]) -> Iterator[Assumption]:
    """What decides the hourly cost of these pools."""
    priced = [name for name, q in quotes.items() if name in pools and q.usd_per_hour is not None]
    yield from _of_machines(file, [pool.name for pool in file.spec.pools if pool.name in pools])
    for name in priced:
        yield from quotes[name].assumptions


def _of_machines(file: ClusterFile, pools: Iterable[str]) -> Iterator[Assumption]:
    spec, alone = file.spec, []
    for name in pools if spec.kuberay else ():
        if (packing := spec.packing.get(name)) is None:
            alone.append(name)
        elif "reserved" not in file.settings:
            kind, count = packing.machine_type, packing.pods_per_machine(packing.read)
            cpu, memory = (format_amount(key, kind.room[key]) for key in ("cpu", "memory"))
            value = f"{cpu} CPU and {memory}: {count} pod{'s' * (count != 1)} of {name}"
            yield _setting(f"room on {kind.name}", value, "reserved")
    if alone:
        yield _setting("machines", f"each pod of {some_of(alone)} counts as one", "machines")


def _of_scaling_down(file: ClusterFile, workers: Collection[str]) -> Iterator[Assumption]:
    spec, given = file.spec, file.settings
    if not (spec.autoscaler and workers):
        return
    is_stated = any(key.endswith("idle_termination_seconds") for key in file.leaves)
    relies_on_it = any(p.idle_timeout_s is None for p in spec.pools if p.name in workers)
    if file.is_default("idle_timeout_minutes") and relies_on_it and not is_stated:
        yield _setting("idle timeout", format_duration(spec.idle_timeout_s), "idle_timeout_s")
    if spec.packing.keys() & workers and "machine_idle_s" not in given:
        value = f"stays {format_duration(spec.empty_machine_s)}, as under {spec.node_autoscaler}"
        flag = "machine_idle_s" if "node_autoscaler" in given else "node_autoscaler"
        yield _setting("empty machine", value, flag)


def _of_work(scenario: Scenario, record: RunRecord) -> Iterator[Assumption]:
    work, given = scenario.work, scenario.settings
    if record.jobs and "worker_start_s" not in given:
        start = format_duration(DEFAULT_DELAYS["worker_start_s"])
        yield _setting("worker start", start, "worker_start_s")
    if isinstance(work, Script):
        if "runtime_env" in work.text and "install_s" not in given:
            install = format_duration(DEFAULT_DELAYS["install_s"])
            yield _setting("install of a runtime_env", install, "install_s")
        return
    if len(record.jobs) > 1 and "order" not in given:
        yield _setting("job order", scenario.order, "order")
    yield from _of_traffic(work)


def _of_traffic(work: Workload) -> Iterator[Assumption]:
    if at_once := [each.deployment for each in work.traffic if not each.startup_s]:
        yield Assumption("replica start", f"0s for {some_of(at_once)}", "the workload's startup")
    deployments = {each.key: each for each in work.service.deployments}
    unstated = [deployments[each.deployment] for each in work.traffic if not each.concurrency]
    for size in dict.fromkeys(each.batch_size for each in unstated):
        names = some_of([each.key for each in unstated if each.batch_size == size])
        most = f"up to {size:,}" if size else "all its ongoing"
        value = f"a replica of {names} works on {most} requests at once, as fast as on one"
        yield Assumption("concurrency", value, "the workload's concurrency")
    unlisted = [each for each in deployments.values() if not each.is_listed]
    if unsized := [each.key for each in unlisted if not each.states_resources]:
        value = f"1 CPU and no GPU for {some_of(unsized)}"
        yield Assumption("replica size", value, "the workload's options")
    if single := [each.key for each in unlisted if not each.options.keys() & _REPLICA_COUNTS]:
        yield Assumption("replicas", f"1 of {some_of(single)}", "the workload's options")


def _setting(name: str, value: str, setting: str) -> Assumption:
    return Assumption(name, value, as_flag(setting))
