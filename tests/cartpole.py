"""CartPole recordings for tests of loading. A right transition obeys its physics, however it was stored."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_adversarial import Demonstrations

INPUTS = Path(__file__).parent / "inputs"
LENGTHS = [23, 13, 11, 32]
with np.load(INPUTS / "clean.npz") as _file:
    OBS, ACTIONS, REWARDS, NEXT_OBS, ENDS = (
        _file[key] for key in ("observations", "actions", "rewards", "next_observations", "terminals")
    )
IDS = np.repeat(np.arange(4), LENGTHS)
STEPS = np.concatenate([np.arange(length) for length in LENGTHS])
SPANS = [slice(end - length, end) for length, end in zip(LENGTHS, np.cumsum(LENGTHS), strict=True)]
#: Each episode's T + 1 observations and T actions.
PAIRS = [(np.vstack([OBS[span], NEXT_OBS[span][-1:]]), ACTIONS[span]) for span in SPANS]
TABLE = {"episode": IDS, **{f"obs_{i}": OBS[:, i] for i in range(4)}, "action": ACTIONS, "reward": REWARDS}


def assert_is_clean(demonstrations, final=True):
    """:param final: Whether the source keeps each episode's final observation."""
    rows, steps = ~ENDS | final, demonstrations.transitions()
    assert demonstrations.episode_lengths.tolist() == LENGTHS
    assert "4 (4 terminated)" in demonstrations.summary() and "suspicious" not in demonstrations.summary()
    np.testing.assert_allclose(steps.obs, OBS[rows], atol=1e-6)
    np.testing.assert_allclose(steps.next_obs, NEXT_OBS[rows], atol=1e-6)
    np.testing.assert_array_equal(steps.actions, ACTIONS[rows])


def n_impossible(demonstrations: Demonstrations):
    env, steps, count = gym.make("CartPole-v1").unwrapped, demonstrations.transitions(), 0
    for obs, action, next_obs, terminated in zip(
        steps.obs, steps.actions, steps.next_obs, steps.terminated, strict=True
    ):
        env.reset()
        env.state = obs.ravel()
        outcome = env.step(int(action))
        count += not np.allclose(outcome[0], next_obs, atol=1e-5) or outcome[2] != terminated
    return count


def vector_log(seed, n_envs, mode, steps=80):
    """Arrays of shape (time, env, ...). Gymnasium's vector environment resets a step later, and SB3's in the same."""
    makers = [lambda: gym.make("CartPole-v1")] * n_envs
    if mode == "NextStep":
        env = gym.vector.SyncVectorEnv(makers)
        obs = env.reset(seed=seed)[0]
    else:
        (env := DummyVecEnv(makers)).seed(seed)
        obs = env.reset()
    rng, rows = np.random.default_rng(seed), []
    for _ in range(steps):
        next_obs, rewards, terminated, *_ = env.step(actions := rng.integers(2, size=n_envs))
        rows.append((obs, actions, rewards, next_obs, terminated, np.zeros(n_envs, bool)))
        obs = next_obs
    names = ("obs", "actions", "rewards", "next_obs", "terminated", "truncated")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
