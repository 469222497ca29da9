"""Makes the README's film of the ``demo`` command: ``python scripts/make_film.py``.

It needs the ``human`` and ``plot`` extras. The film is of the first three episodes of the evaluation.
"""

from pathlib import Path

import numpy as np
import torch as th
from PIL import Image, ImageDraw, ImageFont

from sb3_adversarial import Demonstrations, prepare
from sb3_adversarial.cli.demo import ENV, STEPS, swing_up
from sb3_adversarial.evaluation.trial import Trial
from sb3_adversarial.report import film
from sb3_adversarial.runs.environment import Environment

PATH = Path(__file__).parent.parent / "docs/images/pendulum.gif"
PANEL, STRIDE, LONGEST, FILMED = (220, 220), 2, 160, 3


def panel(frame, label):
    image = Image.fromarray(frame).resize(PANEL, Image.Resampling.BOX)
    ImageDraw.Draw(image).text((PANEL[0] / 2, 14), label, "black", ImageFont.load_default(15), "mm")
    return np.pad(image, ((1, 1), (1, 1), (0, 0)), constant_values=128)


def episode_frames(policy, camera, seed):
    frames = []
    film.film_policy(policy, camera, Trial(1, seed), frames.append, range(0, LONGEST, STRIDE))
    return frames


def main():
    th.set_num_threads(1)
    model, callback = prepare(ENV, Demonstrations.record(swing_up, ENV, 1, seed=0), preset="off-policy", seed=0)
    seeds = range(Trial().seed, Trial().seed + FILMED)
    with film.Camera(Environment(ENV, {})) as camera:

        def filmed(policy, label, seeds):
            return [panel(frame, label) for seed in seeds for frame in episode_frames(policy, camera, seed)]

        sides = [filmed(swing_up, "The one demonstration", [0]) * FILMED, filmed(model, "Cloning it", seeds)]
        sides.append(filmed(model.learn(STEPS, callback), f"After learn({STEPS:_})", seeds))
    frames = [Image.fromarray(np.hstack(row)) for row in zip(*sides, strict=True)]
    # With one palette, a frame is stored as its difference from the last.
    palette = frames[len(frames) // 10].quantize(16, Image.Quantize.FASTOCTREE)
    with PATH.open("wb") as file:
        film.write_gif(file, [frame.quantize(palette=palette, dither=0) for frame in frames], camera.fps / STRIDE)
    print(f"{PATH}: {PATH.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
