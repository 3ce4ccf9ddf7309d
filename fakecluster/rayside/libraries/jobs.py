"""The Jobs API: Ray's own job manager and supervisor, behind Ray's client and the REST routes."""

from __future__ import annotations

import asyncio
import dataclasses
import json
import re
import traceback
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import Future
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import ray

from fakecluster.errors import NotSimulated
from fakecluster.rayside.core.gcs import RPC_S
from fakecluster.rayside.core.reports import SESSION_NAME
from fakecluster.rayside.libraries import http_clients
from fakecluster.rayside.libraries.network import LOOPBACK, Network, listener_in
from fakecluster.rayside.quiet import connecting_quietly
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.apart import environment
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.loops import VirtualLoop
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.runtime.processes import Process

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

Reply = tuple[int, Any]  # a status, and text or what becomes JSON
_CLIENT = "ray.dashboard.modules.job.sdk:JobSubmissionClient"
_ABOUT_A_JOB = (("GET",), ("DELETE",), ("GET", "logs"), ("POST", "stop"))
_TAIL = re.compile(r"/api/jobs/([^/]+)/logs/tail")
PATCHES = PatchTable()
frames.take_after_caller(__name__)


def install(host: Host, patches: Patches) -> None:
    """Open the simulation's network, where the dashboard always listens, and Serve may later."""
    Network.current = Network(host, lambda: _server_of(host).listener)
    patches.callback(delattr, Network, "current")
    http_clients.PATCHES.apply(patches, network=Network.current)
    PATCHES.apply(patches, host=host)


def _server_of(host: Host) -> JobServer:
    session = host.running_session()
    server: JobServer = session.job_server or JobServer(host)
    session.job_server = server
    return server


def _server_for(client: Any, host: Host) -> JobServer:
    import requests

    if urlsplit(client._address).hostname not in LOOPBACK:
        raise refusal(f"The Jobs API of the cluster at {client._address}")
    host.kernel.check_caller()
    if host.session is None:
        raise requests.ConnectionError("No cluster runs in this simulation.")
    if host.session.world.head_loss.is_down:
        raise requests.ConnectionError("The cluster has lost its head.")
    return _server_of(host)


@PATCHES.function(f"{_CLIENT}._do_request")
def _request(
    client: Any,
    method: str,
    endpoint: str,
    *,
    host: Host,
    data: Any = None,
    json_data: Any = None,
    **_: Any,
) -> Any:
    """Answer Ray's own client without HTTP, so that it can never reach a real cluster."""
    import requests

    server, response = _server_for(client, host), requests.Response()
    host.kernel.round_trip(RPC_S)
    body = json.dumps(json_data) if data is None else data
    response.status_code, answer = server.run(server.answer(method, endpoint, body)).result()
    response._content = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
    return response


@PATCHES.function(f"{_CLIENT}.tail_job_logs")
async def _tail_job_logs(client: Any, job_id: str, *, host: Host) -> AsyncIterator[str]:
    """Yield a job's output as it comes, without the websocket that Ray's client would open."""
    server = _server_for(client, host)
    lines = server.tail(client.get_job_info(job_id).submission_id)

    async def read() -> str | None:
        return await anext(lines, None)

    while (text := await asyncio.wrap_future(server.run(read()))) is not None:
        yield text


class JobServer:
    """The head's job agent: a driver with an event loop, which answers as the dashboard does."""

    def __init__(self, host: Host) -> None:
        self._session = host.running_session()
        self._loop = VirtualLoop()
        self._manager: Any = None
        of_head = self._session.world.spec.head_variables
        process = Process(environment.extended(self._session.variables, of_head))
        host.add_driver(process)
        process.on_death = lambda _: self._await_next_head(host)
        self.listener = listener_in(process, self._loop, self._new_connection)
        host.kernel.spawn(self._serve, "the job server", process)

    def run(self, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def _await_next_head(self, host: Host) -> None:
        """The next head's job manager looks after the jobs that were running, and fails them."""
        on_return, self._session.job_server = self._session.world.head_loss.on_return, None

        def start_again() -> None:
            on_return.remove(start_again)
            server = _server_of(host)
            server._loop.call_soon_threadsafe(lambda: server._jobs)

        on_return.append(start_again)

    @frames.root
    def _serve(self) -> None:
        namespace = ray._raylet.RAY_INTERNAL_DASHBOARD_NAMESPACE
        options = {"log_to_driver": False, "configure_logging": False}
        with connecting_quietly():
            ray.init(self._session.address, namespace=namespace, **options)
        self._loop.serve_until_killed()

    @property
    def _jobs(self) -> Any:
        from ray._private.event import event_logger
        from ray.dashboard.modules.job.job_manager import JobManager

        if self._manager is None:
            # Ray keeps one for each source, and an earlier cluster's has lost its handlers.
            event_logger._event_logger.pop("JOBS", None)
            me = ray._private.worker.global_worker
            self._manager = JobManager(me.gcs_client, me.node.get_logs_dir_path())
        return self._manager

    async def tail(self, submission_id: str) -> AsyncIterator[str]:
        async for text in self._jobs.tail_job_logs(submission_id):
            yield text

    def _new_connection(self) -> Any:
        from aiohttp import web

        return web.Server(self._answer_over_http, access_log=None)()

    async def _answer_over_http(self, request: Any) -> Any:
        from aiohttp import web

        tail = _TAIL.fullmatch(request.path)
        if tail and (job := await self._find(tail[1])) and job.submission_id:
            return await self._send_logs(request, job.submission_id)
        try:
            path = request.path.removesuffix("/tail") if tail else request.path  # for the error
            status, answer = await self.answer(request.method, path, await request.content.read())
        except NotSimulated as error:
            request.transport.other.call_soon(request.transport.other.close, error)
            status, answer = HTTPStatus.NOT_IMPLEMENTED, str(error)
        if isinstance(answer, str):
            return web.Response(status=status, text=answer)
        return web.json_response(answer, status=status)

    async def _send_logs(self, request: Any, submission_id: str) -> Any:
        from aiohttp import web

        websocket = web.WebSocketResponse()
        await websocket.prepare(request)
        async for text in self.tail(submission_id):
            await websocket.send_str(text)
        return websocket

    async def answer(self, method: str, path: str, body: Any) -> Reply:
        try:
            return await self._route(method, path, body)
        except NotSimulated:
            raise
        except Exception:
            return HTTPStatus.INTERNAL_SERVER_ERROR, traceback.format_exc()

    async def _route(self, method: str, path: str, body: Any) -> Reply:
        from ray.dashboard.modules.version import CURRENT_VERSION

        match method, path.split("/")[1:]:
            case "GET", ["api", "version"]:
                rays = {"ray_version": ray.__version__, "ray_commit": ray.__commit__}
                return HTTPStatus.OK, {
                    "version": CURRENT_VERSION,
                    **rays,
                    "session_name": SESSION_NAME,
                }
            case "GET" | "PUT", ["api", "packages", protocol, name]:
                key = (b"", f"{protocol}://{name}".encode())
                self._session.kv.update({key: body} if method == "PUT" else {})
                return (HTTPStatus.OK if key in self._session.kv else HTTPStatus.NOT_FOUND), ""
            case "POST", ["api", "jobs", ""]:
                return await self._submit(json.loads(body))
            case "GET", ["api", "jobs", ""]:
                return HTTPStatus.OK, await self._list()
            case _, ["api", "jobs", name, *action] if name and (method, *action) in _ABOUT_A_JOB:
                return await self._about_job(method, name, *action)
        raise refusal(f"The dashboard's {method} {path}")

    async def _submit(self, given: dict[str, Any]) -> Reply:
        """Start a job. Only a malformed request is a 400: what the manager rejects is a 500."""
        from ray.dashboard.modules.job.common import JobSubmitRequest

        try:
            request = JobSubmitRequest(**{k: v for k, v in given.items() if v is not None})
        except (TypeError, ValueError):
            return HTTPStatus.BAD_REQUEST, traceback.format_exc()
        options = dataclasses.asdict(request)
        older_name = options.pop("job_id")
        options["submission_id"] = request.submission_id or older_name or self._new_id()
        name = await self._jobs.submit_job(**options)
        return HTTPStatus.OK, {"job_id": name, "submission_id": name}

    def _new_id(self) -> str:
        """Draw a submission's id from the cluster's seed. Ray's own would differ in each run."""
        return f"raysubmit_{self._session.library_random.randbytes(8).hex()}"

    async def _find(self, name: str) -> Any:
        from ray.dashboard.modules.job.utils import find_job_by_ids

        return await find_job_by_ids(self._jobs._gcs_client, self._jobs.job_info_client(), name)

    async def _list(self) -> list[Any]:
        from ray.dashboard.modules.job.utils import get_driver_jobs

        submitted = [await self._find(name) for name in await self._jobs.list_jobs()]
        drivers, _ = await get_driver_jobs(self._jobs._gcs_client)
        return [_as_json(job) for job in (*submitted, *drivers.values())]

    async def _about_job(self, method: str, name: str, action: str = "") -> Reply:
        if (job := await self._find(name)) is None:
            return HTTPStatus.NOT_FOUND, f"Job {name} does not exist"
        if (method, action) == ("GET", ""):
            return HTTPStatus.OK, _as_json(job)
        verb = {"logs": "get logs of", "stop": "stop", "": "delete"}[action]
        if job.submission_id is None:
            return HTTPStatus.BAD_REQUEST, f"Can only {verb} submission type jobs"
        if action == "logs":
            return HTTPStatus.OK, {"logs": self._jobs.get_job_logs(job.submission_id)}
        if action == "stop":
            return HTTPStatus.OK, {"stopped": self._jobs.stop_job(job.submission_id)}
        return HTTPStatus.OK, {"deleted": await self._jobs.delete_job(job.submission_id)}


def _as_json(job: Any) -> Any:
    """Turn one of Ray's pydantic models, of version 1 or 2, into a dictionary."""
    return (job.model_dump if hasattr(job, "model_dump") else job.dict)()
