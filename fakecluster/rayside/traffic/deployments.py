"""Deploys a RayService's deployments with Serve's own API, as stand-ins."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

from ray import serve
from ray.serve.schema import DeploymentSchema

from fakecluster.errors import InputError, nearest
from fakecluster.rayside import versions
from fakecluster.rayside.traffic.stand_in_replica import StandInReplica
from fakecluster.sim.patching.table import PatchTable
from fakecluster.spec.serving import Deployment, Service

_QUIET = {"log_level": "CRITICAL", "enable_access_log": False}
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
    by_application: dict[str, list[Deployment]] = {}
    for deployment in service.deployments:
        by_application.setdefault(deployment.application, []).append(deployment)
    targets = []
    for name, (first, *rest) in by_application.items():
        # An application has one root, so its first deployment is given the others as arguments.
        others = (_stand_in(each).bind(startups_s.get(each.key, 0)) for each in rest)
        bound = _stand_in(first).bind(startups_s.get(first.key, 0), *others)
        targets.append(serve.RunTarget(bound, name, route_prefix=None))
    serve.start(proxy_location=service.proxy_location, logging_config=_QUIET)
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
    options = {"name": deployment.name, **deployment.options}
    try:
        known = versions.fields_of_model(DeploymentSchema)
        if stranger := next((key for key in options if key not in known), None):
            guess = nearest(stranger, known)
            raise ValueError(f"it has no {stranger}" + (f", but {guess}" if guess else ""))
        if "policy" in options.get("autoscaling_config", {}):
            raise ValueError("its autoscaling policy is your code, which is not imported")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            DeploymentSchema(**options)
            return serve.deployment(StandInReplica, **options, logging_config=_QUIET)
    except (TypeError, ValueError) as error:
        cause = f"Serve cannot run this deployment: {_why(error).rstrip('.')}."
        raise InputError(dataclasses.replace(deployment.place, cause=cause)) from None


def _why(error: Exception) -> str:
    if not hasattr(error, "errors"):  # a ValidationError has, in both versions of pydantic
        return str(error)
    first = error.errors()[0]
    return ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))
