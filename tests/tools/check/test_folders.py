"""`fakecluster check` on a whole repository."""

import json
import shlex
from pathlib import Path

import pytest
import yaml

from fakecluster.report import github

FIXED = """
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: demo}
spec:
  headGroupSpec:
    template: {spec: {containers: [{name: ray, resources: {limits: {cpu: 1}}}]}}
"""
OTHERS = {
    "service.yaml": "apiVersion: v1\nkind: Service\nmetadata: {name: ray}",
    "airflow/values.yaml": "worker: {replicas: 2}",
    "login.yaml": "provider: {type: oidc}",
    "ansible.yaml": "worker_nodes: 3",
    "chart/deployment.yaml": "{{- if .Values.ray }}\nkind: Deployment\n{{- end }}",
    "rayjob.yaml": "apiVersion: ray.io/v1\nkind: RayJob\nspec: {clusterSelector: {a: b}}",
    "binary.json": "\0\1",
    "empty.yaml": "",
    ".venv/lib/site-packages/ray/example.yaml": "available_node_types: [",
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)

    return run


def test_a_folder_is_searched_for_clusters_by_their_content(cli, write):
    write({**OTHERS, "a/b/any.yml": FIXED, "ray/values.yaml": "worker: {replicas: 2}"})
    files = json.loads(cli("check", ".", "a", "--json").stdout)["files"]
    assert [each["file"] for each in files] == ["a/b/any.yml", "ray/values.yaml"]


def test_a_folder_without_a_cluster_is_no_all_clear(cli, write):
    write(OTHERS)
    assert "no YAML or JSON file in this folder" in cli("check", ".", exits=2).stderr


@pytest.mark.parametrize(
    "text", [FIXED + "  [", FIXED.replace("RayCluster", "RayClustr"), FIXED.replace("1}", "a}")]
)
def test_a_broken_cluster_file_is_not_passed_over(cli, write, text):
    write({"good.yaml": FIXED, "bad.yaml": text})
    result = cli("check", ".", "--markdown", "--github", exits=2)
    assert result.stdout.startswith("### 1 cluster checked, no findings, 1 with bad input")
    assert "- **bad.yaml:" in result.stdout and "::error file=bad.yaml,line=" in result.stderr


def test_templates_and_patches_are_listed_as_not_checked(cli, write):
    write(
        {
            "filled.yaml.tpl": FIXED.replace("cpu: 1", "cpu: $CPUS"),
            "logic.yaml": "{{- if .Values.on }}" + FIXED + "{{- end }}",
            "prod/kustomization.yaml": "patches: [{path: patch.yaml}]",
            "prod/patch.yaml": "apiVersion: ray.io/v1\nkind: RayCluster\nspec: {suspend: true}",
        }
    )
    unchecked = json.loads(cli("check", ".", "--json").stdout)["unchecked"]
    names = ["filled.yaml.tpl", "logic.yaml", "prod/patch.yaml"]
    assert [each["source"] for each in unchecked] == names
    cli("check", "filled.yaml.tpl", exits=2)


def test_the_hook_passes_over_what_holds_no_cluster(cli, write, examples):
    write(OTHERS)
    [hook] = yaml.safe_load((examples.parent / ".pre-commit-hooks.yaml").read_text())
    command = shlex.split(hook["entry"])[1:]
    assert cli(*command, "rayjob.yaml", "service.yaml").output == ""
    cli(*command, "missing.yaml", exits=2)


def test_a_finding_is_annotated_at_its_place(cli, launcher, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path.parent))
    file = launcher({"a": {"min_workers": 3}, "b": {"min_workers": 3}}, "a,b.yaml", max_workers=5)
    last = cli("check", file, "--github", exits=1).stdout.splitlines()[-1]
    line = Path(file).read_text().splitlines().index("max_workers: 5") + 1
    assert last.startswith(f"::error file={tmp_path.name}/a%2Cb.yaml,line={line},col=14,title=min")


def test_a_comment_is_cut_to_what_github_takes():
    text = github.comment([github.bullets(["- " + "x" * 100] * 1000)])
    assert text.startswith(r"- \- x") and len(text) < 65_536 and "more lines do not fit" in text
