"""Joins a workload's traffic to the service of a cluster file."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fakecluster.errors import InputError, Problem, unknown_name
from fakecluster.formats.source import read_source
from fakecluster.formats.values import printable
from fakecluster.rayside import versions
from fakecluster.sim.world.cloud import FIRST_HEAD
from fakecluster.spec.faults import ENDING_A_NODE
from fakecluster.spec.serving import Deployment, Service, module_of
from fakecluster.spec.traffic import Traffic
from fakecluster.spec.workload import Workload

_HOW_TO_ADD = "If only its code declares it, give it `options`, such as {num_replicas: 1}."


def with_service(workload: Workload, service: Service, file: str) -> Workload:
    """The workload with its service. Raises an InputError if traffic has no deployment there."""
    if not workload.traffic:
        return workload
    if service.problems:
        raise InputError(*service.problems)
    if not service.applications:
        cause = "traffic needs a RayService with an application in its serveConfigV2."
        raise InputError(Problem(file, cause, "Name one, or add the application."))
    ended = (
        each.fault.node_id for each in workload.faults if isinstance(each.fault, ENDING_A_NODE)
    )
    if FIRST_HEAD in ended:
        cause = "the loss of the head is not simulated under traffic, which is sent from there."
        raise InputError(Problem(workload.name, cause, "Leave that fault out."))
    service = _completed(service, workload)
    if not versions.has_serve():
        remedy = 'Run: pip install "ray[serve]"'
        raise InputError(Problem(workload.name, "traffic runs on Ray Serve.", remedy))
    return dataclasses.replace(workload, service=service)


def with_policy_files(workload: Workload, service: Service, file: str) -> Workload:
    """The workload with the text of each autoscaling policy's module, for runs in other places.

    A module is looked for beside the cluster file, beside the workload and in the working folder.
    Any other must be installed.
    """
    if not (workload.traffic and service.applications):
        return workload
    folders = (Path(file).parent, Path(workload.traffic[0].place.source).parent, Path())
    found = dict(workload.policy_files)
    for import_path, _ in _completed(service, workload).own_policies():
        module = module_of(import_path)
        if module in found or not all(map(str.isidentifier, module.split("."))):
            continue
        stem = Path(*module.split("."))
        paths = (f / x for f in folders for x in (stem.with_suffix(".py"), stem / "__init__.py"))
        if path := next((each for each in paths if each.is_file()), None):
            found[module] = str(path.absolute()), read_source(path).text
    return dataclasses.replace(workload, policy_files=found) if found else workload


def _completed(service: Service, workload: Workload) -> Service:
    """The service with the deployments and the options that only the workload has."""
    deployments = {each.key: each for each in service.deployments}
    for traffic in workload.traffic:
        if listed := deployments.get(traffic.deployment):
            options = _overridden(traffic.options or {}, listed.options)
            deployments[listed.key] = dataclasses.replace(listed, options=options)
        else:
            deployments[traffic.deployment] = _unlisted(traffic, service)
    return dataclasses.replace(service, deployments=tuple(deployments.values()))


def _overridden(in_code: Mapping[str, Any], in_file: Mapping[str, Any]) -> dict[str, Any]:
    """As in Serve, an option of the file replaces that of the code."""
    options = dict(in_code)
    if in_file.get("num_replicas", "auto") != "auto":
        options.pop("autoscaling_config", None)
    if "autoscaling_config" in in_file:
        options.pop("num_replicas", None)
    return options | dict(in_file)


def _unlisted(traffic: Traffic, service: Service) -> Deployment:
    """A deployment that the file leaves out. Without options, its name may be a misspelling."""
    names = [each.name for each in service.applications]
    empty = [x for x in names if all(each.application != x for each in service.deployments)]
    application, _, name = traffic.deployment.partition(":")
    if application not in names or not name:
        application, name = (empty or names)[0], traffic.deployment
    is_listed = any(each.name == name for each in service.deployments)
    is_meant = traffic.options is not None or application in empty
    if not is_meant or (is_listed and (name == traffic.deployment or application not in empty)):
        keys = [each.key for each in service.deployments]
        cause = printable(str(unknown_name("deployment", traffic.deployment, keys)), 1000)
        remedy = "" if is_listed else _HOW_TO_ADD
        raise InputError(dataclasses.replace(traffic.place, cause=cause, remedy=remedy))
    options = traffic.options or {}
    return Deployment(
        traffic.deployment, application, name, options, traffic.place, is_listed=False
    )
