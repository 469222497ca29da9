"""The algorithm of the ``chunked`` preset."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import update_learning_rate

from sb3_adversarial.core import options
from sb3_adversarial.core.tensors import denormals_flushed
from sb3_adversarial.sb3.chunk_buffer import ChunkBuffer, DictChunkBuffer
from sb3_adversarial.sb3.chunked_policy import ChunkedPolicy

# An untrained critic prefers the most extreme proposal, which is worse than any. So their number grows slowly.
_UPDATES_PER_DOUBLING = 400


class ChunkedIQL(OffPolicyAlgorithm):
    """Implicit Q-learning (Kostrikov et al., 2022) over chunks of actions. ``prepare(preset="chunked")`` makes one.

    The critic chooses among the flow's proposals, and the flow learns to propose the chunks that did better than
    expected. The features extractor stays as cloning left it. The other arguments are those of SB3's TD3.

    :param expectile: Above 0.5, a state is valued by the better of the chunks that were played in it.
    :param actor_rate: The flow's learning rate, as a share of the critics'. With 0 it stays the clone.
    :param cloning_steps: The gradient steps of cloning. By default up to 30,000, by the demonstrations' size.
    """

    policy: ChunkedPolicy

    def __init__(
        self,
        policy: type[ChunkedPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 1e-3,
        buffer_size: int = 1_000_000,
        batch_size: int = 256,
        gamma: float = 0.985,
        train_freq: int = 16,
        gradient_steps: int = 1,
        expectile: float = 0.7,
        actor_rate: float = 0.2,
        cloning_steps: int | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ):
        super().__init__(
            policy,
            env,
            learning_rate,
            buffer_size,
            learning_starts=0,
            batch_size=batch_size,
            gamma=gamma,
            train_freq=train_freq,
            gradient_steps=gradient_steps,
            policy_kwargs=policy_kwargs,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            seed=seed,
            device=device,
            support_multi_env=True,
            sde_support=False,
            supported_action_spaces=(spaces.Box,),
        )
        self.expectile = options.number("expectile", expectile, 0, 1)
        self.actor_rate = options.number("actor_rate", actor_rate, 0)
        self.cloning_steps = None if cloning_steps is None else options.integer("cloning_steps", cloning_steps, 1)
        self._plans: tuple[np.ndarray, ...] | None = None
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        self.replay_buffer_class = DictChunkBuffer if isinstance(self.observation_space, spaces.Dict) else ChunkBuffer
        self.replay_buffer_kwargs = {"n_steps": 1, "gamma": self.gamma}
        super()._setup_model()
        assert isinstance(self.replay_buffer, ChunkBuffer)
        self.replay_buffer.n_steps = self.policy.chunk_length

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        if self.get_vec_normalize_env() is not None:
            raise ValueError("A chunked policy standardises raw observations itself. Remove VecNormalize.")
        self._plans = None
        return super()._setup_learn(*args, **kwargs)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        assert self._last_obs is not None
        actions, self._plans = self.policy.predict(self._last_obs, self._plans, self._last_episode_starts)
        return actions, self.policy.scale_action(actions)

    def _store_transition(self, buffer: Any, actions: Any, obs: Any, rewards: Any, dones: Any, infos: Any) -> None:
        super()._store_transition(buffer, actions, obs, rewards, dones, infos)
        self._last_episode_starts = dones

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_plans"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", "policy.actor.optimizer"], []

    def train(self, gradient_steps: int, batch_size: int) -> None:
        policy = self.policy
        self._update_learning_rate(policy.optimizer)
        update_learning_rate(policy.actor.optimizer, self.actor_rate * policy.optimizer.param_groups[0]["lr"])
        with denormals_flushed():
            losses = [self._update(self.replay_buffer.sample(batch_size)) for _ in range(gradient_steps)]  # type: ignore[union-attr]
        self._n_updates += gradient_steps
        doublings = min(self._n_updates / _UPDATES_PER_DOUBLING, policy.n_proposals.bit_length())
        policy.n_trusted.fill_(min(int(2**doublings), policy.n_proposals))
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/critic_loss", np.mean(losses))

    def _update(self, batch: Any) -> float:
        policy = self.policy
        with th.no_grad():
            features = policy.features(batch.observations)
            scaled = batch.actions.cpu().numpy().reshape(-1, *self.action_space.shape or ())
            actions = batch.actions.new_tensor(policy.unscale_action(scaled)).view_as(batch.actions)
            chunks = policy.encode(batch.observations, actions)
            later = policy.value_net(policy.features(batch.next_observations))
            # Values count in rewards a chunk, so that their scale does not depend on its length.
            targets = batch.rewards / policy.chunk_length + (1 - batch.dones) * batch.discounts * later
        values = policy.critic(th.cat([features, chunks], dim=1))
        advantages = values.detach() - policy.value_net(features)
        is_better = advantages.detach() > 0
        weights = th.where(is_better, self.expectile, 1 - self.expectile)
        loss = (values - targets).square().mean() + (weights * advantages.square()).mean()
        _step(policy.optimizer, loss)
        if self.actor_rate and (rows := is_better[:, 0]).any():
            _step(policy.actor.optimizer, policy.actor.loss(features[rows], chunks[rows]))
        return loss.item()


def _step(optimizer: th.optim.Optimizer, loss: th.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
