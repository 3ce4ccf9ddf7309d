"""Declared jobs that run out of memory, sit on a silent node, or lose their head."""

import json

import pytest

from fakecluster.rayside.versions import kills_by_group

TOLERANT = {"gcsFaultToleranceOptions": {"redisAddress": "redis:6379"}}
TRAINING = "training: {ranks: 2, steps: 100, compute: 1s, checkpoint_every: 10, restart_time: 0s}"


@pytest.fixture
def play(cli, folder):
    """Runs a workload on pods of 4 CPUs and 16 GiB, which are up from 10 s on."""

    def pod(env=()):
        variables = [{"name": name, "value": value} for name, value in dict(env).items()]
        size = {"limits": {"cpu": 4, "memory": "16Gi"}}
        return {"spec": {"containers": [{"name": "ray", "resources": size, "env": variables}]}}

    def play(jobs, faults="", exits=0, kind="RayCluster", head_env=(), env=(), **fields):
        workers = {"groupName": "cpu", "replicas": 2, "maxReplicas": 2, "template": pod(env)}
        spec = {
            "enableInTreeAutoscaling": True,
            "headGroupSpec": {"rayStartParams": {"num-cpus": "0"}, "template": pod(head_env)},
            "workerGroupSpecs": [workers],
            **fields,
        }
        if kind == "RayJob":
            spec = {"entrypoint": "x", "shutdownAfterJobFinishes": True, "rayClusterSpec": spec}
        manifest = {"apiVersion": "ray.io/v1", "kind": kind, "metadata": {"name": "ray"}}
        (folder / "cluster.json").write_text(json.dumps(manifest | {"spec": spec}))
        (folder / "work.yaml").write_text(f"jobs: [{jobs}]\nfaults: [{faults}]")
        cli("run", "cluster.json", "work.yaml", "--boot=10s", "--save=run.json", exits=exits)
        return json.loads((folder / "run.json").read_text())

    return play


def ends(run):
    return [(job["attempts"], job["finish_s"] and round(job["finish_s"])) for job in run["jobs"]]


def times(run, kind):
    return [round(event["time_s"]) for event in run["events"] if event["kind"] == kind]


def test_jobs_that_use_more_than_they_ask_for_take_turns_after_a_kill(play):
    greedy = "{name: a, count: 2, memory: 2GiB, uses_memory: 9GiB, duration: 10s, at: 20s}"
    run = play(greedy)
    assert (ends(run), times(run, "out_of_memory")) == ([(1, 30), (5, 46)], [20, 22, 24, 28])


@pytest.mark.parametrize("shape", ["duration: 1m", "duration: 1m, nodes: 2", TRAINING])
def test_a_job_that_no_node_can_hold_fails_and_says_why(play, shape):
    env = {"RAY_task_oom_retries": "2"}
    run = play(f"{{name: a, uses_memory: 20GiB, {shape}}}", exits=1, head_env=env)
    kills = 100 if shape == TRAINING else 1 if kills_by_group() else 3
    assert (len(times(run, "out_of_memory")), "memory" in run["failure"]) == (kills, True)


def test_a_threshold_in_a_pods_variables_is_for_that_pod_alone(play):
    job, env = "{name: a, uses_memory: 9GiB, duration: 10s}", {"RAY_memory_usage_threshold": "0.5"}
    assert ends(play(job, head_env=env)) == [(1, 20)]
    assert "short of memory" in play(job, exits=1, env=env)["failure"]


@pytest.mark.parametrize(
    ("shape", "lasts", "ending"),
    [
        ("duration: 100s", "for: 40s", (1, 130)),
        ("duration: 100s", "", (2, pytest.approx(272, abs=3))),
        (TRAINING, "for: 40s", (1, 150)),
        (TRAINING, "", (2, pytest.approx(192, abs=3))),
    ],
)
def test_a_job_on_a_silent_node_ends_when_that_answers_or_starts_again(play, shape, lasts, ending):
    """The pod is given up at about 153 s. Releases differ by a tick in when they replace it."""
    run = play(f"{{name: a, {shape}}}", f"{{kind: silent_node, node: cpu-1, at: 90s, {lasts}}}")
    assert ends(run) == [ending]


@pytest.mark.parametrize(
    ("scales", "fields", "ending"),
    [
        (True, TOLERANT, (1, 35)),
        (False, TOLERANT, (1, 35)),
        (True, {}, (2, 95)),
        (False, {}, (2, 85)),
    ],
)
def test_jobs_outlive_the_head_only_with_fault_tolerance(play, cli, scales, fields, ending):
    crash = "{kind: crash, node: head, at: 30s}"
    run = play("{name: a, duration: 25s, at: 10s}", crash, enableInTreeAutoscaling=scales, **fields)
    heads = [(each["name"], each["launched_s"]) for each in run["machines"] if each["is_head"]]
    assert (ends(run), heads) == ([ending], [("head", 0), ("head-1", 30)])
    assert cli("status", "run.json", "--at=35s").stdout.startswith("The head is down.")
    assert not scales or "Active:" in cli("status", "run.json", "--at=45s").stdout


@pytest.mark.parametrize("scales", [True, False])
def test_a_head_that_is_lost_as_it_boots_is_replaced_too(play, scales):
    crashes = "{kind: crash, node: head, at: 30s}, {kind: crash, node: head-1, at: 35s}"
    run = play("{name: a, duration: 1m}", crashes, enableInTreeAutoscaling=scales, **TOLERANT)
    assert [each["joined_s"] for each in run["machines"] if each["is_head"]] == [0, None, 45]


def test_a_ray_job_fails_with_its_head_even_with_fault_tolerance(play):
    crash = "{kind: crash, node: head, at: 30s}"
    run = play("{name: a, duration: 5m}", crash, exits=1, kind="RayJob", **TOLERANT)
    assert "lost with the head" in run["failure"]
    assert times(run, "cluster_deleted") == [30]


def test_nothing_replaces_the_head_of_a_launcher_file(write_cluster, run):
    write_cluster()
    work = "jobs: [{name: a, duration: 5m}]\nfaults: [{kind: crash, node: head, at: 2m}]"
    assert "the head is down" in run(work, exits=1)["failure"]
