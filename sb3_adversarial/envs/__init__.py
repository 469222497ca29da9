"""Importing this module registers the AIRL paper's tasks, which need the ``mujoco`` extra, and a maze with goals."""

from gymnasium import register

_MAZE = "sb3_adversarial.envs.point_maze:PointMazeEnv"
_ANT = "sb3_adversarial.envs.ant:AntEnv"

register("sb3_adversarial/PointMazeLeft-v0", _MAZE, max_episode_steps=100, kwargs={"barrier": "left"})
register("sb3_adversarial/PointMazeRight-v0", _MAZE, max_episode_steps=100, kwargs={"barrier": "right"})
register("sb3_adversarial/Ant-v0", _ANT, max_episode_steps=500, kwargs={"disabled": False})
register("sb3_adversarial/DisabledAnt-v0", _ANT, max_episode_steps=500, kwargs={"disabled": True})
register("sb3_adversarial/GoalMaze-v0", "sb3_adversarial.envs.goal_maze:GoalMazeEnv", max_episode_steps=50)
