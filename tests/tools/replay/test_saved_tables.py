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


def test_a_spreadsheets_day_numbers_stay_seconds_with_a_warning():
    workload = read("name,submit,duration_s", "a,45365.5,600")
    assert values(workload, "at_s") == [(45365.5,)]
    assert "format the column as dates" in workload.notes[0]


def test_a_leading_zero_in_yaml_is_not_octal():
    assert values(read("jobs: [{name: a, duration: 0600}]", name="w.yaml"), "duration_s") == [
        (600,)
    ]
