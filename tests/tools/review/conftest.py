"""Small manifests, and a way to review an edit of one."""

import copy
import json
import subprocess
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from fakecluster.cli.main import main
from fakecluster.tools.review import plan
from fakecluster.tools.review.trials import Tried


def _pod(**limits):
    container = {"name": "ray", "image": "example/app:1", "resources": {"limits": limits}}
    return {"spec": {"containers": [container]}}


@pytest.fixture
def kuberay():
    """Makes an object whose group `gpu` has 1 to 3 pods, and starts with 2."""

    def make(kind="RayCluster"):
        group = {"groupName": "gpu", "replicas": 2, "minReplicas": 1, "maxReplicas": 3}
        cluster = {
            "enableInTreeAutoscaling": True,
            "headGroupSpec": {"template": _pod(cpu=2, memory="8Gi")},
            "workerGroupSpecs": [{**group, "template": _pod(cpu=4, **{"nvidia.com/gpu": 1})}],
        }
        app = {"name": "app", "import_path": "main:app", "deployments": [{"name": "M"}]}
        serve = yaml.safe_dump({"applications": [app]})
        spec = {
            "RayCluster": cluster,
            "RayJob": {"entrypoint": "python main.py", "rayClusterSpec": cluster},
            "RayService": {"serveConfigV2": serve, "rayClusterConfig": cluster},
        }[kind]
        return {"apiVersion": "ray.io/v1", "kind": kind, "metadata": {"name": "demo"}, "spec": spec}

    return make


@pytest.fixture
def no_trials(monkeypatch):
    """Spares the simulations, for tests of what is said about the documents."""
    monkeypatch.setattr(plan, "try_on", lambda *_: Tried({}, []))


@pytest.fixture
def reviewed(cli, tmp_path, monkeypatch):
    """The JSON for two versions. Each is a document, or a list of them."""
    monkeypatch.chdir(tmp_path)

    def run(old, new, *options, exits=0):
        for name, content in (("old.yaml", old), ("new.yaml", new)):
            documents = content if isinstance(content, list) else [content]
            Path(name).write_text("\n---\n".join(json.dumps(each, indent=1) for each in documents))
        result = cli("review", *options, "old.yaml", "new.yaml", "--json", exits=exits)
        return json.loads(result.stdout)

    return run


@pytest.fixture
def edited():
    """A copy of a document with other values at some paths, whose steps are joined by `/`."""

    def edit(document, values):
        document = copy.deepcopy(document)
        for path, value in values.items():
            *steps, last = (int(step) if step.isdecimal() else step for step in path.split("/"))
            holder = document
            for step in steps:
                holder = holder[step] if isinstance(step, int) else holder.setdefault(step, {})
            holder[last] = value
        return document

    return edit


class Repository:
    """A git repository in the working folder. A file's content is text, a document, or None."""

    def __init__(self):
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        settings = ("user.name=A", "user.email=a@example.com", "commit.gpgsign=false")
        options = [word for setting in settings for word in ("-c", setting)]
        subprocess.run(["git", *options, *arguments], check=True, capture_output=True)

    def write(self, files):
        for name, content in files.items():
            if content is None:
                Path(name).unlink()
                continue
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(content if isinstance(content, str) else json.dumps(content))

    def commit(self, files):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message=Edit")

    def review(self, *arguments, exits=0):
        """The JSON of a review against main. With `exits` None, any exit code will do."""
        words = ["review", "--base", "main", *arguments, "--json"]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert exits in (None, result.exit_code), result.output
        return json.loads(result.stdout)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Repository()
