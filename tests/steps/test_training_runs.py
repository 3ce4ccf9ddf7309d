"""Training jobs under Ray's autoscaler. Unless a test says otherwise: 100 steps of 7 + 3 s."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster.errors import InputError
from fakecluster.formats.run_file import read_run
from fakecluster.formats.source import Source
from fakecluster.formats.workloads import parse_workload

SLOW_NODE = {"kind": "slow_node", "node": "gpu-2", "factor": 2}
SLOW_LINK = {"kind": "slow_link", "node": "gpu-1", "factor": 3}
both_autoscalers = pytest.mark.parametrize("autoscaler", ["v1", "v2"])


def duration_s(run):
    return pytest.approx(run["jobs"][0]["finish_s"] - run["jobs"][0]["start_s"])


def ranks_on(run, node):
    nodes = run["jobs"][0]["training"]["rank_nodes"]
    return [rank for rank, name in enumerate(nodes) if name == node]


def named(found):
    return [(one["kind"], one["rank"]) for one in found["findings"]]


@both_autoscalers
def test_a_gang_scales_the_cluster_up_and_back_down(train, autoscaler):
    run = train("--autoscaler", autoscaler)
    assert (run["peak_workers"], run["final_workers"], duration_s(run)) == (2, 0, 1000)
    assert run["jobs"][0]["wait_s"] >= 60


@pytest.mark.parametrize(
    ("fault", "extra_s"),
    [(SLOW_NODE, 700), (SLOW_LINK, 600), ({**SLOW_NODE, "at": 300, "for": 170}, 70)],
)
def test_a_slow_node_or_link_costs_time_on_every_node(train, fault, extra_s):
    healthy, slowed = train(), train(faults=[fault])
    assert duration_s(slowed) == 1000 + extra_s
    assert slowed["cost_usd"] - healthy["cost_usd"] == pytest.approx(2 * extra_s / 100)
    assert slowed["notes"] == healthy["notes"]


@pytest.mark.parametrize("form", ["text", "sqlite"])
def test_steps_names_the_ranks_on_the_slow_node_and_none_without_it(train, steps_json, form):
    train("--step-trace", "healthy", "--step-trace-format", form)
    run = train("--step-trace", "slow", "--step-trace-format", form, faults=[SLOW_NODE])
    assert len(ranks_on(run, "gpu-2")) == 2
    assert named(steps_json("slow")) == [("slow_rank", rank) for rank in ranks_on(run, "gpu-2")]
    assert steps_json("healthy")["findings"] == []


def test_both_formats_name_the_ranks_behind_the_slow_link(train, steps_json):
    run = train("--step-trace", "text", faults=[SLOW_LINK], exchange="6GB")
    train("--step-trace", "db", "--step-trace-format", "sqlite", faults=[SLOW_LINK], exchange="6GB")
    found = steps_json("text")
    assert found == steps_json("db")
    assert named(found) == [("slow_link", rank) for rank in ranks_on(run, "gpu-1")]
    assert found["findings"][0]["peer_value"] == 2


@both_autoscalers
@pytest.mark.parametrize(("every", "kept_steps"), [(20, 40), (None, 0)])
def test_preemption_goes_back_to_the_last_checkpoint(
    train, steps_json, autoscaler, every, kept_steps
):
    options = ("--autoscaler", autoscaler, "--step-trace", "out")
    start_s = train(*options)["jobs"][0]["start_s"]
    preempt = {"kind": "preempt", "node": "gpu-2", "at": start_s + 425, "notice": 30}
    run = train(*options, faults=[preempt], checkpoint_every=every, restart_time=15)
    (job,) = run["jobs"]
    assert (job["attempts"], job["training"]["lost_steps"]) == (2, 46 - kept_steps)
    assert set(job["training"]["rank_nodes"]) == {"gpu-1", "gpu-3"}
    replacing_s = job["wait_s"] - start_s
    assert duration_s(run) == 455 + replacing_s + 15 + (100 - kept_steps) * 10
    assert set(map(sum, steps_json("out")["step_times_us"].values())) == {10e6}


def test_a_training_that_never_reaches_a_checkpoint_gives_up(train, monkeypatch):
    monkeypatch.setattr("fakecluster.tools.replay.gang.MAX_FRUITLESS_ATTEMPTS", 3)
    rate = {"kind": "preemption_rate", "per_node_hour": 3}
    assert "checkpoint_every" in train(faults=[rate], steps=1000, exits=1)["failure"]
    assert train(faults=[rate], steps=500, checkpoint_every=1)["restarts"] > 3


def test_a_million_steps_run_without_being_stepped_through(train):
    run = train(steps=10**6, compute="7ms", communication="3ms", faults=[SLOW_NODE])
    assert duration_s(run) == 17_000


def test_a_gang_beyond_the_cluster_is_explained_and_writes_no_trace(train, tmp_path):
    run = train("--step-trace", "out", ranks=9, strategy="strict_spread", exits=1)
    assert 'Can never start: job "train"' in run["failure"]
    assert not (tmp_path / "out").exists()


def test_trainings_follow_their_needs_and_each_gets_a_folder_of_its_own(train, tmp_path):
    jobs = [{"name": "../a"}, {"name": "___A", "needs": "../a"}]
    first, second = train("--step-trace", "out", "--save", "run.json", jobs=jobs, steps=3)["jobs"]
    assert second["start_s"] == first["finish_s"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["___A.2", "___a"]
    assert read_run("run.json").jobs[1].training.finished_steps == 3


def test_a_slow_node_that_never_comes_is_noted(train):
    run = train(faults=[{**SLOW_NODE, "node": "gpu-7"}])
    assert duration_s(run) == 1000
    assert any("did nothing" in note for note in run["notes"])


@pytest.fixture
def recorded(tmp_path):
    folder = tmp_path / "recorded"
    folder.mkdir()
    (folder / "cluster_step_trace_time.csv").write_text(
        "Step,Type,Index,Computing,Communication(Not Overlapped),Free\n"
        "1,rank,0,4e6,5e6,1e6\n1,rank,1,6e6,2e6,1e6\n"
        "2,rank,0,9e6,9e6,2e6\n2,rank,1,9e6,9e6,2e6\n"
    )
    return folder.name


def test_a_trace_gives_the_ranks_and_the_pace_and_its_steps_repeat(train, steps_json, recorded):
    assert duration_s(train(trace=recorded)) == 30
    assert duration_s(train("--step-trace", "out", trace=recorded, steps=5, ranks=3)) == 70
    assert steps_json("out")["step_times_us"]["3_2"] == [6e6, 2e6, 2e6]


def test_the_trace_that_is_read_is_not_replaced(train, recorded):
    assert "reads its step times from here" in train(
        "--step-trace", recorded, trace=recorded, exits=2
    )


@pytest.mark.shared
def test_every_recorded_trace_shows_a_slow_node_and_none_without_it(train, steps_json, shared):
    folders = sorted((shared / "data" / "step-traces").glob("*/cluster_analysis_output"))
    assert folders
    for folder in folders:
        train("--step-trace", "healthy", trace=str(folder), ranks=4)
        assert steps_json("healthy")["findings"] == []
        run = train("--step-trace", "slow", trace=str(folder), ranks=4, faults=[SLOW_NODE])
        assert named(steps_json("slow")) == [("slow_rank", rank) for rank in ranks_on(run, "gpu-2")]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"ranks": 0, "stepz": 1}, ["ranks is 0", 'Did you mean "steps"?']),
        ({"ranks": 10**6, "strategy": "tight"}, ["limit of 4,096", "STRICT_PACK"]),
        ({"compute": 0, "communication": 0}, ["take no time"]),
        ({"steps": 10**9, "compute": 800}, ["100 years"]),
        ({"checkpoint_time": 5}, ["checkpoint_every is missing"]),
        ({"trace": "absent", "compute": 1}, ["no such folder", "the trace gives the step times"]),
        ({"jobs": [{"duration": 5}]}, ["duration is given"]),
        ({"jobs": [{"cpus": 0, "gpus": 0}]}, ["empty bundle"]),
        ({"jobs": [{"training": True}]}, ["a mapping such as"]),
        ({"faults": [{**SLOW_NODE, "factor": 0.5}]}, ["how many times slower"]),
    ],
)
def test_a_bad_training_is_refused_with_every_cause(train, changes, said):
    message = train(exits=2, **changes)
    assert [words for words in said if words not in message] == []


def test_a_trace_that_could_not_be_written_is_refused_before_the_run(train):
    assert "is a file" in train("--step-trace", "cluster.yaml/out", exits=2)
    assert "--step-trace DIR" in train("--step-trace-format", "sqlite", exits=2)


KEYS = ["ranks", "steps", "compute", "communication", "free", "exchange", "strategy", "trace"]
KEYS += ["checkpoint_every", "checkpoint_time", "restart_time"]
ODD_VALUES = [None, True, -1, 0, 0.5, 3, 1e299, 10**40, "2m", "1e400GB", "\0", "x" * 300, [], {}]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.dictionaries(st.sampled_from(KEYS), st.sampled_from(ODD_VALUES), max_size=3))
def test_any_training_section_gives_a_job_or_an_input_error(changes):
    job = {"name": "a", "training": {"ranks": 2, "steps": 5, "compute": 1, **changes}}
    try:
        (read,) = parse_workload(Source("absent/work.yaml", json.dumps({"jobs": [job]}))).jobs
    except InputError as error:
        assert all(problem.line == 1 for problem in error.problems)
    else:
        assert read.duration_s == read.training.healthy_duration_s > 0
