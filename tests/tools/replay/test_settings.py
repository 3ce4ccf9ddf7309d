"""Each setting acts, and is spelled alike, on the command line and in Python."""

import pytest

TWO_IN_TURN = "jobs: [{name: a, duration: 100s}, {name: b, duration: 100s, needs: [a]}]"
TRAINING = "jobs: [{name: t, training: {ranks: 2, steps: 10, compute: 1s}}]"


@pytest.mark.parametrize(("work", "workers"), [(TWO_IN_TURN, 2), (TRAINING, 1)])
def test_each_declared_job_waits_for_its_workers_to_start(write_cluster, run, work, workers):
    write_cluster()
    slow = run(work, "--worker-start", "00:05:00")
    assert slow["makespan_s"] == pytest.approx(run(work)["makespan_s"] + 300 * workers)
