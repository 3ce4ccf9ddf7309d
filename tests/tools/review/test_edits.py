"""`review` names every difference, and says whether it was judged."""

import functools
import operator
import random
import sys

import pytest
import yaml

from fakecluster.rayside import versions
from fakecluster.tools.replay.rays import RayChoice
from fakecluster.tools.review import pinned

POD = "spec/workerGroupSpecs/0/template/spec"
KEY = "spec.workerGroupSpecs[gpu].template.spec"
HEAD_IMAGE = "spec/headGroupSpec/template/spec/containers/0/image"


def edits(plan):
    return {change["key"]: change for change in plan["changes"] if change["code"] == "edit"}


def paths_in(data, path=()):
    if not (isinstance(data, dict | list) and data):
        yield path
        return
    for step, child in data.items() if isinstance(data, dict) else enumerate(data):
        yield from paths_in(child, (*path, step))


def edit_one_leaf(document, chance):
    """Changes or removes a leaf, or adds one beside it. Returns the last key on its path."""
    *steps, last = path = chance.choice(list(paths_in(document)))
    holder, how = functools.reduce(operator.getitem, steps, document), chance.random()
    value = holder[last]
    if last == "serveConfigV2" and how > 0.3:
        config = yaml.safe_load(value)
        key = edit_one_leaf(config, chance)
        holder[last] = yaml.safe_dump(config)
        return key
    if how < 0.15:
        del holder[last]
    elif how < 0.3 and isinstance(holder, dict):
        holder["novel"] = chance.choice([0, "", {}, [], None, "text"])
        return "novel"
    elif isinstance(value, bool):
        holder[last] = not value
    else:
        holder[last] = value + 1 if isinstance(value, int) else f"{value}0"
    return next(step for step in reversed(path) if isinstance(step, str))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["RayCluster", "RayJob", "RayService"])
def test_an_edit_of_any_one_leaf_is_named(cli, repository, kuberay, no_trials, kind, seed):
    def manifest():
        document = kuberay(kind)
        *_, spec = (document["spec"], *(v for k, v in document["spec"].items() if "rayCl" in k))
        pod = spec["workerGroupSpecs"][0]["template"]["spec"]
        pod["nodeSelector"] = {"karpenter.sh/capacity-type": "spot"}
        pod["tolerations"] = [{"key": "gpu", "operator": "Exists"}]
        pod["volumes"] = [{"name": "logs", "emptyDir": {}}]
        pod["containers"][0] |= {"env": [{"name": "A", "value": "1"}], "args": ["a", "b"]}
        return document

    chance, keys = random.Random(seed), {}
    repository.commit({f"{number}.yaml": manifest() for number in range(12)})
    for name in (f"{number}.yaml" for number in range(12)):
        document = manifest()
        keys[name] = edit_one_leaf(document, chance)
        repository.write({name: document})
    plan = repository.review(exits=None)
    for name, key in keys.items():
        own = [change for change in plan["changes"] if change["file"] == name]
        is_gone = any(change["code"] == "cluster-removed" for change in own)
        assert is_gone or any(key in (change["key"] or "") for change in own), (name, key, own)


def test_an_edit_says_whether_it_was_judged(reviewed, kuberay, edited, no_trials):
    values = {"spec/workerGroupSpecs/0/maxReplicas": 5, f"{POD}/schedulerName": "volcano"}
    found = edits(reviewed(kuberay(), edited(kuberay(), values)))
    limit = found["spec.workerGroupSpecs[gpu].maxReplicas"]
    assert limit["text"] == "spec.workerGroupSpecs[gpu].maxReplicas goes from 3 to 5 (judged)"
    assert (limit["judged"], limit["pool"]) == (True, "gpu")
    assert not found[f"{KEY}.schedulerName"]["judged"]
    assert 'is added: "volcano" (not judged: ' in found[f"{KEY}.schedulerName"]["text"]


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ({"a": 1}, {"a": True}, "goes from 1 to true"),
        ({"a": 1}, {"a": "1"}, 'goes from 1 to "1"'),
        ({"a.b": 1}, {"a": {"b": 1}}, "is nested differently"),
        ({"a": {}}, {"a": []}, "goes from {} to []"),
        ([{"name": "a"}, {"name": "b"}], [{"name": "b"}, {"name": "a"}], "another order: b, a"),
        ({"a": "x" * 500 + "old"}, {"a": "x" * 500 + "new"}, f'to "...{"x" * 30}new"'),
    ],
)
def test_documents_that_look_alike_are_not_equal(
    reviewed, kuberay, edited, no_trials, old, new, text
):
    [edit] = edits(reviewed(*(edited(kuberay(), {"status": x}) for x in (old, new)))).values()
    assert text in edit["text"]


def test_serves_config_is_compared_by_its_own_keys(reviewed, kuberay, edited, no_trials):
    old = kuberay("RayService")
    text = old["spec"]["serveConfigV2"]

    def keys(new_text):
        return list(edits(reviewed(old, edited(old, {"spec/serveConfigV2": new_text}))))

    assert keys(text.replace("main:", "v2:")) == [
        "spec.serveConfigV2.applications[app].import_path"
    ]
    assert keys(f"# a comment\n{text}") == ["spec.serveConfigV2"]


def test_values_inside_an_argo_application_are_compared_by_their_own_keys(reviewed, no_trials):
    def application(most):
        helm = {"values": f"worker:\n  maxReplicas: {most}\n"}
        return {"kind": "Application", "spec": {"source": {"chart": "ray-cluster", "helm": helm}}}

    [(key, edit)] = edits(reviewed(application(3), application(4))).items()
    assert (key, edit["judged"]) == ("spec.source.helm.values.worker.maxReplicas", True)


def test_the_rest_of_the_file_is_compared_and_a_secret_is_not_shown(reviewed, kuberay, no_trials):
    def secret(word):
        return {"kind": "Secret", "metadata": {"name": "hub"}, "stringData": {"token": word}}

    [change] = reviewed([secret("one"), kuberay()], [kuberay(), secret("two")])["changes"]
    assert change["text"].startswith("Secret[hub].stringData.token differs (not judged")


def test_each_cluster_of_a_file_is_compared_with_its_own_old_version(
    reviewed, kuberay, edited, no_trials
):
    a, b = (edited(kuberay(), {"metadata/name": name}) for name in "ab")
    plan = reviewed([a, b], [edited(b, {"spec/workerGroupSpecs/0/maxReplicas": 5}), a])
    assert {change["cluster"] for change in plan["changes"]} == {"b"}


def test_other_releases_of_ray_are_said_not_to_be_compared(reviewed, kuberay, edited, no_trials):
    pins = ({HEAD_IMAGE: f"rayproject/ray:{ray}-py311"} for ray in ("2.58.0", "2.58.2"))
    plan = reviewed(*(edited(kuberay(), pin) for pin in pins))
    assert "pins Ray 2.58.0 and the new one Ray 2.58.2, but they were not" in plan["notes"][0]
    assert [edit["judged"] for edit in edits(plan).values()] == [False]


def test_another_image_is_not_judged(reviewed, kuberay, edited, no_trials):
    plan = reviewed(kuberay(), edited(kuberay(), {f"{POD}/containers/0/image": "example/app:2"}))
    assert [edit["judged"] for edit in edits(plan).values()] == [False]


def test_with_ray_each_file_runs_on_the_release_that_it_pins(
    reviewed, kuberay, edited, monkeypatch
):
    def find_ray(name, _):
        """The other Ray is this one, with an autoscaler that may launch nothing."""
        if name == "installed":
            return RayChoice()
        environment = RayChoice().environment | {"AUTOSCALER_MAX_CONCURRENT_LAUNCHES": "0"}
        return RayChoice(name, sys.executable, environment)

    monkeypatch.setattr(pinned, "find_ray", find_ray)
    pins = ({HEAD_IMAGE: f"rayproject/ray:{ray}"} for ray in (versions.installed(), "2.55.9"))
    plan = reviewed(*(edited(kuberay(), pin) for pin in pins), "--ray", exits=1)
    assert "and the new one on Ray 2.55.9" in plan["notes"][0]
    assert [edit["judged"] for edit in edits(plan).values()] == [True]
    assert "no-longer-fits" in [change["code"] for change in plan["changes"]]
