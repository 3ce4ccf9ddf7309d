"""Ray Serve's own rules. It needs Ray's `serve` extra."""

import asyncio
import socket
import time
import urllib.request

import pytest
import ray

from fakecluster.rayside.versions import release

from .support import PATIENCE_S, eventually, remove

serve = pytest.importorskip("ray.serve", exc_type=ImportError)
fastapi = pytest.importorskip("fastapi")
requests = pytest.importorskip("requests")
aiohttp = pytest.importorskip("aiohttp")
httpx = pytest.importorskip("httpx")

BRISK = {
    "target_ongoing_requests": 1,
    "look_back_period_s": 1,
    "metrics_interval_s": 0.2,
    "upscale_delay_s": 0.2,
    "downscale_delay_s": 1,
}


@pytest.fixture(scope="module")
def url(cluster):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve.start(proxy_location="HeadOnly", http_options={"port": port})
    yield f"http://127.0.0.1:{port}"
    serve.shutdown()


@pytest.fixture(autouse=True)
def node(url, add_node):
    yield add_node(num_cpus=4)
    serve.delete("default")


def running(name):
    deployment = serve.status().applications["default"].deployments[name]
    return deployment.replica_states.get("RUNNING", 0)


def answer(response):
    return response.result(timeout_s=PATIENCE_S)


def test_deployments_compose_and_batch():
    @serve.deployment(max_ongoing_requests=8)
    class Doubler:
        @serve.batch(max_batch_size=4, batch_wait_timeout_s=20)
        async def __call__(self, numbers):
            return [(2 * number, len(numbers)) for number in numbers]

    @serve.deployment
    class Front:
        def __init__(self, doubler):
            self.doubler = doubler

        async def __call__(self, count):
            return await asyncio.gather(*map(self.doubler.remote, range(count)))

    handle = serve.run(Front.bind(Doubler.bind()))
    assert answer(handle.remote(4)) == [(0, 4), (2, 4), (4, 4), (6, 4)]


def test_http_reaches_a_fastapi_app_from_each_client(url):
    app = fastapi.FastAPI()

    @serve.deployment
    @serve.ingress(app)
    class Site:
        @app.post("/add/{first}")
        def add(self, first: int, numbers: list[int]):
            return {"sum": first + sum(numbers)}

        @app.get("/lines")
        def lines(self):
            def slowly():
                yield "one\n"
                time.sleep(1)
                yield "two\n"

            return fastapi.responses.StreamingResponse(slowly())

    async def ask():
        async with httpx.AsyncClient() as client:
            return [(await client.post(f"{url}/add/{n}", json=[2])).json() for n in (1, 2)]

    async def ask_with_aiohttp():
        async with aiohttp.request("POST", f"{url}/add/1", json=[6]) as response:
            return await response.json()

    serve.run(Site.bind())
    assert asyncio.run(ask_with_aiohttp()) == {"sum": 7}
    with requests.Session() as session:
        assert session.post(f"{url}/add/1", json=[2, 3]).json() == {"sum": 6}
        assert session.post(f"{url}/add/x", json=[]).status_code == 422
    assert httpx.get(f"{url}/missing").status_code == 404
    assert asyncio.run(ask()) == [{"sum": 3}, {"sum": 4}]
    with urllib.request.urlopen(f"{url}/lines") as page:
        times = {line: time.monotonic() for line in page}
    assert times[b"two\n"] - times[b"one\n"] > 0.5
    with pytest.raises(httpx.ReadTimeout):
        httpx.get(f"{url}/lines", timeout=0.4)


def test_replicas_scale_from_zero_and_back(gate):
    @serve.deployment(autoscaling_config={"min_replicas": 0, "max_replicas": 2, **BRISK})
    class Model:
        async def __call__(self):
            await asyncio.to_thread(gate.wait)

    handle = serve.run(Model.bind())
    assert running("Model") == 0
    responses = [handle.remote() for _ in range(4)]
    eventually(lambda: running("Model"), 2)
    gate.open()
    assert list(map(answer, responses)) == [None] * 4
    eventually(lambda: running("Model"), 0)


def test_a_full_queue_turns_requests_away(gate):
    @serve.deployment(max_ongoing_requests=1, max_queued_requests=1)
    class Model:
        async def __call__(self):
            await asyncio.to_thread(gate.wait)

    handle = serve.run(Model.bind())
    served = handle.remote()
    gate.expect(1)
    queued = handle.remote()
    time.sleep(0.5)
    with pytest.raises(serve.exceptions.BackPressureError):
        answer(handle.remote())
    gate.open()
    assert [answer(served), answer(queued)] == [None, None]


@pytest.mark.parametrize("loss", ["drain", "crash"])
def test_a_replica_moves_off_a_node_that_goes(cluster, node, add_node, loss):
    if loss == "drain" and release() < (2, 60):
        pytest.skip("this Serve does not look at drains")

    @serve.deployment(health_check_period_s=0.5)
    def where():
        return ray.get_runtime_context().get_node_id()

    def place():
        try:
            return answer(handle.remote())
        except ray.exceptions.RayActorError:
            return None

    handle = serve.run(where.bind())
    assert place() == node.node_id
    other = add_node(num_cpus=1)
    if loss == "drain":
        gcs = ray._raylet.GcsClient(address=cluster.address)
        gcs.drain_node(node.node_id, 2, "preempted", int(time.time() + 600) * 1000)
    else:
        remove(cluster, node, graceful=False)
    eventually(place, other.node_id)
