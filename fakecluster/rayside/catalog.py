"""Which modules make up each of Ray's libraries."""

from __future__ import annotations

import functools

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
