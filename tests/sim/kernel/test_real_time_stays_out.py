"""Virtual times do not depend on how long real work takes."""

import http.server
import io
import select
import socket
import subprocess
import sys
import threading
import time
import urllib.request

import pytest
import ray

from fakecluster.sim.kernel import polled_children
from fakecluster.sim.patching import callers

pytestmark = pytest.mark.usefixtures("local_ray")
run = ray.remote(num_cpus=0)(lambda function, *args: function(*args))


@pytest.fixture
def short_patience(monkeypatch):
    monkeypatch.setattr(callers.active.real_waits, "patience_s", 0.3)


def since(started_s):
    return round(time.time() - started_s, 2)


def test_an_awaited_child_takes_no_time_and_fires_no_timeout():
    started_s = time.time()
    ticking = run.remote(lambda: [time.sleep(0.1) for _ in range(100)])
    assert ray.get(run.remote(subprocess.call, ["sleep", "2.5"]), timeout=0.2) == 0
    assert since(started_s) == 0
    ray.get(ticking)
    assert since(started_s) == 10


def test_children_end_in_the_order_of_their_start():
    refs = [run.remote(subprocess.call, ["sleep", real_s]) for real_s in ("0.6", "0.01")]
    ended = [run.remote(lambda _: time.time(), ref) for ref in refs]
    slow_s, quick_s = ray.get(ended)
    assert slow_s < quick_s


def test_a_child_that_computes_outlasts_the_patience(short_patience):
    program = "import time\nwhile time.process_time() < 0.45: pass"
    started_s = time.time()
    assert ray.get(run.remote(subprocess.call, [sys.executable, "-Sc", program]), timeout=0.01) == 0
    assert since(started_s) == 0


def test_a_joined_thread_of_a_library_takes_no_time():
    thread = threading.Thread(target=select.select, args=([], [], [], 2.5), daemon=True)
    started_s = time.time()
    thread.start()
    thread.join(1)
    assert not thread.is_alive()
    assert since(started_s) == 0


def test_a_child_that_does_not_end_lets_a_timeout_fire(short_patience):
    with subprocess.Popen(["sleep", "600"]) as child:
        waiter = threading.Thread(target=child.wait)
        waiter.start()
        waiter.join(0.2)
        assert waiter.is_alive()
        child.kill()
        waiter.join()


def test_a_task_that_outlasts_the_patience_has_its_whole_timeout(short_patience):
    assert ray.get(run.remote(select.select, [], [], [], 1.5), timeout=600) == ([], [], [])


def test_a_request_takes_as_long_as_a_simulated_server_sleeps():
    class Slow(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(float(self.path[1:]))
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.serve_forever).start()
        url, started_s = f"http://127.0.0.1:{server.server_port}", time.time()
        for _ in range(3):
            urllib.request.urlopen(f"{url}/0.1", timeout=30).close()
        server.shutdown()
    assert since(started_s) == 0.3


@pytest.mark.parametrize("beside", ["pass", "while True: pass"], ids=["alone", "beside_work"])
def test_a_loop_of_real_waits_reaches_its_deadline(short_patience, beside):
    pytest.importorskip("pyarrow.csv").read_csv(io.BytesIO(b"a\n1"))  # it leaves compiled threads
    ours, theirs = socket.socketpair()
    with ours, theirs, subprocess.Popen([sys.executable, "-c", beside]) as child:
        deadline_s, tries = time.time() + 0.5, 0
        while time.time() < deadline_s and tries < 300:
            tries += not select.select([ours], [], [], 0.1)[0]
        child.kill()
    assert 5 <= tries < 300


def test_an_old_child_has_the_time_for_which_it_is_polled(monkeypatch):
    monkeypatch.setattr(polled_children, "_YOUNG_S", 0.1)
    with subprocess.Popen(["sleep", "1.5"]) as child:
        for _ in range(20):
            if child.poll() is None:
                time.sleep(3)
        assert child.poll() == 0


def test_a_child_that_nobody_waits_for_runs_on():
    with subprocess.Popen(["sleep", "600"]) as child:
        time.sleep(0.1)
        assert child.poll() is None
        child.kill()
