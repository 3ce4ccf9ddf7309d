"""Deploys a RayService's deployments with Serve's own API, as stand-ins."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from ray import serve

from fakecluster.errors import InputError
from fakecluster.rayside.traffic import schema
from fakecluster.sim.patching.table import PatchTable
from fakecluster.spec.serving import Deployment, Service

_DEFAULT_POLICY = "ray.serve.autoscaling_policy.default_autoscaling_policy"
_INTERVAL = "ray.serve._private.{}:CONTROL_LOOP_INTERVAL_S"
SLOW_CONTROLLER = PatchTable()


@SLOW_CONTROLLER.computed(_INTERVAL.format("controller"))
@SLOW_CONTROLLER.computed(_INTERVAL.format("controller_health_metrics_tracker"), since=(2, 54))
@SLOW_CONTROLLER.computed(_INTERVAL.format("deployment_state"), since=(2, 58))
# Its policy counted a delay in rounds of that loop.
@SLOW_CONTROLLER.computed("ray.serve.autoscaling_policy:CONTROL_LOOP_INTERVAL_S", before=(2, 55))
def _interval(*, interval_s: float) -> float:
    """Set the interval of Serve's control loop, as RAY_SERVE_CONTROL_LOOP_INTERVAL_S would."""
    return interval_s


def deploy(service: Service, startups_s: Mapping[str, float]) -> dict[str, Any]:
    """Start a stand-in for each deployment, and return their handles without waiting for them."""
    for _, why in schema.errors_in({"applications": [], "proxy_location": service.proxy_location}):
        cause = f"Serve refuses this proxy_location: {why}."
        raise InputError(dataclasses.replace(service.proxy_place, cause=cause))
    by_application: dict[str, list[Deployment]] = {}
    for deployment in service.deployments:
        by_application.setdefault(deployment.application, []).append(deployment)
    targets = []
    for name, (first, *rest) in by_application.items():
        # An application has one root, so its first deployment is given the others as arguments.
        others = (_stand_in(each).bind(startups_s.get(each.key, 0)) for each in rest)
        bound = _stand_in(first).bind(startups_s.get(first.key, 0), *others)
        targets.append(serve.RunTarget(bound, name, route_prefix=None))
    serve.start(proxy_location=service.proxy_location, logging_config=schema.QUIET)
    serve.run_many(targets, wait_for_applications_running=False)
    return {
        each.key: serve.get_deployment_handle(each.name, each.application)
        for each in service.deployments
    }


def is_up() -> bool:
    """Whether every application is running. Raises RuntimeError if Serve has given up on one."""
    applications = serve.status().applications.values()
    if failed := [each.message for each in applications if each.status == "DEPLOY_FAILED"]:
        raise RuntimeError(failed[0])
    return all(each.status == "RUNNING" for each in applications)


def shut_down() -> None:
    serve.shutdown()


def _stand_in(deployment: Deployment) -> Any:
    policy = deployment.options.get("autoscaling_config", {}).get("policy") or {}
    function = (
        policy.get("policy_function", _DEFAULT_POLICY) if isinstance(policy, dict) else policy
    )
    if str(function).replace(":", ".") != _DEFAULT_POLICY:
        why = "its autoscaling policy is your code, which is not imported"
        cause = f"Serve cannot run this deployment: {why}."
        raise InputError(dataclasses.replace(deployment.place, cause=cause))
    return schema.stand_in_for(deployment)
