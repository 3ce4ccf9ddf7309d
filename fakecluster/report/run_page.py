"""The HTML report of one run."""

from __future__ import annotations

import heapq
from collections.abc import Sequence

from fakecluster.analysis.summary import missed_deadline, summarize
from fakecluster.record import events
from fakecluster.record.run import JobRecord, RunRecord
from fakecluster.report.figures import (
    ASSUMPTION_HEADINGS,
    FLEET_HEADINGS,
    POOL_HEADINGS,
    assumption_rows,
    fleet_rows,
    format_duration,
    grouped_repeats,
    headline,
    pool_rows,
    run_notes,
    serve_tables,
)
from fakecluster.report.page import Page
from fakecluster.report.timeline import timeline_figure
from fakecluster.report.training_lines import training_lines
from fakecluster.spec.units import format_clock

_MAX_EVENTS = 1000
_MAX_JOBS = 20
_EVENT_SECTIONS = {
    "Faults and failures": (
        *(events.FAULT_INJECTED, events.FAULT_HEALED, events.LAUNCH_FAILED, events.LAUNCH_LOST),
        *(events.TERMINATION_FAILED, events.WORK_CANCELLED, events.AUTOSCALER_ERROR),
        *(events.HEAD_LOST, events.OUT_OF_MEMORY),
    ),
    "The autoscaler's reasons": (events.AUTOSCALER_SAID,),
}


def run_page(record: RunRecord) -> Page:
    page = Page(" on ".join(filter(None, (record.workload, record.cluster))))
    page.paragraph(", ".join(f"{name} {value}" for name, value in record.settings.items()))
    summary = summarize(record)
    page.facts(headline(summary, record))
    for headings, *rows in serve_tables(record.serve):
        page.table(headings, rows)
    if record.assumptions:
        page.table(ASSUMPTION_HEADINGS, assumption_rows(record.assumptions))
    if record.failure:
        page.heading("What went wrong")
        page.preformatted(record.failure)
    page.figure(timeline_figure(record))
    page.heading("Cost")
    page.table(POOL_HEADINGS, pool_rows(record))
    if record.fleet:
        page.table(FLEET_HEADINGS, fleet_rows(record))
    for note in (*run_notes(record), *training_lines(record)):
        page.paragraph(note)
    for heading, kinds in _EVENT_SECTIONS.items():
        _add_events(page, heading, [event for event in record.events if event.kind in kinds])
    waited = [job for job in record.jobs if job.wait_s]
    _add_jobs(page, "Longest waits", heapq.nlargest(_MAX_JOBS, waited, key=lambda job: job.wait_s))
    late = list(filter(missed_deadline, record.jobs))
    _add_jobs(page, "The first missed deadlines", late[:_MAX_JOBS])
    return page


def _add_events(page: Page, heading: str, listed: Sequence[events.Event]) -> None:
    groups = grouped_repeats(listed)
    if not groups:
        return
    page.heading(heading)
    if len(groups) > _MAX_EVENTS:
        page.paragraph(f"The first {_MAX_EVENTS:,} of {len(groups):,}.")
    page.table(("Time", "Event", "Node or pool", "Detail"), map(_event_row, groups[:_MAX_EVENTS]))


def _event_row(repeats: Sequence[events.Event]) -> tuple[str, ...]:
    event, detail = repeats[0], repeats[0].detail
    if len(repeats) > 1:
        detail += f" ({len(repeats):,} times, until {format_clock(repeats[-1].time_s)})"
    return (
        format_clock(event.time_s),
        event.kind.replace("_", " "),
        event.node or event.pool,
        detail,
    )


def _add_jobs(page: Page, heading: str, jobs: Sequence[JobRecord]) -> None:
    if not jobs:
        return
    page.heading(heading)
    page.table(
        ("Job", "Waited", "Node", "Ready", "Started", "Finished", "Deadline"),
        (
            (
                job.name,
                format_duration(job.wait_s),
                job.node or "",
                *map(_clock, (job.ready_s, job.start_s, job.finish_s, job.deadline_s)),
            )
            for job in jobs
        ),
    )


def _clock(time_s: float | None) -> str:
    return "" if time_s is None else format_clock(time_s)
