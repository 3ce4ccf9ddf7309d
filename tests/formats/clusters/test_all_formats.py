import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster.errors import InputError
from fakecluster.formats.clusters import read_cluster


def test_the_format_is_told_from_the_content(read, samples, each_format):
    file = read(samples[each_format])
    (pool,) = file.spec.pools
    assert (file.format, file.spec.autoscaler, file.warnings) == (each_format, "v2", ())
    assert (pool.name, pool.min_workers, pool.max_workers) == ("gpu.spot", 1, 4)
    assert (pool.cpus, pool.gpus, pool.boot_s, file.spec.head.boot_s) == (8, 1, 60, 0)


def quote_numbers(data):
    if isinstance(data, dict):
        return {key: quote_numbers(value) for key, value in data.items()}
    return [quote_numbers(item) for item in data] if isinstance(data, list) else str(data)


SAVINGS = {
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "json": lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode(),
    "quoted numbers": lambda text: yaml.safe_dump(quote_numbers(yaml.safe_load(text))).encode(),
    "merge key": lambda text: f"x-base: &b {json.dumps(yaml.safe_load(text))}\n<<: *b".encode(),
    "among documents": lambda text: f"---\nkind: Secret\n---\n{text}---\n".encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, read, samples, each_format, saving):
    (tmp_path / "saved").write_bytes(SAVINGS[saving](samples[each_format]))
    assert read_cluster(tmp_path / "saved").spec == read(samples[each_format]).spec


@pytest.mark.parametrize(
    ("name", "key", "typo"),
    [
        ("launcher", "idle_timeout_minutes", "idle_timeout_minute"),
        ("launcher", "min_workers", "minWorkers"),
        ("launcher", "available_node_types", "availabel_node_types"),
        ("launcher", "InstanceType", "InstanceTyp"),
        ("kuberay", "maxReplicas", "maxReplica"),
        ("kuberay", "workerGroupSpecs", "workerGroupSpec"),
        ("kuberay", "enableInTreeAutoscaling", "enableIntreeAutoScaling"),
        ("kuberay", "num-cpus", "num_cpus"),
        ("kuberay", "limits", "limts"),
        ("kuberay", "RayCluster", "RayClustr"),
        ("helm", "maxReplicas", "maxreplicas"),
        ("helm", "worker", "wroker"),
        ("anyscale", "max_nodes", "max_node"),
        ("anyscale", "max_nodes", "max_workers"),
        ("anyscale-legacy", "worker_node_types", "worker_node_type"),
    ],
)
def test_a_misspelt_key_gets_a_suggestion(refusal, samples, name, key, typo):
    assert f'Did you mean "{key}"?' in refusal(samples[name].replace(key, typo))


def test_keys_that_we_do_not_read_are_let_through(read, samples, each_format):
    file = read(samples[each_format] + "team: {owner: ml, oncall: [a, b]}\n")
    assert (file.spec, file.warnings) == (read(samples[each_format]).spec, ())


def test_all_problems_come_at_once_in_the_order_of_the_file(refusal, samples):
    text = samples["launcher"].replace("minutes: 2", "minutes: soon")
    text = text.replace("min_workers: 1", "min_workers: 5").replace("g5.2xlarge", "g5.2xlrge")
    assert refusal(text + "max_workers: 3\n").splitlines() == [
        'c.yaml:4:23: idle_timeout_minutes is "soon".',
        "  Write a number of 0 or more.",
        "c.yaml:11:18: available_node_types.gpu.spot.min_workers is 5, but max_workers is 4.",
        "  Lower min_workers or raise max_workers.",
        'c.yaml:14:33: the instance type "g5.2xlrge" is unknown, '
        "so its resources cannot be derived.",
        '  Did you mean "g5.2xlarge"? If not: Give the node type its resources, such as '
        "resources: {CPU: 4}.",
        'c.yaml:15:1: duplicate key "max_workers", first given on line 3.',
        "  Remove one of the two.",
    ]


@pytest.mark.parametrize("text", ["", "just words", "[1, 2]", "kind: Deployment"])
def test_a_file_without_a_cluster_is_told_the_formats(refusal, text):
    assert "c.yaml:1:1: " in refusal(text)
    assert "Give a KubeRay manifest" in refusal(text)


def test_a_cluster_file_has_its_own_lower_limits(tmp_path, refusal):
    (tmp_path / "large").write_bytes(b"#" * (4 * 2**20 + 1))
    with pytest.raises(InputError, match="limit of 4 MiB"):
        read_cluster(tmp_path / "large")
    assert "200,000 values" in refusal(f"a: &a {[0] * 500}\nb: [{'*a, ' * 500}]")
    pools = {f"p{number}": {"resources": {"CPU": 1}} for number in range(1002)}
    assert "1,000 pools" in refusal(json.dumps({"available_node_types": pools}))


def places(data):
    """Every (container, key) in some data."""
    for key in list(data) if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


ODD_VALUES = st.sampled_from(
    [
        None,
        "",
        "x",
        "$N",
        "{{ n }}",
        -1,
        0,
        0.5,
        10**30,
        "1e99",
        True,
        [],
        [None],
        [[]],
        {},
        {"": 1},
    ]
)


@settings(derandomize=True, database=None, deadline=None, max_examples=120)
@given(data=st.data())
def test_any_damage_gives_a_cluster_or_an_input_error(read, samples, each_format, data):
    document = yaml.safe_load(samples[each_format])
    for _ in range(data.draw(st.integers(1, 3))):
        container, key = data.draw(st.sampled_from(list(places(document))))
        container[key] = json.loads(json.dumps(data.draw(ODD_VALUES)))
    try:
        file = read(json.dumps(document))
    except InputError as error:
        assert all(problem.line and problem.remedy for problem in error.problems)
    else:
        assert file.sizing().group.limit > 0
