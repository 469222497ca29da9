"""A reward that is learned on one cart trains a new policy on another, whose motor is wired the other way round."""

import gymnasium as gym
import torch as th

from sb3_adversarial import Demonstrations, prepare, prepare_retraining


def balance(obs):
    return int(obs @ [0.02, 0.05, 1, 0.5] > 0)


def rewired_cart():
    env = gym.make("CartPole-v1")
    env.unwrapped.force_mag *= -1
    return env


th.set_num_threads(1)
expert = Demonstrations.record(balance, "CartPole-v1", n_episodes=3, seed=0)
model, callback = prepare("CartPole-v1", expert, seed=0)
model.learn(20_000, callback=callback)

# A reward of the state alone says what is wanted, and not how this cart gets there.
callback.fit_reward().of_states().save("reward.zip")

# The new policy sees neither the demonstrations nor the true reward. VecLearnedReward does this for a model of yours.
new_model = prepare_retraining(rewired_cart, "reward.zip", seed=0)
new_model.learn(50_000)

for name, policy in {"old policy's": model, "new policy's": new_model}.items():
    print(f"{name} return: {Demonstrations.record(policy, rewired_cart(), 5, seed=1000).returns.mean():.2f}")
