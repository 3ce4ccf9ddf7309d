"""A gRPC channel to the simulated GCS or to a raylet. It opens no socket."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.core import addresses
from fakecluster.rayside.core.gcs import RPC_S
from fakecluster.rayside.stand_ins import StandIn, do_nothing, refusal
from fakecluster.rayside.takeover import grpc_services
from fakecluster.sim.patching.table import PatchTable

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

PATCHES = PatchTable()


@PATCHES.function("grpc:insecure_channel", "grpc:secure_channel")
def _open(target: str, *args: Any, host: Host, original: Any, **kwargs: Any) -> Any:
    """Nothing real listens at a simulated address."""
    is_simulated = addresses.is_simulated(host.session, target)
    return Channel(host, target) if is_simulated else original(target, *args, **kwargs)


@PATCHES.function("grpc:aio.insecure_channel", "grpc:aio.secure_channel")
def _open_async(target: str, *args: Any, host: Host, original: Any, **kwargs: Any) -> Any:
    """Nothing real listens at a simulated address."""
    is_simulated = addresses.is_simulated(host.session, target)
    return AsyncChannel(host, target) if is_simulated else original(target, *args, **kwargs)


class Channel(StandIn):
    """Ray's generated stubs ask it for one callable for each method."""

    def __init__(self, host: Host, target: str) -> None:
        self._host = host
        self._grpc = sys.modules["grpc"]
        self._target = target

    def unary_unary(
        self,
        method: str,
        request_serializer: Any,
        response_deserializer: Any,
        *_: object,
        **__: object,
    ) -> Any:
        def call(request: Any, *_: object, **__: object) -> Any:
            return response_deserializer(self._answer(method, request))

        call.with_call = lambda *args, **_: (call(*args), None)  # type: ignore[attr-defined]
        return call

    def _refused_stream(self, method: str, *_: object, **__: object) -> Any:
        def call(*_: object, **__: object) -> None:
            raise refusal(f"The gRPC stream {method}")

        return call

    unary_stream = stream_unary = stream_stream = _refused_stream
    unsubscribe = close = __exit__ = do_nothing

    def subscribe(self, callback: Callable[[Any], object], try_to_connect: bool = False) -> None:
        callback(self._grpc.ChannelConnectivity.READY)

    def __enter__(self) -> Channel:
        return self

    def _answer(self, method: str, request: Any) -> bytes:
        name = method.rpartition(".")[2]  # Service/Method
        if name not in grpc_services.METHODS:
            raise refusal(f"The gRPC method {name}")
        host = self._host
        host.kernel.check_caller()
        host.kernel.round_trip(RPC_S)
        node = addresses.node_at(host.session, self._target)
        if node is None:
            from grpc._channel import _InactiveRpcError, _RPCState

            why = f"Nothing listens at {self._target} in the simulated cluster."
            raise _InactiveRpcError(_RPCState((), (), (), self._grpc.StatusCode.UNAVAILABLE, why))
        reply = grpc_services.METHODS[name](grpc_services.Callee(host, node), request)
        return b"" if reply is None else bytes(reply.SerializeToString())


class AsyncChannel(Channel):
    def unary_unary(self, *args: Any, **kwargs: Any) -> Any:
        call = super().unary_unary(*args, **kwargs)

        async def call_later(request: Any, *_: object, **__: object) -> Any:
            return call(request)

        return call_later

    async def close(self, *_: object) -> None:  # type: ignore[override]
        """There is no connection."""

    channel_ready = close
