"""Ray's check of a configuration, without checking Ray's schema itself again each time.

That is most of the cost of starting a cluster, and v1 pays it at every tick.
"""

from __future__ import annotations

import functools
import json
from typing import Any

import jsonschema
from ray.autoscaler._private import util

from fakecluster.sim.patching.table import BriefPatchTable, PatchTable

PATCHES, _QUICKLY = PatchTable(), BriefPatchTable()
_rays_own = util.validate_config


def validate_config(config: Any) -> None:
    _validate(json.dumps(config))


PATCHES.value("ray.autoscaler._private.util:validate_config", validate_config, "It is slow.")


@functools.lru_cache(maxsize=16)
def _validate(config_text: str) -> None:
    with _QUICKLY.applied():
        _rays_own(json.loads(config_text))


@_QUICKLY.function("jsonschema:validate")
def _trusting_the_schema(instance: Any, schema: Any) -> None:
    """The original checks the schema first."""
    validator = jsonschema.validators.validator_for(schema)(schema)
    if error := jsonschema.exceptions.best_match(validator.iter_errors(instance)):
        raise error
