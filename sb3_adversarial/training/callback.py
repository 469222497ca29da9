"""The callback, and with it the round: record, train the discriminator, pay the policy."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_adversarial.core import options
from sb3_adversarial.core.archive import PathLike, read_archive, write_archive
from sb3_adversarial.core.options import Schedule
from sb3_adversarial.core.spaces import same_layout
from sb3_adversarial.core.transitions import Transitions, TransitionSource
from sb3_adversarial.data.demonstrations import Demonstrations, fingerprint
from sb3_adversarial.discriminators import blueprint
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.discriminators.trainer import own_torch_random, termination_reward
from sb3_adversarial.learners import Generator, generator_class, shared_generator, zoo
from sb3_adversarial.learners.base import Payment
from sb3_adversarial.rewards.learned import LearnedReward
from sb3_adversarial.training import checkpoints
from sb3_adversarial.training.negatives import Negatives, draw_rows, drawn_termination_rate
from sb3_adversarial.training.settings import OFF_POLICY_TRAIN_FREQ, Settings
from sb3_adversarial.training.sides import Pairing
from sb3_adversarial.training.state import Adversary

SATURATED_ACCURACY, SATURATED_ROUNDS = 0.995, 20
_NESTED = (
    "TrainDiscriminatorCallback is nested inside an event callback such as EvalCallback or EveryNTimesteps, where it "
    "gets no rollout hooks. Pass it to learn() directly or in a list: learn(callback=[this, other])."
)


class TrainDiscriminatorCallback(BaseCallback):
    """Turns an SB3 algorithm into adversarial imitation: ``model.learn(n, callback=this)``.

    Nothing is read or built until ``learn()`` starts. A schedule is a number, ``[start, end]``, or a function of the
    progress remaining, as in SB3.

    :param discriminator: "AIRL", "GAIL", "AMP", or a ``Discriminator`` subclass.
    :param demonstrations: A ``Demonstrations``, or anything that ``Demonstrations.load`` takes.
    :param discriminator_kwargs: Arguments for the discriminator's class.
    :param learning_rate: A schedule, for the discriminator.
    :param batch_size: Expert transitions a gradient step, and as many of the policy's.
    :param gradient_steps: Discriminator steps a round.
    :param train_freq: Off-policy only: environment steps between rounds. 64 by default.
    :param history: How many past rounds also supply negatives. By default 20, or off-policy the whole buffer.
    :param absorbing: Learn the reward of terminating.
    :param normalize_reward: Divide the learned reward by its running standard deviation.
    :param reward_weight: A schedule: the weight of the learned reward.
    :param env_reward_weight: A schedule: the weight of the environment's reward.
    :param warmup_steps: Environment steps in which only the discriminator and the critic learn.
    :param expert_share: Off-policy only, a schedule: the share of each replay batch taken from the demonstrations.
    :param name: The prefix of its log keys and files.
    :param save_path: A folder for checkpoints. One is written when ``learn()`` ends.
    :param save_freq: Environment steps between further checkpoints.
    :param seed: The model's by default.
    :param verbose: 1 prints a summary of the demonstrations.
    """

    def __init__(
        self,
        discriminator: str | type[Discriminator],
        demonstrations: Any,
        *,
        discriminator_kwargs: Mapping[str, Any] | None = None,
        learning_rate: Schedule = 1e-3,
        batch_size: int = 256,
        gradient_steps: int = 10,
        train_freq: int | None = None,
        history: int | None = None,
        absorbing: bool = True,
        normalize_reward: bool = True,
        reward_weight: Schedule = 1.0,
        env_reward_weight: Schedule = 0.0,
        warmup_steps: int = 0,
        expert_share: Schedule = 0.0,
        name: str = "discriminator",
        save_path: PathLike | None = None,
        save_freq: int | None = None,
        seed: int | None = None,
        verbose: int = 0,
    ):
        arguments = locals()
        self._settings = Settings(**{field.name: arguments[field.name] for field in fields(Settings)})
        super().__init__(self._settings.verbose)
        self._class = blueprint.resolve_class(discriminator)
        self._kwargs = blueprint.resolve_kwargs(self._class, discriminator_kwargs)
        self._demonstrations = demonstrations
        self._fingerprint: str | None = None
        self._learned: Adversary | None = None
        self._writer = checkpoints.CheckpointWriter()
        self._generator: Any = None
        self._previous_generator: Generator | None = None
        self._zoo_folder: Any = None
        self._learning = self._in_rollout = False
        #: The latest round's metrics, without the prefix that they have in the log.
        self.metrics: dict[str, float] = {}

    @property
    def name(self) -> str:
        return self._settings.name

    @property
    def discriminator(self) -> Discriminator:
        """The live module."""
        return self._adversary.discriminator

    @property
    def reward(self) -> LearnedReward:
        """A frozen snapshot of the learned reward."""
        return LearnedReward(self._adversary.blueprint, self.discriminator, self._settings.absorbing)

    # The round

    def _on_rollout_start(self) -> None:
        if self._leads:
            self._generator.after_update()
            self._generator.start_rollout(self._previous_generator)
        self._previous_generator, self._in_rollout = None, True
        save_freq, steps = self._settings.save_freq, self._adversary.steps_seen
        if save_freq and steps // save_freq > self._writer.steps_at_last_save // save_freq:
            self._write_checkpoint()

    def _on_step(self) -> bool:
        if not self._in_rollout:
            raise ValueError(_NESTED)
        if self._leads:
            self._generator.record_step(self.locals)
        self._adversary.steps_seen += self.model.n_envs
        return True

    def _on_rollout_end(self) -> None:
        settings, adversary, generator = self._settings, self._adversary, self._generator
        started, self._in_rollout = time.perf_counter(), False
        train_freq = settings.train_freq or OFF_POLICY_TRAIN_FREQ
        window = None if settings.history is None else (settings.history + 1) * max(train_freq, self.model.n_envs)
        negatives = generator.negatives(adversary.history, self._pairing.needs, train_freq, window)
        waited = adversary.steps_seen - adversary.steps_at_last_round
        due = not generator.off_policy or waited >= train_freq or (adversary.rounds == 0 and generator.will_update)
        metrics = self._train(negatives) if due else None
        env_weight, in_warmup = self._scheduled("env_reward_weight"), adversary.steps_seen <= settings.warmup_steps
        generator.pay(self.name, Payment(self._learned_rewards, env_weight, negatives, in_warmup, self._expert_rows))
        if metrics is not None:
            self._report(metrics | {"seconds": time.perf_counter() - started})

    def _train(self, negatives: Negatives) -> dict[str, float]:
        settings, adversary, pairing = self._settings, self._adversary, self._pairing
        trainer, steps, learning_rate = adversary.trainer, settings.gradient_steps, self._scheduled("learning_rate")
        # All of the round's rows are read at once, so that log π and the preprocessing run once.
        expert = pairing.draw_expert(adversary.rng, steps * settings.batch_size)
        policy_rows = draw_rows(negatives, adversary.rng, steps, settings.batch_size)
        policy = pairing.read(negatives, policy_rows, self.discriminator.needs_log_prob)
        rates = (pairing.expert.termination_rate, drawn_termination_rate(negatives)) if settings.absorbing else (0, 0)
        with own_torch_random(adversary.rng, trainer.device):
            metrics = trainer.train(expert, policy, steps, learning_rate, rates)
        if settings.absorbing:
            metrics["absorbing_reward"] = float(self.discriminator.absorbing_reward())
            if rates[1] and not pairing.expert.episodes.marked:
                self._warn_once(
                    "unmarked",
                    "The policy terminates episodes, but the demonstrations do not say where theirs end, so ending is "
                    "treated as something that the expert never does. If it does, mark the ends.",
                )
        adversary.rounds += 1
        adversary.steps_at_last_round = adversary.steps_seen
        return metrics | {
            "reward_scale": self._reward_scale,
            "learning_rate": learning_rate,
            "rounds": adversary.rounds,
        }

    def _learned_rewards(self, source: TransitionSource, rows: Any) -> np.ndarray:
        transitions = self._pairing.read(source, rows, self.discriminator.pays_log_prob)
        rewards = self._adversary.trainer.rewards(transitions)
        if self._settings.absorbing and transitions.terminated.any():
            bonus = termination_reward(float(self.discriminator.absorbing_reward()), self.discriminator.gamma)
            rewards = rewards + transitions.terminated * bonus
        return self._scheduled("reward_weight") / self._reward_scale * rewards

    def _expert_rows(self, batch_size: int) -> Transitions | None:
        count = round(options.number("expert_share", self._scheduled("expert_share"), 0, 1) * batch_size)
        return self._pairing.draw_for_replay(self._adversary.rng, count) if count else None

    def _report(self, metrics: dict[str, float]) -> None:
        self.metrics = metrics
        for key, value in metrics.items():
            # Off-policy logs are written less often than rounds happen.
            record = self.logger.record if key == "rounds" else self.logger.record_mean
            record(f"{self.name}/{key}", value)
        adversary = self._adversary
        saturated = min(metrics["expert_accuracy"], metrics["policy_accuracy"]) >= SATURATED_ACCURACY
        adversary.saturated_rounds = adversary.saturated_rounds + 1 if saturated else 0
        if adversary.saturated_rounds >= SATURATED_ROUNDS:
            self._warn_once(
                "saturated",
                f"{self.name!r} has been saturated for {SATURATED_ROUNDS} rounds: it tells expert from policy almost "
                "perfectly. If the return is not rising, check that the demonstrations are raw and from this "
                "environment, then raise gradient_penalty, or lower learning_rate or gradient_steps.",
            )

    # Before and after

    def _init_callback(self) -> None:
        if self.parent is not None:
            raise ValueError(_NESTED)
        generator_class(self.model)

    def _on_training_start(self) -> None:
        self._in_rollout = False
        generator = shared_generator(self.model, self.locals)
        demonstrations = self._load_demonstrations()
        adversary = self._learned or self._build(generator, demonstrations)
        self._require_same_task(adversary.blueprint, generator)
        adversary.move_to(self.model.device)
        self._pairing = Pairing(adversary.discriminator, demonstrations._episodes, generator, self._settings)
        if self._settings.save_path is not None:
            self._writer.require_writable(self._settings.save_path)
        generator.join(self.name, self, self._pairing.needs)
        self._learned, self._previous_generator, self._generator = adversary, self._generator, generator
        self._leads, self._learning, self._zoo_folder = len(generator.callbacks) == 1, True, zoo.run_folder()
        for doubt in self._pairing.expert.warnings:
            self._warn_once(doubt, doubt)

    def _on_training_end(self) -> None:
        if not self._learning:  # RL Zoo may call this twice, or with no start.
            return
        self._learning = self._in_rollout = False
        self._generator.after_update()
        if self._zoo_folder is not None:
            for callback in self._generator.callbacks.values():  # After Ctrl-C, RL Zoo calls only the first.
                callback.reward.save(self._zoo_folder / checkpoints.reward_file(callback.name))
        if self._settings.save_path is not None:
            self._write_checkpoint()

    def _load_demonstrations(self) -> Demonstrations:
        if self._generator is None:
            demonstrations = self._demonstrations = Demonstrations.load(self._demonstrations)
            if self.verbose:
                print(demonstrations.summary())
        return self._demonstrations

    def _build(self, generator: Generator, demonstrations: Demonstrations) -> Adversary:
        model: Any = self.model
        has_actions = demonstrations._episodes.actions is not None
        kwargs = self._class.default_kwargs(self._kwargs, has_actions, generator.off_policy) | self._kwargs
        space = generator.coordinates.observation_space
        design = blueprint.Blueprint(self._class, kwargs, space, model.action_space, float(model.gamma))
        seed = model.seed if self._settings.seed is None else self._settings.seed
        return Adversary(design, self._settings, seed, model.device)

    def _require_same_task(self, design: blueprint.Blueprint, generator: Generator) -> None:
        learned_in = (design.observation_space, design.action_space)
        found = (generator.coordinates.observation_space, self.model.action_space)
        if not all(map(same_layout, learned_in, found)):
            raise ValueError(f"This callback has trained on the spaces {learned_in}, not {found}. Make a new one.")
        if design.gamma != generator.model.gamma:
            raise ValueError(
                f"This callback has trained with gamma={design.gamma}, but the model has {generator.model.gamma}. "
                "Use the same, or make a new callback."
            )

    # Files

    def save(self, path: PathLike) -> None:
        """Write all that is needed to go on, except the demonstrations, to one versioned file that holds no code."""
        if self._fingerprint is None and self._learned is not None:
            self._fingerprint = fingerprint(self._demonstrations)
        arguments = {"discriminator": self._class, "discriminator_kwargs": self._kwargs, **vars(self._settings)}
        content = {
            "arguments": blueprint.code_to_names(arguments),
            "adversary": None if self._learned is None else self._learned.state(),
            "demonstrations": self._fingerprint,
            "checkpoints": vars(self._writer),
            "n_calls": self.n_calls,
            "metrics": self.metrics,
        }
        write_archive(path, "callback", content)

    @classmethod
    def load(
        cls, path: PathLike, demonstrations: Any, custom_objects: Mapping[str, Any] | None = None
    ) -> "TrainDiscriminatorCallback":
        """A callback that trains on as the saved one would, on the device of whichever model it is given to.

        :param custom_objects: Replacements for saved options, by name. Your own functions must be given here.
        """
        content, custom_objects = read_archive(path, "callback"), custom_objects or {}
        with blueprint.naming_load_errors(path):
            arguments = blueprint.names_to_code(content["arguments"], custom_objects)
            blueprint.require_no_import_paths(arguments)
            callback = cls(demonstrations=demonstrations, **arguments)
            if (state := content["adversary"]) is not None:
                design = blueprint.Blueprint.from_data(state["blueprint"], custom_objects)
                callback._learned = Adversary(design, callback._settings, 0, th.device("cpu"))
                callback._learned.restore(state)
            vars(callback._writer).update(content["checkpoints"])
            callback.n_calls, callback.metrics = content["n_calls"], content["metrics"]
        if content["demonstrations"] is not None:
            callback._demonstrations = Demonstrations.load(demonstrations)
            callback._fingerprint = fingerprint(callback._demonstrations)
            if callback._fingerprint != content["demonstrations"]:
                warnings.warn(f"These are not the demonstrations that {path} was trained on.", stacklevel=2)
        return callback

    def _write_checkpoint(self) -> None:
        generator, save_path = self._generator, self._settings.save_path
        self._writer.steps_at_last_save = self._adversary.steps_seen
        # A set holds every callback, so those that share a folder need only one.
        if generator.saved_at.get(save_path) != self.model.num_timesteps:
            self._writer.write(save_path, self.model, generator.callbacks.values())
            generator.saved_at[save_path] = self.model.num_timesteps

    # Small parts

    @property
    def parent(self) -> Any:
        return self._parent

    @parent.setter
    def parent(self, parent: Any) -> None:
        # A CallbackList hands on its parent only after _init_callback.
        if parent is not None and hasattr(self, "model") and self._generator is None:
            raise ValueError(_NESTED)
        self._parent = parent

    @property
    def _adversary(self) -> Adversary:
        if self._learned is None:
            raise RuntimeError("There is no discriminator yet: it is built when model.learn(callback=...) starts.")
        return self._learned

    @property
    def _reward_scale(self) -> float:
        return self._adversary.trainer.reward_scale if self._settings.normalize_reward else 1.0

    def _scheduled(self, option: str) -> float:
        return options.schedule_value(getattr(self._settings, option), self._generator.progress_remaining)

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._adversary.warnings_given:
            self._adversary.warnings_given.append(topic)
            warnings.warn(message, stacklevel=2)
