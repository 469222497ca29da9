"""A robot arm learns to reach from a file in robomimic's format, and its policy is exported.

Needs the extras hdf5, mujoco and onnx.
"""

import gymnasium as gym
import h5py
import numpy as np
import torch as th

from sb3_adversarial import Demonstrations, export_onnx, prepare

ENV = "Reacher-v5"
SENSORS = {"joint_cos": [0, 1], "joint_sin": [2, 3], "target": [4, 5], "joint_vel": [6, 7], "tip_to_target": [8, 9]}


def reach(obs):
    """Solve for the joint angles that put the fingertip on the target, and steer to them."""
    (x, y), angles = obs[4:6], np.arctan2(obs[2:4], obs[0:2])
    elbow = np.arccos(np.clip((x**2 + y**2 - 0.1**2 - 0.11**2) / (2 * 0.1 * 0.11), -0.98, 1))
    shoulder = np.arctan2(y, x) - np.arctan2(0.11 * np.sin(elbow), 0.1 + 0.11 * np.cos(elbow))
    turn = (shoulder - angles[0] + np.pi) % (2 * np.pi) - np.pi
    return 0.2 * np.array([turn, elbow - angles[1]]) - 0.05 * obs[6:8]


def write_dataset(path):
    """Stands in for a download: robomimic has a group for each episode, and an array for each sensor."""
    with h5py.File(path, "w") as file:
        for number in range(20):
            steps = Demonstrations.record(reach, env, 1, seed=number).transitions()
            episode = file.create_group(f"data/demo_{number}")
            episode.update(actions=steps.actions, rewards=steps.rewards, dones=steps.terminated)
            for name, columns in SENSORS.items():
                episode[f"obs/{name}"], episode[f"next_obs/{name}"] = steps.obs[:, columns], steps.next_obs[:, columns]


th.set_num_threads(1)
env = gym.make(ENV)
write_dataset("reach.hdf5")

# The sensors are joined in the order in which the environment has them.
expert = Demonstrations.load("reach.hdf5", observations=list(SENSORS))
print(expert.summary())
model, callback = prepare(ENV, expert, preset="frugal", seed=0)
model.learn(20_000, callback=callback)
print("policy.onnx:", export_onnx(model, "policy.onnx"))

for name, policy in {"idle": lambda obs: np.zeros(2), "expert": reach, "learned": model}.items():
    print(f"{name} return: {Demonstrations.record(policy, env, 10, seed=1000).returns.mean():.2f}")
