"""Short seeded runs that tell when the presets or the fitted reward no longer do what the published tables measured.

After a deliberate change, rerun the suites that it affects, and then ``python -m tests.benchmarks.test_behaviour``.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch as th

from sb3_adversarial import prepare
from tests.tasks import Line, weights

FITS_REWARDS = True
RECORDED = Path(__file__).with_name("behaviour.json")
#: Just past each preset's warm-up.
STEPS = {"fast": 8192, "off-policy": 2304, "chunked": 1024}
#: Its own cloning and warm-up would take half a minute.
SHORTER = {"chunked": {"model_kwargs": {"cloning_steps": 300}, "callback_kwargs": {"warmup_steps": 512}}}


def behaviour(preset):
    model, callback = prepare(Line, Line.demonstrations(), preset=preset, seed=0, **SHORTER.get(preset, {}))
    model.learn(STEPS[preset], callback)
    obs = np.float32([[position, 0] for position in (0, 1.5, 2.5, 3, 3.5)])
    normalizer = model.get_vec_normalize_env()
    actions = model.predict(obs if normalizer is None else normalizer.normalize_obs(obs), deterministic=True)[0]
    found = {"actions": actions.ravel(), "snapshot": callback.reward(obs, actions, obs)}
    if preset == "off-policy":  # So short a run hardly moves its actor, and would not show a change to the critics.
        found["sizes"] = np.array([len(weights(network)) for network in model.policy.children()])
    if preset == "fast":
        found["fitted"] = callback.fit_reward().of_states()(obs)
    if preset == "chunked":
        found["values"] = model.policy.value_net(model.policy.features(th.as_tensor(obs))).detach().numpy().ravel()
    return {name: np.round(values.astype(float), 3).tolist() for name, values in found.items()}


@pytest.mark.skipif(not th.__version__.startswith("2.13."), reason="recorded with the torch of constraints.txt")
@pytest.mark.parametrize("preset", STEPS)
def test_a_preset_behaves_as_when_the_tables_were_made(preset):
    recorded = json.loads(RECORDED.read_text())[preset]
    # Other processors round differently, and training magnifies that.
    assert behaviour(preset) == {name: pytest.approx(values, abs=0.1, rel=0.05) for name, values in recorded.items()}


if __name__ == "__main__":
    th.set_num_threads(1)
    RECORDED.write_text(json.dumps({preset: behaviour(preset) for preset in STEPS}) + "\n")
