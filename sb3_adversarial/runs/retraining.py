"""A fresh policy from a run's reward, in a run folder of its own."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.presets.base import Kwargs
from sb3_adversarial.presets.catalog import find_preset
from sb3_adversarial.presets.retraining import prepare_retraining
from sb3_adversarial.rewards.learned import LearnedReward
from sb3_adversarial.rewards.wrappers import VecLearnedReward
from sb3_adversarial.runs import guards
from sb3_adversarial.runs.environment import Environment
from sb3_adversarial.runs.evaluating import final_evaluation
from sb3_adversarial.runs.folder import RunFolder, save_model
from sb3_adversarial.runs.settings import DEFAULT_PRESET, RunSettings
from sb3_adversarial.runs.stopping import StopOnSignal
from sb3_adversarial.runs.training import learn_until_done, training_env

REWARDS = {
    "fitted": "the fitted reward",
    "states": "the part of the fitted reward that judges states alone",
    "snapshot": "the discriminator's last reward",
}
DEFAULT_STEPS = 100_000
DEFAULT_STEPS_WITHOUT_ACTIONS = 300_000
#: The drop in the old policy's state reward (the expert's is 1) from which its actions no longer suit the dynamics.
_TOLERATED_LOSS = 0.15
_TRIAL_EPISODES = 5


def retrain(source: RunFolder, out: Path, given: Kwargs, which: str | None) -> None:
    """:param given: Any of "env", "env_arg", "preset", "steps", "seed", "n_envs" and "model_arg".
    :param which: A key of ``REWARDS``. By default "fitted", or "states" where the run's own policy no longer works.
    """
    old = source.settings
    if old.is_retrained:
        raise ValueError(f"{source.path} was itself retrained. Give the run that learned the reward.")
    if old.is_clone:
        raise ValueError(f"{source.path} was made by clone, which learns no reward. Train first, with train --from.")
    preset = find_preset(given.get("preset", DEFAULT_PRESET))
    environment = source.environment().changed(given.get("env"), given.get("env_arg", {}))
    with guards.new_run_folder(out):
        reward = source.reward() if which == "snapshot" else source.fitted_reward()
        which = which or ("fitted" if _policy_still_works(source, reward, environment) else "states")
        reward = reward.of_states() if which == "states" else reward
        defaults = RunSettings(
            env=old.env,
            demos=old.demos,
            steps=DEFAULT_STEPS if reward.model.judges_actions() else DEFAULT_STEPS_WITHOUT_ACTIONS,
            preset=DEFAULT_PRESET,
            algo=preset.algorithm,
            n_envs=preset.n_retraining_envs if old.n_envs > 1 else 1,
            vec_env=old.vec_env,
            frame_stack=old.frame_stack,
            resize=old.resize,
            discriminator=old.discriminator,
            discriminator_arg=old.discriminator_arg,
            retrained_from=str(source.path),
            reward=which,
        )
        settings = replace(replace(defaults, **given), env_arg=environment.kwargs)
        _learn(RunFolder.create(out, settings, source.demonstrations(), source.encoder()), reward, REWARDS[which])


def _learn(run: RunFolder, reward: LearnedReward, description: str) -> None:
    settings = run.settings
    with closing(training_env(run, settings.seed)) as env:
        model = prepare_retraining(
            env, reward, preset=settings.preset, seed=settings.seed, model_kwargs=settings.model_kwargs()
        )
        print(f"Training a new policy on {description}.")
        reward.save(run.files.reward)
        with (stop := StopOnSignal()).listening():
            learn_until_done(run, model, [stop])
            save_model(model, run.path)
        if stop.requested:
            raise KeyboardInterrupt(f"The policy so far is in {run.path}.")
        print(f"Trained for {model.num_timesteps} steps. The model is in {run.path}", flush=True)
        print(final_evaluation(run, model))


def _policy_still_works(source: RunFolder, reward: LearnedReward, new: Environment) -> bool:
    old = source.environment()
    if (new.id, new.kwargs) == (old.id, old.kwargs) or "action" not in reward.inputs:
        return True
    before, after = (_mean_reward(source, reward.of_states(), each) for each in (old, new))
    return after >= before - _TOLERATED_LOSS


def _mean_reward(source: RunFolder, reward: LearnedReward, environment: Environment) -> float:
    """Of a step of the run's policy. A termination counts as the γ / (1 − γ) steps that its reward stands for."""
    with closing(environment.make(seed=0)) as env:
        relabelled = VecLearnedReward(env, reward)
        steps = Demonstrations.record(source.model(env), relabelled, _TRIAL_EPISODES, seed=0).transitions()
    assert steps.rewards is not None
    return float(steps.rewards.sum() / (len(steps) + steps.terminated.sum() * reward.gamma / (1 - reward.gamma)))
