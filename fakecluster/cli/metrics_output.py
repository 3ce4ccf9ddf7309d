"""`--metrics`: where a run's metrics go, and how often they are sampled."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from fakecluster.cli.parameters import DURATION, Option, bundled
from fakecluster.report.files import write_atomically

if TYPE_CHECKING:
    from fakecluster.tools.replay.metrics_log import MetricsLog

_SCRAPE_INTERVAL_S = 15


@dataclass(frozen=True)
class MetricsOutput:
    """Without a `path`, nothing is sampled or written."""

    path: str | None
    interval_s: float | None

    def __post_init__(self) -> None:
        if self.interval_s is not None and self.path is None:
            raise click.UsageError("--scrape-interval needs --metrics.")
        if self.interval_s is not None and self.interval_s < 1:
            raise click.UsageError("--scrape-interval must be at least 1s.")

    def new_log(self) -> MetricsLog | None:
        if self.path is None:
            return None
        from fakecluster.tools.replay.metrics_log import MetricsLog

        return MetricsLog(self.interval_s or _SCRAPE_INTERVAL_S)

    def write(self, log: MetricsLog | None) -> None:
        if self.path and log:
            write_atomically(self.path, log.chunks())


def metrics_options(metavar: str, text: str) -> Option:
    """Add --metrics, with this help, and --scrape-interval. They reach the command as `metrics`."""
    interval = f"The time between the samples of --metrics.  [default: {_SCRAPE_INTERVAL_S}s]"
    options = [
        click.option("--metrics", "path", metavar=metavar, help=text),
        click.option("--scrape-interval", "interval_s", type=DURATION, help=interval),
    ]
    names = "path", "interval_s"
    return lambda command: bundled(command, options, "metrics", MetricsOutput, names)
