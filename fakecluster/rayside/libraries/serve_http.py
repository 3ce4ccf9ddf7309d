"""Serve's proxies listen in memory, where uvicorn's own protocol reads the bytes of HTTP."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from fakecluster.rayside.libraries import http_clients
from fakecluster.rayside.libraries.network import Network
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.undo import Patches

frames.take_after_caller(__name__)


async def _start_server(app: Any, options: Any, *, event_loop: Any, **_: object) -> Any:
    """In place of Serve's `start_asgi_http_server`."""
    import uvicorn
    from ray.serve._private.http_util import _apply_middlewares

    if options.ssl_certfile:
        raise refusal("Ray Serve over HTTPS")
    config = uvicorn.Config(
        lambda: _apply_middlewares(app, options.middlewares),
        factory=True,
        root_path=options.root_path,
        timeout_keep_alive=options.keep_alive_timeout_s,
        lifespan="off",
        access_log=False,
        log_config=None,
    )
    config.load()
    server = uvicorn.Server(config)
    protocol: Any = config.http_protocol_class
    new_protocol = functools.partial(protocol, config, server.server_state, {})
    Network.current.listen(options.port, event_loop, new_protocol)
    serving = event_loop.create_future()
    return (serving, server) if Network.returns_server else serving


async def hold_grpc_port(_: object, options: Any, *, event_loop: Any, **__: object) -> Any:
    """In place of Serve's `start_grpc_server`. Only a client that dials it is refused."""
    Network.current.grpc_ports.add(str(options.port))
    serving = event_loop.create_future()
    return (serving, None) if Network.returns_server else serving


def install(patches: Patches, proxy: ModuleType) -> None:
    returned = str(proxy.start_asgi_http_server.__annotations__["return"])
    Network.returns_server = "uvicorn" in returned
    patches.attribute(proxy, "start_asgi_http_server", _start_server)
    http_clients.refuse_grpc(Network.current, patches)
