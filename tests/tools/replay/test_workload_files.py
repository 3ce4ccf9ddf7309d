import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster import faults
from fakecluster.errors import InputError
from fakecluster.formats.faults import FAULT_KINDS
from fakecluster.formats.prices import parse_prices
from fakecluster.formats.source import Source, decode_source
from fakecluster.formats.workloads import job_table, parse_workload, read_workload
from fakecluster.spec.workload import Job, TimedFault

TABLE = "name,submit_s,duration_s,cpus,gpus,memory\na,0,1200.5,2,0,1GB\nb,30,60,0.5,1,2000\n"
TABLE_JOBS = (
    Job("a", duration_s=1200.5, cpus=2, memory_bytes=10**9),
    Job("b", at_s=30, duration_s=60, cpus=0.5, gpus=1, memory_bytes=2000),
)
PODS = (
    "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,"
    "creation_time,deletion_time,scheduled_time\n"
    "p0,1500,2,1,250,T4,LS,Running,10,100,40\n"
    "p1,1000,2,0,0,,BE,Pending,20,30,\n"
)
YAML = """\
deadline: 3h
cpus_per_task: {train: 8}
jobs:
  - {name: a, cpus: 1, memory: 1GB, duration: 10s, at: 1m, deadline: 5m}
  - {name: b, task: train, needs: [a], gpus: 1, duration: 2h, count: 2}
  - {name: c, needs: b, memory: 500, duration: 1}
faults:
  - {kind: stockout, pool: gpu, at: 5m, for: 10m}
  - {kind: Preempt, node: gpu-1, notice: 30s}
  - {kind: config-change, pools: {gpu: {max_workers: 1}}, idle_timeout: 1m}
"""


def read(text, name="work"):
    return parse_workload(decode_source(name, text.encode()))


def problems(text):
    with pytest.raises(InputError) as raised:
        read(text)
    return raised.value.problems


@pytest.mark.parametrize(
    "saved",
    [
        TABLE,
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", ", "),
        TABLE.replace("1200.5", '"1,200.5"'),
        "Jobs of March, by name\n\n" + TABLE,
        "Jobs:\n" + TABLE,
        "sep=;\n" + TABLE.replace(",", ";"),
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("name,submit_s,duration_s,cpus", "NAME,Submit (s),Duration_S,CPUs"),
        TABLE + "Total,30,1260.5,2.5,1,\n",
        f"```csv\n{TABLE}```",
        TABLE.replace("\n", ",,\n,,,,,\n\n"),
    ],
)
def test_a_job_table_as_people_save_it_reads_like_a_clean_one(saved):
    assert read(saved).jobs == TABLE_JOBS


def test_every_bad_cell_is_named_by_line_and_column():
    found = problems("Title\nname,duration_s,cpus\na,soon,1\na,5,-1\nc,,1\n")
    assert sorted((p.line, p.column) for p in found) == [(3, 2), (4, 3), (5, 2)]


def test_a_number_that_reads_two_ways_is_not_guessed():
    assert "1234 or 1.234" in problems("name;duration_s\na;1,234\n")[0].cause
    assert read("name;duration_s\na;1,234\nb;0,5\n").jobs[0].duration_s == 1.234


def test_a_row_that_is_cut_short_is_refused():
    assert problems(TABLE + "c,40,6")[0].line == 4
    assert read(TABLE + "total,40,6\n").jobs[2] == Job("total", at_s=40, duration_s=6)


def test_a_column_that_is_not_understood_is_mentioned():
    assert "colour" in read("name,duration_s,colour\na,1,4\n").notes[0]


def test_a_pod_arrives_when_created_and_runs_while_scheduled():
    workload = read(PODS)
    pod = Job("p0", at_s=10, duration_s=60, cpus=1.5, gpus=0.25, memory_bytes=2 * 2**20)
    assert workload.jobs == (pod,)
    assert len(workload.notes) == 2


def test_a_count_makes_copies_and_its_name_stands_for_all():
    workload = read(YAML)
    a, b1, b2, c = workload.jobs
    assert (a.at_s, a.duration_s, a.deadline_s, a.memory_bytes) == (60, 10, 300, 10**9)
    assert (b1.name, b2.name, b2.needs, b2.deadline_s) == ("b-1", "b-2", ("a",), 10800)
    assert c.needs == ("b-1", "b-2")
    assert workload.request(b1) == {"CPU": 8, "GPU": 1}
    assert workload.request(c) == {"CPU": 1, "memory": 500}


def test_faults_carry_their_timing():
    assert read(YAML).faults == (
        TimedFault(faults.Stockout("gpu"), 300, 600),
        TimedFault(faults.Preempt("gpu-1", notice_s=30)),
        TimedFault(faults.ConfigChange({"gpu": {"max_workers": 1}}, idle_timeout_s=60)),
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("jobs: [{name: a, duration: 1, needs: [a]}]", "a -> a"),
        ("name,duration,needs\na,1,b\nb,1,a", "a -> b -> a"),
        ("jobs: [{name: load, duration: 1}, {name: b, duration: 1, needs: [laod]}]", '"load"'),
        ("jobs: [{name: a, duration: 1, cpu: 1}]", 'Did you mean "cpus"'),
        ("job: []", 'Did you mean "jobs"'),
        ("jobs: [{name: a, duration: 1, gpus: 1.5}]", "whole GPUs"),
        ("jobs: [{name: a, duration: 1e300}]", "100 years"),
        ("jobs: [{name: a, duration: 1, cpus: 1, resources: {CPU: 8}}]", "CPU is given twice"),
        ("jobs: [{name: a, duration: 1, at: 20250314}]", "a date such as 2025-03-14"),
        ("jobs: missing.csv", "which is no file"),
        ("jobs: [{name: a, duration: 1, count: 2000000}]", "limit of 1,000,000 jobs"),
        ("jobs: [{name: a, duration: 1, count: 2}, {name: a-1, duration: 1}]", "two jobs"),
        ("jobs: [{name: a, duration: 1}]\nfaults: [{kind: quota}]", "max_nodes is missing"),
        ("jobs: [{name: a, duration: 1}]\nfaults: [{kind: stokout}]", '"stockout"'),
        ("available_node_types: {}", "a cluster, not a workload"),
    ],
)
def test_a_mistake_is_named(text, words):
    assert words in "\n".join(map(str, problems(text)))


@pytest.mark.parametrize(
    "text",
    [
        "cpu: 0.5\ngpu: $3",
        '{"prices": {"cpu": 0.5, "gpu": 3}}',
        "Pool;USD per hour\ncpu;0,5\ngpu;3",
    ],
)
def test_prices_are_a_mapping_or_a_table(text):
    prices = parse_prices(Source("prices", text))
    assert {price.name: price.usd_per_hour for price in prices} == {"cpu": 0.5, "gpu": 3}


@pytest.mark.parametrize(
    ("at_the_limit", "one_more", "limit"),
    [
        (TABLE + "c,0,1,1,0,0\nTotal,30,1261.5,3.5,1,\n", "d,bad,1,1,0,0\n", "3 jobs"),
        (PODS + "p2,1,2,0,0,,,,1,3,2\np3,1,2,0,0,,,,1,3,2\n", "p4,bad,2,0,0,,,,1,3,2\n", "3 jobs"),
        ("name,duration,needs\na,1,\nb,1,a\n", "c,bad,a|b\n", "2 dependencies"),
    ],
)
def test_a_table_past_a_limit_is_refused_unparsed(monkeypatch, at_the_limit, one_more, limit):
    monkeypatch.setattr(job_table, "MAX_JOBS", 3)
    monkeypatch.setattr(job_table, "MAX_DEPENDENCIES", 2)
    assert read(at_the_limit).jobs
    [problem] = problems(at_the_limit + one_more)
    assert problem.cause == f"the table passes the limit of {limit}."


def test_a_workflow_past_the_limit_of_jobs_is_refused(monkeypatch):
    monkeypatch.setattr("fakecluster.formats.wfformat.MAX_JOBS", 1)
    tasks = [{"name": name, "runtime": 1} for name in "ab"]
    assert read(json.dumps({"workflow": {"tasks": tasks[:1]}})).jobs
    assert "limit of 1 jobs" in problems(json.dumps({"workflow": {"tasks": tasks}}))[0].cause


@st.composite
def damaged(draw):
    text = draw(st.sampled_from([TABLE, PODS, YAML, "pool,price\ncpu,1\n", "cpu: 1\n"]))
    pieces = st.sampled_from([*',;"\n:[]{}-', "", "1e999", "nan", "null", *FAULT_KINDS])
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(pieces | st.text()) + text[start + draw(st.integers(0, 8)) :]
    return text


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(damaged())
def test_any_text_gives_a_result_or_an_input_error(text):
    with contextlib.suppress(InputError):
        assert read(text).jobs
    with contextlib.suppress(InputError):
        assert parse_prices(decode_source("prices", text.encode()))


@pytest.mark.shared
def test_the_alibaba_trace_has_the_published_counts(shared):
    folder = shared / "data/arrivals"
    for name, expected in json.loads((folder / "expected.json").read_text())["files"].items():
        if "pods" in expected:
            jobs = read_workload(folder / name).jobs
            assert len(jobs) == expected["pods"] - expected["never_scheduled"]
            gpu_hours = sum(job.gpus * job.duration_s for job in jobs) / 3600
            assert gpu_hours == pytest.approx(expected["gpu_hours"], abs=0.001)
