"""What Ray Tune needs from the world. Its draws follow the cluster's seed, unless one is set."""

from __future__ import annotations

import functools
import importlib
import inspect
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.catalog import TUNE
from fakecluster.rayside.libraries.repeating import stable_hash
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.random_streams import stream
from fakecluster.sim.patching.table import PatchTable

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_SEARCH = "ray.tune.search"
PATCHES = PatchTable()
frames.take_after_caller(__name__)


@PATCHES.function("ray.tune.execution.tune_controller:TuneController.step")
def _admit_and_step(controller: Any, *, host: Host, original: Any) -> None:
    """Note that Tune is in use. It may wait for a placement group before any remote call."""
    host.admit(TUNE, None)
    original(controller)


@PATCHES.function("ray.tune.experiment.trial:Trial.__hash__")
def _hash_trial(trial: Any) -> int:
    """Hash a trial by its id, so that a set of trials has the same order in every run."""
    return stable_hash(vars(trial).get("trial_id", ""))  # it has none while it is unpickled


@PATCHES.computed(f"{_SEARCH}.sample:Domain.sample")
def _seed_global_generator(*, host: Host, original: Any) -> object:
    """Seed NumPy's global generator, from which Tune and most functions in `sample_from` draw."""
    numpy_random = importlib.import_module("numpy.random")
    has_drawn = is_ours = False

    def is_seeded_by_user() -> bool:
        # `numpy.random.seed` leaves the generator without a seed sequence.
        return numpy_random.get_bit_generator()._seed_seq is None

    def before_draw() -> None:
        nonlocal has_drawn, is_ours
        if host.session and host.switch.current is host.main and not has_drawn:
            has_drawn, is_ours = True, not is_seeded_by_user()
            if is_ours:
                numpy_random.set_bit_generator(numpy_random.MT19937(_seed(host)))

    def after_cluster() -> None:
        """Drop our seed. A stream that the user seeded goes on, but counts as unseeded."""
        nonlocal has_drawn, is_ours
        if is_ours or is_seeded_by_user():
            state = numpy_random.get_state() if is_seeded_by_user() else None
            numpy_random.set_bit_generator(numpy_random.MT19937())
            if state is not None:
                numpy_random.set_state(state)
        has_drawn = is_ours = False

    @functools.wraps(original)
    def sample(*args: Any, **kwargs: Any) -> Any:
        before_draw()
        return original(*args, **kwargs)

    host.on_stop.append(after_cluster)
    return sample


@PATCHES.function(
    f"{_SEARCH}.optuna.optuna_search:OptunaSearch.__init__",
    f"{_SEARCH}.hyperopt.hyperopt_search:HyperOptSearch.__init__",
)
def _seed_searcher(*args: Any, host: Host, original: Any, **kwargs: Any) -> None:
    """Give a searcher a seed, unless the user gives it a seed or a sampler."""
    call = inspect.signature(original).bind(*args, **kwargs)
    option = "seed" if "seed" in call.signature.parameters else "random_state_seed"
    if call.arguments.get(option) is None and call.arguments.get("sampler") is None:
        call.arguments[option] = _seed(host)
    original(*call.args, **call.kwargs)


def _seed(host: Host) -> int:
    """Draw a seed from the cluster's, even if Tune has yet to start the cluster."""
    session = host.session
    source = session.library_random if session else stream(host.settings.seed, "libraries")
    return source.getrandbits(31)
