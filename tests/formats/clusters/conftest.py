import textwrap

import pytest
import yaml

from fakecluster.errors import InputError
from fakecluster.formats.clusters import read_cluster
from fakecluster.formats.source import Source

SAMPLES = {
    "launcher": """\
        cluster_name: demo
        provider: {type: aws, region: eu-west-1}
        max_workers: 12
        idle_timeout_minutes: 2
        head_node_type: head
        available_node_types:
          head:
            resources: {CPU: 0}
            node_config: {InstanceType: m5.xlarge}
          gpu.spot:
            min_workers: 1
            max_workers: 4
            resources: {licence: 2}
            node_config: {InstanceType: g5.2xlarge}
        """,
    "kuberay": """\
        apiVersion: ray.io/v1
        kind: RayCluster
        metadata: {name: demo}
        spec:
          enableInTreeAutoscaling: true
          autoscalerOptions: {idleTimeoutSeconds: 120}
          headGroupSpec:
            rayStartParams: {num-cpus: "0"}
            template:
              spec:
                containers:
                - image: rayproject/ray:2.55.0
                  resources: {limits: {cpu: 2, memory: 4Gi}}
          workerGroupSpecs:
          - groupName: gpu.spot
            replicas: 2
            minReplicas: 1
            maxReplicas: 4
            template:
              spec:
                containers:
                - resources:
                    limits: {cpu: 7500m, nvidia.com/gpu: 1}
                    requests: {cpu: 1, memory: 1G}
        """,
    "helm": """\
        head:
          enableInTreeAutoscaling: true
          autoscalerOptions: {idleTimeoutSeconds: 120}
        worker:
          groupName: gpu.spot
          maxReplicas: 4
          resources:
            limits: {cpu: 8, nvidia.com/gpu: 1}
        """,
    "anyscale": """\
        head_node: {instance_type: m5.xlarge}
        worker_nodes:
        - name: gpu.spot
          instance_type: g5.2xlarge
          min_nodes: 1
          max_nodes: 4
        """,
    "anyscale-legacy": """\
        head_node_type: {name: head, instance_type: m5.xlarge, resources: {cpu: 0}}
        worker_node_types:
        - name: gpu.spot
          instance_type: g5.2xlarge
          min_workers: 1
          max_workers: 4
          resources: {custom_resources: {licence: 2}}
        """,
}


@pytest.fixture(scope="session")
def samples():
    """One file of each format, all with a pool `gpu.spot` of 1 to 4 nodes of 8 CPUs and a GPU."""
    return {name: textwrap.dedent(text) for name, text in SAMPLES.items()}


@pytest.fixture(scope="session", params=SAMPLES)
def each_format(request):
    return request.param


@pytest.fixture(scope="session")
def read():
    """Read text, or data to be written as YAML, as the file c.yaml."""

    def read(content, variables=None, overrides=None, **options):
        text = textwrap.dedent(content) if isinstance(content, str) else yaml.safe_dump(content)
        return read_cluster(Source("c.yaml", text), variables, overrides, **options)

    return read


@pytest.fixture(scope="session")
def refusal(read):
    """The message with which such a file is refused."""

    def refusal(*args, **options):
        with pytest.raises(InputError) as caught:
            read(*args, **options)
        return str(caught.value)

    return refusal
