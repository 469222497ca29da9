"""A progress bar that shows the evaluation. SB3's own needs rich, and shows no return."""

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from tqdm import tqdm

from sb3_adversarial.evaluation.intervals import Estimate
from sb3_adversarial.evaluation.trial import Trial
from sb3_adversarial.runs.evaluating import compare_briefly, n_evaluation_envs
from sb3_adversarial.runs.folder import RunFolder

#: Training steps between evaluations, for each step that one takes. The first comes sooner.
_STEPS_BETWEEN = 8


class TrainingProgress(BaseCallback):
    """Nothing in training depends on what it measures.

    :param run: With one, it evaluates now and then, as ``evaluate`` does.
    """

    def __init__(self, total_steps: int, done_steps: int = 0, run: RunFolder | None = None):
        super().__init__()
        self._total = total_steps
        self._trial = Trial()
        # With one environment in training, a second copy may be impossible.
        self._run = run if n_evaluation_envs(run, self._trial) > 1 else None
        self._evaluated_at = done_steps
        self._has_evaluated = False
        self.bar = tqdm(desc="Training", total=total_steps, initial=done_steps, unit="step", mininterval=0.5)

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        if episodes := list(self.model.ep_info_buffer or ())[-self._trial.episodes :]:
            cost = self._trial.episodes * np.mean([episode["l"] for episode in episodes])
            due = self._evaluated_at + cost * (_STEPS_BETWEEN if self._has_evaluated else 1)
            if self._run is not None and due <= self.num_timesteps < self._total:
                self._evaluate(self._run)
            elif not self._has_evaluated and any(returns := [episode["r"] for episode in episodes]):
                mean = Estimate(float(np.mean(returns))).text()
                self.bar.set_postfix_str(f"in training {mean} (last {len(returns)}, sampled)", refresh=False)
        self.bar.update(min(self.num_timesteps, self._total) - self.bar.n)

    def _on_training_end(self) -> None:
        self.bar.close()

    def _evaluate(self, run: RunFolder) -> None:
        try:
            comparison = compare_briefly(run, self._trial, self.model)
        except ValueError:  # Such as an episode that never ends. The final evaluation will report it.
            self._run = None
            return
        self._evaluated_at = self.num_timesteps
        self._has_evaluated = True
        policy = comparison.outcomes["policy"]
        mean_return = Estimate(Estimate.of(policy.returns).mean).text()
        figure = f"return {mean_return}" if comparison.has_reward else f"distance {policy.distance:.2f}"
        trial = self._trial
        self.bar.set_postfix_str(f"{figure} ({trial.episodes} {trial.actions} episodes, at step {self.num_timesteps})")
