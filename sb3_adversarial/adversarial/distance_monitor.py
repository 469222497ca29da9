"""Follows the policy's distance from the demonstrations, saves the nearest model, and decides when to stop."""

from pathlib import Path

from sb3_adversarial.adversarial.negatives import Negatives
from sb3_adversarial.adversarial.sampler import TransitionSampler
from sb3_adversarial.adversarial.settings import Settings
from sb3_adversarial.adversarial.state import Adversary
from sb3_adversarial.core.observations import spread_rows
from sb3_adversarial.evaluation.distance import SAMPLE_SIZE, StateDistance
from sb3_adversarial.sb3.folding import save_for_raw_observations
from sb3_adversarial.sb3.learners.base import Learner

_ROUNDS_TO_STOP = 3
# A longer window would describe the policies of long ago.
_LONGEST_HORIZON = 1000


class DistanceMonitor:
    def __init__(self, settings: Settings, adversary: Adversary, sampler: TransitionSampler, learner: Learner):
        self._settings = settings
        self._adversary = adversary
        self._sampler = sampler
        self._model = learner.model
        horizon = min(int(sampler.expert.episodes.lengths.max()), _LONGEST_HORIZON)
        space = adversary.trainer.discriminator.selector.space
        expert = sampler.observations(
            sampler.expert, sampler.expert_rows[spread_rows(len(sampler.expert_rows), SAMPLE_SIZE)]
        )
        self._distance = StateDistance(expert, space, sampler.expert.termination_rate, horizon)
        # The environments start together, so a shorter stretch would show only one phase of an episode.
        self._window = horizon * learner.model.n_envs
        self._rounds_near = 0

    @property
    def is_near_enough(self) -> bool:
        return self._rounds_near >= _ROUNDS_TO_STOP

    def measure(self, negatives: Negatives) -> dict[str, float]:
        """Call before the policy update, while the model is the one that took the newest steps."""
        steps = negatives.steps
        settings = self._settings
        adversary = self._adversary
        count = min(max(self._window, steps.n_newest), len(steps))
        obs = self._sampler.observations(steps, len(steps) - 1 - spread_rows(count, SAMPLE_SIZE))
        distance = self._distance(obs, steps.termination_rate(count))
        is_near = settings.stop_distance is not None and distance < settings.stop_distance
        self._rounds_near = self._rounds_near + 1 if is_near else 0
        if settings.best_model_path and (adversary.least_distance is None or distance < adversary.least_distance):
            path = Path(settings.best_model_path).expanduser()
            save_for_raw_observations(self._model, path, path.with_suffix("") / "vecnormalize.pkl")
            adversary.least_distance = distance
        return {"distance": distance}
