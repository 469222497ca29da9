"""What a policy earns before any training. That depends on the environment alone, so it tells environments apart."""

import gymnasium as gym
import numpy as np

import sb3_adversarial.envs  # noqa: F401


def unit_gaussian(run, env, episodes, steps, clip):
    """Standard normal actions, which is how a Gaussian policy starts, for at most ``steps`` an episode."""
    env, rng, returns = gym.make(env, max_episode_steps=steps), np.random.default_rng(run.seed), []
    space = env.action_space
    for _ in range(episodes):
        env.reset(seed=int(rng.integers(2**31)))
        total, ended = 0.0, False
        while not ended:
            action = rng.standard_normal(space.shape)
            _, reward, terminated, truncated, _ = env.step(action.clip(space.low, space.high) if clip else action)
            total, ended = total + reward, terminated or truncated
        returns.append(round(float(total), 1))
    return {"returns": returns}
