"""What only a simulation must get right about each process's state, and the way to share it."""

import json
import subprocess
import sys
import sysconfig

import pytest

PRELUDE = """
import random, socket
from unittest import mock
import pytest, ray
import pricing
from fakecluster import FakeCluster, NotSimulated

def in_task(function, **options):
    return ray.get(ray.remote(function).options(**options).remote())

def in_new_worker(function):
    return ray.get(ray.remote(max_calls=1)(function).remote())

def observe():
    return in_task(lambda: (pricing.price(), socket.gethostname() == "mocked"))
"""


@pytest.fixture
def passes(run, pytester):
    pytester.makepyfile(pricing="SEEN = []\ndef price(): return 10")

    def run_and_check(source, *flags):
        result = run(PRELUDE + source, *flags)
        assert result.ret == 0, result.stdout.str()

    return run_and_check


@pytest.fixture
def install(pytester, monkeypatch):
    """Writes a library into a folder that counts as installed."""
    folder = pytester.mkdir("site-packages")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return lambda name, source: (folder / f"{name}.py").write_text(source)


def test_mocks_that_are_older_than_the_simulation_stay_in_the_driver(passes):
    passes("""
@pytest.fixture
def early(monkeypatch):
    monkeypatch.setattr(socket, "getfqdn", lambda: "mocked")

@pytest.mark.parametrize("simulation", ["first", "later"])
@mock.patch("socket.gethostname", lambda: "mocked")
@mock.patch("socket.gethostname", lambda: "outer")
def test_it(early, simulation):
    with FakeCluster(head_resources={"CPU": 1}):
        assert in_task(lambda: socket.gethostname.__name__) == "gethostname"
        assert in_task(lambda: socket.getfqdn.__name__) == "getfqdn"
        assert socket.gethostname() == socket.getfqdn() == "mocked"
""")


MOCKED = """
@pytest.fixture(autouse=True)
def mocked(monkeypatch):
    monkeypatch.setattr(pricing, "price", lambda: 0)
    with mock.patch("socket.gethostname", return_value="mocked"):
        yield
"""


def test_the_keyword_shares_modules_and_mocks_for_one_cluster(passes):
    source = """
@pytest.mark.fakecluster(head_resources={"CPU": 1}, share_modules=True)
def test_shared(fake_cluster):
    assert observe() == (0, True)
    in_task(lambda: pricing.SEEN.append(1))
    assert pricing.SEEN == [1]

def test_apart():
    with FakeCluster(head_resources={"CPU": 1}):
        assert observe() == (10, False)
"""
    passes(MOCKED + source)
    passes(MOCKED + source, "--fakecluster")


def test_the_option_shares_them_unless_a_cluster_says_otherwise(passes):
    source = """
def test_apart():
    with FakeCluster(head_resources={"CPU": 1}, share_modules=False):
        assert observe() == (10, False)

def test_shared(shutdown_only):
    ray.init(num_cpus=1)
    assert observe() == (0, True)

def test_a_module_that_is_only_shipped_stays_in_its_worker(shutdown_only, tmp_path):
    import importlib, sys

    (tmp_path / "shipped.py").write_text("ANSWER = 3")
    (tmp_path / "pricing.py").write_text("def price(): return -1")
    ray.init(num_cpus=1, runtime_env={"working_dir": str(tmp_path)})
    assert in_task(lambda: (importlib.import_module("shipped").ANSWER, pricing.price())) == (3, 0)
    assert "shipped" not in sys.modules
"""
    passes(MOCKED + source, "--fakecluster", "--fakecluster-share-modules")


def test_a_workers_random_numbers_follow_the_clusters_seed(passes):
    passes("""
def draws(seed):
    import numpy as np

    with FakeCluster(head_resources={"CPU": 1}, seed=seed):
        return [in_new_worker(lambda: (random.random(), np.random.rand())) for _ in range(2)]

def test_it():
    first, again, other = draws(1), draws(1), draws(2)
    assert first == again
    assert len({number for pair in first + other for number in pair}) == 8
""")


REGISTRY = """
NAMES = []

def register(name):
    if name in NAMES:
        raise ValueError(f"{name} is already registered")
    NAMES.append(name)
"""


def test_a_library_that_refuses_a_second_registration_is_imported_anew(passes, pytester, install):
    install("catalogue", REGISTRY)
    pytester.makepyfile(wares="import catalogue; catalogue.register('tea')")
    passes("""
import catalogue, wares

def test_it():
    catalogue.register("coffee")
    with FakeCluster(head_resources={"CPU": 1}):
        for _ in range(2):
            assert in_new_worker(lambda: wares.catalogue.NAMES) == ["tea"]
    assert wares.catalogue is catalogue and catalogue.NAMES == ["tea", "coffee"]
""")


def test_a_folder_that_a_library_adds_to_the_path_serves_every_process(passes, pytester, install):
    install("vendoring", "import sys; sys.path.append(__file__.replace('.py', '_folder'))")
    for name in ("for_driver", "for_worker"):
        pytester.makepyfile(**{f"site-packages/vendoring_folder/{name}": "ANSWER = 5"})
    passes("""
@ray.remote
class Importer:
    def answer(self, name):
        return getattr(__import__(name), "ANSWER", None)

def test_it():
    with FakeCluster(head_resources={"CPU": 1}):
        older = Importer.remote()
        ray.get([older.answer.remote("os"), Importer.remote().answer.remote("vendoring")])
        assert ray.get(older.answer.remote("for_worker")) == __import__("for_driver").ANSWER == 5
""")


def test_a_compiled_library_that_refuses_one_is_named(run, pytester):
    pytester.makepyfile(
        pricing="""
        import pyarrow as pa, pyarrow.compute as pc

        about = {"summary": "", "description": ""}
        pc.register_scalar_function(lambda _, x: x, "keep", about, {"x": pa.int64()}, pa.int64())
        """
    )
    test = "def test_it(fake_cluster):\n    in_task(lambda: pricing.about, num_cpus=0)"
    result = run(PRELUDE + test)
    result.stdout.fnmatch_lines(["*Each worker imports pricing anew, but all share pyarrow*"])
    result.assert_outcomes(failed=1)


def test_a_project_that_was_installed_from_its_folder_is_the_users(pytester):
    """The user's site folder stands in for an environment that pip has installed it in."""
    base = pytester.mkdir("base")
    site = base / sysconfig.get_path("purelib", "posix_user", {"userbase": "."})
    for name, url in (("mine", base.as_uri()), ("built_elsewhere", "file:///gone/work")):
        (site / f"{name}-1.dist-info").mkdir(parents=True)
        (site / f"{name}-1.dist-info" / "RECORD").write_text(f"{name}.py,,")
        (site / f"{name}-1.dist-info" / "direct_url.json").write_text(json.dumps({"url": url}))
        (site / f"{name}.py").touch()
    program = (
        "import mine, built_elsewhere; from fakecluster.sim.apart import ownership;"
        "print(*ownership.users_modules())"
    )
    variables = {"PYTHONUSERBASE": str(base), "PYTHONPATH": str(site)}
    found = subprocess.check_output([sys.executable, "-c", program], env=variables, text=True)
    assert found.split() == ["mine"]
