"""What Ray Train and Ray Tune need from the world."""

from __future__ import annotations

import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.libraries.catalog import TUNE, library_of
from fakecluster.rayside.libraries.repeating import stable_hash
from fakecluster.rayside.libraries.seams import Seams
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.undo import Patches, require

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

frames.take_after_caller(__name__)


def purpose_of_group() -> str:
    """What the calling library makes a placement group for. It gives it no name."""
    for frame in frames.stack(frames.caller(1)):
        if library_of(frames.module_of(frame)):
            if frame.f_code.co_name == "_schedule_trial_actor":
                return f"trial {frame.f_locals['trial']}"
            if run := getattr(frame.f_locals.get("self"), "_train_run_context", None):
                return f"workers of the training run {run.run_config.name}"
    return ""


def _unshare_defaults(_: Host, patches: Patches, module: ModuleType) -> None:
    """Two of a dataclass's defaults are made at import, and so would serve every worker."""
    context = require(module, "TrainContext")
    construct, threads = context.__init__, require(module, "MAX_CHECKPOINT_UPLOAD_THREADS")

    def construct_unshared(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        self.report_order_condition = threading.Condition()
        self.checkpoint_upload_threadpool = ThreadPoolExecutor(threads)

    patches.attribute(context, "__init__", construct_unshared)


def _refuse_process_groups(_: Host, patches: Patches, module: ModuleType) -> None:
    """Their peers meet in C++, and each process has one default group."""
    trainer = require(module, "DataParallelTrainer")
    fit = require(trainer, "fit")

    @functools.wraps(fit)
    def fit_without_peers(self: Any) -> Any:
        config = vars(self).get("backend_config") or vars(self).get("_backend_config")
        home = config.backend_cls.on_start.__module__ if config else ""
        if library_of(home) and home != "ray.train.backend" and self.scaling_config.num_workers:
            raise refusal(
                f"The process group of {type(config).__name__}, in {type(self).__name__},"
            )
        return fit(self)

    patches.attribute(trainer, "fit", fit_without_peers)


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
        host.libraries.admit(TUNE)
        step(self)

    patches.attribute(controller, "step", admit_and_step)


SEAMS: Seams = {
    "ray.train.data_parallel_trainer": _refuse_process_groups,
    "ray.train.v2.api.data_parallel_trainer": _refuse_process_groups,
    "ray.train.v2._internal.execution.context": _unshare_defaults,
    "ray.tune.execution.tune_controller": _note_tuning,
    "ray.tune.experiment.trial": _order_trials,
}
