"""What the installed Ray makes of cluster files. Nothing here reaches a cloud or Kubernetes."""

from __future__ import annotations

import importlib.util
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fakecluster.rayside import versions

PROVIDERS_WITH_DEFAULTS = ("aws", "azure", "gcp", "vsphere")


def launcher_defaults_path(provider: str) -> Path:
    """The file that `ray up` fills a launcher file from, found without importing Ray."""
    ray = importlib.util.find_spec("ray")
    if ray is None or ray.origin is None:
        raise ModuleNotFoundError("No module named 'ray'", name="ray")
    return Path(ray.origin).parent / "autoscaler" / provider / "defaults.yaml"


def kuberay_node_type(group_spec: Mapping[str, Any], *, is_head: bool) -> dict[str, Any]:
    """The autoscaler's node type for one group of a RayCluster. A refusal is a ValueError."""
    versions.check_supported()  # a file may be read before any backend is open
    from ray.autoscaler._private.kuberay import autoscaling_config

    # Ray's remarks name no file or line, so the reader makes its own.
    def drop(record: logging.LogRecord) -> bool:
        return False

    autoscaling_config.logger.addFilter(drop)
    try:
        return dict(autoscaling_config._node_type_from_group_spec(group_spec, is_head))
    except (ArithmeticError, AssertionError, LookupError, TypeError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from error
    finally:
        autoscaling_config.logger.removeFilter(drop)


def nvidia_model(product: str) -> str:
    """Ray's accelerator type for a GPU that the driver calls `product`."""
    from ray._private.accelerators.nvidia_gpu import NvidiaGPUAcceleratorManager

    return str(NvidiaGPUAcceleratorManager._gpu_name_to_accelerator_type(product) or "")
