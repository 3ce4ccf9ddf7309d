"""Compares our stand-ins with what the installed Ray's Python asks of the classes they replace."""

import ast
import collections
import contextlib
import functools
import inspect
import pathlib
import re
from typing import NamedTuple

import pytest
import ray
from ray import _raylet
from ray._private.node import Node as RaysNode

from fakecluster.errors import NotSimulated
from fakecluster.rayside import versions
from fakecluster.rayside.core.core_worker import CoreWorker
from fakecluster.rayside.core.gcs import GcsClient
from fakecluster.rayside.core.global_state import GlobalStateAccessor
from fakecluster.rayside.core.pubsub import GcsErrorSubscriber, GcsLogSubscriber
from fakecluster.rayside.takeover.node import Node


class Pair(NamedTuple):
    ours: type
    rays: type
    receiver: str  # a pattern for how Ray's code names an instance, before the dot
    refused: str = ""  # Ray uses these, and gets NotSimulated
    other_callers: str = ""  # we have these for Ray's compiled code, its tests, or our own code


PAIRS = [
    Pair(
        CoreWorker,
        _raylet.CoreWorker,
        "core_worker",
        refused="""
            drain_and_exit_worker run_task_loop record_task_log_start record_task_log_end
            experimental_channel_put_serialized experimental_channel_register_reader
            experimental_channel_register_writer experimental_channel_set_error
            get_if_local put_file_like_object free_objects get_move_state
            profile_event update_task_is_debugger_paused set_webui_display
        """,
        other_callers="""
            remove_object_ref_reference
            set_get_async_callback set_wait_async_callback cancel_wait_async
            get_all_reference_counts get_memory_store_size object_exists
            get_pending_children_task_ids
        """,
    ),
    Pair(
        GcsClient,
        _raylet.InnerGcsClient,
        r"gcs_client|gcs_aio_client|GcsClient",
        other_callers="set_requested report_cluster_config",
    ),
    Pair(
        GlobalStateAccessor,
        _raylet.GlobalStateAccessor,
        "accessor",
        refused="""
            get_node get_worker_debugger_port update_worker_debugger_port
            update_worker_num_paused_threads get_node_to_connect_for_driver
        """,
        other_callers="get_all_resource_usage",
    ),
    Pair(GcsErrorSubscriber, _raylet.GcsErrorSubscriber, r"error_subscriber|^s"),
    Pair(GcsLogSubscriber, _raylet.GcsLogSubscriber, r"^subscriber"),
    Pair(
        Node,
        RaysNode,
        r"^node|_global_node|head_node",
        refused="""
            dead_processes get_log_file_handles get_log_file_names
            get_runtime_env_dir_path metrics_agent_port should_redirect_logs
            get_resource_and_label_spec
        """,
        other_callers="kill_raylet",
    ),
]
# The dashboard's servers never run here, and they give the same names to other classes.
NOT_READ = re.compile(r"thirdparty_files|^dashboard/modules/(?!job/)|(^|/)tests/")
each_pair = pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.ours.__name__)


class Use(NamedTuple):
    receiver: str
    call: ast.Call | None  # None if the attribute is only read
    place: str


def public_names(kind):
    return {name for name in dir(kind) if not name.startswith("_")}


def uses_in(source, path, names):
    """Yield each `receiver.name`. Parsing only those calls is several times quicker than all."""
    for found in re.finditer(r"\.(\w+)", source):
        if found[1] in names:
            before = source[max(0, found.start() - 200) : found.start()].rpartition("\n")[2]
            receiver = re.search(r"\b(\w+)(\([^()]*\))?$", before)
            if receiver and "#" not in before:
                place = f"{path}:{source.count(chr(10), 0, found.start()) + 1}"
                yield found[1], Use(receiver[1], call_at(source, found.end()), place)


def call_at(source, start):
    if source.startswith("(", start):
        for closing in re.finditer(r"\)", source[start : start + 5000]):
            with contextlib.suppress(SyntaxError):
                return ast.parse("f" + source[start : start + closing.end()], mode="eval").body
    return None


@functools.cache
def uses_in_ray():
    root, uses = pathlib.Path(ray.__file__).parent, collections.defaultdict(list)
    names = set().union(*(public_names(pair.rays) for pair in PAIRS))
    for path in root.rglob("*.py"):
        if not NOT_READ.search(relative := path.relative_to(root).as_posix()):
            for name, use in uses_in(path.read_text("utf-8"), relative, names):
                uses[name].append(use)
    return uses


def uses_of(pair, uses):
    """The uses whose receiver is named as an instance of this pair's class is, by attribute."""
    receiver = re.compile(f"({pair.receiver})$")
    found = {
        name: [use for use in uses.get(name, ()) if receiver.search(use.receiver)]
        for name in public_names(pair.rays)
    }
    return {name: found[name] for name in sorted(found) if found[name]}


def attribute_of(kind, name):
    """What an instance has under this name. Data that needs a cluster is given as `...`."""
    is_set = re.search(rf"self\.{name} = ", inspect.getsource(kind.__init__))
    if is_set or isinstance(getattr(kind, name, None), property):
        return ...
    return getattr(object.__new__(kind), name)


def mismatches(pair, uses):
    for name, found in uses_of(pair, uses).items():
        try:
            ours = attribute_of(pair.ours, name)
        except NotSimulated:
            if name not in pair.refused.split():
                yield f"{found[0].place} uses {name}, which is neither simulated nor listed"
            continue
        if name in pair.refused.split():
            yield f"{name} is simulated, but listed as refused"
        for use in found:
            if (
                isinstance(use.call, ast.Call)
                and ours is not ...
                and (why := misfit(ours, use.call))
            ):
                yield f"{use.place} calls {name}: {why}"


def misfit(method, call):
    """Why the method would reject the call's arguments, or None if it takes them."""
    args = [each for each in call.args if not isinstance(each, ast.Starred)]
    kwargs = {each.arg: each for each in call.keywords if each.arg}
    is_whole = len(args) + len(kwargs) == len(call.args) + len(call.keywords)
    try:
        signature = inspect.signature(method)
        (signature.bind if is_whole else signature.bind_partial)(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return None


@each_pair
def test_all_that_ray_asks_for_is_simulated_or_listed_as_refused(pair):
    assert uses_of(pair, uses_in_ray()), "Ray names its instances otherwise now"
    assert list(mismatches(pair, uses_in_ray())) == []


@pytest.mark.skipif(versions.release() != versions.NEWEST, reason="older ones call fewer methods")
@each_pair
def test_every_method_has_a_caller(pair):
    methods = {name for name in public_names(pair.ours) if callable(getattr(pair.ours, name))}
    called = {name.removeprefix("async_") for name in uses_of(pair, uses_in_ray())}
    called |= uses_of(pair, uses_in_ray()).keys()

    assert methods - called - set(pair.other_callers.split()) == set()


@each_pair
def test_arguments_by_position_mean_what_they_mean_to_ray(pair):
    """Our names may differ from Ray's, but a name that both have must be in the same place."""
    moved = []
    for name in sorted(public_names(pair.ours) & public_names(pair.rays)):
        with contextlib.suppress(TypeError, ValueError):  # data, or no signature
            ours, rays = (positional(getattr(kind, name)) for kind in (pair.ours, pair.rays))
            moved += [(name, each) for each in ours.keys() & rays if ours[each] != rays[each]]

    assert moved == []


def positional(method):
    parameters = enumerate(inspect.signature(method).parameters.values())
    return {each.name: n for n, each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD}


@pytest.mark.parametrize(
    ("index", "source", "complaint"),
    [
        (0, "w.core_worker.kill_actor(\n  f(a),\n  True, 3)", "calls kill_actor: too many"),
        (0, "core_worker.kill_actor(a)", "calls kill_actor: missing a required argument"),
        (0, "core_worker.kill_actor(*a, soon=1)", "calls kill_actor: got an unexpected keyword"),
        (0, "core_worker.get_owner_address(ref)", "uses get_owner_address, which is neither"),
        (1, "await gcs_client.async_internal_kv_get(k, x=1)", "calls async_internal_kv_get: got"),
    ],
)
def test_a_call_that_does_not_fit_is_found(index, source, complaint):
    pair = PAIRS[index]
    uses = {name: [use] for name, use in uses_in(source, "new.py", public_names(pair.rays))}

    [found] = mismatches(pair, uses)
    assert found.startswith(f"new.py:1 {complaint}")
