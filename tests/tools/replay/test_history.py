"""Ray's own exports of tasks and actors, as a workload."""

import contextlib
import json
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster.errors import InputError
from fakecluster.formats.source import decode_source
from fakecluster.formats.workloads import parse_workload, read_workload


def printed(seconds):
    return seconds and str(datetime(2026, 3, 1) + timedelta(seconds=seconds))


def task(number, created, start, end, ready=None, name="f", **fields):
    states = {"PENDING_ARGS_AVAIL": created, "PENDING_NODE_ASSIGNMENT": ready or created}
    return {
        "task_id": f"t{number}",
        "attempt_number": 0,
        "name": name,
        "type": "NORMAL_TASK",
        "required_resources": {"CPU": 1.0},
        "events": [{"state": state, "created_ms": printed(at)} for state, at in states.items()],
        "creation_time_ms": printed(created),
        "start_time_ms": printed(start),
        "end_time_ms": printed(end),
        **fields,
    }


ACTOR = {"actor_id": "a", "required_resources": {"CPU": 1.0, "GPU": 0.5}}
TASKS = [
    task(1, 100, 400, 460, required_resources={"CPU": 2.0, "memory": 1e9, "licence": 1.0}),
    task(2, 100, 465, 495, ready=460),
]
WITH_AN_ACTOR = [
    task(1, 100, 110, 111, name="Model.__init__", type="ACTOR_CREATION_TASK", **ACTOR),
    task(2, 100, 111, 150, name="Model.score", type="ACTOR_TASK", **ACTOR),
    task(3, 100, 100, 300),
]


def read(text):
    return parse_workload(decode_source("tasks.json", text.encode()))


def spans(workload):
    return [(job.name, job.at_s, job.duration_s) for job in workload.jobs]


def test_a_task_arrives_when_it_was_ready_and_its_old_wait_is_no_part_of_it():
    workload = read(json.dumps(TASKS))
    assert spans(workload) == [("f-1", 0, 60), ("f-2", 360, 30)]
    first = workload.jobs[0]
    assert (first.cpus, first.memory_bytes, first.resources) == (2, 10**9, {"licence": 1})


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(TASKS, indent=2).replace("\n", "\r\n"),
        f"Defaulted container ray-head\n{json.dumps(TASKS)}\n",
        f"{json.dumps(TASKS[:1])}\n{json.dumps(TASKS)}\n",
        json.dumps([dict(reversed(row.items())) for row in TASKS]),
        "\n".join(map(json.dumps, TASKS)),
    ],
)
def test_an_export_as_people_save_it_reads_like_a_clean_one(text):
    assert read(text).jobs == read(json.dumps(TASKS)).jobs


@pytest.mark.parametrize(("state", "life_s"), [("ALIVE", 190), ("DEAD", 40)])
def test_an_actor_holds_its_resources_for_its_life(folder, state, life_s):
    (folder / "tasks.json").write_text(json.dumps(WITH_AN_ACTOR))
    (folder / "actors.json").write_text(json.dumps([{"class_name": "M", "state": state, **ACTOR}]))
    [actor] = (job for job in read_workload("tasks.json").jobs if job.task == "Model")
    assert (actor.at_s, actor.duration_s, actor.cpus, actor.gpus) == (0, life_s, 1, 0.5)


def test_an_export_at_rays_limit_or_without_detail_gets_the_command_for_a_whole_one():
    command = "ray list tasks --detail --format json --limit 10000 > tasks.json"
    hundred = read(json.dumps([task(number, 1, 2, 3) for number in range(100)]))
    assert hundred.notes[1].endswith(f"looks cut off. For a whole one, run: {command}")
    with pytest.raises(InputError, match=f"(?s)lacks --detail.*{command}"):
        read(json.dumps([{"task_id": "t", "attempt_number": 0, "state": "FINISHED"}]))


def test_what_never_ran_or_never_ended_is_mentioned():
    workload = read(json.dumps([*TASKS, task(3, 100, None, None), task(4, 100, 480, None)]))
    assert spans(workload) == [("f-1", 0, 60), ("f-2", 0, 15), ("f-3", 360, 30)]
    assert workload.notes[1:] == (
        "Left out, since they never ran or the export has no time for them: 1.",
        "Still running at the export, and so cut off there: 1.",
    )


def test_a_run_sets_what_happened_beside_what_it_predicts(write_cluster, run):
    write_cluster({"cpu": {"CPU": 4, "memory": 10**10, "licence": 1}})
    found = run(json.dumps(TASKS), "--boot", "cpu=10s", name="tasks.json")
    assert (found["recorded"]["makespan_s"], found["recorded"]["wait_s"]["max"]) == (395, 300)
    assert found["makespan_s"] == pytest.approx(405, abs=6)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.data())
def test_a_damaged_export_is_read_or_refused(data):
    rows = json.loads(json.dumps(WITH_AN_ACTOR))
    row = data.draw(st.sampled_from(rows))
    odd = st.sampled_from([None, -1, 1e300, "", "2026-13-01", [], [3], {"CPU": "1"}, True])
    row[data.draw(st.sampled_from(sorted(row)))] = data.draw(odd)
    text = json.dumps(rows)
    with contextlib.suppress(InputError):
        jobs = read(text[: data.draw(st.sampled_from([None, -1, 500]))]).jobs
        assert 1 <= len(jobs) <= 3
        assert all(0 <= job.duration_s <= 200 and 0 <= job.at_s <= 200 for job in jobs)
