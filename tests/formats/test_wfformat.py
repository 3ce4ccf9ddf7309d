import functools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster.errors import InputError
from fakecluster.formats.documents import parse_document
from fakecluster.formats.source import Source
from fakecluster.formats.wfformat import is_wfformat, parse_wfformat, read_wfformat


def inline(tasks_key="tasks", runtime="runtime", size="size"):
    def file(link, name, bytes_):
        return {"link": link, "name": name, size: bytes_}

    split = [file("input", "raw", 999), file("output", "left", 10), file("output", "right", 20)]
    tasks = [
        {"name": "split_ID01", "id": "ID01", runtime: 2, "parents": [], "files": split},
        {
            "name": "count_ID02",
            "id": "ID02",
            runtime: 3.5,
            "cores": 2,
            "memory": 4,
            "parents": ["split_ID01"],
            "files": [file("input", "right", 20), file("input", "raw", 999)],
        },
    ]
    return {"name": "tiny", "workflow": {tasks_key: tasks}}


def specified():
    tasks = [
        {"name": "split", "id": "split_ID01", "outputFiles": ["left", "right"]},
        {
            "name": "count",
            "id": "count_ID02",
            "parents": ["split_ID01"],
            "inputFiles": ["right", "raw"],
        },
    ]
    sizes = {"raw": 999, "left": 10, "right": 20}
    files = [{"id": name, "sizeInBytes": size} for name, size in sizes.items()]
    runs = [
        {"id": "count_ID02", "runtimeInSeconds": 3.5, "coreCount": 2, "memoryInBytes": 4000},
        {"id": "split_ID01", "runtimeInSeconds": 2},
    ]
    workflow = {"specification": {"tasks": tasks, "files": files}, "execution": {"tasks": runs}}
    return {"name": "tiny", "schemaVersion": "1.5", "workflow": workflow}


def parsed(data):
    return parse_document(Source("flow.json", json.dumps(data, indent=1)))


def problems_of(data):
    with pytest.raises(InputError) as caught:
        parse_wfformat(parsed(data))
    return caught.value.problems


@pytest.mark.parametrize(
    "data",
    [inline("jobs"), inline(), inline(runtime="runtimeInSeconds", size="sizeInBytes"), specified()],
    ids=["1.0", "1.3", "1.4", "1.5"],
)
def test_every_layout_gives_the_same_jobs(data):
    assert is_wfformat(parsed(data))
    split, count = parse_wfformat(parsed(data)).jobs

    assert (split.name, split.duration_s, split.needs, split.cpus) == ("split_ID01", 2, (), None)
    assert (count.duration_s, count.needs, count.task) == (3.5, ("split_ID01",), "count")
    assert (count.cpus, count.memory_bytes) == (2, 4000)
    assert count.input_bytes == {"split_ID01": 20}


@pytest.mark.parametrize("data", [{"jobs": [{"name": "a"}]}, {"workflow": "x"}, [1], "text"])
def test_other_documents_are_not_wfformat(data):
    assert not is_wfformat(parsed(data))
    assert "not WfFormat" in problems_of(data)[0].cause


def test_an_edge_may_be_listed_by_its_parent_alone_and_by_id():
    data = inline()
    split, count = data["workflow"]["tasks"]
    split["children"], count["parents"] = ["ID02"], []

    assert parse_wfformat(parsed(data)) == parse_wfformat(parsed(inline()))


def test_all_problems_are_named_with_their_lines():
    data = specified()
    data["workflow"]["specification"]["tasks"][1]["parents"] = ["split_ID1"]
    data["workflow"]["execution"]["tasks"][0]["runtimeInSeconds"] = -1
    del data["workflow"]["execution"]["tasks"][1]
    lines = json.dumps(data, indent=1).splitlines()

    no_runtime, misspelt, negative = problems_of(data)

    assert no_runtime.cause == 'task "split_ID01" has no runtime.'
    assert misspelt.remedy == 'Did you mean "split_ID01"?'
    assert "split_ID1" in lines[misspelt.line - 1]
    assert "-1" in lines[negative.line - 1]


def test_a_cycle_is_refused_by_name():
    data = inline()
    data["workflow"]["tasks"][0]["parents"] = ["count_ID02"]

    (problem,) = problems_of(data)

    assert "split_ID01 -> count_ID02 -> split_ID01" in problem.cause


def test_a_repeated_name_and_an_empty_workflow_are_refused():
    data = inline()
    data["workflow"]["tasks"].append(data["workflow"]["tasks"][0])

    assert "already used" in problems_of(data)[0].cause
    assert "has no tasks" in problems_of({"workflow": {"tasks": []}})[0].cause


def places_in(data):
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from places_in(data[key])


JUNK = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["", "count_ID02"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("id"), inner),
    max_leaves=3,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.sampled_from([inline, specified]), st.integers(0, 1000), JUNK)
def test_any_damage_gives_a_sound_workload_or_an_input_error(build, position, junk):
    data = build()
    places = list(places_in(data))
    container, key = places[position % len(places)]
    container[key] = junk
    try:
        jobs = parse_wfformat(parsed(data)).jobs
    except InputError as error:
        assert all(problem.line for problem in error.problems)
    else:
        assert {need for job in jobs for need in job.needs} <= {job.name for job in jobs}
        assert all(0 <= job.duration_s < float("inf") for job in jobs)


def critical_path_s(jobs):
    by_name = {job.name: job for job in jobs}

    @functools.cache
    def finish_s(name):
        return by_name[name].duration_s + max(map(finish_s, by_name[name].needs), default=0)

    return max(map(finish_s, by_name))


@pytest.mark.shared
def test_published_workflows_have_the_expected_counts(shared):
    folder = shared / "data" / "workflows"
    expected = json.loads((folder / "expected.json").read_text())["workflows"]
    assert expected
    for file, facts in expected.items():
        jobs = read_wfformat(folder / file).jobs
        found = {
            "tasks": len(jobs),
            "edges": sum(len(job.needs) for job in jobs),
            "total_runtime_s": sum(job.duration_s for job in jobs),
            "critical_path_s": critical_path_s(jobs),
            "edge_bytes": sum(sum(job.input_bytes.values()) for job in jobs),
            "zero_runtime_tasks": sum(job.duration_s == 0 for job in jobs),
        }
        assert found == pytest.approx({key: facts[key] for key in found}, rel=0, abs=1e-6), file
