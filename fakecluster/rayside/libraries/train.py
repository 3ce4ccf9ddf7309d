"""What Ray Train and Ray Tune need from the world."""

from __future__ import annotations

import copy
import functools
import importlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fakecluster.errors import NotSimulated
from fakecluster.rayside.catalog import TUNE, library_of
from fakecluster.rayside.guard.fakecluster_imports import when_imported
from fakecluster.rayside.libraries.gatherings import Gatherings
from fakecluster.rayside.libraries.repeating import stable_hash
from fakecluster.rayside.libraries.seams import Seams
from fakecluster.rayside.stand_ins import refusal, refusing
from fakecluster.sim.apart.names import same
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.undo import Patches, require

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_SIMULATED_BACKENDS = {
    "ray.train.backend",
    "ray.train.lightgbm.config",
    "ray.train.torch.config",
    "ray.train.xgboost.config",
}
_CAUSES = ("cause", "controller_failure", "_base_exc", "__cause__")  # where Ray's errors keep one
frames.take_after_caller(__name__)


def _unshare_defaults(_: Host, patches: Patches, module: ModuleType) -> None:
    """Two of a dataclass's defaults are made at import, and so would serve every worker."""
    context = require(module, "TrainContext")
    construct, threads = context.__init__, require(module, "MAX_CHECKPOINT_UPLOAD_THREADS")

    def construct_unshared(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        self.report_order_condition = threading.Condition()
        self.checkpoint_upload_threadpool = ThreadPoolExecutor(threads)

    patches.attribute(context, "__init__", construct_unshared)


def _guard_fit(_: Host, patches: Patches, module: ModuleType) -> None:
    """A refusal reaches the caller of `fit` as itself, whether it comes early or from a worker."""
    trainer = require(module, "DataParallelTrainer")
    fit = require(trainer, "fit")

    @functools.wraps(fit)
    def fit_or_refuse(self: Any) -> Any:
        config = vars(self).get("backend_config") or vars(self).get("_backend_config")
        homes = {kind.__module__ for kind in config.backend_cls.__mro__} if config else set()
        if any(map(library_of, homes - _SIMULATED_BACKENDS)) and self.scaling_config.num_workers:
            raise refusal(
                f"The process group of {type(config).__name__}, in {type(self).__name__},"
            )
        try:
            return fit(self)
        except Exception as error:
            if (refused := _refusal_behind(error)) is None:
                raise
        raise NotSimulated(*refused.args)

    patches.attribute(trainer, "fit", fit_or_refuse)


def _refusal_behind(error: BaseException) -> NotSimulated | None:
    causes = [getattr(error, name, None) for name in _CAUSES]
    causes += getattr(error, "worker_failures", {}).values()
    found = (_refusal_behind(each) for each in causes if isinstance(each, BaseException))
    return next(filter(None, found), error if isinstance(error, NotSimulated) else None)


def _never_retry_a_refusal(_: Host, patches: Patches, module: ModuleType) -> None:
    """With `max_failures=-1`, the run would start again for ever."""
    policy = require(module, "DefaultFailurePolicy")
    decide, give_up = require(policy, "make_decision"), require(module, "FailureDecision").RAISE

    def decide_unless_refused(self: Any, training_failed_error: Exception) -> Any:
        is_refused = _refusal_behind(training_failed_error) is not None
        return give_up if is_refused else decide(self, training_failed_error)

    patches.attribute(policy, "make_decision", decide_unless_refused)


def _compute_on_the_cpu(host: Host, patches: Patches, module: ModuleType) -> None:
    """Workers hold their simulated GPUs, and get gloo in place of Ray's choice, NCCL."""
    backend = require(module, "_TorchBackend")
    start = require(backend, "on_start")
    for name in ("is_available", "_lazy_init"):
        host.switch.names.keep_apart(module.torch.cuda, name, same)

    def start_on_the_cpu(self: Any, worker_group: Any, backend_config: Any) -> None:
        resources = worker_group.get_resources_per_worker()
        if resources.get("TPU"):
            raise refusal("TorchTrainer on a TPU")
        if resources.get("GPU"):
            worker_group.execute(_hide_cuda)
            if "nccl" in (backend_config.backend or "nccl"):
                backend_config = copy.copy(backend_config)
                backend_config.backend = "gloo"
        start(self, worker_group, backend_config)

    patches.attribute(backend, "on_start", start_on_the_cpu)


def _hide_cuda() -> None:
    """In a worker, so that a machine with a real GPU gives the same verdict as one without."""
    cuda: Any = importlib.import_module("torch.cuda")
    cuda.is_available = _deny_cuda
    cuda._lazy_init = refusing("CUDA, on any device but ray.train.torch.get_device(),")


def _deny_cuda() -> bool:
    """Ray's `prepare_model` asks before it uses FSDP, and would advise `use_gpu=True`."""
    asker = frames.caller(1)
    if library_of(frames.module_of(asker)) and asker.f_locals.get("parallel_strategy") == "fsdp":
        raise refusal("FSDP")
    return False


def _give_the_cpu_as_device(_: Host, patches: Patches, module: ModuleType) -> None:
    manager, torch = require(module, "CUDATorchDeviceManager"), require(module, "torch")
    get_devices = require(manager, "get_devices")

    def get_simulated_devices(self: Any) -> Any:
        is_hidden = torch.cuda.is_available is _deny_cuda
        return [torch.device("cpu")] if is_hidden else get_devices(self)

    patches.attribute(manager, "get_devices", get_simulated_devices)


def _connect_lightgbm(host: Host, patches: Patches, module: ModuleType) -> None:
    """It finds its rank among this machine's addresses, and tries an absent peer in real time."""
    patches.attribute(module, "get_address_and_port", _loopback_and_free_port)
    gatherings = Gatherings(host.kernel, "LightGBM network")

    def gather_first(lightgbm: ModuleType) -> None:
        connect = require(lightgbm.Booster, "set_network")

        @functools.wraps(connect)
        def gather_and_connect(booster: Any, *args: Any, **kwargs: Any) -> Any:
            if host.kernel.on_strand() and "num_machines" in kwargs:
                gatherings.attend(str(kwargs.get("machines")), kwargs["num_machines"])
            return connect(booster, *args, **kwargs)

        patches.attribute(lightgbm.Booster, "set_network", gather_and_connect)

    patches.callback(when_imported("lightgbm", gather_first))


def _loopback_and_free_port() -> tuple[str, int]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return "127.0.0.1", probe.getsockname()[1]


def _order_trials(_: Host, patches: Patches, module: ModuleType) -> None:
    """Trials are kept in sets. One that is being unpickled has no id yet."""
    trial = require(module, "Trial")
    patches.attribute(trial, "__hash__", lambda t: stable_hash(vars(t).get("trial_id", "")))


def _note_tuning(host: Host, patches: Patches, module: ModuleType) -> None:
    """Tune may wait for a placement group before it has made any remote call."""
    controller = require(module, "TuneController")
    step = require(controller, "step")

    @functools.wraps(step)
    def admit_and_step(self: Any) -> None:
        host.admit(TUNE, None)
        step(self)

    patches.attribute(controller, "step", admit_and_step)


SEAMS: Seams = {
    "ray.train.data_parallel_trainer": _guard_fit,
    "ray.train.v2.api.data_parallel_trainer": _guard_fit,
    "ray.train.v2._internal.execution.context": _unshare_defaults,
    "ray.train.v2._internal.execution.failure_handling.default": _never_retry_a_refusal,
    "ray.train.torch.config": _compute_on_the_cpu,
    "ray.air._internal.device_manager.nvidia_gpu": _give_the_cpu_as_device,
    "ray.train.lightgbm.config": _connect_lightgbm,
    "ray.tune.execution.tune_controller": _note_tuning,
    "ray.tune.experiment.trial": _order_trials,
}
