import collections

import pytest

from fakecluster.rayside.autoscaler.quick_copies import copy_nodes, copy_table


@pytest.mark.parametrize("factory", [list, lambda: [0]])  # pickle refuses a lambda
def test_copied_nodes_are_equal_and_share_nothing(factory):
    nodes = [collections.defaultdict(factory, requests=[1])]
    copied = copy_nodes(nodes)
    assert copied == nodes
    copied[0]["requests"].append(2)
    assert nodes[0]["requests"] == [1]


def test_only_a_table_of_frozen_rows_shares_them():
    frozen, mutable = {"a": (b"row", 1)}, {"a": ([b"row"], 1)}
    assert copy_table(frozen) == frozen and copy_table(frozen) is not frozen
    assert copy_table(mutable)["a"][0] is not mutable["a"][0]
