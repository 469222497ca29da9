"""A fresh policy from a run's reward, in a run folder of its own."""

from contextlib import closing
from pathlib import Path
from typing import Any

import torch as th
from stable_baselines3.common.logger import configure

from sb3_adversarial.core.spaces import has_images
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.sb3.models import make_env
from sb3_adversarial.sb3.folding import save_for_raw_observations
from sb3_adversarial.presets.catalog import PRESETS
from sb3_adversarial.sb3.saving import MODEL, VEC_NORMALIZE
from sb3_adversarial.rewards.learned import LearnedReward
from sb3_adversarial.rewards.wrappers import VecLearnedReward
from sb3_adversarial.runs import guards as run_guards
from sb3_adversarial.runs.progress import TrainingProgress
from sb3_adversarial.presets.retraining import prepare_retraining
from sb3_adversarial.runs.contexts import ENCODER
from sb3_adversarial.runs.folder import DEFAULTS, RunFolder
from sb3_adversarial.runs.stopping import StopOnSignal

REWARDS = {
    "fitted": "the fitted reward",
    "states": "the part of the fitted reward that judges states alone",
    "snapshot": "the discriminator's last reward",
}
_INHERITED = ("env", "demos", "discriminator", "discriminator_arg", "vec_env")
#: By whether the reward judges actions.
DEFAULT_STEPS = {True: 100_000, False: 300_000}
#: If the run's policy loses more than this of the states' reward, where the expert has 1, its actions no longer suit.
_TOLERATED_LOSS = 0.15
_TRIAL_EPISODES = 5


def retrain(source: RunFolder, out: Path, given: dict[str, Any], which: str | None) -> None:
    """:param given: Any of "env", "env_arg", "steps", "seed", "n_envs" and "model_arg".
    :param which: A key of ``REWARDS``. By default "fitted", or "states" where the run's own policy no longer works.
    """
    if "retrained_from" in source.settings:
        raise ValueError(f"{source.path} was itself retrained. Give the run that learned the reward.")
    old = source.settings
    settings: dict[str, Any] = {**DEFAULTS, **{name: old[name] for name in _INHERITED}}
    settings["retrained_from"] = str(source.path)
    settings |= {"n_envs": PRESETS["fast"].n_retraining_envs if old["n_envs"] > 1 else 1} | given
    settings["env_arg"] = (old["env_arg"] if settings["env"] == old["env"] else {}) | settings["env_arg"]
    with run_guards.new_run_folder(out):
        reward = source.reward() if which == "snapshot" else source.fitted_reward()
        which = which or ("fitted" if _policy_still_works(source, reward, settings) else "states")
        reward = reward.of_states() if which == "states" else reward
        settings["steps"] = given.get("steps", DEFAULT_STEPS["action" in reward.inputs])
        run = RunFolder.create(out, settings | {"reward": which}, source.demonstrations())
        if (contexts := source.contexts()) is not None:
            contexts.encoder.save(out / ENCODER)
        with closing(run.make_env(settings["n_envs"], settings["seed"], settings["vec_env"])) as env:
            if not has_images(env.observation_space):
                th.set_num_threads(1)
            model = prepare_retraining(env, reward, seed=settings["seed"], model_kwargs=settings["model_arg"])
            print(f"Training a new policy on {REWARDS[which]}.")
            reward.save(out / "reward.zip")
            model.set_logger(configure(str(run.new_log_folder()), ["csv"]))
            progress = TrainingProgress(settings["steps"], 0, run)
            stop = StopOnSignal()
            with progress.bar, closing(model.logger), stop.listening():
                model.learn(settings["steps"], [progress, stop])
                save_for_raw_observations(model, out / MODEL, out / VEC_NORMALIZE)
                if stop.requested:
                    raise KeyboardInterrupt(f"The policy so far is in {out}.")
                result = progress.conclude(model)
    print(f"Trained for {model.num_timesteps} steps. The model is in {out}\n{result}")


def _policy_still_works(source: RunFolder, reward: LearnedReward, settings: dict[str, Any]) -> bool:
    old = source.settings
    if (settings["env"], settings["env_arg"]) == (old["env"], old["env_arg"]) or "action" not in reward.inputs:
        return True
    before, after = (_mean_reward(source, reward.of_states(), each) for each in (old, settings))
    return after >= before - _TOLERATED_LOSS


def _mean_reward(source: RunFolder, reward: LearnedReward, settings: dict[str, Any]) -> float:
    """Of a step of the run's policy. A termination counts as the steps that its reward stands for."""
    make = make_env if (contexts := source.contexts()) is None else contexts.make_env
    with closing(make(settings["env"], settings["env_arg"], 1, 0)) as env:
        paying = VecLearnedReward(env, reward)
        steps = Demonstrations.record(source.model(env), paying, _TRIAL_EPISODES, seed=0).transitions()
    assert steps.rewards is not None
    return float(steps.rewards.sum() / (len(steps) + steps.terminated.sum() * reward.gamma / (1 - reward.gamma)))
