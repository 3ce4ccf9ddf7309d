"""What Ray starts with on a node, which may be more than the autoscaler reads of its pool."""

from __future__ import annotations

from collections.abc import Mapping

from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.values import Value, printable, quoted
from fakecluster.spec.labels import ACCELERATOR_LABEL
from fakecluster.spec.pools import MIN_STORE_BYTES, Detected, Pool

_MODEL = "accelerator_type:"


def checked_store_size(reading: Reading, place: Value, size_bytes: int) -> int | None:
    """The size that `ray start` is given for its object store. None if Ray would not start."""
    if MIN_STORE_BYTES <= size_bytes < 2**63:
        return size_bytes
    cause = f"Ray does not start with an object store of {printable(str(size_bytes), 30)} bytes."
    reading.add(place.problem(cause, f"Give at least {MIN_STORE_BYTES} (75 MiB)."))
    return None


def note_running_node(
    reading: Reading,
    pool: Pool,
    place: Value,
    resources: Mapping[str, float],
    *,
    labels: Mapping[str, str] | None = None,
    model: str = "",
) -> None:
    """Keep both views, and say where they differ. `model` is the accelerator's, if it is known."""
    read, actual, labels = pool.ray_resources, dict(resources), dict(labels or {})
    if "neuron_cores" in actual:
        model = "aws-neuron-core"
    elif not any(actual.get(name) for name in ("GPU", "TPU")):
        model = ""
    elif not model:  # a file that names one is taken at its word
        named = (name.removeprefix(_MODEL) for name in actual if name.startswith(_MODEL))
        model = next(named, pool.labels.get(ACCELERATOR_LABEL, ""))
    unread = [f"{n}={x:g}" for n, x in actual.items() if x and x != read.get(n)]
    unread += [f"the label {key}" for key in labels if key not in pool.labels]
    if model:
        actual.setdefault(_MODEL + model, 1)
        labels.setdefault(ACCELERATOR_LABEL, model)
    if actual == read and labels.items() <= pool.labels.items():
        return
    reading.detected[pool.name] = Detected(read, actual, labels)
    if pool.max_workers <= pool.min_workers:
        return
    name = quoted(pool.name)
    if unread:
        cause = (
            f"a node of {name} has {printable(', '.join(unread), 200)}, which the autoscaler "
            "does not read. Running nodes take such work, but none is added for it."
        )
        remedy = "State it in the pool's resources or labels, in Ray's spelling, such as GPU."
        reading.warn(place.problem(cause, remedy))
    elif model and _MODEL + model not in read and ACCELERATOR_LABEL not in pool.labels:
        reading.unread_models.append(f"{printable(model)} on {name}")
