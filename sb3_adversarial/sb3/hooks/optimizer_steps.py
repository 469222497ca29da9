"""Changes the gradient steps of one policy update, with no subclass of the algorithm."""

from collections.abc import Callable
from typing import Any

import torch as th

from sb3_adversarial.sb3.actor import Actor
from sb3_adversarial.sb3.checks.support import require_torch_policy

# A clone needs a learning rate at which an on-policy critic, which shares the optimiser, would never catch up.
_CRITIC_SPEED = 6.0


class StepHooks:
    """Hooks on the actor's optimiser.

    :param losses: Their gradients are added before each step, after SB3 has clipped its own.
    :param actor_speed: The share of each step that the actor takes. ``None`` leaves the steps as they are.
    :param action_unit: Scales the steps of a layer that outputs actions in the environment's units.
    """

    def __init__(
        self,
        model: Any,
        actor: Actor,
        losses: list[Callable[[], th.Tensor]],
        actor_speed: float | None,
        action_unit: th.Tensor | None,
    ):
        self._model = model
        self._losses = losses
        self._attached_at = (model.start_time, model.num_timesteps)
        require_torch_policy(model, "protect_clone", "Remove it.")
        optimizer = actor.network.optimizer
        self._speeds: dict[th.Tensor, Any] = {}
        if actor_speed is not None:
            stepped = {parameter for group in optimizer.param_groups for parameter in group["params"]}
            named = {name: parameter for name, parameter in model.policy.named_parameters() if parameter in stepped}
            own = actor.own_names(named)
            self._speeds = {
                parameter: actor_speed if name in own else _CRITIC_SPEED for name, parameter in named.items()
            }
        self._speeds = {parameter: speed for parameter, speed in self._speeds.items() if speed != 1}
        if action_unit is not None and (layer := actor.output_layer) is not None and (action_unit != 1).any():
            for parameter, unit in ((layer.weight, action_unit[:, None]), (layer.bias, action_unit)):
                self._speeds[parameter] = self._speeds.get(parameter, 1) * unit
        self._before: dict[th.Tensor, th.Tensor] = {}
        self._handles = [optimizer.register_step_pre_hook(self._start), optimizer.register_step_post_hook(self._finish)]

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _start(self, *_: object) -> None:
        # An exception may have left the hooks behind, and then the step belongs to another learn().
        if (self._model.start_time, self._model.num_timesteps) == self._attached_at:
            with th.enable_grad():
                for loss in self._losses:
                    loss().backward()
            self._before = {parameter: parameter.detach().clone() for parameter in self._speeds}

    @th.no_grad()
    def _finish(self, *_: object) -> None:
        while self._before:
            parameter, before = self._before.popitem()
            parameter.lerp_(before, 1 - self._speeds[parameter])
