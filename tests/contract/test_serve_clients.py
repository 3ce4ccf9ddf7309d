"""Each client of Serve keeps its own timeouts and errors. It needs Ray's `serve` extra."""

import asyncio
import errno
import http.client
import socket
import urllib.error
import urllib.request

import pytest

from .support import eventually

serve = pytest.importorskip("ray.serve", exc_type=ImportError)
fastapi = pytest.importorskip("fastapi")
requests = pytest.importorskip("requests")
aiohttp = pytest.importorskip("aiohttp")
httpx = pytest.importorskip("httpx")

REQUEST = b"GET /after/0 HTTP/1.1\r\nHost: here\r\nConnection: close\r\n\r\n"


@pytest.fixture(scope="module")
def port(one_node):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        number = probe.getsockname()[1]
    yield number
    serve.shutdown()


@pytest.fixture
def site(port):
    """The address of an application that is running."""
    if not serve.status().applications:
        serve.start(http_options={"port": port})
        serve.run(application())
    return f"127.0.0.1:{port}"


def application():
    app = fastapi.FastAPI()

    @serve.deployment
    @serve.ingress(app)
    class Site:
        @app.get("/after/{seconds}")
        async def after(self, seconds: float):
            await asyncio.sleep(seconds)
            return "done"

        @app.websocket("/shout")
        async def shout(self, websocket: fastapi.WebSocket):
            await websocket.accept()
            while (text := await websocket.receive_text()) != "bye":
                await websocket.send_text(text.upper())
            await websocket.close(code=4000)

    return Site.bind()


def with_urllib(url, timeout_s):
    with urllib.request.urlopen(url, timeout=timeout_s) as page:
        return page.read().decode()


def with_requests(url, timeout_s):
    return requests.get(url, timeout=timeout_s).text


def with_httpx(url, timeout_s):
    return httpx.get(url, timeout=timeout_s).text


def with_async_httpx(url, timeout_s):
    async def ask():
        async with httpx.AsyncClient(timeout=timeout_s) as client:
            return (await client.get(url)).text

    return asyncio.run(ask())


def with_aiohttp(url, timeout_s):
    async def ask():
        timeout = aiohttp.ClientTimeout(sock_read=timeout_s)
        async with aiohttp.request("GET", url, timeout=timeout) as response:
            return await response.text()

    return asyncio.run(ask())


# What each raises when the answer is late, and when nothing listens.
ERRORS = {
    with_urllib: (TimeoutError, urllib.error.URLError),
    with_requests: (requests.ReadTimeout, requests.ConnectionError),
    with_httpx: (httpx.ReadTimeout, httpx.ConnectError),
    with_async_httpx: (httpx.ReadTimeout, httpx.ConnectError),
    with_aiohttp: (aiohttp.ServerTimeoutError, aiohttp.ClientConnectorError),
}


@pytest.mark.parametrize("ask", ERRORS)
def test_a_late_answer_is_the_clients_own_timeout(site, ask):
    assert ask(f"http://{site}/after/0.1", 30) == '"done"'
    with pytest.raises(ERRORS[ask][0]):
        ask(f"http://{site}/after/3", 0.3)


def test_the_default_timeout_holds_unless_a_client_has_its_own(site):
    socket.setdefaulttimeout(0.3)
    try:
        connection = http.client.HTTPConnection(site)
        connection.request("GET", "/after/3")
        with pytest.raises(TimeoutError):
            connection.getresponse()
        connection.close()
        assert with_urllib(f"http://{site}/after/1", None) == '"done"'
    finally:
        socket.setdefaulttimeout(None)


def test_a_plain_socket_speaks_http(site, port):
    with socket.socket() as line:
        assert line.connect_ex(("localhost", port)) == 0
        assert line.getpeername() == ("127.0.0.1", port)
        line.sendall(REQUEST)
        with line.makefile("rb") as answer:
            assert answer.read().endswith(b'"done"')


def test_asyncios_streams_speak_http(site, port):
    async def ask():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(REQUEST)
        answer = await reader.read()
        writer.close()
        await writer.wait_closed()
        return answer

    assert asyncio.run(ask()).endswith(b'"done"')


def test_a_websocket_talks_both_ways_until_it_is_closed(site):
    client = pytest.importorskip("websockets.sync.client")
    from websockets.exceptions import ConnectionClosed

    with client.connect(f"ws://{site}/shout") as websocket:
        with pytest.raises(TimeoutError):
            websocket.recv(timeout=0.3)
        websocket.send("hello")
        assert websocket.recv() == "HELLO"
        websocket.send("bye")
        with pytest.raises(ConnectionClosed, match="4000"):
            websocket.recv()


def test_asynchronous_clients_use_a_websocket(site):
    client = pytest.importorskip("websockets.asyncio.client")
    url = f"ws://{site}/shout"

    async def talk():
        async with client.connect(url) as websocket:
            await websocket.send("one")
            first = await websocket.recv()
        async with aiohttp.ClientSession() as session, session.ws_connect(url) as websocket:
            await websocket.send_str("two")
            return first, await websocket.receive_str()

    assert asyncio.run(talk()) == ("ONE", "TWO")


def test_once_serve_is_down_each_client_raises_its_own_error(site, port):
    def knock():
        with socket.socket() as line:
            return line.connect_ex(("127.0.0.1", port))

    serve.shutdown()
    eventually(knock, errno.ECONNREFUSED)
    for ask, (_, refused) in ERRORS.items():
        with pytest.raises(refused):
            ask(f"http://{site}/after/0", 5)
