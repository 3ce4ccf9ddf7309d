import contextlib
import dataclasses
import errno
import json
import os
import pathlib
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster.analysis.cost import cost_over_time
from fakecluster.analysis.summary import summarize
from fakecluster.errors import InputError
from fakecluster.formats.run_file import parse_run, read_run, run_file_text
from fakecluster.formats.source import Source
from fakecluster.report.figures import format_duration
from fakecluster.report.files import write_atomically
from fakecluster.report.saved_status import status_at
from fakecluster.report.timeline import node_states

# Every later release must open this file as it is.
VERSION_1 = pathlib.Path(__file__).with_name("run_version_1.json")


def test_a_file_of_version_1_gives_the_same_figures():
    assert summarize(read_run(VERSION_1)) == {
        "makespan_s": 1900,
        "cost_usd": pytest.approx(0.1 + 2 * 0.5 + 2 * 0.75),
        "billed_hours": 2.25,
        "node_seconds": {"head": 3600, "gpu": 4500},
        "wait_s": {"p50": 100, "p95": 400, "max": 400},
        "mean_wait_s": 250,
        "peak_workers": 2,
        "final_workers": 1,
        "launches": 2,
        "finished_jobs": 2,
        "unfinished_jobs": 1,
        "restarts": 1,
        "missed_deadlines": 1,
        "end_s": 3600,
        "idle_cost_usd": pytest.approx(5 / 3),
        "utilization": {},
    }


def test_the_status_at_a_time_is_the_last_one_before_it():
    assert status_at(VERSION_1, 99.9).text == "Node status\n\nPending: gpu"
    assert status_at(VERSION_1, 100).active_nodes == {"gpu": 1}
    assert status_at(VERSION_1, None, verbose=True).text == "Node status\n\nActive: gpu\n\ngpu-1"


def test_cost_rises_with_the_machines_that_run():
    times_s, spent = zip(*cost_over_time(read_run(VERSION_1)), strict=True)
    assert times_s == (0, 900, 1800, 3600)
    assert spent == pytest.approx((0, 0.525, 1.55, 2.6))


def test_a_lane_covers_the_machine_from_launch_to_termination():
    record = read_run(VERSION_1)
    assert list(node_states(record.machines[1], record)) == [
        ("booting", 0, 100),
        ("busy", 100, 700),
        ("idle", 700, 1700),
        ("Ray down", 1700, 1800),
    ]


def test_a_record_survives_saving():
    record = read_run(VERSION_1)
    assert parse_run(Source("run.json", run_file_text(record))) == record


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 99', "Upgrade fakecluster"),
        ('"end_s": 3600', '"end_s": "late"', "damaged at run.end_s"),
        ("fakecluster-run", "other", "not a saved run"),
        ('"failure": null\n}', "", "not a whole saved run"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(old, new, words):
    with pytest.raises(InputError, match=words):
        parse_run(Source("run.json", VERSION_1.read_text().replace(old, new)))


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.data())
def test_any_damage_gives_a_status_or_an_input_error(data):
    parent = document = json.loads(VERSION_1.read_text())
    while True:
        key = data.draw(st.sampled_from([*parent] if type(parent) is dict else range(len(parent))))
        if not (
            isinstance(parent[key], dict | list) and parent[key] and data.draw(st.integers(0, 5))
        ):
            break
        parent = parent[key]
    parent[key] = data.draw(st.sampled_from([None, -1, 99, 1e999, "x", [], [[]], {}, True]))
    with contextlib.suppress(InputError):
        history = parse_run(Source("run.json", json.dumps(document))).statuses
        assert not history.changes or isinstance(history.at(100, verbose=True).text, str)


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = tmp_path / "run.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OSError, match=r"run\.json"):
        write_atomically(path, "new")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_kill_while_writing_leaves_the_old_file(tmp_path):
    (tmp_path / "run.json").write_text("old")
    program = (
        "import os; from fakecluster.report.files import write_atomically\n"
        "os.fsync = lambda _: os.kill(os.getpid(), 9)\n"
        "write_atomically('run.json', 'new')"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -9
    assert [(path.name, path.read_text()) for path in tmp_path.glob("[!.]*")] == [
        ("run.json", "old")
    ]


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0s"), (59.99, "1m 00s"), (3599.9, "1h 00m"), (90000, "25h 00m"), (3e5, "3d 11h")],
)
def test_durations_round_into_the_next_unit(seconds, text):
    assert format_duration(seconds) == text


def test_a_run_with_long_lists_opens_as_it_was_and_stays_small(write_cluster, folder, cli):
    jobs = [{"name": f"j{n}", "cpus": 3 + n / 1000, "duration": 20} for n in range(60)]
    (folder / "work.yaml").write_text(json.dumps({"jobs": jobs}))
    cli("run", write_cluster(), "work.yaml", "--autoscaler", "v2", "--save", "run.json")
    record = read_run("run.json")
    status = status_at("run.json", 130)
    started = sum(job.start_s < 130 for job in record.jobs)
    assert len(status.pending_demands) == status.text.count("1+ pending") == 60 - started
    whole = json.dumps(dataclasses.asdict(record), separators=(",", ":"))
    assert len(whole) > 3 * (folder / "run.json").stat().st_size
    as_version_1 = {"format": "fakecluster-run", "version": 1, **json.loads(whole)}
    assert parse_run(Source("run", json.dumps(as_version_1))) == record
    assert parse_run(Source("run", run_file_text(record))) == record


@pytest.mark.parametrize("edit", [{"like": 1, "parts": []}, {"like": 0, "parts": [[0, 9]]}, {}])
def test_an_edit_of_what_is_not_there_is_damage(edit):
    document = json.loads(VERSION_1.read_text())
    document["statuses"]["paragraphs"][1] = edit
    with pytest.raises(InputError, match=r"damaged at run\.statuses"):
        parse_run(Source("run", json.dumps(document)))


def test_a_run_that_repeats_more_than_any_small_file_may_opens_as_it_was(monkeypatch):
    monkeypatch.setattr("fakecluster.formats.run_edits._MAX_SIZE", 0)
    record, lines = read_run(VERSION_1), [f"{n:>200}" for n in range(1000)]
    paragraphs = tuple("\n".join([*lines, str(tick)]) for tick in range(700))
    statuses = dataclasses.replace(record.statuses, paragraphs=paragraphs)
    record = dataclasses.replace(record, statuses=statuses)
    text = run_file_text(record)
    assert len(text) < 500_000
    assert parse_run(Source("run", text)) == record


def test_edits_that_stand_for_too_much_are_refused(monkeypatch):
    monkeypatch.setattr("fakecluster.formats.run_edits._MAX_SIZE", 1000)
    monkeypatch.setattr("fakecluster.formats.run_edits._SIZE_PER_CHARACTER", 0)
    document = json.loads(VERSION_1.read_text())
    first = document["statuses"]["changes"][0]
    edits = [[{"resources": {"CPU": 1}, "count": 1}], *([[0, 2**n]] * 2 for n in range(10))]
    document["statuses"]["changes"] = [
        {**first, "data": {**first["data"], "pending_demands": edit}} for edit in edits
    ]
    with pytest.raises(InputError, match=r"damaged at run\.statuses"):
        parse_run(Source("run", json.dumps(document)))


def test_a_saved_status_follows_work_that_needs_no_tick(write_cluster, folder, cli):
    write_cluster({"cpu": {"CPU": 4, "min": 1}})
    (folder / "work.yaml").write_text("jobs: [{name: a, at: 300, cpus: 3, duration: 100}]")
    cli("run", "cluster.yaml", "work.yaml", "--save", "run.json")
    assert "3.0/4.0 CPU" in cli("status", "run.json", "--at", "310").stdout
