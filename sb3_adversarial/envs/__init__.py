"""The AIRL paper's tasks. Importing this module registers them; making one needs the ``mujoco`` extra."""

from gymnasium import register

_MAZE = "sb3_adversarial.envs.point_maze:PointMazeEnv"
_ANT = "sb3_adversarial.envs.ant:AntEnv"

register("sb3_adversarial/PointMazeLeft-v0", _MAZE, max_episode_steps=100, kwargs={"barrier": "left"})
register("sb3_adversarial/PointMazeRight-v0", _MAZE, max_episode_steps=100, kwargs={"barrier": "right"})
register("sb3_adversarial/Ant-v0", _ANT, max_episode_steps=500, kwargs={"disabled": False})
register("sb3_adversarial/DisabledAnt-v0", _ANT, max_episode_steps=500, kwargs={"disabled": True})
