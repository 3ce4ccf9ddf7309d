"""Values read as `helm template` renders them. KUBERAY_CHART is the chart's folder."""

import os
import subprocess

import pytest
import yaml
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from fakecluster.errors import InputError

pytestmark = pytest.mark.helm


def some_of(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def one_of(*choices):
    return st.sampled_from(choices)


AMOUNTS = some_of(
    cpu=one_of(2, "500m", "4", None),
    memory=one_of("2Gi", "3G", None),
    **{"nvidia.com/gpu": one_of(1, "2"), "aws.amazon.com/neuroncore": one_of(2)},
)
NODE = {
    "resources": st.none() | some_of(limits=AMOUNTS, requests=AMOUNTS),
    "rayStartParams": some_of(**{"num-cpus": one_of(0, "3"), "num-gpus": one_of("1")}),
    "restartPolicy": one_of("Never", "Always"),
    "nodeSelector": one_of({}, {"cloud.google.com/gke-accelerator": "nvidia-l4"}),
    "containerEnv": one_of([], [{"name": "RAY_REDIS_ADDRESS", "value": "redis:6379"}]),
}
GROUP = {
    **NODE,
    "disabled": st.booleans(),
    "replicas": one_of(0, 2, 9),
    "minReplicas": one_of(0, 1, None),
    "maxReplicas": one_of(0, 3, None),
    "numOfHosts": one_of(0, 1, 2),
    "idleTimeoutSeconds": one_of(5),
    "priority": one_of(3),
}
VALUES = st.fixed_dictionaries(
    {
        "head": st.fixed_dictionaries(
            {"enableInTreeAutoscaling": st.booleans()},
            optional={
                **NODE,
                "autoscalerOptions": some_of(
                    version=one_of("v1", "v2"), idleTimeoutSeconds=one_of(0, 90)
                ),
            },
        )
    },
    optional={
        "image": some_of(tag=one_of("2.41.0", "2.56.0-py311")),
        "gcsFaultTolerance": one_of({"enabled": True, "redisAddress": "redis:6379"}),
        "annotations": one_of({"ray.io/ft-enabled": "true"}),
        "worker": some_of(**GROUP, groupName=one_of("main")),
        "additionalWorkerGroups": st.dictionaries(
            one_of("smallGroup", "b", "Zed", "a10", "a9"), some_of(**GROUP), max_size=3
        ),
    },
)


def reading(read, text):
    try:
        file = read(text)
    except InputError:
        return "refused"
    spec = file.spec
    causes = sorted(problem.cause for _, problem in file.fatal)
    return spec.head, spec.pools, spec.autoscaler, spec.idle_timeout_s, spec.detected, causes


@settings(max_examples=300, derandomize=True, deadline=None, phases=[Phase.generate])
@given(VALUES)
def test_values_read_as_their_rendering_does(read, values):
    text = yaml.safe_dump(values, sort_keys=False)
    command = ["helm", "template", "demo", os.environ["KUBERAY_CHART"], "--values", "-"]
    rendered = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    assert reading(read, text) == reading(read, rendered.stdout)
