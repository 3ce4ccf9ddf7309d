"""Deploys a RayService's deployments with Serve's own API, as stand-ins."""

from __future__ import annotations

import dataclasses
import os
import sys
import types
from collections.abc import Mapping
from typing import Any

from ray import serve
from ray._common.utils import import_attr

from fakecluster.errors import InputError
from fakecluster.rayside.traffic import schema
from fakecluster.rayside.traffic.controller import Controller
from fakecluster.sim.patching.undo import Patches
from fakecluster.spec.serving import Deployment, Service, module_of
from fakecluster.spec.text import escaped
from fakecluster.spec.workload import Workload

_WHERE = "Put its module beside the cluster file or the workload, or install it."


def import_policies(workload: Workload, patches: Patches) -> None:
    """Import each autoscaling policy of the user's, so that Serve finds it."""
    for import_path, place in workload.service.own_policies():
        name = module_of(import_path)
        try:
            if name in workload.policy_files:
                _load(name, *workload.policy_files[name], patches)
            import_attr(import_path)
        except Exception as error:
            cause = escaped(f'the policy "{import_path}" cannot be imported: {error!r}.')
            remedy = _WHERE if isinstance(error, ModuleNotFoundError) else "Correct it."
            raise InputError(dataclasses.replace(place, cause=cause, remedy=remedy)) from None


def _load(name: str, path: str, text: str, patches: Patches) -> None:
    """Make a module of a file's text. What it imports from beside it must be on this machine."""
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__, top = path, path
    patches.callback(sys.modules.pop, name, None)
    for _ in range(name.count(".") + 1 + path.endswith("__init__.py")):
        top = os.path.dirname(top)
    patches.attribute(sys, "path", [*sys.path, top])
    exec(compile(text, path, "exec", dont_inherit=True), vars(module))


def deploy(
    service: Service, arguments: Mapping[str, tuple[float, int | None]], controller: Controller
) -> dict[str, Any]:
    """Start a stand-in for each deployment, and return their handles without waiting for them.

    `arguments` has the time that a replica takes to start, and its concurrency.
    """
    for _, why in schema.errors_in({"applications": [], "proxy_location": service.proxy_location}):
        cause = f"Serve refuses this proxy_location: {why}."
        raise InputError(dataclasses.replace(service.proxy_place, cause=cause))

    def bound(deployment: Deployment, *others: Any) -> Any:
        stand_in = schema.stand_in_for(deployment, imports_policy=True)
        return stand_in.bind(*arguments.get(deployment.key, (0, None)), *others)

    by_application: dict[str, list[Deployment]] = {}
    for deployment in service.deployments:
        by_application.setdefault(deployment.application, []).append(deployment)
    # An application has one root, so its first deployment is given the others as arguments.
    targets = [
        serve.RunTarget(bound(first, *map(bound, rest)), name, route_prefix=None)
        for name, (first, *rest) in by_application.items()
    ]
    serve.start(proxy_location=service.proxy_location, logging_config=schema.QUIET)
    serve.run_many(targets, wait_for_applications_running=False)
    for application in (each for each in service.applications if each.policy):
        try:
            controller.use_policy_of(application)
        except Exception as error:
            cause = escaped(f"Serve cannot use this policy: {error}")
            raise InputError(dataclasses.replace(application.place, cause=cause)) from None
    return {
        each.key: serve.get_deployment_handle(each.name, each.application)
        for each in service.deployments
    }


def shut_down() -> None:
    serve.shutdown()
