"""The maze's learned reward as a heat map, with a policy's paths in each maze."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.figures import save
from benchmarks.training import EVALUATION_SEED, load_model
from sb3_adversarial import Demonstrations, LearnedReward
from sb3_adversarial.envs.point_maze import ARENA, BARRIER_X, BARRIER_Y, GOAL, START

TICKS = np.linspace(*ARENA, 36)
TITLES = {"right": "The reward is learned here", "left": "A new policy, trained on it here"}


def measure(run, envs, episodes):
    """``envs`` maps the side of the barrier, which is also the role of the job that trained there, to an id."""
    grid = np.stack(np.meshgrid(TICKS, TICKS), -1)
    reward = LearnedReward.load(run.inputs["right"] / "reward.zip")(grid.reshape(-1, 2))
    result = {"reward": reward.reshape(grid.shape[:2]).astype(float).round(1).tolist()}
    for side, env in envs.items():
        played = Demonstrations.record(
            load_model(run.inputs[side], env), env, episodes, EVALUATION_SEED, deterministic=False
        )
        result[side] = played.transitions().obs.reshape(episodes, -1, 2).astype(float).round(3).tolist()
    return result


def draw(path, result):
    figure = Figure((8.6, 3.9), layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, (side, title) in zip(panels, TITLES.items(), strict=True):
        heat = axes.contourf(TICKS, TICKS, result["reward"], 30)
        axes.plot(BARRIER_X[side], [BARRIER_Y] * 2, color="black", linewidth=12, solid_capstyle="round")
        for positions in result[side]:
            axes.plot(*np.transpose(positions), color="#d00000", linewidth=0.8)
        for point, marker, name in ((START, "o", "start"), (GOAL, "*", "goal")):
            axes.plot(*point, marker, color="white", markeredgecolor="black", markersize=12, label=name)
        axes.set(title=title, xlim=ARENA, ylim=ARENA, aspect="equal", xlabel="x", ylabel="y")
    panels[0].legend(loc="lower right")
    figure.colorbar(heat, ax=panels, label="learned reward g(s)")
    save(figure, path)
