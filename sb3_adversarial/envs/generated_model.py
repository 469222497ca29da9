"""A MuJoCo environment whose model is built at run time."""

import tempfile
from pathlib import Path
from typing import Any

from gymnasium import error, spaces

try:
    from gymnasium.envs.mujoco.mujoco_env import MujocoEnv
except error.DependencyNotInstalled as missing:
    raise ImportError('Each of the paper\'s tasks needs mujoco: pip install "sb3_adversarial[mujoco]"') from missing


class GeneratedModelEnv(MujocoEnv):
    """Five physics steps of 0.01 s an action, as in both of the paper's transfer tasks."""

    metadata = {"render_modes": ["human", "rgb_array", "depth_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, xml: str, observation_space: spaces.Box, **kwargs: Any):
        # MujocoEnv takes only a path.
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.xml"
            path.write_text(xml)
            super().__init__(str(path), 5, observation_space, **kwargs)
