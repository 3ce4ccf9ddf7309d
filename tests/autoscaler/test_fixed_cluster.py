"""Without an autoscaling configuration, Ray's monitor only reports."""

import pytest

from fakecluster import Pool

from .support import launched_by, removed, section, submit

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
