"""Print the table that fakecluster/formats/clusters/instance_types.csv holds.

AWS_JSON is moto/ec2/resources/instance_types.json.gz from the `moto` package (Apache-2.0).
RETIRED_CSV has the columns instance, cpus and gpus, as Ray's
release/ray_release/buildkite/aws_instance_types.csv does (Apache-2.0); it adds the types that
AWS no longer lists. GCP_CSV has instance, cpus, memory_gb, gpus and gpu_model for the
accelerator families, from Cyclenerd/google-cloud-pricing-cost-calculator (Apache-2.0).
"""

import argparse
import csv
import gzip
import json
import sys
from collections.abc import Iterator
from pathlib import Path

COLUMNS = ("name", "cloud", "cpus", "memory_mib", "gpus", "gpu_model", "neuron_cores")
# The families in Ray's AWS_NEURON_INSTANCE_MAP: its launcher fills in no others.
NEURON_FAMILIES = ("inf2", "trn1", "trn1n")
RETIRED_GPU_MODELS = {"g2": "K520", "g3": "M60", "g3s": "M60", "p2": "K80", "p3": "V100"}
Row = dict[str, object]


def current_aws(path: Path) -> Iterator[Row]:
    for name, facts in json.loads(gzip.decompress(path.read_bytes())).items():
        row: Row = {
            "name": name,
            "cloud": "aws",
            "cpus": facts["VCpuInfo"]["DefaultVCpus"],
            "memory_mib": facts["MemoryInfo"]["SizeInMiB"],
        }
        for gpu in facts.get("GpuInfo", {}).get("Gpus", []):
            row |= {"gpus": gpu["Count"], "gpu_model": gpu["Name"]}
        if name.split(".")[0] in NEURON_FAMILIES:
            devices = facts["NeuronInfo"]["NeuronDevices"]
            row["neuron_cores"] = sum(each["Count"] * each["CoreInfo"]["Count"] for each in devices)
        yield row


def retired_aws(path: Path) -> Iterator[Row]:
    for row in csv.DictReader(path.read_text().splitlines()):
        yield {
            "name": row["instance"],
            "cloud": "aws",
            "cpus": row["cpus"],
            "gpus": int(row["gpus"]) or "",
            "gpu_model": RETIRED_GPU_MODELS.get(row["instance"].split(".")[0], ""),
        }


def gcp_accelerators(path: Path) -> Iterator[Row]:
    for row in csv.DictReader(path.read_text().splitlines()):
        yield {
            "name": row["instance"],
            "cloud": "gce",
            "cpus": row["cpus"],
            "memory_mib": int(row["memory_gb"]) * 1024,
            "gpus": row["gpus"],
            "gpu_model": row["gpu_model"].split("-")[0].upper(),
        }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("AWS_JSON", "RETIRED_CSV", "GCP_CSV"):
        parser.add_argument(name, type=Path)
    paths = parser.parse_args()
    rows = [
        *retired_aws(paths.RETIRED_CSV),
        *current_aws(paths.AWS_JSON),
        *gcp_accelerators(paths.GCP_CSV),
    ]
    by_name = {str(row["name"]): row for row in rows}
    writer = csv.DictWriter(sys.stdout, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(by_name[name] for name in sorted(by_name))


if __name__ == "__main__":
    main()
