"""What KubeRay's operator refuses of a RayJob, a RayCronJob or a RayService, beside its cluster.

The rules are those of utils/validation.go at KubeRay's commit feeaf72.
"""

from __future__ import annotations

import itertools
import re
import zoneinfo
from collections.abc import Iterator

import yaml

from fakecluster.formats.clusters.manifest import Manifest, Rule
from fakecluster.formats.clusters.placeholders import find_placeholder
from fakecluster.formats.clusters.trees import first_present
from fakecluster.formats.values import Value
from fakecluster.spec.units import number_or_nan

_INCREMENTAL = "NewClusterWithIncrementalUpgrade"
_UPGRADES = ("NewCluster", _INCREMENTAL, "None")
_DELETIONS_IN_ORDER = ("DeleteWorkers", "DeleteCluster", "DeleteSelf")
_SHUTDOWN = "Set shutdownAfterJobFinishes to true."
_GO_DURATION = re.compile(r"\+?((\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h))+")
_CRON_WORDS = re.compile(r"@(yearly|annually|monthly|weekly|daily|midnight|hourly|every \S+)")
_MONTHS, _DAYS = "jan feb mar apr may jun jul aug sep oct nov dec", "sun mon tue wed thu fri sat"
_CRON_FIELDS = ((0, 59, ""), (0, 23, ""), (1, 31, ""), (1, 12, _MONTHS), (0, 6, _DAYS))


def _number(value: Value, default: float = 0) -> float:
    """NaN, which passes every rule, if it is no number: the check of types reports that."""
    return default if value.absent else number_or_nan(value.raw)


def _job(manifest: Manifest) -> Iterator[Rule]:
    job = manifest.job
    shuts_down, ttl = job["shutdownAfterJobFinishes"], job["ttlSecondsAfterFinished"]
    if shuts_down.data in (None, False):
        if job["suspend"].data is True:
            yield job["suspend"], "a RayJob that keeps its cluster cannot be suspended", _SHUTDOWN
        if _number(ttl) > 0:
            yield ttl, f"a RayJob that keeps its cluster takes no {ttl.key}", _SHUTDOWN
    for count in (ttl, job["backoffLimit"]):
        if _number(count) < 0:
            yield count, f"{count.key} is negative", "Write 0 or more."
    for deadline in (job["activeDeadlineSeconds"], job["preRunningDeadlineSeconds"]):
        if _number(deadline, 1) <= 0:
            yield deadline, f"{deadline.key} is not above 0", "Remove it to have no deadline."
    if not _is_mapping_in_yaml(job["runtimeEnvYAML"]):
        yield job["runtimeEnvYAML"], "runtimeEnvYAML is no YAML mapping", "Correct it."


def _is_mapping_in_yaml(text: Value) -> bool:
    if not isinstance(text.data, str) or find_placeholder(text.data):
        return True
    try:
        return isinstance(yaml.compose(text.data, yaml.BaseLoader), yaml.MappingNode | None)
    except (yaml.YAMLError, RecursionError):
        return False


def _submission(manifest: Manifest) -> Iterator[Rule]:
    job = manifest.job
    mode, retries, selector = job["submissionMode"].raw, job["backoffLimit"], job["clusterSelector"]
    if _number(retries) > 0 and (mode == "InteractiveMode" or selector.data):
        other = "a clusterSelector" if selector.data else mode
        yield retries, f"a RayJob with {other} cannot be retried", "Remove backoffLimit."
    if selector.data and not selector["ray.io/cluster"].raw:
        yield selector, "clusterSelector names no cluster", "Give it the key ray.io/cluster."
    if selector.data and job["suspend"].data is True:
        yield job["suspend"], "a RayJob with a clusterSelector cannot be suspended", "Remove it."
    if mode != "SidecarMode":
        return
    for value in (job["submitterPodTemplate"], job["submitterConfig"], selector):
        if value.data or (value is not selector and not value.absent):
            yield value, f"SidecarMode takes no {value.key}", "Remove it, or use K8sJobMode."
    if (policy := manifest.head.restart_policy).raw not in ("", "Never"):
        yield policy, "in SidecarMode the head's restartPolicy must be Never", "Remove it."


def _deletion(manifest: Manifest) -> Iterator[Rule]:
    job = manifest.job
    if (strategy := job["deletionStrategy"]).absent:
        return
    rules, outcomes = strategy["deletionRules"], [strategy["onSuccess"], strategy["onFailure"]]
    shuts_down = job["shutdownAfterJobFinishes"].data is True
    if not rules.absent and not first_present(*outcomes).absent:
        yield rules, "deletionRules is set beside onSuccess or onFailure", "Keep one of the two."
    elif rules.data and shuts_down:
        yield rules, "deletionRules is set beside shutdownAfterJobFinishes", "Keep one of them."
    elif not rules.data and any(outcome["policy"].absent for outcome in outcomes):
        remedy = "Give deletionRules, or a policy under both onSuccess and onFailure."
        yield strategy, "deletionStrategy is incomplete", remedy
    for policy in (each["policy"] for each in (*rules, *outcomes)):
        if policy.raw == "DeleteWorkers" and manifest.is_scaling:
            yield policy, "DeleteWorkers does not go with autoscaling", "Use DeleteCluster."
        elif policy.raw in ("DeleteWorkers", "DeleteCluster") and job["clusterSelector"].data:
            yield policy, f"{policy.raw} does not go with a clusterSelector", "Use DeleteSelf."
        elif policy.raw == "DeleteNone" and shuts_down and not rules.data:
            yield policy, "DeleteNone contradicts shutdownAfterJobFinishes", "Keep one of them."
    yield from _deletion_rules(rules)


def _deletion_rules(rules: Value) -> Iterator[Rule]:
    ttls: dict[tuple[object, str], dict[str, Value]] = {}  # by condition, and then by policy
    for rule in rules:
        condition, policy = rule["condition"], rule["policy"].raw
        statuses = [condition[key] for key in ("jobStatus", "jobDeploymentStatus")]
        given = [status for status in statuses if not status.absent]
        if len(given) != 1 or not policy:
            remedy = "Give a policy, and either jobStatus or jobDeploymentStatus."
            yield rule, "a deletion rule needs a policy and exactly one status", remedy
            continue
        ttl, by_policy = condition["ttlSeconds"], ttls.setdefault((given[0].key, given[0].raw), {})
        if _number(ttl) < 0:
            yield ttl, "ttlSeconds is negative", "Write 0 or more."
        if by_policy.setdefault(policy, ttl) is not ttl:
            yield rule, "two deletion rules have the same policy and status", "Remove one."
    for by_policy in ttls.values():
        present = [policy for policy in _DELETIONS_IN_ORDER if policy in by_policy]
        for first, second in itertools.pairwise(present):
            if _number(by_policy[second]) < _number(by_policy[first]):
                remedy = f"Give it at least the ttlSeconds of {first}."
                yield by_policy[second], f"{second} would come before {first}", remedy


def _schedule(manifest: Manifest) -> Iterator[Rule]:
    if manifest.kind != "RayCronJob":
        return
    schedule, zone = manifest.owner["spec"]["schedule"], manifest.owner["spec"]["timeZone"]
    if not (find_placeholder(schedule.raw) or _is_schedule(schedule.raw)):
        remedy = 'Write five fields, such as "0 3 * * *". A time zone goes in timeZone.'
        yield schedule, f"the schedule is {schedule.shown}", remedy
    if not (zone.absent or find_placeholder(zone.raw) or _is_time_zone(zone.raw)):
        yield zone, f"it knows no time zone {zone.shown}", "Write one such as Europe/Paris."


def _is_schedule(text: str) -> bool:
    fields = text.lower().split()
    if len(fields) != len(_CRON_FIELDS):
        return bool(_CRON_WORDS.fullmatch(text))
    for field, (least, most, words) in zip(fields, _CRON_FIELDS, strict=True):
        numbers = {word: number for number, word in enumerate(words.split(), least)}
        for part in filter(None, field.split(",")):
            found = re.fullmatch(r"(?:[*?]|(\w{1,9})(?:-(\w{1,9}))?)(?:/0*[1-9]\d*)?", part)
            ends = [numbers.get(x, number_or_nan(x)) for x in found.groups() if x] if found else []
            if not (found and ends == sorted(ends) and all(least <= x <= most for x in ends)):
                return False
    return True


def _is_time_zone(name: str) -> bool:
    known = zoneinfo.available_timezones()
    return name in known or name == "Local" or (bool(name) and not known)  # no table: no verdict


def _service(manifest: Manifest) -> Iterator[Rule]:
    if manifest.kind != "RayService":
        return
    own = manifest.owner["spec"]
    if (name := manifest.head.spec["headService"]["metadata"]["name"]).raw:
        yield name, "a RayService names the head's service itself", "Remove the name."
    if _number(delay := own["rayClusterDeletionDelaySeconds"]) < 0:
        yield delay, f"{delay.key} is negative", "Write 0 or more."
    timeout = manifest.annotations["ray.io/initializing-timeout"]
    if timeout.raw and not (find_placeholder(timeout.raw) or _is_positive_time(timeout.raw)):
        yield timeout, f"{timeout.key} is {timeout.shown}", 'Write a time above 0, such as "30m".'
    upgrade = own["upgradeStrategy"]["type"]
    if upgrade.raw == _INCREMENTAL:
        yield from _incremental_upgrade(manifest, own["upgradeStrategy"])
    elif not (upgrade.absent or upgrade.raw in _UPGRADES or find_placeholder(upgrade.raw)):
        remedy = f"Write one of {', '.join(_UPGRADES)}."
        yield upgrade, f"it knows no upgradeStrategy {upgrade.shown}", remedy


def _is_positive_time(text: str) -> bool:
    is_time = len(text) < 100 and (re.fullmatch(r"\+?\d+", text) or _GO_DURATION.fullmatch(text))
    return bool(is_time and re.search("[1-9]", text))


def _incremental_upgrade(manifest: Manifest, strategy: Value) -> Iterator[Rule]:
    if not manifest.is_scaling:
        remedy = "Set enableInTreeAutoscaling to true, or use NewCluster."
        yield strategy["type"], "an incremental upgrade needs autoscaling", remedy
    options = strategy["clusterUpgradeOptions"]
    surge, step = options["maxSurgePercent"], options["stepSizePercent"]
    needed = (step, options["intervalSeconds"], options["gatewayClassName"])
    if missing := ", ".join(str(each.key) for each in needed if not each.raw):
        yield options, f"clusterUpgradeOptions lacks {missing}", "Add what is missing."
    for percent in (surge, step):
        if _number(percent) < 0 or _number(percent) > 100:
            yield percent, f"{percent.key} is {percent.shown}", "Write 0 to 100."
    if 100 >= _number(step) > _number(surge, 100):
        yield step, "stepSizePercent is above maxSurgePercent", "Lower it."
    if _number(options["intervalSeconds"], 1) <= 0:
        yield options["intervalSeconds"], "intervalSeconds is not above 0", "Raise it."


RULES = (_job, _submission, _deletion, _schedule, _service)
