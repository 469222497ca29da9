"""A progress bar that shows the evaluation. SB3's own needs rich, and shows no return."""

from contextlib import closing

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from tqdm import tqdm

from sb3_adversarial.core.vec_envs import time_limit
from sb3_adversarial.evaluation.intervals import Estimate
from sb3_adversarial.evaluation.scores import Outcome, headline
from sb3_adversarial.evaluation.trial import Trial
from sb3_adversarial.runs.evaluating import n_evaluation_envs, scorer_for
from sb3_adversarial.runs.folder import RunFolder

#: Training steps between evaluations, for each step that one takes. The first comes sooner.
_STEPS_BETWEEN = 8


class TrainingProgress(BaseCallback):
    """Only shows: nothing in training depends on what it measures.

    :param run: With one, it evaluates as ``evaluate`` does, and stays open for ``conclude``.
    """

    def __init__(self, total_steps: int, done_steps: int = 0, run: RunFolder | None = None):
        super().__init__()
        self._total = total_steps
        self._run = run
        self._trial = Trial()
        # With one environment in training, a second copy may be impossible.
        self._has_copies = n_evaluation_envs(run, self._trial) > 1
        self._evaluated_at = done_steps
        self._has_evaluated = False
        self.bar = tqdm(desc="Training", total=total_steps, initial=done_steps, unit="step", mininterval=0.5)

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        if episodes := list(self.model.ep_info_buffer or ())[-self._trial.episodes :]:
            cost = self._trial.episodes * np.mean([episode["l"] for episode in episodes])
            due = self._evaluated_at + cost * (_STEPS_BETWEEN if self._has_evaluated else 1)
            if self._run is not None and self._has_copies and due <= self.num_timesteps < self._total:
                self._evaluated_at = self.num_timesteps
                self._evaluate(self._run, self.model, f", at step {self.num_timesteps}")
            elif not self._has_evaluated and any(returns := [episode["r"] for episode in episodes]):
                self.bar.set_postfix_str(f"in training {np.mean(returns):.1f} (last {len(returns)}, sampled)", False)
        self.bar.update(min(self.num_timesteps, self._total) - self.bar.n)

    def _on_training_end(self) -> None:
        if self._run is None:
            self.bar.close()

    def conclude(self, model: BaseAlgorithm) -> str:
        """Once ``model`` is saved in the run: closes its environment and the bar, and returns the final evaluation."""
        env = model.get_env()
        assert self._run is not None and env is not None
        with self.bar:
            is_endless = not model.ep_info_buffer and time_limit(env) is None
            env.close()
            if is_endless:
                return (
                    "It was not evaluated, because no episode has ended. Give evaluate --env-arg max_episode_steps=N."
                )
            return self._evaluate(self._run, None, "")

    def _evaluate(self, run: RunFolder, model: BaseAlgorithm | None, when: str) -> str:
        try:
            # With no seed, SB3 would draw one from the stream that training uses.
            with closing(run.environment().make(n_evaluation_envs(run, self._trial), self._trial.seed)) as env:
                played = self._trial.play(model or run.model(env), env)
                expert = run.demonstrations()
                has_reward = Outcome.of(played).has_reward or Outcome.of(expert).has_reward
                outcome = Outcome.of(played) if has_reward else scorer_for(expert, env, run).outcome(played)
        except ValueError as error:  # Such as an episode that never ends, which is no reason to lose a run.
            self._evaluated_at = self._total
            return f"It could not be evaluated. {error}"
        self._has_evaluated = True
        figure = f"return {Estimate.of(played.returns).mean:.1f}" if has_reward else f"distance {outcome.distance:.2f}"
        self.bar.set_postfix_str(f"{figure} ({self._trial.episodes} {self._trial.actions} episodes{when})")
        return headline(outcome, self._trial, has_reward)
