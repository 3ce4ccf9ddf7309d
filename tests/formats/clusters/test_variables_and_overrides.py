import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster.errors import InputError


@pytest.mark.parametrize(
    "placeholder",
    [
        "$N",
        "${N}",
        '"$N"',
        "${var.N}",
        "{{N}}",
        '{{ env["N"] | int }}',
        r"\{{N}}",
        "${{ N }}",
        "{{ .Values.N }}",
        "PLACEHOLDER_N",
    ],
)
def test_a_placeholder_in_a_count_must_be_filled(read, refusal, samples, placeholder):
    text = samples["launcher"].replace("max_workers: 4", f"max_workers: {placeholder}")
    first, remedy = refusal(text).splitlines()
    assert first.startswith("c.yaml:12:18: ") and placeholder.strip('"') in first
    assert remedy == "  Fill it with --var N=VALUE."
    assert read(text, {"N": 7}).spec.pools[0].max_workers == 7
    assert read(text, overrides={"gpu.spot.max_workers": 6}).spec.pools[0].max_workers == 6


@pytest.mark.parametrize(
    "placeholder", ["${N:-3}", '{{env["N"] | default(3)}}', "{{env.get('N', 3)}}"]
)
def test_a_placeholders_default_is_taken_and_pointed_out(read, samples, placeholder):
    text = samples["launcher"].replace("max_workers: 4", f"max_workers: {placeholder}")
    assert read(text).spec.pools[0].max_workers == 3
    assert read(text).notes == ("N takes its default, 3. Change it with --var N=VALUE.",)
    assert read(text, {"N": "5"}).notes == ()


def test_placeholders_that_we_do_not_need_are_harmless(read, samples, each_format):
    extra = 'cloud: {{env["CLOUD"]}}\ntags:\n  a: "\\\\{{b}}"\n  ${yamlencode(more)}\n'
    assert read(samples[each_format] + extra).spec == read(samples[each_format]).spec


def test_the_environment_fills_nothing(monkeypatch, refusal):
    monkeypatch.setenv("N", "3")
    assert "--var N=VALUE" in refusal("worker: {maxReplicas: $N}")


def test_columns_stay_true_after_a_filled_placeholder(refusal):
    text = "worker: {maxReplicas: {{ long_name }}, replicas: x}"
    assert refusal(text, {"long_name": 4}).startswith(f"c.yaml:1:{text.index('x}') + 1}: ")


def test_a_variable_may_fill_a_whole_mapping(read, refusal):
    text = "worker:\n  resources:\n    limits:\n      ${indent(6, yamlencode(sizes))}\n"
    assert "--var sizes=VALUE" in refusal(text)
    assert read(text, {"sizes": "{cpu: 12}"}).spec.pools[0].cpus == 12


def test_template_logic_is_refused_and_never_run(refusal):
    assert "c.yaml:2:1: this line is template logic" in refusal("worker:\n{% if a %}\n  b: 1\n")
    assert "Render the template first" in refusal("worker: {maxReplicas: {{ 2 * 4 }} }")


def test_a_variable_that_fills_nothing_gets_a_suggestion(read):
    file = read("worker: {maxReplicas: '${NODES:-2}'}", {"NODE": 3})
    assert file.warnings[0].remedy == 'Did you mean "NODES"?'


def test_the_common_settings_work_on_every_format(read, samples, each_format):
    overrides = {
        "idle_timeout_minutes": "0.5",
        "upscaling_speed": "3",
        "max_workers": "20",
        "gpu.spot.min_workers": "6",
        "gpu.spot.max_workers": "9",
    }
    spec = read(samples[each_format], overrides=overrides).spec
    assert (spec.idle_timeout_s, spec.upscaling_speed, spec.max_workers) == (30, 3, 20)
    assert (spec.pools[0].min_workers, spec.pools[0].max_workers) == (6, 9)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("launcher", "available_node_types.gpu.spot.resources.GPU"),
        ("kuberay", "spec.workerGroupSpecs[0].rayStartParams.num-gpus"),
        (
            "kuberay",
            "workerGroupSpecs.gpu.spot.template.spec.containers.0.resources.limits.nvidia.com/gpu",
        ),
        ("helm", "worker.resources.limits.amd.com/gpu"),
        ("anyscale", "worker_nodes.gpu.spot.resources.GPU"),
        ("anyscale-legacy", "worker_node_types.0.resources.gpu"),
    ],
)
def test_the_files_own_keys_are_set_by_dotted_path(read, samples, name, key):
    assert read(samples[name], overrides={key: "3"}).spec.pools[0].gpus == 3


def test_setting_a_key_under_an_alias_leaves_its_anchor_alone(read):
    text = "available_node_types: {a: &same {resources: {CPU: 1}}, b: *same}"
    spec = read(text, overrides={"available_node_types.b.resources": "{CPU: 5}"}).spec
    assert [pool.cpus for pool in spec.pools] == [1, 5]


def test_a_pool_without_its_own_maximum_follows_the_overridden_cluster_maximum(read):
    assert (
        read("provider: {type: aws}", overrides={"max_workers": 8}).spec.pools[0].max_workers == 8
    )


@pytest.mark.parametrize(
    ("name", "key", "message"),
    [
        ("launcher", "idle_timout_minutes", 'Did you mean "idle_timeout_minutes"?'),
        ("kuberay", "idle_timout_minutes", 'Did you mean "idle_timeout_minutes"?'),
        ("anyscale", "gpu.spt.max_workers", 'Did you mean "gpu.spot.max_workers"?'),
        ("helm", "gpu.spot.max_worker", 'Did you mean "gpu.spot.max_workers"?'),
        ("helm", "worker.maxReplica", 'Did you mean "worker.maxReplicas"?'),
        ("launcher", "available_node_types.gpu.spt.max_workers", 'Did you mean "gpu.spot"?'),
        ("kuberay", "spec.workerGroupSpecs.7.replicas", "has no such entry"),
        ("launcher", "max_workers.more", "with nothing inside"),
        ("launcher", "gpu.spot", "no such setting"),
        ("kuberay", "autoscaler", "autoscalerOptions"),
        ("launcher", "a..b", "not a dotted path"),
    ],
)
def test_an_override_that_would_change_nothing_is_refused(refusal, samples, name, key, message):
    text = refusal(samples[name], overrides={key: "2"})
    assert text.startswith(f"--set {key}: ") and message in text


def test_a_bad_override_value_is_blamed_on_the_option(refusal, samples, each_format):
    for value in ("many", "-1", ""):
        text = refusal(samples[each_format], overrides={"gpu.spot.max_workers": value})
        assert text.startswith("--set gpu.spot.max_workers: ")


def test_the_common_settings_count_nodes_not_replicas(read, refusal):
    text = "worker: {numOfHosts: 4}"
    spec = read(text, overrides={"workergroup.max_workers": 8}).spec
    assert spec.kuberay["spec"]["workerGroupSpecs"][0]["maxReplicas"] == 2
    assert "multiple of 4" in refusal(text, overrides={"workergroup.max_workers": 6})


STEPS = "spec worker head available_node_types workerGroupSpecs worker_nodes gpu.spot 0 resources \
max_workers maxReplicas head_node_type x"


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    steps=st.lists(st.sampled_from(STEPS.split()), min_size=1, max_size=4),
    value=st.sampled_from(["5", "", "x", "{}", "[]", "{a: [1]}", "{", "-1"]),
)
def test_any_override_gives_a_cluster_or_an_input_error(read, samples, each_format, steps, value):
    try:
        file = read(samples[each_format], overrides={".".join(steps): value})
    except InputError as error:
        assert all(problem.remedy for problem in error.problems)
    else:
        assert file.format == each_format
