"""Makes the README's film: ``python scripts/make_film.py``. It needs the ``benchmarks`` and ``plot`` extras.

Gymnasium's scripted pilot stands in for a person. The film is of the first three episodes of the evaluation.
"""

from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium.envs.box2d.lunar_lander import heuristic
from PIL import Image, ImageDraw, ImageFont

from sb3_adversarial import Demonstrations, prepare
from sb3_adversarial.evaluation.trial import Trial
from sb3_adversarial.report import film
from sb3_adversarial.runs.environment import Environment
from sb3_adversarial.sb3.models import make_env

ENV, RECORDINGS, STEPS = "LunarLander-v3", 10, 50_000
PATH = Path(__file__).parent.parent / "docs/images/lander.gif"
PANEL, STRIDE, LONGEST, FILMED = (300, 200), 4, 300, 3


def panel(frame, label):
    image = Image.fromarray(frame).resize(PANEL, Image.Resampling.BOX)
    ImageDraw.Draw(image).text((PANEL[0] / 2, PANEL[1] - 14), label, "black", ImageFont.load_default(15), "mm")
    return np.pad(image, ((1, 1), (1, 1), (0, 0)), constant_values=128)


def episode_frames(policy, camera, seed):
    frames = []
    film.film_policy(policy, camera, Trial(1, seed), frames.append, range(0, LONGEST, STRIDE))
    return frames


def main():
    th.set_num_threads(1)
    env = gym.make(ENV)

    def pilot(obs):
        return heuristic(env, obs)

    expert = Demonstrations.join(Demonstrations.record(pilot, env, 1, seed) for seed in range(RECORDINGS))
    model, callback = prepare(ENV, expert, seed=0)
    model.learn(STEPS, callback=callback)
    trial = Trial()
    learned = trial.play(model, make_env(ENV, {}, trial.episodes))
    print(f"recordings: {expert.returns.mean():.1f}; policy: {learned.returns.mean():.1f} over {trial}")

    frames, labels = [], (f"One of {RECORDINGS} recordings", "The learned policy")
    with film.Camera(Environment(ENV, {})) as camera:
        for number in range(FILMED):
            sides = episode_frames(pilot, camera, number), episode_frames(model, camera, trial.seed + number)
            for step in range(max(map(len, sides))):
                shown = (side[min(step, len(side) - 1)] for side in sides)
                frames.append(Image.fromarray(np.hstack(list(map(panel, shown, labels)))))
    # With one palette, a frame is stored as its difference from the last.
    palette = frames[len(frames) // 10].quantize(16, Image.Quantize.FASTOCTREE)
    with PATH.open("wb") as file:
        film.write_gif(file, [frame.quantize(palette=palette, dither=0) for frame in frames], camera.fps / STRIDE)
    print(f"{PATH}: {PATH.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
