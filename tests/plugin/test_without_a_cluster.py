"""With --fakecluster, computing takes time in a test until it starts Ray."""


def test_computing_takes_time_only_without_a_cluster(pytester):
    pytester.makepyfile(
        """
        import threading, time, pytest, ray

        def compute(seconds):
            until_s = time.thread_time() + seconds
            while time.thread_time() < until_s:
                pass

        def test_a_deadline_comes():
            deadline_s, trials = time.monotonic() + 0.3, 0
            while time.monotonic() < deadline_s and trials < 50:
                compute(0.03)
                trials += 1
            assert trials <= 11

        def test_a_timer_stops_a_search():
            stop = threading.Event()
            threading.Timer(0.2, stop.set).start()
            trials = sum(compute(0.03) is None for _ in range(200) if not stop.is_set())
            assert trials < 200

        def test_a_sleep_is_still_free():
            time.sleep(86400.37)

        @pytest.mark.parametrize("again", range(2))
        def test_with_a_cluster(shutdown_only, again):
            started_s = time.time()
            ray.init(num_cpus=1)
            compute(0.1)
            assert time.time() - started_s == pytest.approx(1, abs=0.001)
        """
    )
    pytester.runpytest_subprocess("--fakecluster").assert_outcomes(passed=5)
