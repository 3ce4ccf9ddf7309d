"""Recorded traces, against what msprof-analyze makes of them."""

import json

import pytest

pytestmark = pytest.mark.shared

SYNTHETIC = "synthetic-slow-rank-slow-link"
FLAG_NAMES = {"compute": "Computing", "communication": "Communication", "free": "Free"}


@pytest.fixture
def traces(shared):
    return shared / "data" / "step-traces"


@pytest.fixture
def samples(traces, steps_json):
    expected = json.loads((traces / "expected.json").read_text())["samples"]
    assert len(expected) >= 7
    return [(steps_json(traces / name), sample) for name, sample in expected.items()]


def close_to(values):
    return {key: pytest.approx(value) for key, value in values.items()}


def test_times_stages_and_bandwidths_are_as_expected(samples):
    for found, sample in samples:
        assert found["step_times_us"] == close_to(sample["package"]["step_times_us"])
        stages = sorted(set(map(tuple, sample["package"]["stages"])))
        assert found["stages"] == list(map(list, stages))
        assert found["bandwidth"] == close_to(sample["corrected"]["bandwidth"])


def test_the_index_has_each_operation_once_per_rank(samples):
    for found, sample in samples:
        names = [steps for group in found["operations"].values() for steps in group.values()]
        count = sum(len(records) for steps in names for records in steps.values())
        assert count == sample["corrected"]["operation_record_count"]


def test_the_spread_agrees_with_the_advisor(samples):
    for found, sample in samples:
        pooled = [s for s in found["spread"] if s["stage"] is None and s["quantity"] in FLAG_NAMES]
        flagged = [FLAG_NAMES[spread["quantity"]] for spread in pooled if spread["flagged"]]
        assert flagged == sample["package"]["flagged"]
        for spread in pooled:
            extremes = {
                end: {"rank_id": at["rank"], "step": at["step"]}
                for end in ("minimum", "maximum")
                if (at := spread[f"{end}_at"])
            }
            assert extremes == sample["package"]["extremes"][spread["quantity"]]


def test_text_and_sqlite_name_the_same_planted_faults(traces, steps_json):
    found = steps_json(traces / SYNTHETIC)
    assert found == steps_json(traces / f"{SYNTHETIC}-db")
    assert [(one["kind"], one["rank"], one["steps"]) for one in found["findings"]] == [
        ("slow_rank", 2, [2]),
        ("slow_link", 3, [1, 2]),
    ]


def test_unequal_pipeline_stages_name_nobody(traces, steps_json):
    assert steps_json(traces / "real-4-ranks-pipeline")["findings"] == []
