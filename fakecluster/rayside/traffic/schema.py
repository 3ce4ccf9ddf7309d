"""A RayService's config as Serve's own schema reads it."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

from ray import serve
from ray.serve.schema import DeploymentSchema, ServeDeploySchema

from fakecluster.errors import InputError
from fakecluster.rayside.traffic.stand_in_replica import StandInReplica
from fakecluster.spec.serving import Deployment

QUIET = {"log_level": "CRITICAL", "enable_access_log": False}
Error = tuple[tuple[str | int, ...], str]  # a path into the config, and what is wrong there


def errors_in(config: Mapping[str, Any]) -> list[Error]:
    """What Serve's REST API would refuse of a whole config."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ServeDeploySchema(**config)
    except (TypeError, ValueError, AttributeError) as error:
        return _errors(error)
    return []


def stand_in_for(deployment: Deployment, imports_policy: bool = False) -> Any:
    """A Serve deployment with these options. Raises an InputError."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = DeploymentSchema(name=deployment.name, **deployment.options)
            dump = model.model_dump if hasattr(model, "model_dump") else model.dict
            options = dump(exclude_unset=True)
            if not imports_policy:
                options.get("autoscaling_config", {}).pop("policy", None)
            return serve.deployment(StandInReplica, **options, logging_config=QUIET)
    except (TypeError, ValueError, AttributeError) as error:
        path, message = _errors(error)[0]
        why = ": ".join(filter(None, (".".join(map(str, path)), message)))
        cause = f"Serve cannot run this deployment: {why}."
        raise InputError(dataclasses.replace(deployment.place, cause=cause)) from None


def _errors(error: Exception) -> list[Error]:
    if not hasattr(error, "errors"):  # a ValidationError has, in both versions of pydantic
        return [((), str(error).rstrip("."))]
    return [
        (tuple(each["loc"]), each["msg"].removeprefix("Value error, ").rstrip("."))
        for each in error.errors()
    ]
