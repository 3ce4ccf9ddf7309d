"""The Gymnasium environment: `gymnasium.make("fakecluster.gym:WorkflowScheduling-v0")`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

try:
    import gymnasium
    import numpy as np
    from numpy.typing import NDArray
except ModuleNotFoundError as error:
    # Not a ModuleNotFoundError, which gymnasium.make would reword.
    raise ImportError(
        f"fakecluster.gym needs {error.name}. Install it: pip install 'fakecluster[gym]'"
    ) from None

from fakecluster.scheduling.workflows.arrival_plan import TASK_ORDERS
from fakecluster.scheduling.workflows.board import Decision, Placement
from fakecluster.scheduling.workflows.centres import HOUR_S, System
from fakecluster.scheduling.workflows.episode import Episode, default_reward
from fakecluster.scheduling.workflows.study import Study

__all__ = ["WorkflowSchedulingEnv"]

HOURS_AHEAD = 6
_BOUND = 1e9  # an observation is clipped to this: Gymnasium wants finite bounds


class DefaultEncoder:
    """The task, then each VM's wait, duration and cost, then prices, then the episode's method.

    Times are in hours, and costs in dollars.
    """

    def __init__(self, system: System) -> None:
        prices = [centre.usd_per_kwh for centre in system.centres]
        low, high = min(map(min, prices)), max(map(max, prices))
        self._scaled = [[(price - low) / (high - low or 1) for price in row] for row in prices]
        self._hour, self._prices_ahead = -1, [0.0]

    def __call__(self, decision: Decision) -> NDArray[np.float32]:
        now_s, method = decision.now_s, decision.plan.method
        if (hour := int(now_s // HOUR_S)) != self._hour:
            pairs = itertools.product(self._scaled, range(hour, hour + HOURS_AHEAD))
            self._hour, self._prices_ahead = hour, [row[ahead % len(row)] for row, ahead in pairs]
        values = [
            decision.work_s / HOUR_S,
            (decision.sub_deadline_s - now_s) / HOUR_S,
            decision.fraction_placed,
            *[(start_s - now_s) / HOUR_S for start_s in decision.start_s],
            *[duration_s / HOUR_S for duration_s in decision.duration_s],
            *decision.cost_usd,
            *self._prices_ahead,
            *method.alphas,
            method.beta,
            *[float(order == method.task_order) for order in TASK_ORDERS],
        ]
        return _as_array(values)


class WorkflowSchedulingEnv(gymnasium.Env[Any, Any]):
    """One step places one task: the action is (centre, VM within that centre).

    `settings` are those of a Study. `reset(seed=n)` gives the scenario that
    `fakecluster schedule` uses for seed n.
    """

    def __init__(
        self,
        *,
        reward: Callable[[Placement], float] = default_reward,
        encoder: Callable[[Decision], Any] | None = None,
        observation_space: gymnasium.Space[Any] | None = None,
        render_mode: None = None,
        **settings: Any,
    ) -> None:
        if render_mode is not None:
            raise ValueError("There is nothing to render: see `fakecluster schedule --report`.")
        self.study = Study(**settings)
        system = self.study.system
        self._reward = reward
        self._encode = encoder or DefaultEncoder(system)
        self._episode: Episode | None = None
        self._over = False
        self._sizes = [len(centre.vms) for centre in system.centres]
        self._first_vms = list(itertools.accumulate(self._sizes, initial=0))
        self._widest = max(self._sizes)
        self.action_space = gymnasium.spaces.MultiDiscrete([len(self._sizes), self._widest])
        if observation_space is None:
            if encoder is not None:
                self._encode = lambda decision: _as_array(encoder(decision))
            idle = Episode(Study(system=system, arrivals=()).draw(0)).decision
            shape = self._encode(idle).shape
            observation_space = gymnasium.spaces.Box(-_BOUND, _BOUND, shape, np.float32)
        self.observation_space = observation_space

    @property
    def decision(self) -> Decision:
        """What the latest observation was made from."""
        return self._running().decision

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(2**32, 2**63))  # apart from seeds that people type
        self._episode, self._over = Episode(self.study.draw(seed)), False
        return self._encode(self._episode.decision), _totals(self._episode)

    def step(self, action: Sequence[int]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        episode = self._running()
        if self._over:
            raise gymnasium.error.ResetNeeded("The episode is over: call reset().")
        vm = self._vm(action)
        # An episode in which nothing arrives still has one step, as Gymnasium requires.
        reward = 0.0 if episode.done else float(self._reward(episode.place(vm)))
        self._over = episode.done
        return self._encode(episode.decision), reward, episode.done, False, _totals(episode)

    def _running(self) -> Episode:
        if self._episode is None:
            raise gymnasium.error.ResetNeeded("Call reset() first.")
        return self._episode

    def _vm(self, action: Sequence[int]) -> int:
        """In a centre with fewer VMs than the widest, the numbers wrap around."""
        try:
            centre, vm = map(operator.index, action)
        except (TypeError, ValueError):
            centre = vm = -1
        if not (0 <= centre < len(self._sizes) and 0 <= vm < self._widest):
            raise ValueError(f"The action {action!r} is no (centre, VM) of {self.action_space}.")
        return self._first_vms[centre] + vm % self._sizes[centre]


def _as_array(values: Any) -> NDArray[np.float32]:
    return np.minimum(np.maximum(np.asarray(values, dtype=np.float32), -_BOUND), _BOUND)


def _totals(episode: Episode) -> dict[str, Any]:
    return {
        "cost_usd": episode.cost_usd,
        "missed_deadlines": episode.missed_deadlines,
        "workflows": episode.workflows,
    }


# No wrappers: the environment checks its caller itself, and check_env warns of a wrapped one.
gymnasium.register(
    "WorkflowScheduling-v0",
    entry_point=f"{__name__}:WorkflowSchedulingEnv",
    order_enforce=False,
    disable_env_checker=True,
)
