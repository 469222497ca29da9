"""Whether a round costs more with more demonstrations, a larger replay buffer, or a longer run."""

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.memory import in_new_process, resident_bytes
from sb3_adversarial import Demonstrations, TrainDiscriminatorCallback

OBSERVATIONS, ACTIONS = 17, 6


class _Noise(gym.Env):
    """HalfCheetah's spaces, with no physics to wait for."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (OBSERVATIONS,))
    action_space = gym.spaces.Box(-1, 1, (ACTIONS,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        return self.np_random.standard_normal(OBSERVATIONS, np.float32), 0.0, False, False, {}


def _env():
    return DummyVecEnv([lambda: gym.wrappers.TimeLimit(_Noise(), 1000)] * 16)


def _callback(kind, steps, rng):
    observations, actions = rng.standard_normal((steps, OBSERVATIONS), np.float32), rng.uniform(-1, 1, (steps, ACTIONS))
    timeouts = np.arange(steps) % 1000 == 999
    expert = Demonstrations.from_arrays(observations, actions, timeouts=timeouts)
    return TrainDiscriminatorCallback(kind, expert, gradient_steps=10)


def _ppo(seed):
    return PPO("MlpPolicy", _env(), n_steps=32, batch_size=512, n_epochs=1, seed=seed, device="cpu")


def _full_sac(seed, size, rng):
    model = SAC("MlpPolicy", _env(), buffer_size=size, learning_starts=0, train_freq=4, seed=seed, device="cpu")
    buffer = model.replay_buffer
    for column in (buffer.observations, buffer.next_observations, buffer.actions):
        column[:] = rng.uniform(-1, 1, column.shape)
    buffer.full = True
    return model


def round_times(run, kind, grown, sizes, rounds):
    """The median milliseconds of a round for each size of what is ``grown``. The sizes take turns."""
    rng = np.random.default_rng(run.seed)
    pairs = [
        (_ppo(run.seed), _callback(kind, size, rng))
        if grown == "demonstrations"
        else (_full_sac(run.seed, size, rng), _callback(kind, 10_000, rng))
        for size in sizes
    ]
    seconds = [[] for _ in sizes]
    for _ in range(rounds):
        for (model, callback), times in zip(pairs, seconds, strict=True):
            model.learn(128, callback=callback, reset_num_timesteps=False)
            times.append(callback.metrics["seconds"])
    return {"milliseconds": [round(1000 * float(np.median(times)), 2) for times in seconds]}


def memory_over_time(run, kind, algorithm, rounds):
    """Resident bytes after each tenth of a run. The replay buffer is full from the start."""
    return in_new_process(_memory_over_time, run, kind, algorithm, rounds)


def _memory_over_time(run, kind, algorithm, rounds):
    rng = np.random.default_rng(run.seed)
    model = _ppo(run.seed) if algorithm == "PPO" else _full_sac(run.seed, 100_000, rng)
    callback, resident = _callback(kind, 10_000, rng), []
    steps_a_round = 512 if algorithm == "PPO" else 64
    for _ in range(10):
        model.learn(rounds // 10 * steps_a_round, callback=callback, reset_num_timesteps=False)
        resident.append(resident_bytes())
    return {"rounds": callback.metrics["rounds"], "resident": resident}
