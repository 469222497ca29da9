"""The callback, and with it the round: Algorithm 1 of the AIRL paper."""

import time
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from sb3_adversarial.adversarial.callback_file import load_callback, save_callback
from sb3_adversarial.adversarial.run import Run
from sb3_adversarial.adversarial.settings import Settings
from sb3_adversarial.adversarial.state import CallbackState
from sb3_adversarial.adversarial.team import Team
from sb3_adversarial.core.archive import PathLike
from sb3_adversarial.core.options import Schedule
from sb3_adversarial.data.demonstrations import DemonstrationSource
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.rewards.fitting.sources import TrainedRun, fit_reward
from sb3_adversarial.rewards.learned import LearnedReward
from sb3_adversarial.sb3.learners import learner_class

_NESTED = (
    "TrainDiscriminatorCallback is nested inside an event callback such as EvalCallback or EveryNTimesteps, where it "
    "gets no rollout hooks. Pass it to learn() directly or in a list: learn(callback=[this, other])."
)


class TrainDiscriminatorCallback(BaseCallback):
    """Turns an SB3 algorithm into adversarial imitation: ``model.learn(n, callback=this)``.

    Nothing is read or built until ``learn()`` starts. A schedule is a number, ``[start, end]``, or a function of the
    progress remaining, as in SB3.

    :param discriminator: "AIRL", "GAIL", "AMP", "FAIRL", "PUGAIL", "VAIL", "Wasserstein", "GAN-GCL", or a subclass of
        ``Discriminator``.
    :param demonstrations: A ``Demonstrations``, or anything that ``Demonstrations.load`` takes.
    :param discriminator_kwargs: Arguments for the discriminator's class.
    :param learning_rate: A schedule, for the discriminator. By default 0.001.
    :param batch_size: Expert transitions a gradient step, and as many of the policy's.
    :param gradient_steps: Discriminator steps a round. By default 30, or off-policy 10. With neither this nor
        ``learning_rate``, an on-policy round takes 10 steps at 0.004, except with images or GAN-GCL.
    :param train_freq: Off-policy only: environment steps between rounds. 64 by default.
    :param history: How many past rounds also supply negatives. By default 20, or off-policy the whole buffer.
    :param absorbing: Learn the reward of terminating.
    :param normalize_reward: Divide the learned reward by its running standard deviation.
    :param reward_weight: A schedule: the weight of the learned reward.
    :param env_reward_weight: A schedule: the weight of the environment's reward.
    :param warmup_steps: Environment steps in which only the discriminator and the critic learn.
    :param expert_share: Off-policy only, a schedule: the share of each replay batch taken from the demonstrations.
    :param cloning_weight: A schedule: the weight of the expert's negative log likelihood in the actor's loss. It fades
        to a tenth of that while the discriminator can tell the policy from the expert.
    :param protect_clone: Slow the actor down while the discriminator cannot, and speed an on-policy critic up.
    :param value_gradient_weight: On-policy only, with continuous actions: the weight in the actor's loss of the
        value's slope, through a dynamics model. It needs far fewer steps than the policy gradient, whose weight is 1.
    :param action_noise: Off-policy only, a schedule: the deviation of the noise on actions scaled to [−1, 1]. It
        replaces the model's ``action_noise``, and two thirds of it TD3's ``target_policy_noise``.
    :param neighbor_weight: The weight of a reward from 0 to 1 for being near one of the expert's states.
    :param ending_weight: The reward, for every step after it, of terminating as the expert does.
    :param goal_weight: The weight of a reward from 0 to 1 for coming near to what the expert's endings have in common.
    :param infer_actions: Infer the demonstrations' missing actions from the policy's steps, and clone them. By default
        it does so for a new model, where the demonstrations allow it.
    :param stop_distance: Stop ``learn()`` once the metric "distance" has been below this for three rounds.
    :param best_model_path: A file for the model with the least "distance" so far.
    :param name: The prefix of its log keys and files.
    :param save_path: A folder for checkpoints. One is written when ``learn()`` ends.
    :param save_freq: Environment steps between further checkpoints.
    :param seed: The model's by default.
    :param verbose: 1 prints a summary of the demonstrations.
    """

    def __init__(
        self,
        discriminator: str | type[Discriminator],
        demonstrations: DemonstrationSource,
        *,
        discriminator_kwargs: Mapping[str, Any] | None = None,
        learning_rate: Schedule | None = None,
        batch_size: int = 256,
        gradient_steps: int | None = None,
        train_freq: int | None = None,
        history: int | None = None,
        absorbing: bool = True,
        normalize_reward: bool = True,
        reward_weight: Schedule = 1.0,
        env_reward_weight: Schedule = 0.0,
        warmup_steps: int = 0,
        expert_share: Schedule = 0.0,
        cloning_weight: Schedule = 0.0,
        protect_clone: bool = False,
        value_gradient_weight: float = 0.0,
        action_noise: Schedule | None = None,
        neighbor_weight: float = 0.0,
        ending_weight: float = 0.0,
        goal_weight: float = 0.0,
        infer_actions: bool | None = None,
        stop_distance: float | None = None,
        best_model_path: PathLike | None = None,
        name: str = "discriminator",
        save_path: PathLike | None = None,
        save_freq: int | None = None,
        seed: int | None = None,
        verbose: int = 0,
    ):
        arguments = locals()
        settings = Settings(**{field.name: arguments[field.name] for field in fields(Settings)})
        super().__init__(settings.verbose)
        self._state = CallbackState(settings, demonstrations)
        self._run: Run | None = None

    def _on_training_start(self) -> None:
        self._run = Run(self._state, Team.of(self.model, self.locals), previous=self._run)

    def _on_rollout_start(self) -> None:
        self._current.start_rollout()

    def _on_step(self) -> bool:
        if self._run is None or not self._run.in_rollout:
            raise ValueError(_NESTED)
        self._run.record_step(self.locals)
        return not self._run.distance_monitor.is_near_enough

    def _on_rollout_end(self) -> None:
        run = self._current
        started = time.perf_counter()
        run.in_rollout = False
        run.negatives.add(run.learner.take_rollout())
        metrics = run.train_discriminator() | run.distance_monitor.measure(run.negatives) if run.round_is_due else None
        run.relabel()
        run.schedule_action_noise()
        if metrics is not None:
            run.adversary.reservoir.add(run.negatives)
            self._log(metrics | {"seconds": time.perf_counter() - started})

    def _on_training_end(self) -> None:
        if self._run is not None:  # RL Zoo may call this with no start.
            self._run.finish()

    @property
    def name(self) -> str:
        return self._state.settings.name

    @property
    def discriminator(self) -> Discriminator:
        """The live module."""
        return self._state.adversary.trainer.discriminator

    @property
    def reward(self) -> LearnedReward:
        """A frozen snapshot of the discriminator's reward. To train a new policy, use ``fit_reward``."""
        return self._state.reward()

    def fit_reward(self, *, steps: int | None = None, model: BaseAlgorithm | None = None) -> LearnedReward:
        """A reward that trains a new policy from scratch, fitted to the whole run. Call it after ``learn()``.

        It plays the policy with more and more random actions in the model's environment, whose episodes it ends.
        The reward judges actions too, unless the discriminator's ``inputs`` are ``["obs"]`` or the demonstrations have
        none. For other dynamics, take its ``of_states()``.

        :param steps: The most environment steps to take. By default half the run's, from 1,000 up to 20,000.
        :param model: The policy and its environment, for a callback that has been loaded and has not trained since.
        """
        if steps != 0 and self._run is not None:
            self._run.was_interrupted = True
        adversary = self._state.adversary
        past = adversary.reservoir.samples
        demonstrations = self._state.demonstrations
        run = TrainedRun(adversary.spec, self.discriminator, demonstrations, past, adversary.steps_seen, adversary.rng)
        return fit_reward(run, model or getattr(self, "model", None), steps)

    @property
    def metrics(self) -> dict[str, float]:
        """The latest round's metrics, without the prefix that they have in the log."""
        return self._state.metrics

    def save(self, path: PathLike) -> None:
        """Write all that is needed to go on, except the demonstrations, to one versioned file that holds no code."""
        save_callback(path, self._state)

    @classmethod
    def load(
        cls, path: PathLike, demonstrations: DemonstrationSource, custom_objects: Mapping[str, Any] | None = None
    ) -> "TrainDiscriminatorCallback":
        """A callback that trains on as the saved one would, on the device of whichever model it is given to.

        :param custom_objects: Replacements for saved options, by name. Your own functions must be given here.
        """
        state = load_callback(path, demonstrations, custom_objects or {})
        callback = cls(demonstrations=demonstrations, **vars(state.settings))
        callback._state = state
        callback.n_calls = state.n_calls
        return callback

    def _log(self, metrics: dict[str, float]) -> None:
        self._state.metrics = metrics
        for key, value in metrics.items():
            # Off-policy logs are written less often than rounds happen.
            record = self.logger.record if key == "rounds" else self.logger.record_mean
            record(f"{self.name}/{key}", value)

    @property
    def _current(self) -> Run:
        if self._run is None:
            raise ValueError(_NESTED)
        return self._run

    def _init_callback(self) -> None:
        if self.parent is not None:
            raise ValueError(_NESTED)
        learner_class(self.model)

    @property
    def parent(self) -> BaseCallback | None:
        return self._parent

    @parent.setter
    def parent(self, parent: BaseCallback | None) -> None:
        # A CallbackList hands on its parent only after _init_callback.
        if parent is not None and hasattr(self, "model") and self._run is None:
            raise ValueError(_NESTED)
        self._parent = parent
