"""Behaviour cloning alone, as the baseline that a run is compared with."""

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.sb3.folding import save_for_raw_observations
from sb3_adversarial.sb3.saving import VEC_NORMALIZE, load_model
from sb3_adversarial.presets.prepare import prepare
from sb3_adversarial.runs.folder import NO_PRESET, RunFolder

#: A folder, because a model beside the final one would be given that one's statistics.
CLONE = "clone"


def save_clone(run: RunFolder, model: BaseAlgorithm) -> None:
    """Call before training. It does nothing if the model has trained already, or the run does not clone."""
    if model.num_timesteps == 0 and (run.settings["clone"] or run.settings["preset"] != NO_PRESET):
        save_for_raw_observations(model, run.path / CLONE / "model.zip", run.path / CLONE / VEC_NORMALIZE)


def clone_for(demonstrations: Demonstrations, env: VecEnv, run: RunFolder | None) -> BaseAlgorithm | None:
    """The one that ``run`` started from, or else a new one, as the default preset makes it."""
    if run is not None and (path := run.path / CLONE / "model.zip").exists():
        return load_model(path, env, run.settings["algo"], None)
    if run is not None and run.settings["algo"] == "MASKABLEPPO":  # The preset's PPO would take forbidden actions.
        return None
    seed = 0 if run is None else run.settings["seed"]
    unused_rollout = {"n_steps": 2, "batch_size": 2}
    return prepare(env, demonstrations, seed=seed, model_kwargs=unused_rollout)[0]
