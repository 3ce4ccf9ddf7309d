import pytest

from fakecluster import Pool
from fakecluster.spec.units import parse_bytes, parse_duration_s


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        (90, 90),
        ("90s", 90),
        ("8m", 480),
        ("1h30m", 5400),
        ("1.5 Hours", 5400),
        ("1-01:00:30.5", 90030.5),
    ],
)
def test_durations(text, seconds):
    assert parse_duration_s(text) == seconds


@pytest.mark.parametrize(("text", "size"), [(512, 512), ("1GB", 10**9), ("2 Gi", 2**31)])
def test_sizes(text, size):
    assert parse_bytes(text) == size


@pytest.mark.parametrize("text", ["", "-1", "1e999", "nan", "5 parsecs", "1h and", None, True])
@pytest.mark.parametrize("parse", [parse_duration_s, parse_bytes])
def test_nonsense_is_refused(parse, text):
    with pytest.raises(ValueError, match="such as"):
        parse(text)


def test_a_pool_names_all_its_problems():
    with pytest.raises(ValueError, match=r"cpus must be.*min_workers is 4, but max_workers is 2"):
        Pool("gpu", cpus=-1, min_workers=4, max_workers=2)
