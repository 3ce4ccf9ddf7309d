"""Scrapes the autoscaler's metrics as a run goes on, and writes them as OpenMetrics."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from prometheus_client import Metric
from prometheus_client.openmetrics.exposition import generate_latest
from prometheus_client.samples import Sample

from fakecluster.sim.kernel.clock import NS_PER_S, to_ns
from fakecluster.sim.patching.clocks import EPOCH_S

if TYPE_CHECKING:
    from fakecluster.backends.simulated import SimulatedCluster

_Labels = tuple[tuple[str, str], ...]


@dataclass(slots=True)
class _Stretch:
    """Scrapes in a row that found the same value in one series."""

    sample: Sample
    first: int
    last: int


class MetricsLog:
    """What a Prometheus would have stored. It sets no timer, so the run is the same without it."""

    _cluster: SimulatedCluster

    def __init__(self, interval_s: float) -> None:
        self._interval_ns = to_ns(interval_s)
        self._next_scrape = 0  # its number; the first is at time 0
        self._families: dict[str, tuple[Metric, dict[_Labels, list[_Stretch]]]] = {}

    def watch(self, cluster: SimulatedCluster) -> None:
        """Scrape this cluster from now on, in place of any earlier one."""
        self._cluster = cluster
        cluster.kernel.clock.before_advance = self._scrape_before

    def finish(self) -> None:
        """Scrape once more, so that the file shows how the run ended."""
        clock = self._cluster.kernel.clock
        clock.before_advance = None
        self._scrape_before(clock.now_ns + self._interval_ns)

    def chunks(self) -> Iterator[bytes]:
        """The file, piece by piece. OpenMetrics wants each series whole, and in order of time."""
        for family, series in self._families.values():
            yield from (line + b"\n" for line in _lines(family, []))
            for stretch in (stretch for stretches in series.values() for stretch in stretches):
                line = _lines(family, [stretch.sample])[-1]
                for number in range(stretch.first, stretch.last + 1):
                    yield b"%s %.3f\n" % (line, EPOCH_S + number * self._interval_ns / NS_PER_S)
        yield b"# EOF\n"

    def _scrape_before(self, due_ns: int) -> None:
        """Take the scrapes up to a moment. Until then, only ticks that are left out can count."""
        cluster, last = self._cluster, (due_ns - 1) // self._interval_ns
        autoscaler = None if cluster.world.stopped else cluster.session.autoscaler
        while (first := self._next_scrape) <= last:
            is_counting = autoscaler is not None and autoscaler.counts_quiet_ticks
            self._next_scrape = first + 1 if is_counting else last + 1
            if autoscaler is not None and autoscaler.monitor is not None:  # else nobody answers
                autoscaler.catch_up(first * self._interval_ns)
                for family in autoscaler.monitor.registry.collect():
                    self._store(family, first, self._next_scrape - 1)

    def _store(self, family: Metric, first: int, last: int) -> None:
        for sample in family.samples:
            if sample.name.endswith("_created"):  # when a counter was made, which no alert needs
                continue
            if sample.name not in self._families:
                self._families[sample.name] = _family_of(sample, family), {}
            series = self._families[sample.name][1]
            stretches = series.setdefault(tuple(sample.labels.items()), [])
            if stretches and (stretches[-1].last + 1, stretches[-1].sample) == (first, sample):
                stretches[-1].last = last
            else:
                stretches.append(_Stretch(sample, first, last))


def _family_of(sample: Sample, family: Metric) -> Metric:
    """A histogram is written as plain series, which is how Prometheus stores it.

    prometheus_client's own parser rejects one that has more than one timestamp.
    """
    is_histogram = family.type == "histogram"
    return Metric(sample.name, family.documentation, "unknown") if is_histogram else family


class _OneFamily:
    """The least that prometheus_client takes for a registry."""

    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> list[Metric]:
        return [self._family]


def _lines(family: Metric, samples: list[Sample]) -> list[bytes]:
    """A family's header and these samples, as prometheus_client writes and escapes them."""
    part = Metric(family.name, family.documentation, family.type, family.unit)
    part.samples = samples
    text: bytes = generate_latest(_OneFamily(part))  # type: ignore[no-untyped-call]
    return text.split(b"\n")[:-2]  # all but "# EOF"
