"""The resource that marks the first host of a TPU slice."""

from __future__ import annotations

import math
import re

# As in Ray 2.61. Ray 2.55's converter lacks tpu7x, and says "v5e" where the nodes say "v5litepod".
GENERATION_BY_GKE_ACCELERATOR = {
    "tpu-v4-podslice": "v4",
    "tpu-v5-lite-device": "v5litepod",
    "tpu-v5-lite-podslice": "v5litepod",
    "tpu-v5p-slice": "v5p",
    "tpu-v6e-slice": "v6e",
    "tpu7x": "v7x",
}
_ONE_CORE_A_CHIP = ("v5litepod", "v6e")


def slice_type(generation: str, topology: str) -> str | None:
    """`v4-16` for v4 and 2x2x2, or None if that is no topology."""
    if not re.fullmatch(r"[0-9]{1,3}(x[0-9]{1,3}){0,3}", topology):
        return None
    chips = math.prod(map(int, topology.split("x")))
    return f"{generation}-{chips if generation in _ONE_CORE_A_CHIP else 2 * chips}"


def head_resource(slice_type: str) -> dict[str, float]:
    return {f"TPU-{slice_type}-head": 1}
