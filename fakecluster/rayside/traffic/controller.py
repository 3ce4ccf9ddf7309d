"""A view into Serve's controller, which runs in this process. Reading it takes no virtual time."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ray.serve._private.common import DeploymentID, ReplicaState
from ray.serve.config import AutoscalingPolicy

from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches
from fakecluster.spec.serving import Application, Deployment

_PATCHES = PatchTable()


class Scaling(NamedTuple):
    """Where a deployment stands."""

    wanted: int
    most: int
    unplaced: int  # replicas that wait for a node
    starting: int  # those that have one
    max_ongoing_requests: int
    target_ongoing_requests: float  # 0 without autoscaling


class Controller:
    """Make it before Serve starts."""

    def __init__(self, patches: Patches) -> None:
        self.actor: Any = None  # the ServeController, from its first round on
        self.on_round: Callable[[], object] = lambda: None  # after each
        self.policy_error: str | None = None  # the first, which Serve would only log
        self.is_shut_down = False  # or about to be
        _PATCHES.apply(patches, view=self)

    def is_up(self, applications: int) -> bool:
        """Whether all are running. Raises RuntimeError if Serve has given up on one."""
        statuses = self.actor.application_state_manager.list_app_statuses().values()
        if failed := [each.message for each in statuses if each.status == "DEPLOY_FAILED"]:
            raise RuntimeError(failed[0])
        return sum(each.status == "RUNNING" for each in statuses) == applications

    def use_policy_of(self, application: Application) -> None:
        """Only a config file can give an application a policy, and ours is deployed from code."""
        policy = AutoscalingPolicy(**application.policy)
        self.actor.autoscaling_state_manager.register_application(application.name, policy)

    def states(self) -> dict[Any, Any]:
        """Each DeploymentState, by its id."""
        return self.actor.deployment_state_manager._deployment_states  # type: ignore[no-any-return]

    def autoscaling_states(self) -> Iterator[tuple[Any, Any]]:
        """The DeploymentAutoscalingState of each deployment that has one, with its own state."""
        for application in self.actor.autoscaling_state_manager._app_autoscaling_states.values():
            for key, autoscaling in application._deployment_autoscaling_states.items():
                yield autoscaling, self.states()[key]

    def scaling_of(self, deployment: Deployment) -> Scaling:
        state = self.states()[DeploymentID(deployment.name, deployment.application)]
        config, starting = state.target_info.deployment_config, state._replicas.get(_STARTING)
        autoscaling, unplaced = config.autoscaling_config, sum(map(_is_unplaced, starting))
        return Scaling(
            wanted=state.target_num_replicas,
            most=autoscaling.max_replicas if autoscaling else state.target_num_replicas,
            unplaced=unplaced,
            starting=len(starting) - unplaced,
            max_ongoing_requests=config.max_ongoing_requests,
            target_ongoing_requests=autoscaling.get_target_ongoing_requests() if autoscaling else 0,
        )


_STARTING = [ReplicaState.STARTING]


def _is_unplaced(replica: Any) -> bool:
    return replica.actor_node_id is None


@_PATCHES.function("ray.serve._private.controller:ServeController.run_control_loop_step")
async def _run_round(actor: Any, *args: Any, original: Any, view: Controller) -> None:
    """Find the controller's object, and tell of each of its rounds."""
    view.actor = actor
    await original(actor, *args)
    view.on_round()


@_PATCHES.function(
    "ray.serve._private.autoscaling_state:AutoscalingStateManager.get_decision_num_replicas"
)
def _decide(*args: Any, original: Any, view: Controller, **kwargs: Any) -> Any:
    """Keep the error of a user's policy. Serve logs it, and goes on without scaling."""
    try:
        return original(*args, **kwargs)
    except Exception as error:
        steps = traceback.walk_tb(error.__traceback__)
        places = [f"{f.f_code.co_filename}:{line}: " for f, line in steps if frames.is_users(f)]
        view.policy_error = view.policy_error or f"{''.join(places[-1:])}{error!r}"
        raise
