"""What Ray Train needs from the world."""

from __future__ import annotations

import copy
import importlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fakecluster.errors import NotSimulated
from fakecluster.rayside.catalog import library_of
from fakecluster.rayside.libraries.gatherings import Gatherings
from fakecluster.rayside.stand_ins import refusal, refusing
from fakecluster.sim.apart.names import same
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_SIMULATED_BACKENDS = {
    "ray.train.backend",
    "ray.train.lightgbm.config",
    "ray.train.torch.config",
    "ray.train.xgboost.config",
}
_CAUSES = ("cause", "controller_failure", "_base_exc", "__cause__")  # where Ray's errors keep one
_EXECUTION = "ray.train.v2._internal.execution"
PATCHES = PatchTable()
LIGHTGBM_PATCHES = PatchTable()  # applied only once Train's part for LightGBM is imported
frames.take_after_caller(__name__)


@PATCHES.function(f"{_EXECUTION}.context:TrainContext.__init__")
def _unshare_defaults(context: Any, *args: Any, original: Any, **kwargs: Any) -> None:
    """Make two of the dataclass's defaults anew. Made at import, they would serve every worker."""
    original(context, *args, **kwargs)
    context.report_order_condition = threading.Condition()
    threads = context.checkpoint_upload_threadpool._max_workers
    context.checkpoint_upload_threadpool = ThreadPoolExecutor(threads)


@PATCHES.function(
    "ray.train.data_parallel_trainer:DataParallelTrainer.fit",
    "ray.train.v2.api.data_parallel_trainer:DataParallelTrainer.fit",
)
def _fit_or_refuse(trainer: Any, *, original: Any) -> Any:
    """Refuse a backend that is not simulated, and raise a worker's refusal as itself."""
    config = vars(trainer).get("backend_config") or vars(trainer).get("_backend_config")
    homes = {kind.__module__ for kind in config.backend_cls.__mro__} if config else set()
    if any(map(library_of, homes - _SIMULATED_BACKENDS)) and trainer.scaling_config.num_workers:
        raise refusal(f"The process group of {type(config).__name__}, in {type(trainer).__name__},")
    try:
        return original(trainer)
    except Exception as error:
        if (refused := _refusal_behind(error)) is None:
            raise
    raise NotSimulated(*refused.args)


def _refusal_behind(error: BaseException) -> NotSimulated | None:
    causes = [getattr(error, name, None) for name in _CAUSES]
    causes += getattr(error, "worker_failures", {}).values()
    found = (_refusal_behind(each) for each in causes if isinstance(each, BaseException))
    return next(filter(None, found), error if isinstance(error, NotSimulated) else None)


@PATCHES.function(f"{_EXECUTION}.failure_handling.default:DefaultFailurePolicy.make_decision")
def _never_retry_a_refusal(policy: Any, training_failed_error: Exception, *, original: Any) -> Any:
    """Give up after a refusal. With `max_failures=-1`, the run would start again for ever."""
    from ray.train.v2._internal.execution.failure_handling import FailureDecision

    is_refused = _refusal_behind(training_failed_error) is not None
    return FailureDecision.RAISE if is_refused else original(policy, training_failed_error)


@PATCHES.on_import("ray.train.torch.config:torch.cuda")
def _keep_cuda_apart(*, host: Host, original: ModuleType) -> None:
    """Let a worker hide CUDA from itself alone."""
    for name in ("is_available", "_lazy_init"):
        host.switch.names.keep_apart(original, name, same)


@PATCHES.function("ray.train.torch.config:_TorchBackend.on_start")
def _start_on_the_cpu(
    backend: Any, worker_group: Any, backend_config: Any, *, original: Any
) -> None:
    """Have workers that hold simulated GPUs compute on the CPU, with gloo in place of NCCL."""
    resources = worker_group.get_resources_per_worker()
    if resources.get("TPU"):
        raise refusal("TorchTrainer on a TPU")
    if resources.get("GPU"):
        worker_group.execute(_hide_cuda)
        if "nccl" in (backend_config.backend or "nccl"):
            backend_config = copy.copy(backend_config)
            backend_config.backend = "gloo"
    original(backend, worker_group, backend_config)


def _hide_cuda() -> None:
    """Hide CUDA in this worker, so that the verdict is the same on a machine with a real GPU."""
    cuda: Any = importlib.import_module("torch.cuda")
    cuda.is_available = _deny_cuda
    cuda._lazy_init = refusing("CUDA, on any device but ray.train.torch.get_device(),")


def _deny_cuda() -> bool:
    """Say that there is no CUDA. Refuse FSDP here, or Ray would advise `use_gpu=True`."""
    asker = frames.caller(1)
    if library_of(frames.module_of(asker)) and asker.f_locals.get("parallel_strategy") == "fsdp":
        raise refusal("FSDP")
    return False


@PATCHES.function("ray.air._internal.device_manager.nvidia_gpu:CUDATorchDeviceManager.get_devices")
def _give_the_cpu_as_device(manager: Any, *, original: Any) -> Any:
    """Answer `ray.train.torch.get_device()` with the CPU, in a worker that has hidden CUDA."""
    torch = importlib.import_module("torch")
    return [torch.device("cpu")] if torch.cuda.is_available is _deny_cuda else original(manager)


@PATCHES.function("ray.train.lightgbm.config:get_address_and_port")
def _loopback_and_free_port() -> tuple[str, int]:
    """Give a worker an address on loopback: LightGBM finds its rank among this machine's."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return "127.0.0.1", probe.getsockname()[1]


@PATCHES.on_import("ray.train.lightgbm.config")
def _patch_lightgbm(*, host: Host, patches: Patches) -> None:
    """Make LightGBM's own network wait on the virtual clock."""
    gatherings = Gatherings(host.kernel, "LightGBM network")
    LIGHTGBM_PATCHES.apply(patches, host=host, gatherings=gatherings)


@LIGHTGBM_PATCHES.function("lightgbm:Booster.set_network")
def _gather_and_connect(
    *args: Any, host: Host, gatherings: Gatherings, original: Any, **kwargs: Any
) -> Any:
    """Wait for all ranks before connecting. LightGBM would try an absent peer in real time."""
    if host.kernel.on_strand() and "num_machines" in kwargs:
        gatherings.attend(str(kwargs.get("machines")), kwargs["num_machines"])
    return original(*args, **kwargs)
