"""However a status is wrapped or joined, it is read as Ray printed it, or it is refused."""

import dataclasses
import random
import textwrap
import time

import pytest
import ray
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from fakecluster import FakeCluster, Pool, faults
from fakecluster.errors import InputError
from fakecluster.formats.pasted_status import parse_pasted_status
from fakecluster.formats.source import Source

LOG = "2026-03-01T10:00:30.123Z autoscaler "


def printed_by_ray(version):
    """`ray status` and `ray status -v` of a cluster that has an entry of nearly every kind."""
    pools = [
        Pool("cpu-16", cpus=16, min_workers=2, max_workers=2),
        Pool("a100", gpus=1, resources={"licence2": 1}, max_workers=2, boot_s=900),
        Pool("tpu", resources={"chip": 4}),
    ]
    with FakeCluster(pools, autoscaler=version) as cluster:
        cluster.inject(faults.Stockout("tpu"))
        nap = ray.remote(lambda: time.sleep(10_000))
        group = PlacementGroupSchedulingStrategy(placement_group([{"CPU": 2}]))
        held = [placement_group([{"CPU": 64}, {"CPU": 1, "GPU": 9}], "STRICT_SPREAD")]
        held += [nap.options(scheduling_strategy=group, num_cpus=2).remote() for _ in range(3)]
        held += [nap.options(num_gpus=1, resources={"licence2": 1}).remote() for _ in range(12)]
        cluster.advance(30)
        held.append(nap.options(resources={"chip": 4}).remote())
        cluster.advance(30)
        return [cluster.status(verbose=verbose).text for verbose in (False, True)]


def read(text):
    """A cloud's own words may gain or lose a space."""
    status = parse_pasted_status(Source("paste", text))
    for pool, failure in status.failed_launches.items():
        reason = "".join(failure.reason.split())
        status.failed_launches[pool] = dataclasses.replace(failure, reason=reason)
    return status


def each_line(change):
    return lambda text, width: "\n".join(
        piece for line in text.split("\n") for piece in change(line, width) or [""]
    )


between_words = each_line(
    lambda line, width: textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
)
anywhere = each_line(lambda line, width: [line[n : n + width] for n in range(0, len(line), width)])
as_python_does = each_line(textwrap.wrap)
trimmed = each_line(lambda line, _: [line.rstrip()])
unindented = each_line(lambda line, _: [line.strip()])
quoted = each_line(lambda line, _: [f"> {line}"])
logged = each_line(lambda line, _: [LOG + line])


def joined(text, _):
    return " ".join(text.split())


def without_line_ends(text, _):
    return text.replace("\n", "")


def partly_joined(text, width):
    choose = random.Random(width)
    return "".join(line + choose.choice(" \n") for line in text.split("\n"))


def damaged(text, changes, width):
    for change in changes:
        text = change(text, width)
    return text


ALWAYS_READ = [
    [joined],
    [without_line_ends],
    [partly_joined],
    [between_words],
    [between_words, quoted],
    [joined, between_words],
    [anywhere],
]
READ_OR_REFUSED = [
    [as_python_does],
    [joined, as_python_does],
    [joined, anywhere],
    [joined, anywhere, trimmed],
    [anywhere, trimmed],
    [anywhere, unindented],
    [anywhere, joined],
    [anywhere, quoted],
    [anywhere, logged],
    [logged, anywhere],
    [logged, between_words],
    [logged, joined],
    [quoted, joined],
]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_wrapped_or_joined_status_is_read_the_same_or_refused(version):
    choose = random.Random(version)
    for text in printed_by_ray(version):
        clean = read(text)
        assert clean.booting and clean.groups and clean.tasks_in_groups and clean.usage.reserved
        for changes in ALWAYS_READ + READ_OR_REFUSED:
            for width in choose.sample(range(8, 130), 5):
                pasted = damaged(text, changes, width)
                try:
                    assert read(pasted) == clean, pasted
                except InputError:
                    assert changes in READ_OR_REFUSED or width < 30, pasted


@pytest.mark.parametrize(
    "piece", ["{", "{'a': 1} * 1, ", "Node: ", "1", " ", "a:", "Usage: 1/", "0/1 "]
)
def test_a_long_run_of_one_thing_takes_little_time(piece):
    headings = ["Active:", "Pending:", "Recent failures:", "Usage:", "Demands:"]
    started = time.process_time()
    for heading in headings:
        with pytest.raises(InputError):
            read(f"{heading}\n{piece * (10_000 // len(piece))}\n{{'CPU': 1}}: 1+ pen")
    assert time.process_time() - started < 2
