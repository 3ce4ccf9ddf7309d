"""A workload's `serve` list, and the files that it names."""

import json

import pytest

from fakecluster.errors import InputError
from fakecluster.formats.workloads import read_workload
from fakecluster.spec.chance import Rate, Spread
from fakecluster.spec.traffic import RequestLog, Slo
from fakecluster.tools.replay.drawing import drawn_requests

DATE_S = 1_800_000_000


@pytest.fixture
def read(tmp_path):
    def read(*entries, **files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        (tmp_path / "work.json").write_text(json.dumps({"serve": entries}))
        return read_workload(tmp_path / "work.json")

    return read


@pytest.fixture
def arrivals(read):
    def arrivals(text, **more):
        entry = {"deployment": "Api", "latency": 1, "traffic": "file", **more}
        return read(entry, file=text).traffic[0].arrivals

    return arrivals


def matrix(*series):
    result = [
        {"metric": labels, "values": [[DATE_S + at_s, str(x)] for at_s, x in values.items()]}
        for labels, values in series
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


@pytest.mark.parametrize(
    "text",
    [
        '"Time","Api"\n2027-01-15 08:00:00,2 req/s\n2027-01-15 08:00:30,1.5K req/s\n',
        'sep=,\n"Time","sum(rate(x[1m]))"\n1800000000000,2\n1800000030000,1500\n',
        "Time;Other;Api\n15.01.2027 08:00:30;9;1500,0\n15.01.2027 08:00:00;9;2,0\n",
        "at,requests per minute\n0,120\n30,90000\n",
        "time,deployment,rps\n0,Api,2\n0,Web,7\n30s,Api,1500\n30s,Web,7\n",
        "Time,anything\n0,120 req/m\n30,90K req/m\nTotal,90120\n",
        matrix(({}, {0: 2, 30: 1500})),
        matrix(({"pod": "a"}, {0: 2, 30: 1000}), ({"pod": "b"}, {0: "NaN", 30: 500})),
        matrix(({"deployment": "Api"}, {0: 2, 30: 1500}), ({"deployment": "Web"}, {0: 9, 30: 9})),
        matrix(({"__name__": "requests_total"}, {0: 50_000, 30: 50_060, 60: 45_000})),
    ],
)
def test_rates_read_the_same_however_they_were_exported(arrivals, text):
    assert arrivals(text) == Rate(((0, 2), (30, 1500)), until_s=60)


def test_missing_samples_are_no_traffic(arrivals):
    expected = Rate(((0, 2), (10, 3), (20, 0), (30, 4)), until_s=40)
    assert arrivals(matrix(({}, {0: 2, 10: 3, 30: 4}))) == expected
    assert arrivals("Time,Api\n0,2\n10,3\n20,\n30,4\n") == expected


def test_until_cuts_a_file_short_and_never_stretches_it(arrivals):
    rates = "time,rps\n0,2\n30,4\n"
    assert [arrivals(rates, until=s).expected for s in (20, 45, 600)] == [40, 120, 180]
    assert arrivals("timestamp\n0\n0.5\n9\n", until=5).times_s == (0, 0.5)


@pytest.mark.parametrize(
    "text",
    [
        "id,timestamp,latency_s\na,1800000000,0.25\nb,1800000001.5,2\n",
        "Timestamp,Duration (ms)\n2027-01-15T08:00:01.5Z,2000\n2027-01-15T08:00:00Z,250\n",
        "arrival_ms;latency\n0;250ms\n1500;2\n",
        "time,deployment,latency\n0,Api,0.25\n1,Web,9\n1.5,Api,2\n",
    ],
)
def test_a_log_has_a_row_for_each_request(arrivals, text):
    assert arrivals(text) == RequestLog((0, 1.5), 1.5, (0.25, 2))


def test_a_latency_is_worked_out_from_the_callers_row(read):
    front = {"deployment": "Api", "traffic": "log", "calls": "Llm", "latency": "10ms"}
    model = {"deployment": "Llm", "latency": {"base": 1, "per": {"output_tokens": "20ms"}}}
    work = read(front, model, log="TIMESTAMP,Output Tokens\n0,100\n1,50\n")
    requests = [request for _, request in drawn_requests(work.traffic[0], work, seed=0)]
    assert [(x.latency_s, x.calls[0][0].latency_s) for x in requests] == [(0.01, 3), (0.01, 2)]


def test_files_that_overlap_share_their_start(read):
    entries = [{"deployment": name, "latency": 1, "traffic": name} for name in "abc"]
    starts_s = {"a": DATE_S + 5, "b": DATE_S, "c": DATE_S + 999}
    work = read(*entries, **{x: f"timestamp\n{s}\n{s + 10}\n" for x, s in starts_s.items()})
    assert [each.arrivals.times_s for each in work.traffic] == [(5, 15), (0, 10), (0, 10)]


def test_an_entry_has_a_spread_and_an_slo(read):
    entry = {"deployment": "Api", "until": 9, "traffic": [{"rps": 1}], "slo": {"p99.9": "3s"}}
    [traffic] = read(entry | {"latency": {"p50": "1s", "p95": "4s"}}).traffic
    assert (traffic.latency, traffic.slo) == (Spread(1, 4), Slo(99.9, 3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Time,A,B\n0,1,2\n9,1,2\n", "file:1: it is not clear which column"),
        ("timestamp,requests\n0,5\n60,7\n", "could be a rate, or a count"),
        ("Time,Api\n0,5 ms\n60,7 ms\n", "file:2:2: Api: '5 ms' is not a rate"),
        ("Time,Api\n0,5\n0,7\n", "another row has the same time"),
        ("timestamp\n45730.25\n45730.5\n", "could be a date, or seconds"),
        ("timestamp\n5\n2027-01-15 08:00:00\n", "other rows have dates"),
        ("date,time\n2027-01-15,23:59:00\n2027-01-16,00:01:00\n", "in two columns"),
        ("id,tokens\na,5\n", "no column has the time"),
        ("Time,Api\n0,\n60,\n", "no column has a rate"),
        ("timestamp\n2027-01-15 08:00\n2027-01-15 08:00\n", "the times have no seconds"),
        ("timestamp\n", "there are no rows"),
        ('{"data": {"resultType": "vector", "result": []}}', "not the answer to a range query"),
        (matrix(({"__name__": "ongoing_requests"}, {0: 1, 9: 2})), "neither a rate nor a counter"),
        (matrix(({}, {0: 5000, 9: 5100, 18: 5300})), "looks like a sum of counters"),
        (matrix(({"deployment": "A"}, {0: 1}), ({"deployment": "B"}, {0: 1})), "no series has"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(arrivals, text, message):
    with pytest.raises(InputError, match=message):
        arrivals(text)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"calls": ["Api"]}, "call each other in a cycle: Api -> Api"),
        ({"calls": ["Llm"]}, '"Llm" has no entry'),
        ({"latency": None}, "latency is missing"),
        ({"latency": {"p50": 2, "p95": 1}}, "a time from p50 up"),
        ({"latency": {"per": {"tokens": 1}}}, "only a file with a row for each request"),
        ({"options": {"num_replica": 2}}, 'Did you mean "num_replicas"'),
        ({"scale": 10**7}, "limit of 10,000,000 requests"),
        ({"traffic": "lost.csv"}, "which is no file"),
        ({"arrivals": "bursty"}, "poisson or even"),
    ],
)
def test_a_wrong_entry_is_refused(read, change, message):
    entry = {"deployment": "Api", "latency": 1, "until": 9, "traffic": [{"rps": 1}]}
    with pytest.raises(InputError, match=message):
        read(entry | change)
