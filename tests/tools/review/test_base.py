"""`review --base`, and what it writes for GitHub."""

import json

import pytest

pytestmark = pytest.mark.usefixtures("no_trials")

LIMIT = {"spec/workerGroupSpecs/0/maxReplicas": 5}


def codes(plan):
    """The first change of each file."""
    return {change["file"]: change["code"] for change in reversed(plan["changes"])}


def test_changed_new_and_deleted_clusters_are_found_among_other_files(repository, kuberay, edited):
    a, b, c = (edited(kuberay(), {"metadata/name": name}) for name in "abc")
    files = {"k8s/a b.yaml": a, "k8s/b.yaml": b, "same.yaml": kuberay(), "ci.yaml": "on: push"}
    repository.commit(files)
    repository.git("switch", "-c", "topic")
    repository.commit({"k8s/a b.yaml": edited(a, LIMIT), "k8s/b.yaml": None, "ci.yaml": "on: ["})
    repository.write({"other/c.json": c})
    found = {"k8s/a b.yaml": "limit", "main:k8s/b.yaml": "cluster-removed"}
    assert codes(repository.review("k8s")) == found
    assert codes(repository.review()) == {**found, "other/c.json": "cluster-added"}


def test_what_main_has_gained_since_is_no_change(cli, repository, kuberay, edited):
    repository.commit({"a.yaml": kuberay()})
    repository.git("branch", "topic")
    repository.commit({"a.yaml": edited(kuberay(), LIMIT)})
    repository.git("switch", "topic")
    assert cli("review", "--base", "main").stdout == "No cluster file has changed since main\n"


@pytest.mark.parametrize("is_staged", [True, False])
def test_a_cluster_that_moves_to_another_file_is_the_same(cli, repository, kuberay, is_staged):
    repository.commit({"a.yaml": kuberay()})
    repository.write({"a.yaml": None, "b.yaml": kuberay()})
    if is_staged:
        repository.git("add", "--all")
    assert cli("review", "--base", "main").stdout == "No changes from main:a.yaml to b.yaml\n"


def test_paths_are_relative_to_the_working_folder(repository, kuberay, edited, monkeypatch):
    repository.commit({"k8s/a.yaml": kuberay()})
    repository.write({"k8s/a.yaml": edited(kuberay(), LIMIT)})
    monkeypatch.chdir("k8s")
    assert codes(repository.review()) == {"a.yaml": "limit"}


def test_a_templates_edits_are_named_but_not_judged(repository, kuberay, edited):
    template = edited(kuberay(), {"spec/workerGroupSpecs/0/replicas": "${COUNT}"})
    repository.commit({"a.yaml": template})
    repository.write({"a.yaml": edited(template, LIMIT)})
    plan = repository.review()
    assert [change["judged"] for change in plan["changes"]] == [False]
    assert "--var COUNT=VALUE" in plan["notes"][0]
    assert codes(repository.review("--var", "COUNT=1")) == {"a.yaml": "limit"}


def test_mending_a_broken_file_passes_and_breaking_one_does_not(repository, kuberay, edited):
    broken = edited(kuberay(), {"spec/workerGroupSpecs/0/replicas": "many"})
    repository.commit({"mended.yaml": broken, "broken.yaml": kuberay("RayJob")})
    repository.write({"mended.yaml": kuberay()})
    assert codes(repository.review()) == {"mended.yaml": "edit"}
    repository.write({"broken.yaml": json.dumps(kuberay("RayJob"))[:-1]})
    plan = repository.review(exits=2)
    assert "mended.yaml" in codes(plan)
    assert [problem["source"] for problem in plan["problems"]] == ["broken.yaml"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--base=--output=x",), "git knows no commit"),
        (("--base", "main", "typo"), "there is no such file or folder"),
        (("a.yaml", "missing.yaml"), "there is no such file"),
        (("a.yaml", "a.yaml", "--price", "typo=1"), "There is no pool"),
        (("a.yaml", "a.yaml", "--cluster", "typo"), "no cluster is named"),
    ],
)
def test_bad_input_still_gives_a_comment(cli, repository, kuberay, arguments, cause):
    repository.commit({"a.yaml": kuberay()})
    result = cli("review", *arguments, "--markdown", "--github", exits=2)
    assert result.stdout.startswith("### Bad input") and cause in result.stdout
    assert "title=bad input::" in result.stderr


def test_annotations_mark_what_disrupts_and_what_is_not_judged(cli, repository, kuberay, edited):
    old = kuberay("RayService")
    repository.commit({"a.yaml": old})
    path = "spec/rayClusterConfig/headGroupSpec/template/spec/schedulerName"
    repository.write({"a.yaml": edited(old, {path: "100%\n::error::x"})})
    lines = cli("review", "--base", "main", "--github").stdout.splitlines()
    warning, notice = (line for line in lines if line.strip().startswith("::"))
    assert warning.startswith("::warning file=a.yaml,title=new-cluster::a new cluster starts")
    assert notice.startswith("::notice file=a.yaml,line=1,col=") and r"100%25\n::error" in notice
