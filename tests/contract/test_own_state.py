"""What each process has to itself: the user's modules, mocks, random streams and registries."""

import gc
import importlib
import json
import mmap
import multiprocessing
import os
import pickle
import random
import socket
import sys
import textwrap
import time
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import ray

from .support import Runner, error_of, eventually, get, run

SOURCES = {
    "orchard": """
        import functools, os, threading

        SEASON = os.environ.get("ORCHARD_SEASON", "spring")
        BASKET, PICKERS, GATE = [], {}, threading.Lock()

        class Tree:
            planted = 0

        def harvest():
            return 12

        def prepare():
            BASKET.append("ready")

        @functools.cache
        def ladder():
            return {"pid": os.getpid()}
        """,
    "orchard_pickers": "import orchard; orchard.PICKERS['ann'] = 1",
    "slow_to_import": "import time; time.sleep(1); ANSWER = 7",
    "counted": "import prometheus_client; PICKED = prometheus_client.Counter('picked', 'Apples')",
    "weighed": """
        import pyarrow as pa

        class Weight(pa.ExtensionType):
            def __init__(self):
                super().__init__(pa.int64(), "orchard.weight")

            def __arrow_ext_serialize__(self):
                return b""

            @classmethod
            def __arrow_ext_deserialize__(cls, storage_type, serialized):
                return cls()

        pa.register_extension_type(Weight())

        def is_read_as_own_type():
            written = pa.schema({"weight": Weight()}).serialize()
            return type(pa.ipc.read_schema(written).field(0).type) is Weight
        """,
}


def module(name="orchard"):
    return importlib.import_module(name)


@pytest.fixture(scope="module", autouse=True)
def project(backend, tmp_path_factory):
    """Ray is started in the project's folder, which it then puts on each worker's path."""
    folder = tmp_path_factory.mktemp("project")
    for name, source in SOURCES.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(source))
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        ray.init(num_cpus=2)
        yield folder
        ray.shutdown()
    ray.cloudpickle.unregister_pickle_by_value(sys.modules[__name__])
    for name in SOURCES:
        sys.modules.pop(name, None)


@pytest.fixture(scope="module")
def actors(project):
    return [Runner.remote(), Runner.remote()]


def in_task(function):
    return get(run.remote(function))


def in_each(actors, function):
    return get([actor.run.remote(function) for actor in actors])


def test_a_change_to_a_module_stays_in_its_process(actors):
    first, second = actors
    module().BASKET.append("driver")
    get(first.run.remote(lambda: module().BASKET.append("first")))
    get(second.run.remote(lambda: setattr(module().Tree, "planted", 5)))

    def seen():
        return module().BASKET, module().Tree.planted

    assert [seen(), *in_each(actors, seen)] == [(["driver"], 0), (["first"], 0), ([], 5)]


def test_each_process_fills_its_own_cache(actors):
    module().ladder()
    assert in_each(actors, lambda: module().ladder()["pid"] == os.getpid()) == [True, True]


def test_a_modules_lock_guards_one_process(actors):
    with module().GATE:
        assert in_each(actors, lambda: module().GATE.locked()) == [False, False]


def test_what_the_driver_registers_by_an_import_is_missing_in_a_worker():
    module("orchard_pickers")
    assert (module().PICKERS, in_task(lambda: module().PICKERS)) == ({"ann": 1}, {})


def test_a_module_reads_the_variables_of_the_worker_that_imports_it():
    module()
    actor = Runner.options(runtime_env={"env_vars": {"ORCHARD_SEASON": "autumn"}}).remote()
    assert get(actor.run.remote(lambda: module().SEASON)) == "autumn"


def test_an_instance_that_comes_back_is_of_the_callers_class(actors):
    assert type(get(actors[0].run.remote(lambda: module().Tree()))) is module().Tree


def test_two_workers_may_wait_in_the_same_import(actors):
    assert in_each(actors, lambda: module("slow_to_import").ANSWER) == [7, 7]
    assert "slow_to_import" not in sys.modules


@pytest.fixture
def unshipped(tmp_path, monkeypatch):
    (tmp_path / "unshipped.py").write_text("def one(): return 1")
    monkeypatch.syspath_prepend(tmp_path)
    yield module("unshipped")
    del sys.modules["unshipped"]


def test_a_task_fails_to_import_what_only_the_driver_has_on_its_path(unshipped):
    error = error_of(ray.remote(lambda: unshipped.one()).remote())
    assert isinstance(error, RuntimeError) and not isinstance(error, ImportError)
    assert "failed to import on the worker" in str(error) and "'unshipped'" in str(error)


def test_an_actor_dies_of_what_only_the_driver_has_on_its_path(unshipped):
    @ray.remote
    class Counter:
        def one(self):
            return unshipped.one()

    error = error_of(Counter.remote().one.remote())
    assert isinstance(error, ray.exceptions.ActorDiedError)
    assert "Counter failed to import on the worker" in str(error)


def test_a_setup_hook_must_be_shipped_even_from_the_drivers_folder(project):
    def basket(**variables):
        hook = {ray._private.ray_constants.WORKER_PROCESS_SETUP_HOOK_ENV_VAR: "orchard.prepare"}
        actor = Runner.options(runtime_env={"env_vars": hook | variables}).remote()
        return actor.run.remote(lambda: module().BASKET)

    assert "No module named 'orchard'" in str(error_of(basket()))
    assert get(basket(PYTHONPATH=str(project))) == ["ready"]


def test_the_drivers_folder_comes_before_a_shipped_one(tmp_path):
    (tmp_path / "orchard.py").write_text("SEASON = 'winter'")
    shipped = {"env_vars": {"PYTHONPATH": str(tmp_path)}}
    actor = Runner.options(runtime_env=shipped).remote()
    assert get(actor.run.remote(lambda: module().SEASON)) == "spring"


def test_a_worker_has_not_the_drivers_main_module():
    kind = type("Plum", (), {"__module__": "__main__"})
    vars(sys.modules["__main__"])["Plum"] = kind
    try:
        pickled = pickle.dumps(kind())
        assert isinstance(error_of(run.remote(pickle.loads, pickled)), AttributeError)
    finally:
        del sys.modules["__main__"].Plum


@pytest.mark.parametrize("stub", [mock.Mock(), types.ModuleType("cellar")], ids=["mock", "module"])
def test_a_stub_in_sys_modules_stays_in_the_driver(stub):
    sys.modules["cellar"] = stub
    try:
        assert isinstance(error_of(run.remote(lambda: module("cellar"))), ModuleNotFoundError)
        assert module("cellar") is stub
    finally:
        del sys.modules["cellar"]


def test_mocks_stay_in_the_driver():
    def observe():
        encoded = json.JSONEncoder().encode(1)
        return module().harvest(), socket.gethostname() == "mocked", encoded, hasattr(json, "new")

    with (
        mock.patch("orchard.harvest", return_value=0),
        mock.patch("socket.gethostname", return_value="outer"),
        mock.patch("socket.gethostname", return_value="mocked"),
        mock.patch("json.new", create=True),
    ):
        actor = Runner.remote()
        get(actor.run.remote(int))
        with mock.patch.object(json.JSONEncoder, "encode", return_value="?"):
            assert get(actor.run.remote(observe)) == (12, False, "1", False)
            assert observe() == (0, True, "?", True)


def test_monkeypatches_stay_in_the_driver(monkeypatch):
    def observe():
        import mimetypes
        import string

        return string.digits, hasattr(string, "octdigits"), mimetypes.suffix_map[".tgz"]

    monkeypatch.setattr("string.digits", "01")
    monkeypatch.delattr("string.octdigits")
    monkeypatch.setitem(module("mimetypes").suffix_map, ".tgz", ".zip")
    assert in_task(observe) == ("0123456789", True, ".tar.gz")
    assert observe() == ("01", False, ".zip")


def test_a_patched_dict_stays_in_the_driver():
    with mock.patch.dict(sys.modules, {"csv": None}):
        assert in_task(lambda: module("csv").QUOTE_ALL) == 1
        assert sys.modules["csv"] is None


def test_a_workers_mock_stays_in_the_worker(actors):
    def start():
        return mock.patch("socket.gethostname", return_value="worker").start() and None

    def is_mocked():
        return socket.gethostname() == "worker"

    actor = Runner.remote()
    get(actor.run.remote(start))
    assert [is_mocked(), *in_each([actor, actors[0]], is_mocked)] == [False, True, False]


@pytest.mark.parametrize(
    ("name", "make", "draw"),
    [("random", random.Random, "gauss"), ("numpy.random", np.random.RandomState, "normal")],
)
def test_each_process_draws_its_own_numbers(actors, name, make, draw):
    """Normal numbers are made in pairs, so every second one is kept between two turns."""

    def next_number():
        return getattr(module(name), draw)(0, 1)

    module(name).seed(0)
    for seed, actor in enumerate(actors, 1):
        get(actor.run.remote(lambda seed=seed: module(name).seed(seed)))
    drawn = [[next_number(), *in_each(actors, next_number)] for _ in range(5)]
    generators = [make(seed) for seed in range(3)]
    assert drawn == [[getattr(each, draw)(0, 1) for each in generators] for _ in range(5)]


@pytest.mark.parametrize("name", ["random", "numpy.random"])
def test_new_workers_draw_different_numbers(name):
    module(name).seed(0)
    drawn = in_each([Runner.remote(), Runner.remote()], lambda: module(name).random())
    assert len({module(name).random(), *drawn}) == 3


def test_the_drivers_warning_filters_do_not_reach_a_task():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert in_task(lambda: warnings.warn("bruised", stacklevel=1) or "done") == "done"


def test_a_tasks_warning_is_not_recorded_in_the_driver(recwarn):
    in_task(lambda: warnings.warn("bruised", stacklevel=1))
    assert [each for each in recwarn if "bruised" in str(each.message)] == []


def test_a_workers_warning_filter_stays_in_it(actors):
    actor = Runner.remote()
    get(actor.run.remote(lambda: warnings.simplefilter("error", UserWarning)))
    calls = [each.run.remote(warnings.warn, "bruised") for each in (actor, actors[0])]
    assert isinstance(error_of(calls[0]), UserWarning) and get(calls[1]) is None


def test_a_serializer_holds_in_the_process_that_registers_it(actors):
    def register():
        ray.util.register_serializer(mmap.mmap, serializer=len, deserializer=int)

    def send():
        return get(ray.put(mmap.mmap(-1, 8)))

    actor = Runner.remote()
    get(actor.run.remote(register))
    assert get(actor.run.remote(send)) == 8
    with pytest.raises(TypeError):
        send()
    register()
    try:
        assert send() == 8
        assert isinstance(error_of(actors[0].run.remote(send)), TypeError)
    finally:
        ray.util.deregister_serializer(mmap.mmap)


def test_pythons_settings_stay_in_their_process(actors):
    def change():
        gc.disable()
        socket.setdefaulttimeout(9)
        sys.setrecursionlimit(4321)
        multiprocessing.set_start_method("spawn")

    def settings():
        is_spawning = multiprocessing.get_start_method(allow_none=True) == "spawn"
        return gc.isenabled(), socket.getdefaulttimeout(), sys.getrecursionlimit(), is_spawning

    before, changed = settings(), [Runner.remote(), Runner.remote()]
    in_each(changed, change)
    assert in_each([changed[0], actors[0]], settings) == [
        (False, 9, 4321, True),
        (True, None, 1000, False),
    ]
    assert settings() == before


def test_an_option_of_pandas_stays_in_its_process():
    import pandas as pd

    with pd.option_context("display.max_rows", 3):
        actor = Runner.remote()
        assert get(actor.run.remote(lambda: pd.get_option("display.max_rows"))) == 60
        get(actor.run.remote(lambda: pd.set_option("display.max_rows", 4)))
        assert pd.options.display.max_rows == 3


def test_each_process_has_its_own_metrics(actors):
    def pick():
        module("counted").PICKED.inc()
        return module("prometheus_client").REGISTRY.get_sample_value("picked_total")

    assert [in_each(actors, pick), in_each(actors[:1], pick), pick()] == [[1, 1], [2], 1]
    module("prometheus_client").REGISTRY.unregister(module("counted").PICKED)


def test_each_process_registers_its_own_arrow_type(actors):
    def check():
        return module("weighed").is_read_as_own_type()

    assert [check(), *in_each(actors, check), *in_each(actors, check), check()] == [True] * 6
    module("pyarrow").unregister_extension_type("orchard.weight")


def on_anyios_thread(function):
    anyio = importlib.import_module("anyio")
    return anyio.run(anyio.to_thread.run_sync, function)


def on_a_librarys_executor(function):
    library = importlib.import_module("json")  # any module that is installed
    return vars(library).setdefault("pool", ThreadPoolExecutor(1)).submit(function).result()


@pytest.mark.parametrize("on_thread", [on_anyios_thread, on_a_librarys_executor])
def test_a_librarys_pool_runs_each_job_in_the_process_that_gives_it(actors, on_thread):
    def who():
        return os.getpid(), ray.get_runtime_context().get_worker_id()

    for actor in (*actors, *actors):
        assert get(actor.run.remote(on_thread, who)) == get(actor.run.remote(who))
    assert on_thread(who) == who()
    vars(json).pop("pool", None)


def test_a_restarted_actor_imports_its_modules_again():
    def pick():
        module().BASKET.append(time.time())
        return os.getpid(), len(module().BASKET)

    actor = Runner.options(max_restarts=1, max_task_retries=-1).remote()
    first_pid, _ = get(actor.run.remote(pick))
    ray.kill(actor, no_restart=False)
    eventually(lambda: get(actor.run.remote(lambda: os.getpid())) != first_pid)
    assert get(actor.run.remote(pick))[1] == 1
