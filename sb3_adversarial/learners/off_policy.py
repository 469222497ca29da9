"""Gives an off-policy model a relabelling view of its replay buffer, for one ``train()`` call at a time."""

from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_adversarial.learners.base import Learner, Needs, UpdateTerm
from sb3_adversarial.learners.relabelled_buffer import RelabelledBuffer
from sb3_adversarial.learners.replay import ReplayReader

_REPLACED = ("train", "_excluded_save_params")


class OffPolicyLearner(Learner):
    off_policy = True

    def __init__(self, model: BaseAlgorithm):
        super().__init__(model)
        if not isinstance(buffer := self.model.replay_buffer, ReplayBuffer):
            raise ValueError(f"{type(buffer).__name__} is not supported. Subclass SB3's ReplayBuffer.")
        if self.coordinates.stacks_normalized:
            raise ValueError(
                "With VecFrameStack outside VecNormalize, SB3 stores unstacked observations in the replay buffer. "
                "Wrap the other way round: VecNormalize(VecFrameStack(env, n))."
            )
        self._reader = ReplayReader(model, self.coordinates)
        # SB3 gives a second learn() no word of an interrupted first one.
        getattr(vars(model).get("train"), "detach", lambda: None)()
        self._detach = lambda: None

    def accept(self, needs: Needs) -> None:
        super().accept(needs)
        buffer = self.model.replay_buffer
        if buffer.optimize_memory_usage and needs.next_obs:
            raise ValueError(
                "optimize_memory_usage=True overwrites the last observation of each episode, which this discriminator "
                "needs. Turn it off, or use GAIL with inputs=['obs', 'action'] and absorbing=False."
            )
        if not buffer.handle_timeout_termination and needs.terminations:
            raise ValueError(
                "With handle_timeout_termination=False (which optimize_memory_usage=True demands) the replay buffer "
                "cannot tell time-outs from terminations. Turn it on, or use GAIL with absorbing=False."
            )

    @property
    def will_update(self) -> bool:
        return bool(self.model.num_timesteps > self.model.learning_starts)

    def record_step(self, step: dict[str, Any]) -> None:
        """The replay buffer does the recording."""

    def take_rollout(self) -> ReplayReader:
        return self._reader

    def after_update(self) -> None:
        self._detach()
        super().after_update()

    def relabel(self, terms: list[UpdateTerm]) -> None:
        super().relabel(terms)
        model = self.model
        if not self.will_update:
            return
        own = {name: vars(model)[name] for name in _REPLACED if name in vars(model)}
        plain_train, plain_exclusions = model.train, model._excluded_save_params
        attached_at = (model.start_time, model.num_timesteps)

        def detach() -> None:
            self._detach = lambda: None
            for name in _REPLACED:
                vars(model).pop(name, None)
            vars(model).update(own)

        def train(*args: Any, **kwargs: Any) -> None:
            detach()
            # A later callback may have raised before this ran, and then this call belongs to another learn().
            if (model.start_time, model.num_timesteps) != attached_at:
                return plain_train(*args, **kwargs)
            buffer = model.replay_buffer
            try:
                model.replay_buffer = RelabelledBuffer(self._reader, terms, self._needs_next_obs)
                return plain_train(*args, **kwargs)
            finally:
                model.replay_buffer = buffer
                self.after_update()

        train.detach = self._detach = detach  # type: ignore[attr-defined]
        model._excluded_save_params = lambda: [*plain_exclusions(), *_REPLACED]
        model.train = train
