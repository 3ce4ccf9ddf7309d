import re

import pytest

RAY_STYLE = """
    import pytest, ray

    POOLS = {"cpu": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 1}}
    CLUSTER = ({"CPU": 0}, POOLS, None)

    @pytest.mark.parametrize("local_autoscaling_cluster", [CLUSTER], indirect=True)
    @pytest.mark.parametrize("enable_v2", [False, True], ids=["says_v2", "says_v1"])
    def test_swapped_ids(local_autoscaling_cluster, shutdown_only, fake_cluster):
        ray.init(address="auto")
        assert ray.get(ray.remote(lambda: 7).remote()) == 7
        assert len(fake_cluster.nodes("cpu")) == 1

    def test_default(enable_v2, pytestconfig):
        assert enable_v2 == (pytestconfig.getoption("fakecluster_autoscaler") != "v1")

    @pytest.mark.fakecluster(autoscaler=["v1", "v2"])
    def test_marked():
        assert ray.is_initialized()

    @pytest.mark.fakecluster(autoscaler="v2")
    def test_only_v2(fake_cluster):
        assert fake_cluster.autoscaler == "v2"
"""


def test_a_run_that_does_not_use_us_imports_no_ray(run):
    result = run("import sys\ndef test_it(): assert 'ray' not in sys.modules")
    result.assert_outcomes(passed=1)


def test_cases_are_deselected_by_value_and_not_by_id(run):
    result = run(RAY_STYLE, "--fakecluster", "--fakecluster-autoscaler=v1", "-v")
    result.assert_outcomes(passed=3, deselected=3)
    result.stdout.fnmatch_lines(["*test_swapped_ids*says_v2*PASSED*", "*test_marked?v1? PASSED*"])


def test_our_fixtures_simulate_without_the_flag_and_under_xdist(run):
    run(RAY_STYLE, "-n", "2").assert_outcomes(passed=6)


def test_collection_and_fixtures_of_any_scope_are_simulated(run, pytester):
    pytester.makeconftest(
        """
        import ray
        from fakecluster.backends.active import open_backend

        assert open_backend(), "the next line would start real Ray"
        ray.init(num_cpus=1)
        ray.shutdown()
        """
    )
    result = run(
        """
        from time import monotonic, sleep
        import pytest, ray
        from ray.cluster_utils import Cluster

        ray.init(num_cpus=3)
        CPUS_AT_COLLECTION = ray.cluster_resources()["CPU"]
        ray.shutdown()

        @ray.remote
        class Counter:
            count = 0
            def add(self):
                sleep(3600)
                self.count += 1
                return self.count

        @pytest.fixture(scope="session")
        def counter():
            cluster = Cluster(initialize_head=True, connect=True)
            yield Counter.remote()
            ray.shutdown()
            cluster.shutdown()

        @pytest.mark.parametrize("turn", [1, 2])
        def test_shares_an_actor(counter, turn):
            before = monotonic()
            assert ray.get(counter.add.remote()) == turn
            assert monotonic() - before == pytest.approx(3600, abs=1)
            assert CPUS_AT_COLLECTION == 3
        """,
        "--fakecluster",
    )
    result.assert_outcomes(passed=2)


def test_a_failure_shows_status_events_and_a_command_that_replays_it(run, pytester):
    source = """
        import pytest, ray
        from fakecluster import Pool

        @pytest.mark.fakecluster([Pool("gpu", gpus=1, boot_s=90)], autoscaler=["v1"], seed=7)
        def test_impatient(fake_cluster):
            ref = ray.remote(num_gpus=1)(lambda: 1).remote()
            fake_cluster.advance(30)
            assert fake_cluster.head.id == "something else"
    """
    result = run(source)
    result.stdout.fnmatch_lines(
        ["*Pending Demands*", "*00:00:05  launch requested*gpu-1", "Ray *, autoscaler v1, seed 7"]
    )
    result.stdout.fnmatch_lines(
        ["Replay: pytest 'test_inner.py::test_impatient[[]v1]' --fakecluster-seed=7"]
    )
    replayed = run(source.replace(", seed=7", ""), "--fakecluster-seed=7")
    [first, second] = (
        re.search(r"^E +\+ \w+$", str(r.stdout), re.M)[0] for r in (result, replayed)
    )
    assert first == second


def test_what_is_swallowed_fails_the_test_unless_it_is_expected(run):
    result = run(
        """
        import pytest, ray
        from ray._common.test_utils import wait_for_condition
        from ray.autoscaler._private.resource_demand_scheduler import ResourceDemandScheduler as V1
        from ray.autoscaler.v2.scheduler import ResourceDemandScheduler as V2
        from fakecluster import NotSimulated

        pytestmark = pytest.mark.fakecluster(autoscaler=["v1", "v2"])

        def with_conda():
            return ray.remote(runtime_env={"conda": "science"})(lambda: 1).remote()

        @pytest.fixture
        def broken(fake_cluster, monkeypatch):
            monkeypatch.setattr(V1, "get_nodes_to_launch", lambda *a, **k: 1 / 0)
            monkeypatch.setattr(V2, "schedule", lambda *a, **k: 1 / 0)
            return ray.remote(lambda: 1).remote()

        def test_refusal_swallowed(fake_cluster):
            with pytest.raises(RuntimeError):
                wait_for_condition(with_conda, timeout=1)

        def test_refusal_expected(fake_cluster):
            with pytest.raises(NotSimulated, match="conda"):
                with_conda()

        def test_exception_swallowed(fake_cluster, broken):
            fake_cluster.advance(10)

        def test_exception_expected(fake_cluster, broken):
            fake_cluster.expect_autoscaler_error("ZeroDivisionError")
            fake_cluster.advance(10)
            assert fake_cluster.events("autoscaler_error")

        def test_another_exception_expected(fake_cluster, broken):
            fake_cluster.expect_autoscaler_error("KeyError")
            fake_cluster.advance(10)
        """,
        "--fakecluster",
    )
    result.assert_outcomes(passed=4, failed=6)
    result.stdout.fnmatch_lines(
        [
            "FAILED*test_refusal_swallowed*NotSimulated*conda*",
            "FAILED*test_exception_swallowed?v1*AutoscalerError*ZeroDivisionError*",
            "FAILED*test_exception_swallowed?v2*AutoscalerError*ZeroDivisionError*",
        ]
    )


def test_every_patch_is_undone_after_a_failed_setup_or_a_timeout(run):
    result = run(
        """
        import datetime, os, subprocess, threading, time
        import pytest, ray, ray.cluster_utils
        from fakecluster import Pool

        def patchable():
            return [
                time.sleep, threading.Lock, threading.Thread.start, subprocess.Popen.__init__,
                vars(datetime.datetime)["now"], os._exit, os.environ["PATH"], ray._raylet.GcsClient,
                ray._private.node.Node, ray.cluster_utils.AutoscalingCluster.start,
                os.environ.get("AUTOSCALER_METRIC_PORT"), ray.is_initialized(),
            ]

        BEFORE = patchable()

        @pytest.mark.fakecluster([Pool("a", min_workers=3)], max_workers=1)
        def test_setup_fails(fake_cluster): ...

        def test_clean_after_setup():
            assert patchable() == BEFORE

        @pytest.mark.timeout(2, func_only=True)
        @pytest.mark.fakecluster(head_resources={"CPU": 1})
        def test_spins(fake_cluster):
            @ray.remote
            def spin():
                while True:
                    hash(None)
            ray.get(spin.remote())

        def test_clean_after_timeout():
            assert patchable() == BEFORE
            assert not [t for t in threading.enumerate() if t.name.startswith("fakecluster")]

        @pytest.mark.fakecluster([Pool("a")])
        def test_still_works(fake_cluster):
            assert ray.get(ray.remote(lambda: 1).remote()) == 1
        """
    )
    result.assert_outcomes(passed=3, failed=1, errors=1)
    result.stdout.fnmatch_lines(["*smaller than the sum of `min_workers`*", "*Timeout*"])


def test_a_task_that_blocks_for_real_fails_its_test_and_no_other(run):
    result = run(
        """
        import os, pytest, ray

        @pytest.mark.fakecluster(head_resources={"CPU": 1})
        def test_blocks(fake_cluster):
            @ray.remote
            def read_forever():
                os.read(os.pipe()[0], 1)
            ray.get(read_forever.remote())

        @pytest.mark.fakecluster(head_resources={"CPU": 1})
        def test_next(fake_cluster):
            assert ray.get(ray.remote(lambda: 1).remote()) == 1
        """,
        "--fakecluster",
        "-o",
        "fakecluster_real_block_timeout=0.5",
    )
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*task read_forever has blocked on something real*", "*os.read*"])


def test_the_marker_reads_a_cluster_file_beside_the_test(run, pytester):
    pytester.makefile(
        ".yaml",
        cluster="""
        head_node_type: head
        max_workers: 4
        available_node_types:
          head: {resources: {CPU: 0}, node_config: {}}
          big: {resources: {CPU: 32}, node_config: {}, max_workers: 4}
        """,
    )
    result = run(
        """
        import pytest, ray

        @pytest.mark.fakecluster(config="cluster.yaml", autoscaler=["v1", "v2"], idle_timeout_s=20)
        def test_it(fake_cluster):
            ray.get(ray.remote(num_cpus=32)(lambda: 1).remote())
            assert len(fake_cluster.nodes("big")) == 1
            fake_cluster.advance(40)
            assert fake_cluster.nodes("big") == []
        """
    )
    result.assert_outcomes(passed=2)


def test_a_timeout_ends_a_task_between_its_calls_to_ray_and_invariants_stay_on(run):
    result = run(
        """
        import pytest, ray
        from fakecluster.sim.world.resources import Capacity

        @pytest.fixture(scope="module", autouse=True)
        def one_cluster():
            ray.init(num_cpus=1)
            yield
            ray.shutdown()

        @pytest.mark.timeout(1, func_only=True)
        def test_times_out():
            ray.get(ray.remote(lambda: [None for _ in iter(int, 1) if not ray.put(1)]).remote())

        def test_the_books_are_whole():
            assert ray.get(ray.remote(lambda: 1).remote()) == 1
            assert ray.available_resources()["CPU"] == 1

        def test_a_leak_is_still_caught(monkeypatch):
            monkeypatch.setattr(Capacity, "give_back_one", lambda *_: None)
            ray.get(ray.remote(lambda: 1).remote())
        """,
        "--fakecluster",
    )
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(
        ["FAILED*test_times_out*Timeout*", "FAILED*leak*InvariantViolation*"]
    )


def test_a_block_timeout_that_is_no_duration_is_a_usage_error(run, pytester):
    pytester.makeini("[pytest]\nfakecluster_real_block_timeout = 30s")
    result = run("def test_nothing(): pass", "--fakecluster")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*tox.ini: fakecluster_real_block_timeout must be*'30s'."])


@pytest.mark.parametrize("call", ["spin.remote()", "Spinner.remote().spin.remote()"])
def test_work_that_a_timeout_ended_is_not_retried_in_the_next_test(run, call):
    result = run(
        f"""
        import pytest, ray

        @pytest.fixture(scope="module", autouse=True)
        def connected():
            ray.init(num_cpus=2)

        @ray.remote
        def spin():
            while True:
                pass

        @ray.remote(max_restarts=-1, max_task_retries=-1)
        class Spinner:
            def spin(self):
                while True:
                    hash(None)

        @pytest.mark.timeout(2, func_only=True)
        def test_spins():
            ray.get({call})

        @pytest.mark.timeout(20, func_only=True)
        def test_next():
            for _ in range(10):
                assert ray.get(ray.remote(lambda: 1).remote()) == 1
        """,
        "--fakecluster",
    )
    result.assert_outcomes(passed=1, failed=1)
