"""A reward that is learned on one cart trains a new policy on another, whose motor is wired the other way round."""

import gymnasium as gym
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_adversarial import Demonstrations, VecLearnedReward, prepare


def balance(obs):
    return int(obs @ [0.02, 0.05, 1, 0.5] > 0)


def rewired_cart():
    env = gym.make("CartPole-v1")
    env.unwrapped.force_mag *= -1
    return env


th.set_num_threads(1)
expert = Demonstrations.record(balance, "CartPole-v1", n_episodes=3, seed=0)

# A reward of the state alone says what is wanted, and not how this cart gets there.
state_only = {"discriminator_kwargs": {"inputs": ["obs"]}}
model, callback = prepare("CartPole-v1", expert, discriminator="AIRL", seed=0, callback_kwargs=state_only)
model.learn(20_000, callback=callback)
callback.reward.save("reward.zip")

# The new policy sees neither the demonstrations nor the true reward.
env = VecNormalize(VecLearnedReward(make_vec_env(rewired_cart, 8, seed=0), "reward.zip"), gamma=0.95)
new_model = PPO("MlpPolicy", env, n_steps=256, batch_size=256, learning_rate=1e-3, gamma=0.95, seed=0, device="cpu")
new_model.learn(60_000)

for name, policy in {"old policy's": model, "new policy's": new_model}.items():
    print(f"{name} return: {Demonstrations.record(policy, rewired_cart(), 10, seed=1000).returns.mean():.2f}")
