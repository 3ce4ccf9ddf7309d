"""Keeps what `ray status` says as a run goes on."""

from __future__ import annotations

import dataclasses

from fakecluster.backends.simulated import SimulatedCluster
from fakecluster.rayside.autoscaler.status import ONE_READING, status_text
from fakecluster.record.run import PARAGRAPH_BREAK, StatusChange, StatusHistory
from fakecluster.record.status import WITHOUT_A_HEAD, Status


class StatusLog:
    """Looks after each tick of the autoscaler, or as often as it would tick if there is none."""

    def __init__(self, cluster: SimulatedCluster) -> None:
        self._cluster = cluster
        self._numbers: dict[str, int] = {}  # of each distinct paragraph
        self._changes: list[StatusChange] = []
        self._is_look_due = False
        self.look()
        cluster.world.head_loss.on_loss.append(
            lambda: self._keep(WITHOUT_A_HEAD, WITHOUT_A_HEAD.text)
        )
        if cluster.spec.autoscaler is None:
            cluster.world.on_settled.append(self._look_soon)
        elif cluster.session.autoscaler:
            cluster.session.autoscaler.on_tick.append(self.look)
            cluster.session.autoscaler.on_load_change.append(self.look)

    def look(self) -> None:
        cluster = self._cluster
        self._is_look_due = False
        if cluster.world.head.death is not None:  # it is lost, or KubeRay has ended the cluster
            return
        with ONE_READING.applied():
            status = cluster.status(verbose=False)
            with cluster.kernel.visit():
                verbose_text = status_text(cluster.address, True)
        self._keep(status, verbose_text)

    def _keep(self, status: Status, verbose_text: str) -> None:
        now = self._cluster.world.now
        texts = self._numbered(status.text), self._numbered(verbose_text)
        if self._changes and self._changes[-1].time_s == now:
            self._changes.pop()
        self._changes.append(StatusChange(now, *texts, dataclasses.replace(status, text="")))

    def history(self) -> StatusHistory:
        interval_s = self._cluster.spec.update_interval_s
        return StatusHistory(tuple(self._numbers), tuple(self._changes), interval_s)

    def _look_soon(self) -> None:
        if not self._is_look_due:
            self._is_look_due = True
            interval_s = self._cluster.spec.update_interval_s
            delay_s = interval_s - self._cluster.world.now % interval_s
            self._cluster.session.injector.after(delay_s, self.look, background=True)

    def _numbered(self, text: str) -> tuple[int, ...]:
        paragraphs = text.split(PARAGRAPH_BREAK)
        return tuple(self._numbers.setdefault(each, len(self._numbers)) for each in paragraphs)
