"""How a fault is checked, started on time and healed. A backend adds what it does to nodes."""

from __future__ import annotations

import abc
import copy
from collections.abc import Callable
from typing import Protocol

from fakecluster.errors import unknown_name
from fakecluster.injection.faults_in_force import FaultsInForce, edited
from fakecluster.spec import faults
from fakecluster.spec.faults import Fault
from fakecluster.spec.pools import ClusterSpec

Heal = Callable[[], None]
_ONE_OFF = (*faults.ENDING_A_NODE, faults.AutoscalerRestart, faults.SetReplicas)


class Cancellable(Protocol):
    def cancel(self) -> None: ...


class Injector(abc.ABC):
    """Starts and heals faults. Lasting ones stand in `in_force`, for the cloud and the GCS."""

    def __init__(self, spec: ClusterSpec, in_force: FaultsInForce) -> None:
        self._first_spec, self._in_force = spec, in_force
        self._edits_to_come: dict[int, tuple[float, faults.ConfigChange]] = {}  # by id; when due

    @property
    def spec(self) -> ClusterSpec:
        """The cluster's spec, with the edits that are in force."""
        return edited(self._first_spec, self._in_force.of(faults.ConfigChange))

    def inject(self, fault: Fault, after_s: float) -> Heal:
        fault = copy.copy(fault)  # known by identity, so that each injection heals only itself
        self._check(fault, after_s)
        timer = self.after(after_s, lambda: self._start(fault)) if after_s else None
        if timer is None:
            self._start(fault)
        elif isinstance(fault, faults.ConfigChange):
            self._edits_to_come[id(fault)] = self._due_s(after_s), fault

        def heal() -> None:
            if timer is not None:
                timer.cancel()
            self._edits_to_come.pop(id(fault), None)
            if any(each is fault for each in self._in_force) and self._is_running():
                self._in_force[:] = [each for each in self._in_force if each is not fault]
                self._end(fault)

        return heal

    def _due_s(self, after_s: float) -> float:
        return round(self._now_s() + after_s, 9)

    def _check(self, fault: Fault, after_s: float) -> None:
        """Refuse misuse at the call, where the user can see it."""
        coming = sorted(self._edits_to_come.values(), key=lambda entry: entry[0])
        spec = edited(self.spec, (edit for due_s, edit in coming if due_s <= self._due_s(after_s)))
        pools = {pool.name for pool in (*self._first_spec.pools, *spec.pools)}
        if (pool := getattr(fault, "pool", None)) is not None and pool not in pools:
            raise unknown_name("pool", pool, pools)
        if isinstance(fault, faults.ConfigChange):
            try:
                spec = fault.applied_to(spec)
            except ValueError:
                if not after_s:
                    raise
                spec = fault.applied_to(self._first_spec)  # the others may be healed by then
        self._refuse_if_unable(fault, spec)

    def _start(self, fault: Fault) -> None:
        self._edits_to_come.pop(id(fault), None)
        if isinstance(fault, faults.ConfigChange):
            fault.applied_to(self.spec)  # raises if it no longer applies
        self._announce(fault)
        if not isinstance(fault, _ONE_OFF):
            self._in_force.append(fault)
        self._begin(fault)

    @abc.abstractmethod
    def after(self, delay_s: float, action: Callable[[], object]) -> Cancellable:
        """Call `action` after a delay, unless the cluster has ended by then."""

    @abc.abstractmethod
    def _now_s(self) -> float: ...

    @abc.abstractmethod
    def _is_running(self) -> bool: ...

    @abc.abstractmethod
    def _refuse_if_unable(self, fault: Fault, spec: ClusterSpec) -> None:
        """Raise if the backend cannot give this fault. `spec` is the cluster once it has begun."""

    @abc.abstractmethod
    def _announce(self, fault: Fault) -> None:
        """Record the fault's event. Raises UnknownName if it names a node that does not exist."""

    @abc.abstractmethod
    def _begin(self, fault: Fault) -> None: ...

    @abc.abstractmethod
    def _end(self, fault: Fault) -> None: ...
