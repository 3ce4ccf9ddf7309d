"""Which modules make up each of Ray's libraries."""

from __future__ import annotations

import functools

from fakecluster.sim.kernel import frames

DATA, SERVE, TRAIN, TUNE = "Ray Data", "Ray Serve", "Ray Train", "Ray Tune"
PACKAGES = {
    "ray.data": DATA,
    "ray.serve": SERVE,
    "ray.train": TRAIN,
    "ray.tune": TUNE,
    "ray.air": TUNE,
}


@functools.lru_cache(maxsize=8192)
def library_of(module: str) -> str | None:
    return PACKAGES.get(".".join(module.split(".")[:2]))


def purpose_of_group() -> str:
    """Say what the calling library makes a placement group for, since it gives it no name."""
    for frame in frames.stack(frames.caller(1)):
        if library_of(frames.module_of(frame)):
            if frame.f_code.co_name == "_schedule_trial_actor":
                return f"trial {frame.f_locals['trial']}"
            if run := getattr(frame.f_locals.get("self"), "_train_run_context", None):
                return f"workers of the training run {run.run_config.name}"
    return ""
