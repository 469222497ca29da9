"""Plays a policy beside its clone and random play, for ``train``, ``evaluate`` and ``report``."""

import inspect
import warnings
from contextlib import closing

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_adversarial.core.vec_envs import time_limit
from sb3_adversarial.data.demonstrations import Demonstrations
from sb3_adversarial.evaluation.comparison import Comparison
from sb3_adversarial.evaluation.scores import Outcome, Scorer
from sb3_adversarial.evaluation.summary import headline
from sb3_adversarial.evaluation.trial import Trial
from sb3_adversarial.presets.prepare import prepare
from sb3_adversarial.runs.folder import RunFolder


def n_evaluation_envs(run: RunFolder | None, trial: Trial) -> int:
    """No more copies of the environment than training has shown to be possible in one process."""
    if run is None or run.settings.vec_env == "subproc":
        return 1
    return min(run.settings.n_envs, trial.episodes)


def scorer_for(demonstrations: Demonstrations, env: VecEnv, run: RunFolder | None) -> Scorer:
    """It measures the part of the observation that the run's discriminator sees."""
    given = {} if run is None else run.discriminator_kwargs()
    return Scorer(demonstrations, env, given.get("obs_keys"), given.get("features"))


def compare(
    model: BaseAlgorithm,
    env: VecEnv,
    trial: Trial,
    demonstrations: Demonstrations | None,
    run: RunFolder | None,
    with_clone: bool,
) -> tuple[Comparison, Demonstrations]:
    """Also returns the policy's episodes."""
    scorer = None
    if demonstrations is not None:
        try:
            scorer = scorer_for(demonstrations, env, run)
        except ValueError as error:
            warnings.warn(f"Only the demonstrations' returns can be compared. {error}", stacklevel=2)
    played = {"policy": trial.play(model, env, "Playing")}
    if with_clone and demonstrations is not None and scorer is not None and scorer.can_clone:
        clone = (run.clone(env) if run else None) or _new_clone(model, demonstrations, env, run)
        if clone is not None:
            played["clone"] = trial.play(clone, env, "Playing the clone")
    played["random"] = trial.play_randomly(env, "Playing at random")
    return Comparison.of(trial, played, demonstrations, scorer), played["policy"]


def compare_briefly(run: RunFolder, trial: Trial, live: BaseAlgorithm | None = None) -> Comparison:
    """With no random play and no new clone.

    :param live: A model in training, which plays alone. By default the run's saved model plays, beside its clone.
    """
    # With no seed, SB3 would draw one from the stream that training uses.
    with closing(run.environment().make(n_evaluation_envs(run, trial), trial.seed)) as env:
        played = {"policy": trial.play(live, env) if live else trial.play(run.model(env), env, "Playing")}
        if live is None and (clone := run.clone(env)) is not None:
            played["clone"] = trial.play(clone, env, "Playing the clone")
        expert = run.demonstrations()
        has_reward = Outcome.of(played["policy"]).has_reward or Outcome.of(expert).has_reward
        return Comparison.of(trial, played, expert, None if has_reward else scorer_for(expert, env, run))


def final_evaluation(run: RunFolder, trained: BaseAlgorithm) -> str:
    """The last line of ``train``. Call it once ``trained`` is saved, because it closes that model's environment."""
    env = trained.get_env()
    assert env is not None
    is_endless = not trained.ep_info_buffer and time_limit(env) is None
    env.close()  # A simulator may allow only one copy at a time.
    if is_endless:
        return "It was not evaluated, because no episode has ended. Give evaluate --env-arg max_episode_steps=N."
    try:
        return headline(compare_briefly(run, Trial()))
    except ValueError as error:  # Such as an episode that never ends, which is no reason to fail a finished run.
        return f"It could not be evaluated. {error}"


def _new_clone(
    model: BaseAlgorithm, demonstrations: Demonstrations, env: VecEnv, run: RunFolder | None
) -> BaseAlgorithm | None:
    """As the default preset makes it. There is none for a masked policy, because it would take forbidden actions."""
    if "action_masks" in inspect.signature(model.predict).parameters:
        return None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You have specified a mini-batch size")  # It never collects a rollout.
        return prepare(env, demonstrations, seed=0 if run is None else run.settings.seed, progress_bar=True)[0]
