"""Makes Tune's samplers and searchers follow the cluster's seed, unless the user has set one."""

from __future__ import annotations

import functools
import inspect
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.libraries.seams import Seams
from fakecluster.sim.kernel.random_streams import stream
from fakecluster.sim.patching.undo import Patches, require

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host


def _seed_global_generator(host: Host, patches: Patches, module: ModuleType) -> None:
    """Tune draws from NumPy's global generator, and so do most functions in `sample_from`."""
    numpy_random = module.np.random
    has_drawn = is_ours = False

    def is_seeded_by_user() -> bool:
        """`numpy.random.seed` leaves the generator without a seed sequence."""
        return numpy_random.get_bit_generator()._seed_seq is None

    def before_draw() -> None:
        nonlocal has_drawn, is_ours
        if host.session and host.switch.current is host.main and not has_drawn:
            has_drawn, is_ours = True, not is_seeded_by_user()
            if is_ours:
                numpy_random.set_bit_generator(numpy_random.MT19937(_seed(host)))

    def after_cluster() -> None:
        """The user's stream goes on, but a seed that was set for this cluster counts no more."""
        nonlocal has_drawn, is_ours
        if is_ours or is_seeded_by_user():
            state = numpy_random.get_state() if is_seeded_by_user() else None
            numpy_random.set_bit_generator(numpy_random.MT19937())
            if state is not None:
                numpy_random.set_state(state)
        has_drawn = is_ours = False

    real_sample = require(module, "Domain").sample

    @functools.wraps(real_sample)
    def sample(*args: Any, **kwargs: Any) -> Any:
        before_draw()
        return real_sample(*args, **kwargs)

    patches.attribute(module.Domain, "sample", sample)
    host.on_stop.append(after_cluster)


def _seed_searcher(
    name: str, option: str, host: Host, patches: Patches, module: ModuleType
) -> None:
    searcher = require(module, name)
    real_init = searcher.__init__
    signature = inspect.signature(real_init)

    @functools.wraps(real_init)
    def init(*args: Any, **kwargs: Any) -> None:
        call = signature.bind(*args, **kwargs)
        if call.arguments.get(option) is None and call.arguments.get("sampler") is None:
            call.arguments[option] = _seed(host)
        real_init(*call.args, **call.kwargs)

    patches.attribute(searcher, "__init__", init)


def _seed(host: Host) -> int:
    """A searcher may be made before the cluster that Tune starts."""
    session = host.session
    source = session.library_random if session else stream(host.settings.seed, "libraries")
    return source.getrandbits(31)


_SEARCH = "ray.tune.search"
SEAMS: Seams = {
    f"{_SEARCH}.sample": _seed_global_generator,
    f"{_SEARCH}.optuna.optuna_search": functools.partial(_seed_searcher, "OptunaSearch", "seed"),
    f"{_SEARCH}.hyperopt.hyperopt_search": functools.partial(
        _seed_searcher, "HyperOptSearch", "random_state_seed"
    ),
}
