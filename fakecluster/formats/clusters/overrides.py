"""`--set KEY=VALUE`: a setting common to all formats, or one of the file's own keys."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fakecluster.errors import InputError, Problem, nearest
from fakecluster.formats.clusters.trees import from_plain, item_name, put
from fakecluster.formats.documents import MAX_DEPTH, parse_document, resolve_scalar
from fakecluster.formats.source import Source
from fakecluster.formats.values import Value, printable, quoted
from fakecluster.spec.settings import Spelling

CLUSTER_SETTINGS = ("idle_timeout_minutes", "upscaling_speed", "max_workers")
POOL_SETTINGS = ("min_workers", "max_workers")
# The keys of these mappings are names that may hold dots, such as nvidia.com/gpu.
_NAME_MAPPINGS = ("limits", "requests", "labels", "nodeSelector", "custom_resources")


def is_common_setting(key: str) -> bool:
    """Whether the key has the form of a setting that every format takes."""
    pool, _, setting = key.rpartition(".")
    is_path = re.search(r"(^|\.)(available|worker)_node_types[.\[]", key)
    return key in CLUSTER_SETTINGS or bool(pool and setting in POOL_SETTINGS and not is_path)


def override_value(key: str, given: object, spell: Spelling) -> Value:
    """The Value of an override. Text means what it would in YAML."""
    place = Value(None, "", spell("overrides", printable(key)))
    if not isinstance(given, str):
        value = from_plain(given, place)
    elif given.startswith(("{", "[")):
        value = from_plain(parse_document(Source(place.source, given), 10_000).plain(), place)
    else:
        value = Value(resolve_scalar(given.strip()), given.strip(), place.source)
    value.parent, value.key = place, key
    return value


def set_path(body: Value, key: str, value: Value) -> bool:
    """Put `value` at a dotted path, and say whether the file had that key.

    The path starts at the top of the document or at `body`, the part that holds the cluster.
    """
    place = find_path(body, key, value.source)
    assert place.parent is not None
    had_it = isinstance(place.key, int) or place.key in place.parent
    while place.parent is not None and place.parent.absent:
        holder = Value({}, "", value.source)
        put(holder, place.key, value)
        place, value = place.parent, holder
    assert place.parent is not None
    put(place.parent, place.key, value)
    return had_it


def find_path(body: Value, key: str, option: str) -> Value:
    """What stands at such a path, which may be absent. `option` is what a message blames."""
    steps = re.sub(r"\[([^\]]*)\]", r".\1", key).split(".")
    if not all(steps) or len(steps) > MAX_DEPTH:
        cause = "this is not a dotted path."
        raise InputError(Problem(option, cause, "Write it like worker.maxReplicas."))
    place = next((top for top in _starts(body) if _existing_step(top, steps)), body)
    while steps:
        step, length = _existing_step(place, steps) or _new_step(place, steps, option)
        place, steps = place.data[step] if isinstance(step, int) else place[step], steps[length:]
    return place


def _starts(body: Value) -> Iterator[Value]:
    start: Value | None = body
    while start is not None:
        yield start
        start = start.parent


def _children(parent: Value) -> dict[str, str | int]:
    """What a path may call each child: its key, or else its index or its name."""
    if not isinstance(parent.data, list):
        return {key: key for key in parent.data} if isinstance(parent.data, dict) else {}
    names: dict[str, str | int] = {}
    for index, item in enumerate(parent.data):
        names[str(index)] = index
        if name := item_name(item):
            names.setdefault(name, index)
    return names


def _existing_step(parent: Value, steps: list[str]) -> tuple[str | int, int] | None:
    """The child that the most steps name together, since keys hold dots too."""
    children = _children(parent)
    for length in range(len(steps), 0, -1):
        if (name := ".".join(steps[:length])) in children:
            return children[name], length
    return None


def _new_step(parent: Value, steps: list[str], source: str) -> tuple[str, int]:
    is_new_pool = parent.key == "available_node_types" and len(steps) > 1
    if (parent.absent or isinstance(parent.data, dict)) and not is_new_pool:
        length = len(steps) if parent.key in _NAME_MAPPINGS else 1
        return ".".join(steps[:length]), length
    known = list(_children(parent))
    if not known:
        cause = f"{parent.path} is {parent.shown}, with nothing inside."
        raise InputError(Problem(source, cause, "Set it as a whole."))
    guess = nearest(".".join(steps[:-1]) if is_new_pool else steps[0], known)
    remedy = (
        f"Did you mean {quoted(guess)}?" if guess else f"It has: {printable(', '.join(known))}."
    )
    raise InputError(Problem(source, f"{parent.path} has no such entry.", remedy))
