"""A policy that scores each VM with learned weights, and needs nothing but Python."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fakecluster.formats.documents import parse_document
from fakecluster.formats.source import Source, read_source
from fakecluster.formats.values import Checker
from fakecluster.report.files import write_atomically
from fakecluster.scheduling.workflows.board import Decision

SHIPPED_WEIGHTS = Path(__file__).with_name("weights.json")
FEATURES = ("cost", "delay", "duration", "idle", "lateness", "overrun")
_MAX_BYTES = 2**16


def features(decision: Decision) -> list[list[float]]:
    """For each of FEATURES, its value on each VM. They are ratios, so they suit any system."""
    plan, finishes_s = decision.plan, decision.finish_s
    estimate, task = plan.estimate, decision.task_number
    allowed_s = plan.allowed_s or 1
    usual_s = estimate.work_s / decision.system.mean_speed / len(plan.order) or 1
    # Against the workflow's mean task, so that a large task weighs more than a small one.
    usd_per_s = sum(map(abs, decision.cost_usd)) / (sum(decision.duration_s) or 1)
    usual_usd = usd_per_s * usual_s or 1
    soonest_s, sub_deadline_s, now_s = min(finishes_s), decision.sub_deadline_s, decision.now_s
    latest_s = plan.deadline_s - (estimate.upward_ranks_s[task] - estimate.durations_s[task])
    return [
        [cost / usual_usd for cost in decision.cost_usd],
        [(finish - soonest_s) / allowed_s for finish in finishes_s],
        [duration / usual_s for duration in decision.duration_s],
        [
            (start - (free if free > now_s else now_s)) / allowed_s
            for start, free in zip(decision.start_s, decision.free_s, strict=True)
        ],
        [(end - sub_deadline_s) / allowed_s if end > sub_deadline_s else 0 for end in finishes_s],
        [(end - latest_s) / allowed_s if end > latest_s else 0 for end in finishes_s],
    ]


@dataclass(frozen=True)
class LearnedPolicy:
    """Chooses the VM with the lowest weighted sum of FEATURES."""

    weights: Sequence[float]
    training_seeds: range

    def __call__(self, decision: Decision) -> int:
        scores = [0.0] * len(decision.finish_s)
        for weight, values in zip(self.weights, features(decision), strict=True):
            scores = [score + weight * value for score, value in zip(scores, values, strict=True)]
        return scores.index(min(scores))

    def save(self, path: str | Path) -> None:
        seeds = self.training_seeds
        document = {
            "weights": dict(zip(FEATURES, map(float, self.weights), strict=True)),
            "training_seeds": {"first": seeds.start, "count": len(seeds)},
        }
        write_atomically(path, json.dumps(document, indent=2) + "\n")


def read_policy(path: str | os.PathLike[str] = SHIPPED_WEIGHTS) -> LearnedPolicy:
    return parse_policy(read_source(path, _MAX_BYTES))


def parse_policy(source: Source) -> LearnedPolicy:
    check, root = Checker(), parse_document(source)
    weights, seeds = root["weights"], root["training_seeds"]
    check.mapping(root, ("weights", "training_seeds"))
    for section in (weights, seeds):
        check.required(section, "Give a file that the training example wrote.")
    check.finish()
    check.mapping(weights, FEATURES)
    check.mapping(seeds, ("first", "count"))
    values = [check.number(check.required(weights[name]), 0.0, -math.inf) for name in FEATURES]
    first, count = (check.count(check.required(seeds[key]), 0) for key in ("first", "count"))
    check.finish()
    return LearnedPolicy(tuple(values), range(first, first + count))
