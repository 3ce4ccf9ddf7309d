"""`explain --status`: a pasted `ray status` gives the causes of the live cluster."""

import json
import random
import time

import pytest
import ray
from hypothesis import given, settings
from hypothesis import strategies as st
from ray.autoscaler.sdk import request_resources
from ray.util.placement_group import placement_group

from fakecluster import FakeCluster, faults
from fakecluster.errors import InputError
from fakecluster.formats.clusters import read_cluster
from fakecluster.formats.pasted_status import MAX_BYTES, parse_pasted_status
from fakecluster.formats.source import Source
from fakecluster.rayside.versions import takes_requests
from fakecluster.tools.check.incident import explain_incident

POOLS = {
    "cpu": {"max_workers": 3, "min_workers": 1},
    "gpu": {"resources": {"CPU": 4, "GPU": 1}, "max_workers": 2},
}
FULL = """\
======== Autoscaler status: 2026-03-01 10:00:30.5 ========
Node status
---------------------------------------------------------------
Active:
 2 gpu
Idle:
 1 head
 1 cpu
Pending:
 (no pending nodes)
Recent failures:
 (no failures)

Resources
---------------------------------------------------------------
Total Usage:
 2.0/12.0 CPU
 2.0/2.0 GPU
 0B/48.00GiB memory

From request_resources:
 (none)
Pending Demands:
 {'CPU': 1.0, 'GPU': 1.0}: 3+ pending tasks/actors
"""


def each_line(prefix):
    return "".join(f"{prefix.format(n)}{line}\n" for n, line in enumerate(FULL.splitlines()))


@pytest.fixture
def explain(cli, launcher):
    def run(text, exits=1, pools=POOLS, **settings):
        file = launcher(pools, **settings)
        result = cli("explain", file, "--status", "-", "--json", input=text, exits=exits)
        return json.loads(result.stdout) if exits < 2 else result.stderr

    return run


def codes(found):
    return [demand["cause"]["code"] for demand in found["pending"]]


def test_a_full_pool_is_named_with_the_line_to_change(explain):
    found = explain(FULL)
    assert found["pending"][0]["cause"]["text"] == 'pool "gpu" is at max_workers=2'
    assert sorted((n["pool"], n["causes"][0]["code"]) for n in found["nodes"]) == [
        ("cpu", "min_workers"),
        ("gpu", "task"),
        ("gpu", "task"),
    ]
    assert found["remedies"][0].endswith(':18: raise the maximum of "gpu" from 2 to 5.')


@pytest.mark.parametrize(
    "pasted",
    [
        each_line("  |   | 10:00:{:02}.5 | ").replace("\n", " |  \n"),
        FULL.replace(" 2.0/2.0 GPU", f" 0.0/1.0 CPU_group_0_{'e1' * 16}\n 2.0/2.0 GPU"),
        f"it is stuck again:\n```\n$ ray status\n{FULL}```\n2 gpu nodes, any idea?",
        FULL.replace("\n", "\r\n"),
        FULL.replace("Active:", "\x1b[1mActive:\x1b[0m"),
        FULL.replace("\n ", "\n"),
        FULL.replace("\n ", "\n\xa0").replace("'", "\u2019"),
        each_line("> "),
        each_line("2026-03-01T10:00:30.{}Z [pod/ray-head-x7/autoscaler] INFO monitor.py:42 -- "),
        json.dumps({"level": "info", "message": FULL}),
        FULL.replace("Active", "Healthy").replace("Total U", "U").replace("Pending Dem", "Dem"),
        FULL.encode("utf-16"),
        "`$ ray status " + FULL.replace("\n", " ") + "` any idea?",
        FULL.replace("'", "&#39;").replace("t_r", "t\\_r"),
        FULL + "Why {'CPU': 1.0, 'GPU': 1.0}: 3+ pending tasks/actors? I asked for {'GPU': 1}.",
        FULL.replace("Idle:", "2026-03-01 10:00:31,001 INFO scripts.py:9 -- Next steps\nIdle:"),
    ],
)
def test_a_status_as_people_paste_it_reads_like_a_clean_one(explain, pasted):
    assert explain(pasted) == explain(FULL)


def test_of_a_log_the_last_whole_status_counts(explain):
    found = explain(FULL.replace("3+", "1+") + FULL + FULL[:150])
    assert found["pending"][0]["count"] == 3
    assert "from line 25" in found["notes"][0]


@pytest.mark.parametrize("name", ["GPU", "accelerated"])
def test_a_pool_under_another_name_is_matched_and_mentioned(explain, name):
    found = explain(FULL.replace("2 gpu", f"2 {name}"))
    assert codes(found) == ["pool_max"]
    assert f'The file has no pool "{name}"; it is taken to be "gpu".' in found["notes"]


def test_where_paste_and_file_disagree_it_says_so(explain):
    notes = explain(FULL.replace("2 gpu", "3 gpu"))["notes"]
    assert "The paste's nodes have 2 GPU in all, but by the file they have 3." in notes
    assert 'The paste has 3 workers of pool "gpu", but the file allows 2.' in notes


def test_a_failed_launch_is_the_cause_while_the_pool_has_room(explain):
    failure = " gpu: LaunchFailed (latest_attempt: 10:00:20) - InsufficientCapacity"
    pools = {**POOLS, "gpu": {**POOLS["gpu"], "max_workers": 9}}
    [demand] = explain(FULL.replace(" (no failures)", failure), pools=pools)["pending"]
    assert demand["cause"] == {
        "code": "launch_failed",
        "text": 'a launch of pool "gpu" failed 00:00:10 earlier: InsufficientCapacity',
    }


@pytest.mark.parametrize(
    ("pasted", "refusal"),
    [
        (
            FULL + " {'CPU': 64.0}: 2+ pend",
            "<stdin>:25:1: \"{'CPU': 64.0}: 2+ pend\" is not a whole",
        ),
        (FULL.replace(" 1 cpu", " ..."), '<stdin>:8:1: "..." is not a whole entry'),
        (FULL.replace("2.0 GPU", "2.0 GPU all gone"), '"all gone" is not a whole entry'),
        (FULL.partition("From")[0], "ends before the demands"),
        (FULL.partition(" {")[0], "ends before the demands"),
    ],
)
def test_a_status_with_a_piece_missing_is_refused(explain, pasted, refusal):
    assert refusal in explain(pasted, exits=2)


def test_text_with_no_status_is_bad_input(explain):
    assert "<stdin>: there is no status" in explain("No cluster status.\nUsage:\n", exits=2)


def test_a_paste_past_a_limit_is_refused(explain):
    assert "limit of 16 MiB" in explain(" " * (MAX_BYTES + 1), exits=2)
    assert "limit of 500,000" in explain(FULL + "\n" * 500_000, exits=2)
    assert "<stdin>:5:1" in explain(FULL.replace("2 gpu", "99999999 gpu"), exits=2)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(0, len(FULL)), st.integers(0, 20), st.text("{}:,+*/ 0.9e'(\n", max_size=6))
def test_a_damaged_paste_is_read_or_refused_and_invents_no_demand(at, cut, noise):
    try:
        status = parse_pasted_status(Source("paste", FULL[:at] + noise + FULL[at + cut :]))
    except InputError as error:
        assert error.problems[0].source == "paste"
    else:
        assert len(status.tasks) <= 1 and not status.groups


def add_some_work(cluster, choose):
    nap = ray.remote(lambda seconds: time.sleep(seconds))
    held = []
    if choose.random() < 0.25:
        cluster.inject(faults.Stockout(choose.choice(list(POOLS))))
    shapes = [{"num_cpus": 2}, {"num_gpus": 1}, {"num_cpus": 9}, {"resources": {"licence": 1}}]
    for shape in choose.sample(shapes, choose.randint(1, 3)):
        seconds = choose.choice([20, 10_000])
        held += [nap.options(**shape).remote(seconds) for _ in range(choose.randint(1, 8))]
    if choose.random() < 0.3:
        held.append(placement_group([{"CPU": 4}] * choose.choice([1, 7]), "STRICT_SPREAD"))
    if choose.random() < 0.2 and takes_requests(cluster.autoscaler):
        request_resources(bundles=[{"CPU": 4}] * choose.choice([2, 9]))
    return held


def causes_of(explanation):
    """A status lists a shape's demands together, and names no node as we do."""
    pending = {(d.kind, frozenset(d.resources.items()), d.cause.code) for d in explanation.pending}
    return pending, sorted((n.pool, sorted(c.code for c in n.causes)) for n in explanation.nodes)


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("seed", range(12))
def test_a_printed_status_gives_the_causes_of_the_live_cluster(launcher, version, seed):
    choose = random.Random(seed)
    file = read_cluster(launcher(POOLS)).with_autoscaler(version)
    with FakeCluster(config=file.name, autoscaler=version) as cluster:
        held = add_some_work(cluster, choose)
        cluster.advance(choose.choice([32, 212, 602]))
        live, text = cluster.explain(), cluster.status(verbose=True).text
        del held
    pasted = explain_incident(file, parse_pasted_status(Source("paste", text)), False)
    assert causes_of(pasted.explanation) == causes_of(live), text
