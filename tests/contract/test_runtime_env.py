"""What a runtime_env ships, and what a worker keeps to itself."""

import importlib
import logging
import os
import shutil
import sys
from pathlib import Path

import pytest
import ray

from .support import Runner, error_of, get, run


def folder_with(folder, **files):
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name.replace("_dot_", ".")).write_text(text)
    return folder


def zipped(folder):
    return "file://" + shutil.make_archive(str(folder), "zip", folder.parent, folder.name)


def answer_of(name):
    return lambda: importlib.import_module(name).ANSWER


@pytest.fixture(scope="module", autouse=True)
def project(backend, tmp_path_factory):
    root = tmp_path_factory.mktemp("shipped")
    files = {"data_dot_txt": "before", "secret_dot_txt": "", "in_project_dot_py": "ANSWER = 1"}
    project = folder_with(root / "project", **files)
    library = folder_with(root / "shipped_library", __init___dot_py="ANSWER = 2")
    shipped = {"working_dir": str(project), "py_modules": [str(library)], "excludes": ["secret*"]}
    ray.init(num_cpus=2, runtime_env=shipped)
    yield project
    ray.shutdown()


def test_a_task_runs_in_a_copy_of_the_working_dir(project):
    (project / "data.txt").write_text("after")
    assert get(run.remote(lambda: Path("data.txt").read_text())) == "before"
    assert get(run.remote(lambda: os.path.exists("secret.txt"))) is False
    get(run.remote(lambda: Path("output.txt").touch()))
    assert not (project / "output.txt").exists()


def test_shipped_modules_are_the_workers_alone():
    names = ["in_project", "shipped_library"]
    assert get([run.remote(answer_of(name)) for name in names]) == [1, 2]
    for name in names:
        with pytest.raises(ModuleNotFoundError):
            importlib.import_module(name)


def test_two_actors_have_two_versions_of_a_module(tmp_path):
    actors = []
    for version in (10, 20):
        folder = folder_with(tmp_path / f"v{version}", versioned_dot_py=f"ANSWER = {version}")
        actors.append(Runner.options(runtime_env={"working_dir": zipped(folder)}).remote())
    calls = [actor.run.remote(answer_of("versioned")) for actor in actors * 2]
    assert get(calls) == [10, 20, 10, 20]


def test_a_nested_task_inherits_its_parents_working_dir(tmp_path):
    uri = zipped(folder_with(tmp_path / "outer", nested_dot_py="ANSWER = 3"))
    outer = run.options(runtime_env={"working_dir": uri})
    assert get(outer.remote(lambda: ray.get(run.remote(answer_of("nested"))))) == 3


def test_a_missing_package_fails_the_task(tmp_path):
    broken = run.options(runtime_env={"working_dir": f"file://{tmp_path}/missing.zip"})
    assert type(error_of(broken.remote(int))) is ray.exceptions.RuntimeEnvSetupError


def test_an_unknown_field_is_ignored():
    assert get(run.options(runtime_env={"our_own": "note"}).remote(abs, -1)) == 1


def test_an_actors_folder_path_and_logging_are_its_own(tmp_path):
    def view():
        chatty = logging.getLogger("contract.chatty")
        return os.getcwd(), "/elsewhere" in sys.path, logging.root.level, chatty.level

    def change():
        os.chdir(tmp_path)
        sys.path.append("/elsewhere")
        logging.basicConfig(level=1, force=True)
        logging.getLogger("contract.chatty").setLevel(2)

    changed, other = Runner.remote(), Runner.remote()
    mine, others, handlers = view(), get(other.run.remote(view)), list(logging.root.handlers)
    get(changed.run.remote(change))
    assert get(changed.run.remote(view)) == (str(tmp_path), True, 1, 2)
    assert get(other.run.remote(view)) == others
    assert (view(), logging.root.handlers) == (mine, handlers)


def test_a_class_may_carry_a_large_table():
    table = bytes(12 * 2**20)

    @ray.remote
    class Lookup:
        def size(self):
            return len(table)

    assert get(Lookup.remote().size.remote()) == len(table)
