"""What a live cluster does for each request."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from fakecluster.backends.simulated import SimulatedCluster
from fakecluster.record.events import last_events
from fakecluster.record.status import WITHOUT_A_HEAD
from fakecluster.report.figures import format_duration
from fakecluster.spec.units import format_clock
from fakecluster.spec.workload import Workload
from fakecluster.tools.live.control import Message
from fakecluster.tools.live.fault_words import parse_fault
from fakecluster.tools.live.workloads import Say, start_jobs
from fakecluster.tools.replay.drawing import with_jobs_drawn
from fakecluster.tools.replay.player import Player
from fakecluster.tools.replay.scenario import Script, read_work
from fakecluster.tools.replay.selection import Selection
from fakecluster.tools.replay.timed_faults import FaultSchedule, check_faults
from fakecluster.tools.work import Work


class RequestHandler:
    """Answers the commands that reach a live cluster. `about` goes into every status."""

    def __init__(self, cluster: SimulatedCluster, about: Mapping[str, object], say: Say) -> None:
        self._cluster, self._about, self._say = cluster, about, say
        self._faults = FaultSchedule(cluster.world, cluster.session.injector)
        self._players: list[Player] = []
        self._heals: list[Callable[[], None]] = []

    def answer(self, action: str, **arguments: Any) -> Message:
        actions: dict[str, Callable[..., Message]] = {
            "status": self._status,
            "submit": self._submit,
            "submit_file": self._submit_file,
            "clear": self._clear,
            "inject": self._inject,
            "heal": self._heal,
        }
        return actions[action](**arguments)

    def start(self, workload: Workload) -> None:
        self._players.append(start_jobs(self._cluster, workload, self._say).player)

    def _status(self, verbose: bool) -> Message:
        cluster = self._cluster
        why = cluster.explain()
        is_down = cluster.world.head_loss.is_down
        status = WITHOUT_A_HEAD if is_down else cluster.status(verbose)
        shown = why if verbose else dataclasses.replace(why, nodes=())
        return {
            "status": {
                **self._about,
                "time_s": round(cluster.world.now, 3),
                **dataclasses.asdict(status),
                "nodes": [dataclasses.asdict(node) for node in cluster.nodes()],
                "faults": [repr(fault) for fault in cluster.world.faults],
                "explanation": why.as_dict(),
            },
            "explanation": str(shown) if shown.pending or shown.nodes else "\n".join(why.notes),
            "events": last_events(cluster.events()),
        }

    def _submit(self, work: dict[str, Any], duration_s: float) -> Message:
        asked = Work(**work)
        for finished in [player for player in self._players if player.is_idle]:
            self._players.remove(finished)
            finished.stop()
        self._players.append(Player(self._cluster.world, asked.as_workload(duration_s)))
        self._players[-1].start()
        return self._done(f"submitted {asked}, for {format_duration(duration_s)}")

    def _submit_file(self, path: str) -> Message:
        work = read_work(path)
        if isinstance(work, Script):
            raise ValueError("a script cannot join later. Give it to `fakecluster up`.")
        if work.traffic:
            raise ValueError("traffic cannot join later. Give it to `fakecluster up`.")
        work = with_jobs_drawn(work, self._cluster.world.seed)
        workload = Selection().applied_to(work, self._cluster.spec)
        check_faults(workload, self._cluster.spec)
        self.start(workload)
        return self._done("\n".join([f"submitted {workload.name}", *workload.notes]))

    def _clear(self) -> Message:
        while self._players:
            self._players.pop().stop()
        return self._done("withdrew all submitted work")

    def _inject(self, words: list[str]) -> Message:
        timed = parse_fault(words)
        self._heals.append(self._faults.inject(timed))
        text = f"injected {timed.fault!r}"
        if timed.at_s:
            text += f", due in {format_duration(timed.at_s)}"
        if timed.for_s is not None:
            text += f", for {format_duration(timed.for_s)}"
        return self._done(text, is_logged=not timed.at_s)

    def _heal(self) -> Message:
        while self._heals:
            self._heals.pop()()
        return self._done("healed all injected faults")

    def _done(self, text: str, is_logged: bool = False) -> Message:
        if not is_logged:
            self._say(text)
        return {"text": f"{format_clock(self._cluster.world.now)}  {text}"}
