"""The state of one ``learn()``, and the steps that a round is made of."""

import numpy as np

from sb3_adversarial.adversarial.distance_monitor import DistanceMonitor
from sb3_adversarial.adversarial.expert_checks import NORMALIZED_DEMONSTRATIONS, looks_normalized
from sb3_adversarial.adversarial.negatives import Negatives
from sb3_adversarial.adversarial.policy_reward import PolicyReward
from sb3_adversarial.adversarial.sampler import TransitionSampler
from sb3_adversarial.adversarial.settings import LEAST_ACTION_NOISE, OFF_POLICY_TRAIN_FREQ
from sb3_adversarial.adversarial.state import Adversary, CallbackState
from sb3_adversarial.adversarial.team import Team
from sb3_adversarial.adversarial.value_gradient import ValueGradient
from sb3_adversarial.adversarial.warm_start import WarmStart
from sb3_adversarial.core import options
from sb3_adversarial.core.spaces import has_images, same_layout
from sb3_adversarial.core.tensors import own_torch_random
from sb3_adversarial.core.transitions import Transitions, TransitionSource
from sb3_adversarial.discriminators.spec import DiscriminatorSpec
from sb3_adversarial.discriminators.trainer import DiscriminatorTrainer
from sb3_adversarial.sb3.action_noise import set_action_noise
from sb3_adversarial.sb3.learners.base import Learner, UpdateTerm

_SATURATED_ACCURACY = 0.995
_SATURATED_ROUNDS = 20


class Run:
    """If validation fails, ``state`` is unchanged.

    :param previous: The same callback's last run.
    """

    def __init__(self, state: CallbackState, team: Team, previous: "Run | None"):
        self._state = state
        self._team = team
        self.learner = team.learner
        self.settings = settings = state.settings
        if settings.verbose and previous is None:
            print(state.demonstrations.summary())
        self.adversary = adversary = _adversary_for(state, self.learner)
        self.discriminator = adversary.trainer.discriminator
        self.sampler = TransitionSampler(self.discriminator, state.demonstrations, self.learner, settings)
        self._train_freq = settings.train_freq or OFF_POLICY_TRAIN_FREQ
        per_round = max(self._train_freq, self.learner.model.n_envs)
        window = None if settings.history is None else (settings.history + 1) * per_round
        self.negatives = Negatives(adversary.history, self.sampler.needs.next_obs, per_round, window)
        self.distance_monitor = DistanceMonitor(settings, adversary, self.sampler, self.learner)
        self._warm_start = WarmStart(settings, adversary, self.sampler, self.learner)
        self._reward = PolicyReward(settings, adversary, self.sampler)
        self._value_gradient = None
        # If the expert's observations never vary, no state is worth more than another.
        if (weight := settings.value_gradient_weight) and self._reward.features.size:
            self._value_gradient = ValueGradient(weight, adversary, self.learner, self._reward)
        if settings.save_path is not None:
            state.checkpoints.require_writable(settings.save_path)
        team.join(state, self.sampler.needs)
        is_same_model = previous is not None and previous.learner.model is self.learner.model
        state.attach(self.learner.n_updates, self.learner.model.num_timesteps, is_same_model)
        state.started = adversary
        settings.infer_actions = self.sampler.infers_actions  # So that a later learn() decides alike.
        self._leads = len(team.members) == 1
        self._previous_learner = previous.learner if previous else None
        self.in_rollout = self.finished = self.was_interrupted = False
        self._looks_normalized: bool | None = None
        for message in self.sampler.expert.warnings:
            adversary.warn_once(message, message)
        self.schedule_action_noise()

    def start_rollout(self) -> None:
        self._require_own_episodes()
        if self._leads:
            self.learner.start_rollout(self._previous_learner)
        self._previous_learner = None
        self.in_rollout = True
        self._team.note_updates()
        self._warm_start.infer_actions_if_due(self.negatives)
        save_freq = self.settings.save_freq
        last_saved = self._state.checkpoints.steps_at_last_save
        if save_freq and self.adversary.steps_seen // save_freq > last_saved // save_freq:
            self._team.write_checkpoint(self._state)

    def record_step(self, step: dict[str, object]) -> None:
        self._require_own_episodes()
        if self._leads:
            self.learner.record_step(step)
        self.adversary.steps_seen += self.learner.model.n_envs
        self._state.n_calls += 1

    def finish(self) -> None:
        if not self.finished:  # RL Zoo may end a run twice.
            self.finished = True
            self.in_rollout = False
            self._team.finish()
            self._team.write_checkpoint(self._state)

    @property
    def round_is_due(self) -> bool:
        adversary = self.adversary
        has_waited = adversary.steps_seen - adversary.steps_at_last_round >= self._train_freq
        return not self.learner.off_policy or has_waited or (adversary.rounds == 0 and self.learner.will_update)

    def train_discriminator(self) -> dict[str, float]:
        settings = self.settings
        adversary = self.adversary
        sampler = self.sampler
        negatives = self.negatives
        # A CNN needs small steps, and so does a logit that sums over a segment.
        allows_large_steps = not has_images(sampler.observation_space) and sampler.segment_length == 1
        steps, rate_schedule = settings.steps_and_rate(self.learner.off_policy, allows_large_steps)
        learning_rate = self._scheduled(rate_schedule)
        # All of the round's rows are read at once, so that log π and the preprocessing run once.
        length = sampler.segment_length
        n_segments = settings.batch_size // sampler.segment_length
        expert = sampler.draw_expert(adversary.rng, steps * n_segments, length)
        rows = negatives.draw_rows(adversary.rng, steps, n_segments, length)
        policy = sampler.read(negatives.steps, rows, self.discriminator.needs_log_prob)
        rates = (sampler.expert.termination_rate, negatives.termination_rate) if settings.absorbing else None
        with own_torch_random(adversary.rng, adversary.trainer.device):
            metrics = adversary.trainer.train(expert, policy, steps, learning_rate, rates)
        adversary.rounds += 1
        adversary.steps_at_last_round = adversary.steps_seen
        if settings.ending_weight:
            policy_rate = negatives.steps.termination_rate(len(negatives.steps))
            adversary.ending_discount = min(sampler.expert.termination_rate / policy_rate, 1.0) if policy_rate else 1.0
        metrics |= self._warm_start.update(metrics)
        self._warn_of_trouble(metrics, policy_terminates=bool(rates and rates[1]))
        return metrics | {
            "reward_scale": self._reward.scale,
            "learning_rate": learning_rate,
            "rounds": adversary.rounds,
        }

    def relabel(self) -> None:
        settings = self.settings
        negatives = self.negatives
        actor_losses = self._warm_start.actor_losses
        if self._value_gradient is not None:
            self._value_gradient.fit()
            actor_losses.append(self._value_gradient.actor_loss)
        term = UpdateTerm(
            np.zeros(0) if self.learner.off_policy else self._rewards(negatives.steps, negatives.newest_rows()),
            lambda batch: self._rewards(batch, np.arange(len(batch))),
            self._scheduled(settings.env_reward_weight),
            self.adversary.steps_seen <= settings.warmup_steps,
            self._expert_rows,
            actor_losses,
            self._warm_start.actor_speed,
            self._warm_start.action_unit,
        )
        self._team.relabel(settings.name, term)

    def schedule_action_noise(self) -> None:
        if (schedule := self.settings.action_noise) is not None:
            deviation = options.number("action_noise", self._scheduled(schedule), LEAST_ACTION_NOISE)
            set_action_noise(self.learner.model, deviation)

    def _require_own_episodes(self) -> None:
        if self.was_interrupted:
            raise ValueError("fit_reward() has played in the environment during learn(). Fit later, or pass steps=0.")

    def _rewards(self, source: TransitionSource, rows: np.ndarray) -> np.ndarray:
        return self._reward(source, rows, self.learner.progress_remaining)

    def _expert_rows(self, batch_size: int) -> Transitions | None:
        has_actions = self.sampler.expert.episodes.actions is not None
        count = round(options.number("expert_share", self._scheduled(self.settings.expert_share), 0, 1) * batch_size)
        return self.sampler.draw_for_replay(self.adversary.rng, count) if count and has_actions else None

    def _scheduled(self, schedule: options.Schedule) -> float:
        return options.schedule_value(schedule, self.learner.progress_remaining)

    def _warn_of_trouble(self, metrics: dict[str, float], policy_terminates: bool) -> None:
        adversary = self.adversary
        if self._looks_normalized is None:
            self._looks_normalized = looks_normalized(self.sampler.expert, self.learner.audit.starts)
            if self._looks_normalized:
                adversary.warn_once("normalized", NORMALIZED_DEMONSTRATIONS)
        if policy_terminates and not self.sampler.expert.episodes.marked:
            adversary.warn_once(
                "unmarked",
                "The policy terminates episodes, but the demonstrations do not say where theirs end, so ending is "
                "treated as something that the expert never does. If it does, mark the ends.",
            )
        saturated = min(metrics.get("expert_accuracy", 0), metrics.get("policy_accuracy", 0)) >= _SATURATED_ACCURACY
        adversary.saturated_rounds = adversary.saturated_rounds + 1 if saturated else 0
        if adversary.saturated_rounds >= _SATURATED_ROUNDS:
            adversary.warn_once(
                "saturated",
                f"{self.settings.name!r} has been saturated for {_SATURATED_ROUNDS} rounds: it tells expert from "
                "policy almost perfectly. If the return is not rising, check that the demonstrations are raw and from "
                "this environment, then raise gradient_penalty, or lower learning_rate or gradient_steps.",
            )


def _adversary_for(state: CallbackState, learner: Learner) -> Adversary:
    """A new one, or the one that has trained so far, on the model's device."""
    settings = state.settings
    model = learner.model
    adversary = state.started
    found = (learner.coordinates.observation_space, model.action_space)
    if adversary is None:
        kind = settings.discriminator
        given = settings.discriminator_kwargs
        kwargs = kind.default_kwargs(given, state.demonstrations.has_actions, learner.off_policy) | given
        seed = model.seed if settings.seed is None else settings.seed
        return Adversary.create(
            DiscriminatorSpec(kind, kwargs, *found, float(model.gamma)), settings, seed, model.device
        )
    learned_in = (adversary.spec.observation_space, adversary.spec.action_space)
    if not all(map(same_layout, learned_in, found)):
        raise ValueError(f"This callback has trained on the spaces {learned_in}, not {found}. Make a new one.")
    if adversary.spec.gamma != model.gamma:
        raise ValueError(
            f"This callback has trained with gamma={adversary.spec.gamma}, but the model has {model.gamma}. "
            "Use the same, or make a new callback."
        )
    if (trainer := adversary.trainer).device != model.device:
        adversary.trainer = DiscriminatorTrainer(trainer.discriminator, model.device, trainer.to_data())
    return adversary
