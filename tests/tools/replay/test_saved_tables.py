"""Job tables as spreadsheets, pandas and schedulers save them."""

from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster.errors import InputError
from fakecluster.formats.source import decode_source
from fakecluster.formats.workloads import parse_workload


def read(*lines, name="jobs.csv"):
    return parse_workload(decode_source(name, "\n".join(lines).encode()))


def values(workload, *fields):
    return [tuple(getattr(job, field) for field in fields) for job in workload.jobs]


MOMENTS = (
    datetime.isoformat,
    str,
    lambda at: f"{at:%d.%m.%Y %H:%M:%S}",
    lambda at: f"{at:%Y-%m-%dT%H:%M:%S}+02:00",
    lambda at: f"{(at - datetime(1970, 1, 1)).total_seconds():.0f}",
    lambda at: f"{(at - datetime(1970, 1, 1)).total_seconds() * 1000:.0f}",
)
DURATIONS = (
    str,
    lambda s: f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}",
    lambda s: f"{s // 86400} days {s // 3600 % 24:02}:{s // 60 % 60:02}:{s % 60:02}",
    lambda s: f"{s // 86400}-{s // 3600 % 24:02}:{s // 60 % 60:02}:{s % 60:02}",
)
HEADINGS = (
    "name,submit_s,duration_s,cpus",
    "Job ID,Submit Time,Elapsed,cores",
    "job_name,created_at,Run Time,Num CPUs",
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 10**6), st.integers(1, 10**6)), min_size=1, max_size=4),
    *map(st.sampled_from, (HEADINGS, MOMENTS, DURATIONS)),
)
def test_every_spelling_of_a_table_gives_the_same_jobs(jobs, headings, moment, duration):
    rows = [
        f"j{n},{moment(datetime(2024, 3, 1) + timedelta(seconds=at_s))},{duration(run_s)},3"
        for n, (at_s, run_s) in enumerate(jobs)
    ]
    first_s = min(jobs)[0]
    found = values(read(headings, *rows), "at_s", "duration_s", "cpus")
    assert sorted(found) == sorted((at_s - first_s, run_s, 3) for at_s, run_s in jobs)


@pytest.mark.parametrize("last", ["Total,901", "Summe,900.8", "Average,450"])
def test_a_summary_row_is_left_out_and_said_to_be(last):
    workload = read("name,duration_s", "a,600.4", "b,300.4", last)
    assert values(workload, "name") == [("a",), ("b",)]
    assert f'"{last.split(",")[0]}" on line 4' in workload.notes[0]


def test_a_job_that_is_only_named_total_runs():
    assert values(read("name,duration_s", "a,600", "b,300", "total,5"), "duration_s")[-1] == (5,)


def test_a_repeated_name_is_an_error_only_where_a_job_needs_it():
    assert values(read("name,duration_s", "a,600", "a,700"), "duration_s") == [(600,), (700,)]
    with pytest.raises(InputError, match=r"jobs\.csv:\d"):
        read("name,duration_s,needs", "a,600,", "a,700,", "b,1,a")


def test_a_decimal_comma_is_read():
    assert values(read("name;duration_s;memory", "a;60;1,5GB"), "memory_bytes") == [(15 * 10**8,)]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (("name;duration_s", "a;1.200", "b;900"), r":2:.*1\.200"),
        (("name,duration_s,task", 'a,600,"x', "b,600,y"), ":2:.*quot"),
        (("name,duration", "a,10:30"), "could be 10:30:00 or 0:10:30"),
        (("name,submit,duration", "a,01/02/2024,5"), "could begin with its day or its month"),
    ],
)
def test_what_could_be_read_in_two_ways_is_refused_by_name(lines, message):
    with pytest.raises(InputError, match=message):
        read(*lines)


def test_memory_without_a_unit_stays_bytes_with_a_warning():
    workload = read("name,duration_s,memory", "a,600,48")
    assert values(workload, "memory_bytes") == [(48,)]
    assert "did you mean 48GB?" in workload.notes[0]


@pytest.mark.parametrize(
    "date", ["20250314", "2025031409", "14032025", "250314", "45730", "45730.375", "2460748.5"]
)
@pytest.mark.parametrize("column", ["submitted", "start"])
def test_a_date_written_as_a_number_is_refused(column, date):
    with pytest.raises(InputError, match=f'jobs.csv:2:2: {column}: "{date}" could be a date'):
        read(f"name,{column},duration_s", f"a,{date},600")


def test_seconds_among_which_one_looks_like_a_date_stay_seconds():
    workload = read("name,submit,duration,deadline", "a,45730,5,43200", "b,60,5,43200")
    assert values(workload, "at_s", "deadline_s") == [(45730, 43200), (60, 43200)]


def test_a_deadline_with_a_date_needs_arrivals_with_dates():
    with pytest.raises(InputError, match="no job arrives at one"):
        read("name,duration,deadline", "a,5,2025-03-14")


def test_a_count_makes_copies_and_a_need_is_of_them_all():
    workload = read("name,duration,count,needs", "a,5,2,", "b,5,,a")
    assert values(workload, "name", "needs") == [("a-1", ()), ("a-2", ()), ("b", ("a-1", "a-2"))]


@pytest.mark.parametrize(("heading", "each"), [("cpus", 8), ("CPUs per node", 8), ("NCPUS", 2)])
def test_a_job_of_several_nodes_holds_its_share_on_each(heading, each):
    workload = read(f"name,duration,NNodes,{heading}", "a,5,4,8")
    assert values(workload, "nodes", "cpus") == [(4, each)]


@pytest.mark.parametrize("heading", ["num_workers", "Replicas", "world size", "inst_num", "NTasks"])
def test_another_column_that_multiplies_a_job_is_refused_unless_it_says_1(heading):
    assert len(read(f"name,duration,{heading}", "a,5,1").jobs) == 1
    with pytest.raises(InputError, match="multiplies a job"):
        read(f"name,duration,{heading}", "a,5,1", "b,5,16")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (("name,duration,gpus_per_worker", "a,5,2"), "looks like gpus"),
        (("name,duration,cpus,mem_per_cpu", "a,5,2,4GB"), "looks like memory"),
        (("name,duration,gpus,gpus_per_node", "a,5,16,8"), "multiplies a job"),
        (("name,duration,nodes", "a,5,0"), "not a whole number from 1"),
        (("name,duration,count", f"{'n' * 1000},5,100000"), "limit of 64 MiB"),
    ],
)
def test_a_size_that_would_be_misread_or_explode_is_refused(lines, message):
    with pytest.raises(InputError, match=message):
        read(*lines)


def test_day_numbers_under_a_heading_of_seconds_stay_seconds_with_a_warning():
    workload = read("name,submit_s,duration_s", "a,45365.5,600")
    assert values(workload, "at_s") == [(45365.5,)]
    assert "format the column as dates" in workload.notes[0]


def test_a_leading_zero_in_yaml_is_not_octal():
    assert values(read("jobs: [{name: a, duration: 0600}]", name="w.yaml"), "duration_s") == [
        (600,)
    ]
