"""Serve's proxies listen in memory, where uvicorn's own protocol reads the bytes of HTTP."""

from __future__ import annotations

import functools
from typing import Any

from fakecluster.rayside import versions
from fakecluster.rayside.libraries.network import Network
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.table import PatchTable

PATCHES = PatchTable()
frames.take_after_caller(__name__)


@PATCHES.function("ray.serve._private.proxy:start_asgi_http_server")
async def _start_server(app: Any, options: Any, *, event_loop: Any, **_: object) -> Any:
    """Make a proxy listen in memory, and not on a real port."""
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
    return _as_started(event_loop, server)


@PATCHES.function("ray.serve._private.proxy:start_grpc_server")
async def _hold_grpc_port(_: object, options: Any, *, event_loop: Any, **__: object) -> Any:
    """Note a proxy's gRPC port without opening it. Only a client that dials it is refused."""
    Network.current.grpc_ports.add(str(options.port))
    return _as_started(event_loop, None)


def _as_started(event_loop: Any, server: object) -> Any:
    """Return a server's endless task. Since Ray 2.57, the proxy expects the server beside it."""
    serving = event_loop.create_future()
    return (serving, server) if versions.release() >= (2, 57) else serving
