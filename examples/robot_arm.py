"""From a LeRobot folder to a control loop: clone with no simulator, improve in one, and export.

Needs the extras arrow and onnx.
"""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sb3_adversarial import Demonstrations
from sb3_adversarial.cli.main import main as sb3_adversarial

JOINTS = ["shoulder", "elbow"]


class Arm(gym.Env):
    """Stands in for the robot. Two servos follow their commands, and the reward is the tip's nearness to a target."""

    observation_space = gym.spaces.Box(-4, 4, (4,))
    action_space = gym.spaces.Box(-3, 3, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, 0, *self.np_random.uniform([0.8, -0.6], [1.4, 0.6])], np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.state[:2] += 0.8 * (action - self.state[:2])
        angles = np.cumsum(self.state[:2])
        miss = np.linalg.norm([np.cos(angles).sum(), np.sin(angles).sum()] - self.state[2:])
        return self.state.copy(), -float(miss), False, False, {}


def operator(rng):
    """Like a person, it pauses, and bends the elbow either way. The average of the two ways misses the target."""
    side = rng.choice([-1, 1])

    def act(obs):
        elbow = 2 * side * np.arccos(np.linalg.norm(obs[2:]) / 2)
        gap = [np.arctan2(obs[3], obs[2]) - elbow / 2, elbow] - obs[:2]
        return obs[:2] + (rng.random() > 0.2) * gap.clip(-0.15, 0.15)

    return act


def write_dataset(folder):
    """Stands in for lerobot-record, or a download."""
    (folder / "meta").mkdir(parents=True)
    (folder / "data").mkdir()
    names = {"observation.state": [*JOINTS, "target_x", "target_y"], "action": JOINTS}
    features = {key: {"dtype": "float32", "shape": [len(value)], "names": value} for key, value in names.items()}
    (folder / "meta/info.json").write_text(json.dumps({"codebase_version": "v2.1", "fps": 10, "features": features}))
    for number in range(40):
        steps = Demonstrations.record(operator(np.random.default_rng(number)), "Arm-v0", 1, seed=number).transitions()
        columns = {"observation.state": list(steps.obs), "action": list(steps.actions)}
        columns |= {"episode_index": [number] * len(steps), "frame_index": range(len(steps))}
        pq.write_table(pa.table(columns), folder / f"data/episode_{number:06}.parquet")


def control_loop(path, robot, seed):
    """All that runs on the robot's computer. It needs neither torch nor this package."""
    import onnxruntime

    policy = onnxruntime.InferenceSession(path)
    chunk_length = int(policy.get_modelmeta().custom_metadata_map["chunk_length"])
    obs, _ = robot.reset(seed=seed)
    total = 0
    for step in range(0, 40, chunk_length):
        (chunks,) = policy.run(["action"], {"obs": obs[None], "episode_step": np.array([step])})
        for action in chunks[0]:
            obs, reward, *_ = robot.step(action)
            total += reward
    return total


gym.register("Arm-v0", Arm, max_episode_steps=40)
write_dataset(Path("arm_dataset"))

# Each of these is the command of the same name. Without a simulator, leave out train, and export the clone.
sb3_adversarial(["clone", "--demos", "arm_dataset", "--out", "runs/clone"])
sb3_adversarial(["train", "--from", "runs/clone", "--env", "Arm-v0", "--steps", "20000", "--out", "runs/arm"])
sb3_adversarial(["export", "runs/arm"])

for name, policy in {"idle": lambda obs: obs[:2], "expert": operator(np.random.default_rng(0))}.items():
    print(f"{name} return: {Demonstrations.record(policy, 'Arm-v0', 10, seed=1000).returns.mean():.2f}")
print(f"learned return: {np.mean([control_loop('runs/arm/policy.onnx', Arm(), seed) for seed in range(10)]):.2f}")
