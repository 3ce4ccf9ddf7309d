"""Declared jobs that arrive at a rate, or whose durations have a spread."""

import json

import pytest

AT_A_RATE = "jobs: [{name: a, rate: 1/m, at: 5m, until: 25m, duration: {p50: 5s, p95: 20s}}]"


@pytest.fixture(autouse=True)
def cluster(write_cluster):
    write_cluster({"cpu": {"CPU": 4, "min": 1}})


def test_the_seed_decides_arrivals_and_durations(run):
    first, again, other = (run(AT_A_RATE, "--seed", seed)["jobs"] for seed in (1, 1, 2))
    assert first == again != other
    assert 8 < len(first) < 35 and all(300 <= job["ready_s"] < 1500 for job in first)
    assert len({round(job["finish_s"] - job["start_s"], 3) for job in first}) == len(first)


def test_each_seed_of_a_comparison_has_its_own_jobs(cli, folder):
    (folder / "work.yaml").write_text(AT_A_RATE)
    arguments = ("cluster.yaml", "--workload", "work.yaml", "--seeds", 2, "--json")
    printed = json.loads(cli("compare", *arguments).stdout)
    [row] = printed
    assert len({run["makespan_s"] for run in row["runs"]}) == 2


def test_to_need_a_job_with_a_rate_is_to_need_all_its_copies(run):
    first = "{name: a, rate: 3/10m, count: 3, arrivals: even, duration: 1m}"
    *copies, last = run(f"jobs: [{first}, {{name: b, needs: a, duration: 1}}]")["jobs"]
    assert [(job["name"], job["ready_s"]) for job in copies] == [
        ("a-1", 0),
        ("a-2", 200),
        ("a-3", 400),
    ]
    assert last["ready_s"] == copies[-1]["finish_s"]


def test_a_run_in_which_nothing_arrives_ends(run):
    assert run("jobs: [{name: a, rate: 1/1000d, until: 1s, duration: 1}]")["jobs"] == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("rate: 10, until: 1h", "such as 10/h"),
        ("rate: 10/h", "until is missing"),
        ("until: 1h", "until needs a rate"),
        ("rate: 1000/s, until: 1d", "limit of 1,000,000 jobs"),
        ("rate: 1/s, count: 2}, {name: a-2, duration: 1", 'could be named "a-2"'),
    ],
)
def test_a_wrong_rate_is_refused(cli, folder, keys, message):
    (folder / "work.yaml").write_text(f"jobs: [{{name: a, duration: 1, {keys}}}]")
    assert message in cli("run", "cluster.yaml", "work.yaml", exits=2).stderr
