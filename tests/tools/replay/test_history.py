"""Ray's own exports of tasks and actors, as a workload."""

import contextlib
import json
import re
from datetime import datetime, timedelta, timezone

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
    assert re.search(f"looks cut off.* For a whole one, run: {command}$", hundred.notes[1])
    with pytest.raises(InputError, match=f"(?s)lacks --detail.*{command}"):
        read(json.dumps([{"task_id": "t", "attempt_number": 0, "state": "FINISHED"}]))


def test_what_never_ran_or_never_ended_is_mentioned():
    cancelled = task(3, 100, None, 200, state="FAILED")
    workload = read(json.dumps([*TASKS, cancelled, task(4, 100, 480, None)]))
    assert spans(workload) == [("f-1", 0, 60), ("f-2", 0, 15), ("f-3", 360, 30)]
    assert workload.notes[1:] == (
        "Left out, since they ended without running or the export has no time for them: 1.",
        "Still running at the export, and so cut off there: 1.",
    )


def test_pending_tasks_are_work_and_last_as_long_as_their_like():
    queued = task(3, 200, None, None, state="PENDING_NODE_ASSIGNMENT")
    blocked = task(4, 200, None, None, state="PENDING_ARGS_AVAIL")
    workload = read(json.dumps([*TASKS, queued, blocked]))
    assert spans(workload) == [("f-1", 0, 60), ("f-2", 100, 45), ("f-3", 360, 30), ("f-4", 395, 45)]


def test_pending_calls_lengthen_their_actors_life():
    call = task(4, 100, None, None, name="Model.score", type="ACTOR_TASK", **ACTOR)
    assert ("Model-1", 0, 190 + 39) in spans(read(json.dumps([*WITH_AN_ACTOR, call])))


def reply(rows, **counts):
    sizes = dict.fromkeys(("total", "num_after_truncation", "num_filtered"), len(rows))
    return {"result": True, "msg": "", "data": {"result": {**sizes, **counts, "result": rows}}}


def test_the_dashboards_reply_reads_like_the_command_lines_list():
    assert read(json.dumps(reply(TASKS), indent=1)) == read(json.dumps(TASKS))


@pytest.mark.parametrize(
    ("text", "sign"),
    [
        (json.dumps(reply(TASKS, total=9)), "Ray left out 7"),
        (json.dumps(reply(TASKS, num_filtered=5)), "Ray left out 3"),
        (json.dumps(reply(TASKS, partial_failure_warning="a node is down")), "a node is down"),
        (f"api.py:1: UserWarning: Limit last 2 entries\n{json.dumps(TASKS)}", "Limit last 2"),
        (json.dumps([task(1, 1, 2, 3, parent_task_id="t9")]), "lacks 1 that started others"),
    ],
)
def test_any_sign_of_missing_rows_is_passed_on(text, sign):
    assert any("cut off" in note and sign in note for note in read(text).notes)


def test_a_task_runs_by_its_fallback(write_cluster, run):
    write_cluster()
    other = {"label_key": "market", "operator": "LABEL_OPERATOR_NOT_IN", "label_values": ["a", "b"]}
    fallback = {"options": [{"label_selector": {"label_constraints": [other]}}]}
    row = task(1, 1, 2, 3, label_selector={"market": "a"}, fallback_strategy=fallback)
    assert run(json.dumps([row]), name="tasks.json")["finished_jobs"] == 1


GROUP_ID = "ab" * 18
IN_BUNDLE_1 = {"required_resources": {f"CPU_group_{i}{GROUP_ID}": 1.0 for i in ("", "1_")}}
GROUPED = [task(1, 130, 130, 190, **IN_BUNDLE_1), task(2, 130, 190, 250, **IN_BUNDLE_1)]


def write_group(folder, zone_h=0, **fields):
    """Two bundles on two nodes, asked for at 100 s and placed at 130 s."""
    created_s = datetime(2026, 3, 1, tzinfo=timezone(timedelta(hours=zone_h))).timestamp() + 100
    group = {
        "placement_group_id": GROUP_ID,
        "creator_job_id": "01000000",
        "state": "REMOVED",
        "bundles": [{"unit_resources": {"CPU": 1.0}, "node_id": node} for node in "ab"],
        "stats": {
            "creation_request_received_ns": f"{created_s * 1e9:.0f}",
            "end_to_end_creation_latency_us": "30000000",
        },
    }
    (folder / "placement-groups.json").write_text(json.dumps([group | fields]))
    (folder / "tasks.json").write_text(json.dumps(GROUPED))


@pytest.mark.parametrize("zone_h", [0, -8, 5.5])
def test_a_group_lasts_from_its_request_to_its_last_work_in_any_time_zone(folder, zone_h):
    write_group(folder, zone_h)
    assert spans(read_workload("tasks.json")) == [
        ("group-1", 0, 120),
        ("f-1", 30, 60),
        ("f-2", 30, 60),
    ]


def test_work_waits_for_its_bundle_and_the_whole_group_is_held_for_it(folder, write_cluster, run):
    write_cluster()
    write_group(folder)
    found = run(json.dumps(GROUPED), "--boot", "100s", name="tasks.json")
    group, first, second = found["jobs"]
    assert found["peak_workers"] == 2
    assert (first["start_s"], second["start_s"]) == (group["start_s"], first["finish_s"])
    assert group["finish_s"] == second["finish_s"] == group["start_s"] + 120


def test_a_group_outlasts_work_that_lost_its_node(folder, write_cluster, run):
    write_cluster()
    write_group(folder)
    faults = ", ".join(f"{{kind: crash, node: cpu-{number}, at: 100}}" for number in (1, 2))
    found = run(f"jobs: tasks.json\nfaults: [{faults}]", "--boot", "10s")
    group, _, last = found["jobs"]
    assert (found["restarts"], group["finish_s"]) == (1, last["finish_s"])


@pytest.mark.parametrize(("cpus", "strategy"), [(1, "PACK"), (2, "STRICT_SPREAD")])
def test_the_old_nodes_tell_whether_bundles_lay_apart_by_choice(folder, cpus, strategy):
    write_group(folder)
    nodes = [{"node_id": node, "resources_total": {"CPU": cpus}} for node in "ab"]
    (folder / "nodes.json").write_text(json.dumps(nodes))
    assert read_workload("tasks.json").jobs[0].strategy == strategy


def test_work_in_groups_is_refused_without_their_export(folder):
    (folder / "tasks.json").write_text(json.dumps(GROUPED))
    with pytest.raises(InputError, match="ray list placement-groups"):
        read_workload("tasks.json")
    (folder / "placement-groups.json").write_text("[]")
    assert [job.cpus for job in read_workload("tasks.json").jobs] == [1, 1]


@pytest.mark.parametrize("odd", [None, -1, "", [3], {"a": 1}, [{"unit_resources": 1}]])
@pytest.mark.parametrize("key", ["bundles", "stats", "state", "strategy"])
def test_a_damaged_group_is_read_or_refused(folder, key, odd):
    write_group(folder, **{key: odd})
    with contextlib.suppress(InputError):
        assert len(read_workload("tasks.json").jobs) == 3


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
