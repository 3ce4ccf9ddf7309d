"""The Jobs API: Ray's own client, job manager and supervisor, with no HTTP between them."""

from __future__ import annotations

import asyncio
import json
import traceback
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import Future
from http import HTTPStatus
from types import ModuleType
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import ray

from fakecluster.rayside.core.gcs import RPC_S
from fakecluster.rayside.stand_ins import refusal
from fakecluster.rayside.takeover.quiet import connecting_quietly
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.loops import VirtualLoop
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.runtime.processes import Process

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

Reply = tuple[int, Any]  # a status, and JSON or the text of an error
_THIS_MACHINE = ("127.0.0.1", "localhost", "0.0.0.0", "::1")
frames.take_after_caller(__name__)


def install(host: Host, patches: Patches, sdk: ModuleType) -> None:
    import requests

    def server_of(client: Any) -> JobServer:
        if urlsplit(client._address).hostname not in _THIS_MACHINE:
            raise refusal(f"The Jobs API of the cluster at {client._address}")
        host.kernel.check_caller()
        if host.session is None:
            raise requests.ConnectionError("No cluster runs in this simulation.")
        host.session.job_server = host.session.job_server or JobServer(host)
        server: JobServer = host.session.job_server
        return server

    def request(
        client: Any, method: str, endpoint: str, data: Any = None, json_data: Any = None, **_: Any
    ) -> requests.Response:
        server, response = server_of(client), requests.Response()
        host.kernel.round_trip(RPC_S)
        body = json.loads(json.dumps(json_data)) if data is None else data
        path = endpoint.strip("/").split("/")[1:]
        response.status_code, answer = server.run(server.answer(method, path, body)).result()
        response._content = (json.dumps(answer) if response.ok else answer).encode()
        return response

    async def tail_job_logs(client: Any, job_id: str) -> AsyncIterator[str]:
        server = server_of(client)
        lines = server.tail(client.get_job_info(job_id).submission_id)

        async def read() -> str | None:
            return await anext(lines, None)

        while (text := await asyncio.wrap_future(server.run(read()))) is not None:
            yield text

    patches.attribute(sdk.JobSubmissionClient, "_do_request", request)
    patches.attribute(sdk.JobSubmissionClient, "tail_job_logs", tail_job_logs)


class JobServer:
    """The head's job agent: a driver with an event loop, which answers as the dashboard does."""

    def __init__(self, host: Host) -> None:
        self._session = host.running_session()
        self._loop = VirtualLoop()
        self._manager: Any = None
        process = Process(self._session.variables)
        host.add_driver(process)
        host.kernel.spawn(self._serve, "the job server", process)

    def run(self, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    @frames.root
    def _serve(self) -> None:
        namespace = ray._raylet.RAY_INTERNAL_DASHBOARD_NAMESPACE
        options = {"log_to_driver": False, "configure_logging": False}
        with connecting_quietly():
            ray.init(self._session.address, namespace=namespace, **options)
        self._loop.serve_until_killed()

    @property
    def _jobs(self) -> Any:
        from ray.dashboard.modules.job.job_manager import JobManager

        if self._manager is None:
            me = ray._private.worker.global_worker
            self._manager = JobManager(me.gcs_client, me.node.get_logs_dir_path())
        return self._manager

    async def tail(self, submission_id: str) -> AsyncIterator[str]:
        async for text in self._jobs.tail_job_logs(submission_id):
            yield text

    async def answer(self, method: str, path: list[str], body: Any) -> Reply:
        try:
            return await self._route(method, path, body)
        except (TypeError, ValueError):
            return HTTPStatus.BAD_REQUEST, traceback.format_exc()
        except RuntimeError:
            return HTTPStatus.INTERNAL_SERVER_ERROR, traceback.format_exc()

    async def _route(self, method: str, path: list[str], body: Any) -> Reply:
        from ray.dashboard.modules.version import CURRENT_VERSION

        match method, path:
            case "GET", ["version"]:
                return HTTPStatus.OK, {"version": CURRENT_VERSION, "ray_version": ray.__version__}
            case "GET" | "PUT", ["packages", protocol, name]:
                key = (b"", f"{protocol}://{name}".encode())
                self._session.kv.update({key: body} if method == "PUT" else {})
                return (HTTPStatus.OK if key in self._session.kv else HTTPStatus.NOT_FOUND), ""
            case "POST", ["jobs"]:
                name = await self._jobs.submit_job(**{"submission_id": self._new_id(), **body})
                return HTTPStatus.OK, {"job_id": name, "submission_id": name}
            case "GET", ["jobs"]:
                return HTTPStatus.OK, await self._list()
            case _, ["jobs", name, *action] if action in ([], ["logs"], ["stop"]):
                return await self._about_job(method, name, *action)
        raise refusal(f"The dashboard's {method} /api/{'/'.join(path)}")

    def _new_id(self) -> str:
        """Ray draws it from the system, and a run must repeat."""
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
    """Ray's models are pydantic's, of either version."""
    return (job.model_dump if hasattr(job, "model_dump") else job.dict)()
