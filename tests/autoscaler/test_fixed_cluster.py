"""Without an autoscaling configuration, Ray's monitor only reports."""

import pytest

from fakecluster import Pool, faults

from .support import fixed_in, launched_by, removed, said, section, submit

pytestmark = launched_by("v1", "v2")


@pytest.fixture
def fixed(fake_cluster_factory, enable_v2):
    pools = [Pool("cpu", cpus=2, min_workers=2)]
    settings = {"enable_autoscaler_v2": enable_v2}
    return fake_cluster_factory(pools, autoscaler=None, system_config=settings)


def test_each_node_is_listed_as_a_type_of_its_own_and_none_is_removed(fixed):
    submit(CPU=2)
    fixed.advance(60)
    listed = section(fixed, "Active") + (section(fixed, "Idle") or [])
    assert (len(listed), removed(fixed)) == (3, {})
    assert section(fixed, "Total Usage")[0] == "2.0/4.0 CPU"


def test_work_that_has_no_room_is_listed_and_nothing_is_launched_for_it(fixed):
    submit(7)
    fixed.advance(30)
    assert section(fixed, "Pending Demands") == ["{'CPU': 1.0}: 3+ pending tasks/actors"]
    assert (section(fixed, "Pending"), len(fixed.nodes())) == (["(no pending nodes)"], 2)


def test_a_dead_node_is_not_listed_as_alive(fixed, request, enable_v2):
    request.applymarker(fixed_in((2, 0) if enable_v2 else (2, 59), "pull/65592"))
    fixed.advance(12)
    fixed.inject(faults.Crash("cpu-2"))
    fixed.advance(60)
    listed = section(fixed, "Active") + (section(fixed, "Idle") or [])
    assert sum(int(line.split()[0]) for line in listed if line[0].isdigit()) == 2


def test_no_launch_is_announced_for_work_that_a_lost_node_could_have_held(
    fixed, enable_v2, request
):
    request.applymarker(fixed_in((2, 55) if enable_v2 else (2, 0)))
    fixed.advance(12)
    fixed.inject(faults.Crash("cpu-2"))
    submit(2, CPU=2)
    fixed.advance(30)
    assert said(fixed, "Adding") == []
