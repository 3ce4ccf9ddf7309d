"""Seeded arrays, frames, tables and mixtures of them come back equal, by every route."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import ray

from .support import LARGE, finish, get, remove

VALUES_PER_ROUTE = 80
DTYPES = [
    *("?", "i1", "u2", "i4", ">i4", "i8", "f2", "f4", "f8", "c16"),
    *("S3", "U5", "M8[ms]", "m8[s]", "O", [("id", "u1"), ("score", "f8")]),
]
LAYOUTS = [
    lambda array: array,
    np.asfortranarray,
    np.transpose,
    lambda array: array[::2],
    lambda array: array[::-1],
    lambda array: array[1:],
    lambda array: np.broadcast_to(array, (2, *array.shape)),
]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def any_length(rng):
    """On both sides of Ray's limits for aligning a buffer (2 KiB) and for inlining (100 KiB)."""
    return int(pick(rng, [0, 1, 7, 250, 2100, 14_000]) + rng.integers(2) * rng.integers(9))


def any_array(rng):
    shape = (any_length(rng), *rng.integers(1, 4, size=rng.integers(3)))
    dtype = np.dtype(pick(rng, DTYPES))
    return pick(rng, LAYOUTS)(rng.integers(dtype.kind != "b", 120, size=shape).astype(dtype))


def any_frame(rng):
    rows = any_length(rng)
    columns = {
        "count": rng.integers(1, 10**9, rows),
        "share": np.where(rng.random(rows) < 0.1, np.nan, rng.random(rows)),
        "word": rng.choice(["ant", "bee", "céleri"], rows),
        "kind": pd.Categorical(rng.choice(["a", "b"], rows)),
        "day": pd.to_datetime(rng.integers(1, 10**9, rows), unit="s", utc=True),
        "maybe": pd.array(rng.choice([1, 2, None], rows), dtype="Int64"),
    }
    kept = rng.permutation(list(columns))[: rng.integers(1, 7)]
    return pd.DataFrame({str(name): columns[name] for name in kept}).iloc[:: pick(rng, [1, 1, 3])]


def any_table(rng):
    table = pa.Table.from_pandas(any_frame(rng), preserve_index=False)
    return pick(rng, [table, table.slice(1), pa.concat_tables([table, table])])


def any_value(rng, depth=2):
    def parts():
        return [any_value(rng, depth - 1) for _ in range(rng.integers(1, 4))]

    leaves = [any_array, any_array, any_array, any_frame, any_table]
    leaves += [lambda rng: rng.bytes(any_length(rng)), lambda rng: "x" * int(rng.integers(70))]
    nests = [lambda _: parts(), lambda _: tuple(parts()), lambda _: dict(enumerate(parts()))]
    return pick(rng, leaves + nests * bool(depth))(rng)


def assert_same(found, wanted):
    assert type(found) is type(wanted)
    if isinstance(wanted, np.ndarray):
        assert (found.shape, found.dtype.name) == (wanted.shape, wanted.dtype.name)
        assert found.tolist() == wanted.tolist()
    elif isinstance(wanted, pd.DataFrame):
        pd.testing.assert_frame_equal(found, wanted, check_exact=True)
    elif isinstance(wanted, dict):
        assert_same(list(found.items()), list(wanted.items()))
    elif isinstance(wanted, list | tuple):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    else:
        assert found == wanted


@ray.remote
def echo(value, padding=0):
    return (value, bytes(padding)) if padding else value


@ray.remote
def each_of(values):
    yield from (value for value in values)


@ray.remote(num_cpus=0)
class Shelf:
    def __init__(self, first):
        self.values = [first]

    def add(self, value):
        self.values.append(value)

    def read(self, position):
        return self.values[position]


def through_an_actor(values):
    shelf = Shelf.remote(values[0])
    get([shelf.add.remote(value) for value in values[1:]])
    return [shelf.read.remote(position) for position in range(len(values))]


ROUTES = {
    "put": lambda values: [ray.put(value) for value in values],
    "argument and return": lambda values: [echo.remote(value) for value in values],
    "ref as argument": lambda values: [echo.remote(value=ray.put(value)) for value in values],
    "generator item": lambda values: list(each_of.remote(values)),
    "actor state": through_an_actor,
}


def drawn(seed):
    rng = np.random.default_rng(seed)
    return [any_value(rng) for _ in range(VALUES_PER_ROUTE)]


@pytest.mark.parametrize(("seed", "route"), list(enumerate(ROUTES)))
def test_values_come_back_equal(add_node, seed, route):
    add_node(num_cpus=1)
    assert_same(get(ROUTES[route](drawn(seed))), drawn(seed))


def test_values_that_are_made_again_come_back_equal(cluster, add_node):
    first = add_node(num_cpus=1)
    refs = [echo.remote(value, padding=LARGE) for value in drawn(len(ROUTES))]
    finish(*refs)
    remove(cluster, first)
    add_node(num_cpus=1)
    assert_same([value for value, _ in get(refs)], drawn(len(ROUTES)))
