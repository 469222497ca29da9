"""Reads the expert's steps and the policy's in the same way, having checked that they and the discriminator fit."""

from dataclasses import replace

import numpy as np

from sb3_adversarial.adversarial.expert_checks import MOVING_NORMALIZATION, expert_ends, has_moving_normalization
from sb3_adversarial.adversarial.segments import segment_rows
from sb3_adversarial.adversarial.settings import Settings
from sb3_adversarial.contexts.checks import require_same_contexts
from sb3_adversarial.core.observations import Obs, map_obs, rows_equal
from sb3_adversarial.core.samples import affordable
from sb3_adversarial.core.spaces import has_images
from sb3_adversarial.core.transitions import Transitions, TransitionSource
from sb3_adversarial.data.demonstrations import Demonstrations, expert_data
from sb3_adversarial.discriminators.base import Discriminator
from sb3_adversarial.sb3.density import PolicyDensity, require_valid_masks
from sb3_adversarial.sb3.learners.base import Learner, Needs


class TransitionSampler:
    """Lasts for one ``learn()``. The constructor raises if the set-up cannot work."""

    def __init__(
        self, discriminator: Discriminator, demonstrations: Demonstrations, learner: Learner, settings: Settings
    ):
        self._discriminator = discriminator
        model = learner.model
        kind = type(discriminator).__name__
        if (settings.absorbing or settings.ending_weight or settings.goal_weight) and model.gamma >= 1:
            raise ValueError(
                "With gamma=1 an ending has no finite value. Use gamma < 1, or absorbing=False and no ending_weight "
                "or goal_weight."
            )
        if settings.train_freq is not None and not learner.off_policy:
            raise ValueError("train_freq is for off-policy learners. Remove it: here a round follows each rollout.")
        if discriminator.needs_log_prob and not learner.actor.has_density:
            raise ValueError(
                f"{kind} needs the density of the policy's actions, and {type(model).__name__} has none. Use GAIL."
            )
        if not demonstrations.has_actions and discriminator.needs_log_prob:
            raise ValueError(
                f"{kind} cannot work without actions: its logit holds log π(a|s), the policy's probability of the "
                "expert's action. Use GAIL or AMP, which learn from states alone."
            )
        if not demonstrations.has_actions and "action" in discriminator.inputs:
            raise ValueError("inputs holds 'action', but the demonstrations have no actions. Use ['obs', 'next_obs'].")

        self.expert = expert_data(demonstrations, model.get_env(), discriminator.selector.space)
        episodes = self.expert.episodes
        self.observation_space = discriminator.selector.space
        self.action_space = model.action_space
        self.infers_actions = self._decide_on_inference(settings, learner)
        if follows_values := settings.value_gradient_weight > 0:
            self._require_value_gradient_support(learner)
        judges_next_obs = "next_obs" in discriminator.preprocessor.used or self.infers_actions
        self.needs = Needs(
            next_obs=judges_next_obs or follows_values,
            time_out_obs=judges_next_obs,
            terminal_obs="next_obs" in discriminator.inputs,
            terminations=settings.absorbing
            or discriminator.is_shaped
            or settings.ending_weight + settings.goal_weight > 0,
            expert_batches=settings.expert_share != 0,
            action_noise=settings.action_noise is not None,
            frozen_actor=settings.warmup_steps > 0,
            expert_ends=expert_ends(self.expert),
        )
        require_same_contexts(model.get_env(), self.expert)
        if has_moving_normalization(model.get_env()):
            self.expert.warnings.append(MOVING_NORMALIZATION)
        if self.needs.next_obs:
            episodes.require_marked(f"{kind}, which reads next observations,")
        self.expert.with_next_obs = self.needs.next_obs or self.needs.expert_batches
        if self.expert.is_partial and discriminator.needs_log_prob:
            raise ValueError(f"{kind} needs whole observations for log π(a|s), not only features. Use GAIL or AMP.")
        self.expert_rows = self.expert.usable_rows(self.needs.next_obs, self.needs.terminal_obs)
        if self.needs.expert_batches:
            self._replay_rows = self._rows_for_replay(settings)
        self._require_visible_contexts()
        self.segment_length = self._choose_segment_length(settings.batch_size)
        if discriminator.needs_log_prob:
            self._density = PolicyDensity(model.policy, learner.coordinates, episodes.action_masks is not None)
            if self._density.use_masks:
                require_valid_masks(episodes, model.action_space)

    def expert_sample(self) -> Obs:
        """Observations spread over the demonstrations, for statistics."""
        return self.observations(self.expert, affordable(self.expert_rows, self.expert))

    def draw_expert(self, rng: np.random.Generator, count: int, length: int = 1) -> Transitions:
        """``count`` segments of ``length`` steps, end to end."""
        chosen = rng.choice(len(self.expert_rows), count)
        if length > 1:
            chosen = segment_rows(self.expert.episode_ids[self.expert_rows], chosen, length)
        return self.read(self.expert, self.expert_rows[chosen], self._discriminator.needs_log_prob)

    def draw_for_replay(self, rng: np.random.Generator, count: int) -> Transitions:
        return self.expert.take(rng.choice(self._replay_rows, count))

    def read(self, source: TransitionSource, rows: np.ndarray, with_log_probs: bool) -> Transitions:
        """The expert's or the policy's rows, as the discriminator's trainer takes them."""
        transitions = source.take(rows)
        if with_log_probs:
            transitions = replace(transitions, log_probs=self._density(source, rows, transitions))
        if not self.needs.next_obs:
            transitions = replace(transitions, next_obs=None)
        is_selected = source is self.expert and self.expert.is_partial
        return transitions if is_selected else self._discriminator.preprocessor.select(transitions)

    def observations(self, source: TransitionSource, rows: np.ndarray) -> Obs:
        """As the discriminator sees them."""
        obs = source.take(rows).obs
        return obs if source is self.expert and self.expert.is_partial else self._discriminator.selector(obs)

    def _decide_on_inference(self, settings: Settings, learner: Learner) -> bool:
        episodes = self.expert.episodes
        if episodes.actions is not None or settings.infer_actions is False:
            return False
        is_possible = episodes.marked and not self.expert.is_partial and learner.actor.has_weights
        if settings.infer_actions and not is_possible:
            raise ValueError(
                "infer_actions needs a PyTorch policy, and demonstrations with whole observations and marked episode "
                "ends. Add those, or remove it."
            )
        # Cloning would overwrite what a trained model knows, and a reward of style is not meant to be cloned.
        is_plain_imitation = settings.env_reward_weight == 0 and self._discriminator.selector.features is None
        reads_changes = "next_obs" in self._discriminator.inputs
        return is_possible and (
            settings.infer_actions or (is_plain_imitation and reads_changes and not learner.n_updates)
        )

    def _require_value_gradient_support(self, learner: Learner) -> None:
        if learner.off_policy or learner.actor.noise is None or learner.actor.is_recurrent:
            raise ValueError(
                "value_gradient_weight needs an on-policy model with continuous actions, and neither gSDE nor an LSTM. "
                "Remove it."
            )
        if has_images(self.observation_space):
            raise ValueError("value_gradient_weight cannot predict images. Remove it, or leave them out of obs_keys.")
        if learner.model.gamma >= 1:
            raise ValueError("With gamma=1, value_gradient_weight has no finite value to follow. Use gamma < 1.")
        self.expert.episodes.require_marked("value_gradient_weight")

    def _choose_segment_length(self, batch_size: int) -> int:
        lengths = np.bincount(self.expert.episode_ids[self.expert_rows])
        length = self._discriminator.choose_segment_length(min(int(np.median(lengths[lengths > 0])), batch_size))
        if length > batch_size:
            raise ValueError(
                f"A segment of {length} steps does not fit in batch_size={batch_size}, which counts steps. Raise "
                "batch_size to a multiple of it, or lower segment_length."
            )
        return length

    def _rows_for_replay(self, settings: Settings) -> np.ndarray:
        episodes = self.expert.episodes
        if (episodes.actions is None and not self.infers_actions) or self.expert.is_partial:
            raise ValueError(
                "expert_share needs demonstrations with actions and whole observations. Remove it, or add those."
            )
        if episodes.rewards is None and settings.env_reward_weight != 0:
            raise ValueError(
                "expert_share with env_reward_weight needs demonstrations that hold the environment's rewards."
            )
        episodes.require_marked("expert_share")
        return self.expert.usable_rows(needs_next_obs=True, needs_terminal_obs=self.needs.terminal_obs)

    def _require_visible_contexts(self) -> None:
        if self.expert.context_code is None or self.expert.is_partial:
            return
        code = self.expert.context_code
        selector = self._discriminator.selector
        obs = self.expert.take(self.expert_rows[:1]).obs
        changed = map_obs(lambda part: part.astype(float), obs)
        (changed[:, -code.size :] if code.flat else changed["context"])[...] += 1
        if rows_equal(selector(map_obs(lambda part: part.astype(float), obs)), selector(changed)).all():
            raise ValueError("features or obs_keys hide the context from the discriminator. Include it in them.")
