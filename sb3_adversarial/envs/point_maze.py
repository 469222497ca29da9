"""A point mass that must go round a barrier. Moving the barrier changes the dynamics and keeps the reward."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_adversarial.envs.generated_model import GeneratedModelEnv

ARENA = (-0.1, 0.6)
START = (0.3, 0.0)
GOAL = (0.3, 0.5)
BARRIER_Y = 0.3
BARRIER_X = {"left": (-0.1, 0.4), "right": (0.2, 0.6)}


def _model_xml(barrier: str) -> str:
    low, high = ARENA
    left, right = BARRIER_X[barrier]
    walls = [
        (low, low, high, low),
        (high, low, high, high),
        (high, high, low, high),
        (low, high, low, low),
        (left, BARRIER_Y, right, BARRIER_Y),
    ]
    capsules = "".join(f'<geom type="capsule" size="0.02" fromto="{a} {b} 0 {c} {d} 0"/>' for a, b, c, d in walls)
    return f"""
    <mujoco model="point_maze">
      <option timestep="0.01" gravity="0 0 0" integrator="Euler"/>
      <default><joint damping="1"/><geom condim="1" density="1000"/></default>
      <worldbody>
        {capsules}
        <site name="goal" pos="{GOAL[0]} {GOAL[1]} 0" size="0.02" rgba="0 0.8 0 1"/>
        <body pos="{START[0]} {START[1]} 0">
          <joint name="x" type="slide" axis="1 0 0"/>
          <joint name="y" type="slide" axis="0 1 0"/>
          <geom type="sphere" size="0.03" rgba="0.1 0.3 1 1"/>
        </body>
      </worldbody>
      <actuator>
        <motor joint="x" ctrllimited="true" ctrlrange="-1 1"/>
        <motor joint="y" ctrllimited="true" ctrlrange="-1 1"/>
      </actuator>
    </mujoco>"""


class PointMazeEnv(GeneratedModelEnv):
    """Observes (x, y), takes a force, and rewards ``-distance to the goal - 0.001 |action|²``.

    :param barrier: The wall that the barrier touches, "left" or "right".
    """

    def __init__(self, barrier: str, **kwargs: object):
        if barrier not in BARRIER_X:
            raise ValueError(f"barrier must be 'left' or 'right', not {barrier!r}.")
        super().__init__(_model_xml(barrier), spaces.Box(*ARENA, (2,), np.float64), **kwargs)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict]:
        distance = float(np.hypot(*(self._position() - GOAL)))
        self.do_simulation(action, self.frame_skip)
        if self.render_mode == "human":
            self.render()
        return self._position(), -distance - 0.001 * float(np.dot(action, action)), False, False, {}

    def reset_model(self) -> np.ndarray:
        self.set_state(self.init_qpos, self.np_random.uniform(-0.01, 0.01, size=2))
        return self._position()

    def _position(self) -> np.ndarray:
        return self.data.qpos + START
