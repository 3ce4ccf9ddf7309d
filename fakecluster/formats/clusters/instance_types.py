"""The size of a cloud machine from its name, with no network."""

from __future__ import annotations

import csv
import dataclasses
import functools
import re
from dataclasses import dataclass
from importlib import resources

from fakecluster.errors import nearest
from fakecluster.rayside.core.conversion import nvidia_model

# What Ray's AWS provider leaves for tasks: 1 - DEFAULT_OBJECT_STORE_MEMORY_PROPORTION.
_TASK_SHARE_OF_MEMORY = 1 - 0.3
_GCP_SHARED_CORE_CPUS = {"e2-micro": 2, "e2-small": 2, "e2-medium": 2, "f1-micro": 1, "g1-small": 1}
# The a and g families come with GPUs that their names do not count, so only the table has them.
_GCP_NAME = re.compile(
    r"(?:[b-fh-z]\d[a-z]?-(?:standard|high(?:mem|cpu)|(?:mega|ultra|hyper)mem)-(\d{1,4})"
    r"(?:-[a-z]+)*|(?:[a-z]\d[a-z]?-)?custom-(\d{1,4})-\d+(?:-ext)?)"
)
_GCP_WITH_GPUS = re.compile(r"(.+)-nvidia-(?:tesla-)?([a-z]+\d+)(?:-.+)?-(\d{1,2})")
# From v3 on, and in all of the F series, the number in these Azure names is the vCPU count.
_AZURE_NAME = re.compile(r"Standard_(?:[DE](\d{1,3})[a-z]*_v[3-9]|F(\d{1,3})[a-z]*(?:_v\d)?)")
_ANYSCALE_POD = re.compile(r"(\d{1,4})CPU-(\d{1,5})GB(?:-(\d{1,2})x([A-Za-z]\w*)(?:-\w+)*)?")
_PRODUCTS = {"RTX6000": "RTX PRO 6000", "T4g": "T4G"}  # where a cloud and NVIDIA differ


@dataclass(frozen=True)
class InstanceType:
    """What a node is made of, whatever it tells Ray. `cloud` is "aws", "gce", "azure" or ""."""

    cpus: float
    gpus: float = 0
    memory_bytes: int | None = None
    gpu_model: str = ""
    neuron_cores: int = 0
    cloud: str = ""

    @property
    def detected_model(self) -> str:
        """What Ray calls the GPU on a running node. `gpu_model` is the cloud's name for it."""
        name = _PRODUCTS.get(self.gpu_model, self.gpu_model)
        return gpu_model(name) if "RTX" in name else name

    def ray_resources(self, *, is_head: bool) -> dict[str, float]:
        """As AWSNodeProvider.fillout_available_node_types_resources has them in Ray 2.61."""
        found = {"CPU": self.cpus}
        if self.memory_bytes and not is_head:
            found["memory"] = int(self.memory_bytes * _TASK_SHARE_OF_MEMORY)
        if self.gpus:
            found["GPU"] = max(1, self.gpus)  # a slice of a GPU shows as one device
            if self.gpu_model:
                found[f"accelerator_type:{self.gpu_model}"] = 1
        if self.neuron_cores:
            found |= {"neuron_cores": self.neuron_cores, "accelerator_type:aws-neuron-core": 1}
        return found


def find_machine(instance_type: str) -> InstanceType | None:
    """The machine of this name, or None if its size is not known."""
    name = instance_type.rpartition("/")[2]  # GCP also takes zones/ZONE/machineTypes/NAME
    if name in _table():
        return _table()[name]
    if name in _GCP_SHARED_CORE_CPUS:
        return InstanceType(_GCP_SHARED_CORE_CPUS[name], cloud="gce")
    if match := _GCP_NAME.fullmatch(name):
        return InstanceType(int(match[1] or match[2]), cloud="gce")
    if (match := _GCP_WITH_GPUS.fullmatch(name)) and (base := find_machine(match[1])):
        return dataclasses.replace(base, gpus=int(match[3]), gpu_model=match[2].upper())
    if match := _AZURE_NAME.fullmatch(name):
        return InstanceType(int(match[1] or match[2]), cloud="azure")
    if match := _ANYSCALE_POD.fullmatch(name):
        return InstanceType(
            int(match[1]), int(match[3] or 0), int(match[2]) * 2**30, match[4] or ""
        )
    return None


def gpu_model(name: str) -> str:
    """Ray's word for an NVIDIA GPU, such as T4 for nvidia-tesla-t4. Empty if it is none."""
    words = [word for word in re.split(r"[-_ /]", name[:200].upper()) if word != "SERVER"]
    if card := re.search(r"(GEFORCE )?([RG]TX (?:[A-Z]+ )*[A-Z]*\d\w*( TI\b)?)", " ".join(words)):
        # Ray's releases differ on these, so the installed one is asked.
        return nvidia_model(
            f"NVIDIA {'GeForce ' if card[1] else ''}{card[2].replace(' TI', ' Ti')}"
        )
    return next((word for word in words if re.fullmatch(r"(G?[ABHKLPTV])\d{1,3}[GS]?", word)), "")


def looks_like_gcp(instance_type: str) -> bool:
    """Whether the name has the form of GCP's, known to us or not."""
    return bool(re.match(r"([a-z]{1,2}\d[a-z]{0,2}|custom)-[a-z0-9-]+$", instance_type))


def nearest_instance_type(instance_type: str) -> str | None:
    """The listed type that this is most likely a misspelling of."""
    return nearest(instance_type, _table())


@functools.cache
def _table() -> dict[str, InstanceType]:
    text = resources.files(__package__).joinpath("instance_types.csv").read_text("utf-8")
    return {
        row["name"]: InstanceType(
            cpus=int(row["cpus"]),
            gpus=float(row["gpus"]) if "." in row["gpus"] else int(row["gpus"] or 0),
            memory_bytes=int(row["memory_mib"] or 0) * 2**20 or None,
            gpu_model=row["gpu_model"],
            neuron_cores=int(row["neuron_cores"] or 0),
            cloud=row["cloud"],
        )
        for row in csv.DictReader(text.splitlines())
    }
