"""Controllers log an exception and carry on. If it comes from a gap of ours, the test fails."""

from __future__ import annotations

import traceback
from typing import TYPE_CHECKING, Any

from fakecluster.errors import FakeClusterError, NotSimulated
from fakecluster.rayside.catalog import library_of
from fakecluster.rayside.stand_ins import USE_REAL_RAY, StandIn
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.table import PatchTable

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

# What a stand-in raises on purpose is Ray's own kind of error, a ValueError or an OSError.
_MISTAKES = (AttributeError, TypeError, LookupError, AssertionError, NameError, NotImplementedError)
PATCHES = PatchTable()


@PATCHES.computed("logging:Logger.makeRecord")
def _report_logged_gaps(*, host: Host, original: Any) -> object:
    """Fail the test once for each exception of our making that a library logs."""
    seen = set[str]()

    def make_and_check(*args: Any, **kwargs: Any) -> Any:
        record = original(*args, **kwargs)
        error = record.exc_info[1] if record.exc_info else None
        if error and (library := library_of(record.name or "")) and _is_gap(error):
            details = "".join(traceback.format_exception(error))
            if details not in seen:
                seen.add(details)
                what = f"{library} swallowed an exception that comes from the simulation"
                host.on_error(NotSimulated(f"{what}.\n  {USE_REAL_RAY}\n\n{details}"))
        return record

    return make_and_check


def _is_gap(error: BaseException) -> bool:
    places = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, FakeClusterError) or not (places and isinstance(error, _MISTAKES)):
        return False
    if any(map(frames.is_users, places)):  # it may have passed a bad argument
        return False
    if isinstance(error, AttributeError) and frames.is_ours(type(error.obj).__module__):
        return True
    is_wrong_call = isinstance(error, TypeError) and str(error).startswith(_stand_in_names())
    return is_wrong_call or frames.is_ours(frames.module_of(places[-1]))


def _stand_in_names() -> tuple[str, ...]:
    kinds: list[type] = [StandIn]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return tuple(f"{kind.__name__}." for kind in kinds)
