import itertools
import random
import statistics

import pytest

from fakecluster.spec.chance import Rate, Spread
from fakecluster.spec.traffic import RequestLog


@pytest.mark.parametrize("is_even", [False, True])
def test_cutting_a_rate_into_steps_changes_no_arrival(is_even):
    whole = Rate(((0, 0.05),), 300, is_even)
    cut = Rate(tuple((at_s, 0.05) for at_s in range(0, 300, 3)), 300, is_even)
    expected = list(whole.times_s(random.Random(1)))
    assert len(expected) > 5
    assert list(cut.times_s(random.Random(1))) == pytest.approx(expected)


def test_arrivals_are_poisson_at_each_steps_rate():
    times_s = list(Rate(((0, 1), (2000, 0), (3000, 5)), 5000).times_s(random.Random(1), scale=2))
    first, pause, last = (
        [at_s for at_s in times_s if start_s <= at_s < end_s]
        for start_s, end_s in itertools.pairwise((0, 2000, 3000, 5000))
    )
    assert [len(first), len(pause), len(last)] == pytest.approx([4000, 0, 20_000], rel=0.05)
    gaps_s = [later_s - at_s for at_s, later_s in itertools.pairwise(last)]
    assert statistics.stdev(gaps_s) == pytest.approx(statistics.mean(gaps_s), rel=0.05)


def test_a_spread_has_its_percentiles():
    chance = random.Random(1)
    cuts = statistics.quantiles((Spread(2, 9).draw_s(chance) for _ in range(20_000)), n=20)
    assert (cuts[9], cuts[18]) == pytest.approx((2, 9), rel=0.05)


@pytest.mark.parametrize("scale", [0.3, 1, 2.5])
def test_a_scaled_log_keeps_its_order_and_its_length(scale):
    log = RequestLog(tuple(range(5000)), 4999)
    times_s = [at_s for at_s, _ in log.rows(random.Random(1), scale)]
    assert len(times_s) == pytest.approx(5000 * scale, rel=0.06)
    assert times_s == sorted(times_s) and times_s[-1] <= 4999
