"""Lends an off-policy model a relabelling view of its replay buffer, for one ``train()`` call at a time."""

from typing import Any

from stable_baselines3.common.buffers import ReplayBuffer

from sb3_adversarial.learners.base import Generator, Needs, Payment
from sb3_adversarial.learners.relabelled_buffer import RelabelledBuffer
from sb3_adversarial.learners.replay import ReplayReader, ReplayWindow
from sb3_adversarial.training.negatives import Negatives, RolloutHistory

_LENT = ("train", "_excluded_save_params")


class OffPolicyGenerator(Generator):
    off_policy = True

    def __init__(self, model: Any):
        super().__init__(model)
        if not isinstance(model.replay_buffer, ReplayBuffer):
            raise ValueError(f"{type(model.replay_buffer).__name__} is not supported. Subclass SB3's ReplayBuffer.")
        if self.coordinates.stacks_normalized:
            raise ValueError(
                "With VecFrameStack outside VecNormalize, SB3 stores unstacked observations in the replay buffer. "
                "Wrap the other way round: VecNormalize(VecFrameStack(env, n))."
            )
        self._reader = ReplayReader(model, self.coordinates)
        self._needs_next_obs = False
        # SB3 gives a second learn() no word of an interrupted first one.
        getattr(vars(model).get("train"), "take_back", lambda: None)()
        self._take_back = lambda: None

    def _accept(self, needs: Needs) -> None:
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
        self._needs_next_obs |= needs.next_obs

    @property
    def will_update(self) -> bool:
        return bool(self.model.num_timesteps > self.model.learning_starts)

    def start_rollout(self, previous: Generator | None) -> None:
        """The replay buffer does the recording."""

    def record_step(self, step: dict[str, Any]) -> None:
        """The replay buffer does the recording."""

    def negatives(self, history: RolloutHistory, needs: Needs, train_freq: int, window: int | None) -> Negatives:
        return ReplayWindow(self._reader, max(train_freq, self.model.n_envs), window, needs.next_obs)

    def after_update(self) -> None:
        self._take_back()
        super().after_update()

    def _deliver(self, payments: list[Payment]) -> None:
        model = self.model
        if not self.will_update:
            return
        own = {name: vars(model)[name] for name in _LENT if name in vars(model)}
        plain_train, plain_exclusions = model.train, model._excluded_save_params
        lent_at = (model.start_time, model.num_timesteps)

        def take_back() -> None:
            self._take_back = lambda: None
            for name in _LENT:
                vars(model).pop(name, None)
            vars(model).update(own)

        def train(*args: Any, **kwargs: Any) -> None:
            take_back()
            # A later callback may have raised before this ran, and then this call belongs to another learn().
            if (model.start_time, model.num_timesteps) != lent_at:
                return plain_train(*args, **kwargs)
            buffer = model.replay_buffer
            try:
                model.replay_buffer = RelabelledBuffer(self._reader, payments, self._needs_next_obs)
                return plain_train(*args, **kwargs)
            finally:
                model.replay_buffer = buffer
                self.after_update()

        train.take_back = self._take_back = take_back  # type: ignore[attr-defined]
        model._excluded_save_params = lambda: [*plain_exclusions(), *_LENT]
        model.train = train
