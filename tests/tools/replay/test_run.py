import json

import pytest

from fakecluster.report.saved_status import status_at

ONE_JOB = "jobs: [{name: a, cpus: 1, duration: 10m}]"
PRIORITY_EXAMPLE = """
jobs:
  - {name: X, needs: [a, b, c], cpus: 1, memory: 6GB, duration: 5s}
  - {name: Y, needs: [d, e], cpus: 1, memory: 1GB, duration: 5s}
  - {name: a, cpus: 1, memory: 1GB, duration: 10s}
  - {name: b, cpus: 1, memory: 1GB, duration: 10s}
  - {name: c, cpus: 2, memory: 2GB, duration: 10s}
  - {name: d, cpus: 2, memory: 4GB, duration: 30s}
  - {name: e, needs: [a], cpus: 2, memory: 2GB, duration: 10s}
"""
SCRIPT = """
import sys, time
import ray

@ray.remote(num_cpus=4)
def work(n):
    time.sleep(600)
    return n

if __name__ == "__main__":
    ray.init()
    print("sum", sum(ray.get([work.remote(n) for n in range(int(sys.argv[1]))])))
"""
TICK_S = 5


def starts(summary):
    return {job["name"]: job["start_s"] for job in summary["jobs"]}


@pytest.mark.parametrize("autoscaler", ["v1", "v2"])
def test_one_job_is_billed_for_boot_run_and_idle_timeout(write_cluster, run, autoscaler):
    write_cluster(idle_timeout_minutes=2)
    summary = run(ONE_JOB, "--boot", "90s", "--price", "cpu=3.6", "--autoscaler", autoscaler)

    billed_s = summary["node_seconds"]["cpu"]
    assert 0 <= billed_s - (90 + 600 + 120) <= 2 * TICK_S
    assert summary["cost_usd"] == pytest.approx(billed_s * 3.6 / 3600)
    [job] = summary["jobs"]
    assert 90 <= job["start_s"] == summary["wait_s"]["max"] <= 90 + TICK_S
    assert summary["makespan_s"] == job["finish_s"] == pytest.approx(job["start_s"] + 600)
    assert (job["pool"], summary["peak_workers"], summary["final_workers"]) == ("cpu", 1, 0)
    assert summary["notes"] == ["No price for head, so the cost leaves it out."]


def test_the_priority_example_starts_as_specified(write_cluster, run):
    write_cluster({"node": {"CPU": 4, "memory": 8 * 10**9, "min": 1, "max": 1}})
    summary = run(PRIORITY_EXAMPLE, "--order", "priority", "--boot", "0")
    assert starts(summary) == {"d": 0, "a": 0, "b": 0, "c": 10, "e": 20, "X": 30, "Y": 30}
    assert summary["makespan_s"] == 35


def test_only_ready_jobs_are_demand(write_cluster, run):
    write_cluster({"cpu": {"CPU": 1, "max": 9}})
    summary = run(
        "jobs: [{name: a, count: 3, duration: 5m}, {name: b, count: 2, needs: a, duration: 5m}]"
    )
    assert (summary["peak_workers"], summary["finished_jobs"]) == (3, 5)


@pytest.mark.parametrize("autoscaler", ["v1", "v2"])
def test_jobs_behind_the_maximum_wait_their_turn(write_cluster, run, autoscaler):
    write_cluster({"cpu": {"CPU": 1, "max": 1}})
    summary = run("jobs: [{name: a, count: 3, duration: 5h}]", "--autoscaler", autoscaler)
    assert summary["makespan_s"] == pytest.approx(15 * 3600 + 60, abs=TICK_S)


def test_a_job_too_large_for_every_pool_ends_the_run_at_once(write_cluster, run):
    write_cluster()
    summary = run("jobs: [{name: ok, duration: 1h}, {name: big, gpus: 1, duration: 1}]", exits=1)
    assert "big" in summary["failure"]
    assert "GPU" in summary["failure"]
    assert summary["launches"] == 0


def test_a_stockout_without_end_is_explained(write_cluster, run):
    write_cluster()
    summary = run(ONE_JOB + "\nfaults: [{kind: stockout}]", "--autoscaler", "v1", exits=1)
    assert "stockout" in summary["failure"].lower()


def test_a_stockout_delays_the_start_and_a_deadline_is_missed(write_cluster, run):
    write_cluster()
    summary = run(ONE_JOB + "\ndeadline: 12m\nfaults: [{kind: stockout, pool: cpu, for: 2m}]")
    assert starts(summary)["a"] >= 180
    assert summary["missed_deadlines"] == 1


def test_a_job_whose_node_crashes_starts_again(write_cluster, run):
    write_cluster()
    summary = run(ONE_JOB + "\nfaults: [{kind: crash, node: cpu-1, at: 5m}]")
    [job] = summary["jobs"]
    assert (job["attempts"], job["node"], summary["restarts"]) == (2, "cpu-2", 1)
    assert job["finish_s"] - job["start_s"] == pytest.approx(600)
    assert job["wait_s"] == pytest.approx(120, abs=4 * TICK_S)


def test_skipping_quiet_ticks_changes_nothing(write_cluster, run):
    write_cluster()
    table = "name,submit_s,duration_s,cpus\na,0,100,4\nb,33,20,2\nc,400,61,3\n"
    assert run(table, name="jobs.csv") == run(table, "--exact", name="jobs.csv")


def test_a_script_runs_unmodified_and_its_tasks_are_the_jobs(write_cluster, folder, cli):
    (folder / "main.py").write_text(SCRIPT)
    result = cli("run", write_cluster(), "main.py", "--json", "--", "3")
    summary = json.loads(result.stdout)
    assert "sum 3" in result.stderr
    assert (len(summary["jobs"]), summary["peak_workers"], summary["final_workers"]) == (3, 2, 0)
    assert summary["makespan_s"] == pytest.approx(60 + 2 * 600, abs=2 * TICK_S)


@pytest.mark.parametrize(
    ("last_line", "words"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("raise SystemExit(3)", "exited with 3"),
        ("ray.get(ray.remote(num_gpus=1)(lambda: 1).remote())", "GPU"),
    ],
)
def test_a_script_that_fails_or_cannot_finish_exits_1(write_cluster, run, last_line, words):
    write_cluster()
    assert words in run(f"import ray\n{last_line}\n", name="main.py", exits=1)["failure"]


def test_a_failed_script_is_billed_until_its_nodes_have_gone(write_cluster, run):
    write_cluster()
    summary = run("import ray\nray.get(ray.remote(lambda: 1 / 0).remote())", name="a.py", exits=1)
    assert (summary["peak_workers"], summary["final_workers"]) == (1, 0)
    assert "ZeroDivisionError" in summary["failure"]
    assert "\x1b" not in summary["failure"]


def test_a_cluster_that_stays_up_says_what_holds_it(write_cluster, run):
    write_cluster()
    script = "import ray.autoscaler.sdk\nray.init()\nray.autoscaler.sdk.request_resources(4)\n"
    summary = run(script + "ray.get(ray.remote(lambda: 1).remote())", name="main.py")
    assert summary["final_workers"] == 1
    assert "request_resources" in summary["notes"][0]


@pytest.mark.parametrize(
    ("condition", "exits"),
    [("makespan<45m", 0), ("makespan<10m", 1), ("wait.p95 <= 2m", 0), ("cost>0", 1), ("x<1", 2)],
)
def test_an_expectation_decides_the_exit_code(write_cluster, folder, cli, condition, exits):
    (folder / "work.yaml").write_text(ONE_JOB)
    result = cli("run", write_cluster(), "work.yaml", "--expect", condition, exits=exits)
    assert (condition in result.stderr) == bool(exits)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--price", "cpus=1"], 'Did you mean "cpu"'),
        (["--price", "cpu=free"], "not a price"),
        (["--price", "3"], "POOL=USD_PER_HOUR"),
        (["--save", "work.yaml"], "also uses this file"),
        (["--report", "nowhere/run.html"], "no folder"),
        (["--from", "1h"], "no job arrives"),
        (["--target", "b"], 'no job "b"'),
    ],
)
def test_a_bad_option_is_refused_before_the_run(write_cluster, folder, cli, options, words):
    (folder / "work.yaml").write_text(ONE_JOB)
    assert words in cli("run", write_cluster(), "work.yaml", *options, exits=2).stderr
    assert (folder / "work.yaml").read_text() == ONE_JOB


def test_targets_and_task_cpus_can_be_chosen_on_the_command_line(write_cluster, run):
    write_cluster({"cpu": {"CPU": 4, "max": 1}})
    jobs = "jobs: [{name: a, count: 2, duration: 100}, {name: b, needs: a, duration: 1}]"
    first, second = run(jobs, "--target", "a", "--task-cpus", "a=3")["jobs"]
    assert second["start_s"] == first["finish_s"]


def test_a_trace_is_sliced_and_made_to_fit(write_cluster, run):
    write_cluster()
    pods = (
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time,scheduled_time\n"
        "early,1000,99999,0,0,0,50,0\n"
        "huge,9000,99999,0,0,3700,3800,3700\n"
        "kept,1000,99999,0,0,3700,3800,3700\n"
    )
    summary = run(pods, "--from", "1h", name="pods.csv")
    assert [(job["name"], job["ready_s"]) for job in summary["jobs"]] == [("kept", 100)]
    assert "huge" in run(pods, "--keep-oversized", name="pods.csv", exits=1)["failure"]


@pytest.mark.parametrize("autoscaler", ["v1", "v2"])
def test_a_saved_run_has_the_status_of_each_moment(write_cluster, run, autoscaler):
    write_cluster()
    run(ONE_JOB, "--save", "run.json", "--autoscaler", autoscaler)
    booting, busy, end = (status_at("run.json", at_s) for at_s in (30, 300, None))
    assert (booting.pending_nodes, booting.pending_demands[0].count) == ({"cpu": 1}, 1)
    assert "1.0/4.0 CPU" in busy.text
    assert "00:05:00" in busy.text.splitlines()[0]
    assert "cpu" not in {**end.active_nodes, **end.idle_nodes}
    assert len(status_at("run.json", 300, verbose=True).text) > len(busy.text)


@pytest.mark.shared
def test_every_workflow_takes_its_critical_path_on_a_large_node(write_cluster, cli, shared):
    folder = shared / "data/workflows"
    write_cluster({"big": {"CPU": 2000, "memory": 10**15, "min": 1, "max": 1}})
    for name, expected in json.loads((folder / "expected.json").read_text())["workflows"].items():
        result = cli("run", "cluster.yaml", folder / name, "--boot", "0", "--json")
        summary = json.loads(result.stdout)
        assert len(summary["jobs"]) == expected["tasks"]
        assert summary["makespan_s"] == pytest.approx(expected["critical_path_s"], abs=0.001)


GPU_SCRIPT = """
import sys, time, ray
ray.get([ray.remote(num_gpus=1)(lambda: time.sleep(600)).remote() for _ in range(6)])
print("given", sys.argv[1:])
"""


def test_a_script_needs_no_cluster_file(cli, tmp_path):
    (script := tmp_path / "train.py").write_text(GPU_SCRIPT)
    result = cli("run", script, "--json", "--", "one", "--two")
    assert json.loads(result.stdout)["peak_workers"] == 2
    assert "given ['one', '--two']" in result.stderr
    assert "ran on the default: --pool head:CPU=4" in result.stderr


def test_pools_may_come_from_flags(cli, tmp_path):
    (script := tmp_path / "train.py").write_text(GPU_SCRIPT)
    flags = ["--pool", "small:cpu=2,GPU=1,memory=8GiB,max=3", "--boot", "0", "--json"]
    quick, slow = (
        json.loads(cli("run", script, *flags, *more).stdout) for more in ([], ["--worker-start=30"])
    )
    assert quick["peak_workers"] == 3
    assert slow["makespan_s"] - quick["makespan_s"] == pytest.approx(60, abs=0.1)


@pytest.mark.parametrize(
    ("pool", "cause"),
    [
        ("gpu", '"" is not NAME=AMOUNT'),
        ("gpu:GPU=many", 'GPU is "many"; write 0, or a number'),
        ("gpu:GPU=-1", 'GPU is "-1"; write 0, or a number'),
        ("gpu:max=1.5", "min and max are whole numbers"),
        ("gpu:min=3,max=1", "min is above max"),
    ],
)
def test_a_bad_pool_is_named(cli, tmp_path, pool, cause):
    (script := tmp_path / "train.py").write_text(GPU_SCRIPT)
    assert f"--pool: pool 'gpu': {cause}" in cli("run", script, "--pool", pool, exits=2).stderr
