from fakecluster.record.step_trace import Operation, StepRank, StepTime, StepTrace, Transfer
from fakecluster.steps.report import as_json, as_text, verdicts
from fakecluster.steps.slow_ranks_and_links import diagnose


def timed(*steps, stages=()):
    times = {
        StepRank(step, rank): StepTime(*time)
        for step, ranks in enumerate(steps)
        for rank, time in enumerate(ranks)
    }
    return StepTrace(times, stages)


def linked(*transfers, name="send"):
    operations = [
        Operation(
            step=0,
            rank=rank,
            group="p2p",
            group_id="",
            name=name,
            start_us=5,
            elapsed_ms=50,
            transfers={"RDMA": Transfer(*transfer), "SDMA": Transfer()},
        )
        for rank, transfer in enumerate(transfers)
    ]
    return StepTrace({}, (), tuple(operations))


def named(trace, **options):
    return [(one.rank, one.quantity, one.steps) for one in diagnose(trace, **options).findings]


def test_the_straggler_is_named_and_not_the_ranks_that_wait_for_it():
    trace = timed([(80, 20, 0)] * 3, [(80, 30, 0), (90, 20, 0), (80, 30, 0)])
    assert named(trace) == [(1, "compute", (1,))]
    assert named(trace, threshold=0.1) == []


def test_slow_ranks_are_named_worst_first_even_when_they_are_most():
    trace = timed([(80, 40, 0), (100, 20, 0), (110, 10, 0), (100, 20, 0)])
    assert [rank for rank, *_ in named(trace)] == [2, 1, 3]


def test_a_step_that_is_long_for_all_names_nobody():
    trace = timed([(80, 20, 0)] * 2, [(160, 20, 0)] * 2)
    assert named(trace) == []
    assert diagnose(trace).spreads[0].flagged


def test_a_heavier_stage_names_nobody():
    step = [(40, 60, 0), (40, 60, 0), (80, 20, 0), (80, 20, 0)]
    assert named(timed(step, stages=((0, 1), (2, 3)))) == []
    assert len(named(timed(step))) == 2


def test_compute_that_is_little_of_the_step_counts_only_when_plainly_slow():
    assert named(timed([(10, 0, 990), (12, 0, 988), (20, 0, 980)])) == [(2, "compute", (0,))]


def test_a_rank_that_idles_while_the_others_wait_is_named():
    assert named(timed([(50, 40, 10), (50, 38, 12), (50, 10, 40)])) == [(2, "free", (0,))]


def test_a_rank_that_sent_nothing_is_not_a_slow_link():
    trace = linked((100, 10), (0, 0), (100, 25), (100, 10.2))
    assert named(trace) == [(2, "RDMA", (0,))]
    assert diagnose(trace).spreads[0].minimum == 4


def test_all_zeros_name_nobody():
    diagnosis = diagnose(timed([(0, 0, 0)] * 2))
    assert not diagnosis.findings
    assert not any(spread.flagged or spread.maximum_at for spread in diagnosis.spreads)


def test_ranks_that_are_slow_alike_share_a_sentence():
    step = [(1000, 1000, 0)] + [(2000, 0, 0)] * 3
    assert verdicts(diagnose(timed(step, step)), 5) == [
        "Slow rank: ranks 1-3, compute 2.0 ms against 1.0 ms for peers, in steps 0, 1."
    ]


def test_the_operation_index_goes_by_group_name_and_step():
    (record,) = as_json(diagnose(linked((10, 3))))["operations"]["p2p"]["send"]["step0"]
    assert (record["rank"], record["start_us"], record["elapsed_ms"]) == (0, 5, 50)
    assert record["RDMA bandwidth(GB/s)"] == 3.3333


def test_a_name_cannot_steer_the_terminal():
    assert r"\u001b[2J[red]" in as_text(diagnose(linked((1, 1), name="\x1b[2J[red]")))
