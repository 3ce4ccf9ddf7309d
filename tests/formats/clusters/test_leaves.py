"""Every leaf of a file is used, harmless or reported, and every field of a schema has a class."""

import json
import os
import typing
from pathlib import Path

import pytest
import ray
import yaml

from fakecluster.formats.clusters import field_types, kuberay_keys, machine_keys, serve_keys
from fakecluster.formats.clusters.leaves import (
    HARMLESS,
    REPORTED,
    UNKNOWN,
    USED,
    Row,
    look_up,
)

POD = "spec.workerGroupSpecs[gpu.spot].template.spec"


def without_class(schema, table, path=""):
    """The fields of a JSON schema that the table does not know."""
    if isinstance(table, Row):
        return [path] if table is UNKNOWN else []
    schema = schema.get("items", schema)
    fields = schema.get("properties", {}) | schema.get("patternProperties", {})
    return [
        missing
        for name, field in fields.items()
        for missing in without_class(field, look_up(table, name), f"{path}.{name}")
    ]


def test_a_plain_file_of_each_format_has_nothing_to_report(read, samples, each_format):
    leaves = read(samples[each_format]).leaves
    assert {leaf.kind for leaf in leaves.values()} - {HARMLESS} == {USED}
    assert all(leaf.reason for leaf in leaves.values() if leaf.kind == HARMLESS)


def test_an_unknown_key_of_any_format_is_reported(read, samples, each_format):
    file = read(samples[each_format] + "zebra: {stripes: 3}\n")
    leaf = file.leaves["zebra.stripes"]
    assert (leaf.value, leaf.kind) == (3, REPORTED)
    assert leaf.place.line == samples[each_format].count("\n") + 1
    assert file.notes[-1] == "not simulated: zebra."


def test_one_note_names_all_that_is_not_simulated(read, samples):
    document = yaml.safe_load(samples["kuberay"])
    pod = document["spec"]["workerGroupSpecs"][0]["template"]["spec"]
    pod |= {"nodeSelector": {"spot": "true"}, "tolerations": [], "volumes": [{"name": "logs"}]}
    pod["containers"].append({"name": "agent", "command": ["tail"]})
    pod["containers"][0]["env"] = [
        {"name": "MODEL", "value": "small"},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}},
    ]
    file = read(document)
    kinds = {key.removeprefix(POD): leaf.kind for key, leaf in file.leaves.items()}
    assert kinds[".nodeSelector.spot"] == REPORTED
    assert kinds[".containers[0].env[MODEL].value"] == USED
    assert kinds[".tolerations"] == kinds[".volumes[logs].name"] == HARMLESS
    assert kinds[".containers[agent].command[0]"] == HARMLESS
    assert file.notes[-1] == "not simulated: TOKEN, nodeSelector."


@pytest.mark.parametrize(
    ("name", "old", "new", "subject"),
    [
        ("launcher", "g5.2xlarge", "g5.2xlarge, InstanceMarketOptions: {SpotOptions: 1}", None),
        (
            "launcher",
            "max_workers: 12",
            "head_start_ray_commands: [ray start --head --system-reserved-cpu=9]",
            "--system-reserved-cpu",
        ),
        ("anyscale", "min_nodes: 1", "fallback_to_ondemand: true", "fallback_to_ondemand"),
        ("helm", "maxReplicas: 4", "priorityClassName: low", "priorityClassName"),
    ],
)
def test_what_might_matter_is_named(read, samples, name, old, new, subject):
    note = read(samples[name].replace(old, new)).notes[-1]
    assert note == f"not simulated: {subject or 'InstanceMarketOptions'}."


def test_a_disabled_group_is_harmless_and_the_charts_defaults_are_no_leaves(read):
    text = "worker: {restartPolicy: ''}\nadditionalWorkerGroups: {off: {disabled: on, affinity: 1}}"
    assert {key: leaf.kind for key, leaf in read(text).leaves.items()} == {
        "worker.restartPolicy": HARMLESS,
        "additionalWorkerGroups.off.disabled": USED,
        "additionalWorkerGroups.off.affinity": HARMLESS,
    }


def test_inspect_shows_the_three_classes(cli, manifest):
    file = manifest(maxReplicas=2, scaleStrategy={}, rayStartParams={"system-reserved-cpu": "9"})
    text = cli("inspect", file).stdout
    assert " used, 2 harmless, 1 not simulated" in text
    assert text.endswith("Not simulated\n  system-reserved-cpu: this option of `ray start`\n")
    keys = json.loads(cli("inspect", file, "--keys", "--json").stdout)["keys"]
    assert keys["spec.workerGroupSpecs[workers].maxReplicas"]["class"] == "used"


def test_each_field_of_rays_schema_has_a_class():
    schema = json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text())
    assert without_class(schema, machine_keys.LAUNCHER) == []
    assert without_class({"properties": {"novelty": {}}}, machine_keys.LAUNCHER) == [".novelty"]


def test_each_field_of_serves_schema_has_a_class():
    schema = pytest.importorskip("ray.serve.schema", exc_type=ImportError)

    def as_schema(kind):
        if fields := getattr(kind, "model_fields", None) or getattr(kind, "__fields__", None):
            return {"properties": {name: as_schema(f.annotation) for name, f in fields.items()}}
        return next(filter(None, map(as_schema, typing.get_args(kind))), {})

    whole = as_schema(schema.ServeDeploySchema)
    assert "num_gpus" in json.dumps(whole)
    assert without_class(whole, serve_keys.SERVE_CONFIG) == []


@pytest.fixture(scope="module")
def crds():
    folder = Path(os.environ["KUBERAY_CHART"]).resolve().parent / "kuberay-operator/crds"
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    definitions = (yaml.load(path.read_text(), loader)["spec"] for path in folder.glob("ray.io_*"))
    return {
        each["names"]["kind"]: version["schema"]["openAPIV3Schema"]
        for each in definitions
        for version in each["versions"]
        if version["name"] == "v1"
    }


@pytest.mark.helm
def test_each_field_of_kuberays_crds_has_a_class(crds):
    assert crds.keys() == kuberay_keys.BY_KIND.keys()
    for kind, schema in crds.items():
        assert without_class(schema, kuberay_keys.BY_KIND[kind]) == []


@pytest.mark.helm
def test_the_types_that_we_ask_for_are_those_of_the_crds(crds):
    def kind_of(field):
        if field.get("items", {}).get("type") == "string":
            return "strings"
        is_map = field.get("additionalProperties", {}).get("type") == "string"
        return "map of strings" if is_map else field.get("type")

    pending = [("spec", schema["properties"]["spec"]) for schema in crds.values()]
    for around, schema in pending:
        for name, field in schema.get("items", schema).get("properties", {}).items():
            ours = field_types.TYPES_WITHIN.get((around, name), field_types.TYPES.get(name))
            assert ours in (None, kind_of(field)), (around, name)
            if choices := field_types.CHOICES.get((around, name)):
                assert set(choices) == set(field["enum"])
            pending.append((name, field))


@pytest.mark.helm
def test_the_charts_own_values_have_nothing_to_report(read):
    leaves = read(Path(os.environ["KUBERAY_CHART"], "values.yaml").read_text()).leaves
    assert [key for key, leaf in leaves.items() if leaf.kind == REPORTED] == []
