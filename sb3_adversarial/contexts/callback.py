"""Trains a continuous encoder beside the policy: the mutual-information term of PEMIRL (Yu et al., 2019)."""

from collections import deque

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_adversarial.contexts.belief import Pool, adam_stepper
from sb3_adversarial.contexts.encoders import ContextEncoder, ContinuousEncoder, pooled_episodes
from sb3_adversarial.contexts.steps import Steps
from sb3_adversarial.core.vec_envs import env_attribute
from sb3_adversarial.data.demonstrations import Demonstrations, DemonstrationSource

_EPISODES_KEPT = 500
_EPISODES_PER_ROUND = 32
_GRADIENT_STEPS = 10
_LEARNING_RATE = 5e-4


class TrainEncoderCallback(BaseCallback):
    """Teaches ``encoder``, in place, to read from the policy's episodes the context that each was played in.

    The demonstrations keep their contexts and are half of each batch, so a context goes on meaning the same to the
    encoder, the policy and the reward.

    :param demonstrations: From ``encoder.label``: those that the discriminator's callback has.
    """

    def __init__(self, encoder: ContextEncoder, demonstrations: DemonstrationSource):
        super().__init__()
        if not isinstance(encoder, ContinuousEncoder):
            raise ValueError("Only an encoder of continuous contexts trains on. For separate behaviours, leave it out.")
        labelled = Demonstrations.load(demonstrations)
        size = encoder.factors.context_size
        if (contexts := labelled.contexts) is None or contexts.shape[1:] != (size,):
            raise ValueError("The demonstrations lack this encoder's contexts. Give encoder.label(demonstrations).")
        episodes = pooled_episodes(labelled, range(labelled.n_episodes))
        self.encoder = encoder
        self._step = adam_stepper(list(encoder.factors.parameters()))
        self._expert = Pool([*map(encoder.reader, episodes)]), th.tensor(contexts, dtype=th.float32)
        self._played: deque[tuple[Steps, np.ndarray]] = deque(maxlen=_EPISODES_KEPT)
        self._unused = 0

    def _on_training_start(self) -> None:
        code = env_attribute(self.training_env, "context_code")
        if code is None or code.labels is not None or code.size != self.encoder.factors.context_size:
            raise ValueError("The environment needs a ContextWrapper(env, demonstrations.contexts) for this encoder.")
        self._rng = np.random.default_rng(None if self.model.seed is None else [self.model.seed, self.num_timesteps])
        self.training_env.env_method("take_episodes")

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        for episodes in self.training_env.env_method("take_episodes"):
            self._played += [(self.encoder.reader(steps), context) for steps, context in episodes]
            self._unused += len(episodes)
        if self._unused >= _EPISODES_PER_ROUND:
            self._unused = 0
            self.logger.record("encoder/loss", self._train())

    def _on_training_end(self) -> None:
        self.training_env.env_method("take_episodes", keep_recording=False)

    def _train(self) -> float:
        episodes, contexts = zip(*self._played, strict=True)
        sources = (self._expert, (Pool(episodes), th.tensor(np.array(contexts))))
        total = 0.0
        for _ in range(_GRADIENT_STEPS):
            drawn = [(*pool.draw(self._rng), vectors) for pool, vectors in sources]
            loss = th.stack([self.encoder.factors.surprise(rows, vectors[at]) for at, rows, vectors in drawn]).mean()
            self._step(loss, _LEARNING_RATE)
            total += loss.item()
        return total / _GRADIENT_STEPS
