import itertools

import pytest

from fakecluster.tools.recommend.optimiser import Optimiser, Outcome

SIZES = [20, 8, 20, 8]


def outcome(point):
    """Two pools, each with a timeout and a minimum, that share one bound on the wait."""
    idle_a, least_a, idle_b, least_b = point
    cost = 50 + 2 * idle_a + 9 * least_a + 3 * idle_b + 7 * least_b
    wait = 9 / (1 + idle_a / 4 + least_a) + 6 / (1 + idle_b / 9 + least_b)
    return Outcome(cost, wait / 4 - 1)


def search(seed):
    optimiser = Optimiser(SIZES, lambda point: point[1] != 3, seed)
    outcomes = {point: outcome(point) for point in [(0, 0, 0, 0), (19, 7, 19, 7)]}
    for _ in range(5):
        outcomes |= {point: outcome(point) for point in optimiser.next_points(outcomes, 8)}
    return outcomes


def test_forty_points_come_within_three_percent_of_the_whole_grid():
    grid = map(outcome, itertools.product(*map(range, SIZES)))
    least = min(cost for cost, excess in grid if excess <= 0)
    outcomes = search(seed=0)
    found = min(cost for cost, excess in outcomes.values() if excess <= 0)
    assert found == pytest.approx(least, rel=0.03)
    assert len(outcomes) == 42
    assert not any(point[1] == 3 for point in outcomes)
    assert list(search(seed=0)) == list(outcomes)


def test_a_small_space_is_used_up():
    optimiser, tried = Optimiser([3], lambda point: True, 0), {(1,): Outcome(1, 0)}
    assert sorted(optimiser.next_points(tried, 8)) == [(0,), (2,)]
    assert optimiser.next_points(dict.fromkeys([(0,), (1,), (2,)], Outcome(1, 0)), 8) == []
