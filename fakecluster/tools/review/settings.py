"""The pools, limits and settings in which two clusters differ, however their files are written."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from fakecluster.analysis.explain.shapes import amount_text
from fakecluster.formats.clusters import ClusterFile
from fakecluster.formats.values import quoted
from fakecluster.report.figures import format_duration
from fakecluster.spec.pools import UNBOUNDED, ClusterSpec, Pool
from fakecluster.tools.check.scaling import group_of
from fakecluster.tools.review.changes import Change
from fakecluster.tools.work import format_resources

Settings = Mapping[tuple[str, str], object]  # by the code of a change to it, and its name


def changed_settings(old: ClusterFile, new: ClusterFile) -> Iterator[Change]:
    before, after = ({pool.name: pool for pool in file.spec.pools} for file in (old, new))
    for name in sorted(before.keys() - after.keys()):
        yield Change(
            "pool-removed", name, f"pool {quoted(name)} is removed: {pool_size(before[name])}"
        )
    for name in sorted(after.keys() - before.keys()):
        yield Change("pool-added", name, f"pool {quoted(name)} is added: {pool_size(after[name])}")
    for name in sorted(before.keys() & after.keys()):
        yield from _differences(name, _of_pool(old, before[name]), _of_pool(new, after[name]))
    if not (old.spec.head.name in before and new.spec.head.name in after):
        heads = (_of_node(file, file.spec.head) for file in (old, new))
        yield from _differences(new.spec.head.name, *heads)
    is_limited = any(file.spec.max_workers is not None for file in (old, new))
    yield from _differences(None, _of_cluster(old, is_limited), _of_cluster(new, is_limited))


def _differences(pool: str | None, before: Settings, after: Settings) -> Iterator[Change]:
    owner = "the cluster" if pool is None else quoted(pool)
    for code, name in {**before, **after}:
        was, now = (each.get((code, name), "none") for each in (before, after))
        if was != now:
            yield Change(code, pool, f"{name} of {owner} goes from {was} to {now}")


def _count(workers: int) -> str:
    return "no limit" if workers >= UNBOUNDED else f"{workers:,}"


def _duration(seconds: float) -> str:
    """Not rounded, or a small change would go unseen."""
    is_round = seconds % 60 == 0 and seconds < 86400
    return format_duration(seconds) if is_round else f"{seconds:.10g}s"


def pool_size(pool: Pool) -> str:
    """Its limits, and what one node has."""
    resources = format_resources({name: n for name, n in pool.ray_resources.items() if n})
    return f"{pool.min_workers:,} to {_count(pool.max_workers)} workers of {resources}"


def _of_node(file: ClusterFile, pool: Pool) -> Settings:
    running, machine = file.spec.as_running(pool), file.nodes[pool.name].instance_type
    settings: dict[tuple[str, str], object] = {("setting", "the instance type"): machine or "none"}
    for name in sorted({*running.ray_resources, *pool.ray_resources}):
        has, read = (each.ray_resources.get(name, 0) for each in (running, pool))
        unknown = f" ({amount_text(name, read)} to the autoscaler)" if has != read else ""
        if has or read:
            settings["resources", name] = amount_text(name, has) + unknown
    return settings | {("labels", f"label {key}"): v for key, v in sorted(running.labels.items())}


def _of_pool(file: ClusterFile, pool: Pool) -> Settings:
    spec = file.spec
    settings: dict[tuple[str, str], object] = {
        ("limit", "min_workers"): _count(pool.min_workers),
        ("limit", "max_workers"): _count(pool.max_workers),
        ("setting", "priority"): pool.priority,
        ("setting", "numOfHosts"): spec.hosts_per_replica(pool.name),
        ("setting", "suspend"): str(bool(group_of(spec, pool).get("suspend"))).lower(),
    }
    if spec.autoscaler is None or pool.fixed_workers != pool.min_workers:
        settings["limit", "replicas"] = _count(pool.fixed_workers)
    if pool.idle_timeout_s not in (None, spec.idle_timeout_s):
        settings["setting", "the idle timeout"] = _duration(pool.idle_timeout_s or 0)
    return {**settings, **_of_node(file, pool)}


def _of_cluster(file: ClusterFile, is_limited: bool) -> Settings:
    spec = file.spec
    settings = {
        "the autoscaler": spec.autoscaler or "off",
        "the idle timeout": _duration(spec.idle_timeout_s),
        "upscaling_speed": f"{spec.upscaling_speed:g}",
        "the update interval": _duration(spec.update_interval_s),
        **{name: str(value) for name, value in sorted(spec.autoscaler_env.items())},
        **dict(sorted(spec.system_config.items())),
        **dict(sorted((spec.launcher or {}).items())),
        "suspend": str(_is_suspended(spec)).lower(),
    }
    for deployment in file.service.deployments:
        settings |= _flattened(deployment.options, f"deployment {quoted(deployment.key)}: ")
    limit = {("limit", "max_workers"): _count(spec.worker_limit)} if is_limited else {}
    return {**limit, **{("setting", name): value for name, value in settings.items()}}


def _is_suspended(spec: ClusterSpec) -> bool:
    return bool(spec.kuberay and spec.kuberay["spec"].get("suspend"))


def _flattened(options: Mapping[str, object], prefix: str) -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in options.items():
        if isinstance(value, Mapping):
            flat |= _flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
