"""`explain --status`: what else a paste shows, and clusters that have no autoscaler."""

import json
import textwrap

import pytest
import yaml

STATUS = """\
======== Autoscaler status: 2026-03-01 10:00:30.5 ========
Node status
---------------------------------------------------------------
Active:
{active}
Pending:
 {pending}
Recent failures:
 (no failures)

Resources
---------------------------------------------------------------
Total Usage:
 {usage}

Pending Demands:
 {{'CPU': 4.0}}: 1+ pending tasks/actors
"""
POD = "demo-workers-worker-x7k2p"
NO_NODE = "0/3 nodes are available: 1 node(s) had untolerated taint {gpu: yes}, 2 Insufficient cpu"
QUOTA = "exceeded quota: team, requested: limits.cpu=4, used: limits.cpu=9, limited: limits.cpu=10"
FORBIDDEN = (
    "requests.exceptions.HTTPError: 403 Client Error: Forbidden for url: "
    "https://kubernetes.default:443/apis/ray.io/v1/namespaces/default/rayclusters/demo"
)
UNSCHEDULED = (
    f"  Warning  FailedScheduling  2m (x4 over 9m)  default-scheduler  {NO_NODE}. preemption: "
    "0/3 nodes are available: 3 No preemption victims found for incoming pod.\n"
)


def status(active=" 1 headgroup", pending="10.0.0.2: workers, waiting", usage="0B/8.00GiB memory"):
    return STATUS.format(active=active, pending=pending, usage=usage)


def row(state, name=POD, ready="0/1", age="40m"):
    return f"NAME  READY  STATUS  RESTARTS  AGE\n{name}  {ready}  {state}  2 (9s ago)  {age}\n"


def described(*lines):
    return f"Name:  {POD}\nNamespace:  default\nNode:  <none>\nEvents:\n" + "".join(lines)


def traceback(file="autoscaler/_private/monitor.py", error=FORBIDDEN):
    frame = f'  File "/site-packages/ray/{file}", line 9, in run\n    raise HTTPError(text)'
    return f"Traceback (most recent call last):\n{frame}\n{error}\n"


@pytest.fixture
def explain(cli, manifest):
    def run(text, file=None, **group):
        file = file or manifest(**{"version": "v1", "maxReplicas": 3, **group})
        result = cli("explain", file, "--status", "-", "--json", input=text, exits=1)
        return json.loads(result.stdout)

    return run


def cause(found):
    [demand] = found["pending"]
    return demand["cause"]["code"], demand["cause"]["text"]


@pytest.mark.parametrize(
    ("evidence", "code", "words"),
    [
        (row("ImagePullBackOff"), "never_joined", "its image after 00:40:00 (ImagePullBackOff)"),
        (row("ErrImagePull", age="9s").replace("AGE", "AGE".ljust(34)), "never_joined", "ErrImage"),
        (row("Init:CrashLoopBackOff"), "never_joined", "(Init:CrashLoopBackOff)"),
        (row("ErrImagePull", "demo-4fz9q-worker-workers-abcde"), "never_joined", "ErrImagePull"),
        (row("Pending"), "launch_lost", "has no machine after 00:40:00 (Pending)"),
        (described(UNSCHEDULED), "launch_failed", f"(FailedScheduling: {NO_NODE})"),
        (
            UNSCHEDULED + "  Normal  TriggeredScaleUp  1h  cluster-autoscaler  up",
            "launch_lost",
            NO_NODE,
        ),
        (UNSCHEDULED, "launch_failed", f"(FailedScheduling: {NO_NODE})"),
        (described(UNSCHEDULED) + row("Pending", age="9s"), "launch_failed", f"{NO_NODE})"),
        (f"9s  Warning  FailedScheduling  pod/{POD}  {NO_NODE}.\n", "launch_failed", f"{NO_NODE})"),
        (
            described(
                UNSCHEDULED,
                "  Normal  Scheduled  1m  default-scheduler  Successfully assigned it to n1\n",
                '  Warning  Failed  9s  kubelet  Failed to pull image "ray:9": 403 Forbidden\n',
                "  Warning  Failed  9s  kubelet  Error: ImagePullBackOff\n",
            ),
            "never_joined",
            '(ImagePullBackOff: Failed to pull image "ray:9": 403 Forbidden)',
        ),
        (
            "9s  Warning  FailedToCreateWorkerPod  raycluster/demo  Failed to create worker Pod, "
            f'pods "{POD}" is forbidden: {QUOTA}\n',
            "launch_failed",
            f"{QUOTA})",
        ),
        (traceback(), "autoscaler_error", FORBIDDEN),
        (traceback(error="KeyError: 'workers'"), "autoscaler_error", "KeyError: 'workers'"),
    ],
)
def test_evidence_is_the_cause_in_place_of_booting(explain, manifest, evidence, code, words):
    file, paste = manifest(version="v1", maxReplicas=3), status() + evidence
    wrapped = "\n".join(
        line[at : at + 60] for line in paste.split("\n") for at in range(0, len(line) + 1, 60)
    )
    for text in (paste, evidence + status(), " ".join(paste.split()), wrapped):
        found = explain(text, file)
        assert cause(found)[0] == code and words in cause(found)[1], text
        assert "booting" not in json.dumps(found)


@pytest.mark.parametrize(
    "other",
    [
        "It is not ImagePullBackOff, and I see no FailedScheduling or 403.",
        row("ImagePullBackOff", "other-workers-worker-x7k2p"),
        row("ImagePullBackOff", "nginx-5d9c"),
        row("Pending", age="20s"),
        row("Init:0/1"),
        row("Error", "demo-workers-worker-old12") + row("ContainerCreating"),
        described(UNSCHEDULED, "  Normal  Scheduled  1m  default-scheduler  Assigned\n"),
        described(UNSCHEDULED, "  Normal  Nominated  1m  karpenter  Pod should schedule on: n1\n"),
        described(UNSCHEDULED) + row("Running", ready="1/1"),
        'Error from server (Forbidden): pods is forbidden: User "ann" cannot list resource "pods"',
        traceback("autoscaler/sdk/sdk.py", "TypeError: bundles"),
        traceback("data/read_api.py", "403 Client Error: Forbidden for url: https://example.org"),
    ],
)
def test_what_is_past_or_about_something_else_is_no_cause(explain, other):
    assert cause(explain(status() + other))[0] == "booting"


def test_an_error_that_a_log_has_left_behind_is_only_mentioned(explain):
    found = explain(traceback() + status() + status())
    assert cause(found)[0] == "booting"
    assert any("has gone on after an earlier" in note for note in found["notes"])


def test_a_quota_is_the_cause_though_no_node_is_listed(explain):
    found = explain(status(pending="(no pending nodes)") + f'pods "{POD}" is forbidden: {QUOTA}')
    assert cause(found)[0] == "launch_failed"
    assert "quota" in found["remedies"][0]


def test_an_error_without_a_status_is_no_all_clear(cli, manifest):
    said = cli("explain", manifest(), "--status", "-", input=traceback(), exits=1).stdout
    assert said.startswith("What is pending is unknown.") and FORBIDDEN in said


def untyped(count):
    return "\n".join(f" 1 node_{number:056x}" for number in range(count))


def fixed(count, usage, idle=""):
    return status(untyped(count) + idle, "(no pending nodes)", usage)


@pytest.mark.parametrize(
    ("usage", "held_by"),
    [("0.0/8.0 CPU", "no_autoscaler"), ("3.0/8.0 CPU", "no_autoscaler"), ("8.0/8.0 CPU", "task")],
)
def test_a_fixed_clusters_node_is_busy_only_if_it_must_be(explain, usage, held_by):
    found = explain(fixed(3, usage), version=None, replicas=2)
    assert [(n["pool"], n["causes"][0]["code"]) for n in found["nodes"]] == [
        ("workers", held_by)
    ] * 2


def test_nodes_without_types_show_that_no_autoscaler_runs(explain):
    assert cause(explain(fixed(3, "8.0/8.0 CPU"), replicas=2))[0] == "no_autoscaler"


def test_a_fixed_cluster_lacks_the_node_whose_pod_is_held_up(explain):
    found = explain(fixed(2, "4.0/4.0 CPU") + row("ImagePullBackOff"), version=None, replicas=2)
    assert cause(found)[0] == "never_joined"
    assert 'The paste has 1 worker of pool "workers", but the file asks for 2.' in found["notes"]


@pytest.mark.parametrize("is_verbose", [False, True])
def test_untyped_nodes_get_the_pools_that_their_sizes_show(explain, manifest, is_verbose):
    with open(manifest(version=None, replicas=2)) as file:
        document = yaml.safe_load(file)
    groups = document["spec"]["workerGroupSpecs"]
    groups.append({**groups[0], "groupName": "large", "rayStartParams": {"num-cpus": "16"}})
    with open("ray.yaml", "w") as file:
        yaml.safe_dump(document, file)
    sections = "".join(
        textwrap.dedent(f"""
        Node: {number:056x}
         Usage:
          {usage}
        """)
        for number, usage in enumerate(["16/16 CPU", "0B/1GiB memory", "4/4 CPU", "16/16 CPU"])
    )
    found = explain(fixed(4, "36.0/36.0 CPU") + sections * is_verbose, "ray.yaml")
    assert sorted(node["pool"] for node in found["nodes"]) == ["large", "large", "workers"]
    assert cause(found)[0] == "no_autoscaler"
