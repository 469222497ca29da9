"""A kind of reward that is added from outside the package."""

import numpy as np
import pytest
import torch as th

from sb3_adversarial import LearnedReward, LearnedRewardWrapper, VecLearnedReward, prepare_retraining
from sb3_adversarial.discriminators.inputs import Preprocessor
from sb3_adversarial.discriminators.spec import ModuleSpec
from sb3_adversarial.rewards.model import RewardModel
from tests.tasks import Counter, vec


class NearGoal(th.nn.Module, RewardModel):
    def __init__(self, observation_space, action_space, gamma, power=1):
        super().__init__()
        self.preprocessor = Preprocessor.inside(self, observation_space, action_space, ["next_obs"], normalize=False)
        self.goal = th.nn.Parameter(th.zeros(1))
        self.power = power

    def rewards(self, batch):
        return -((batch.next_obs - self.goal).abs() ** self.power).sum(1)

    def absorbing_reward(self):
        return th.tensor(-2.0)


def test_it_is_saved_loaded_and_trained_on_like_any_other(tmp_path, monkeypatch):
    spec = ModuleSpec(NearGoal, {"power": 2}, Counter.observation_space, Counter().action_space, gamma=0.5)
    module = spec.build()
    module.goal.data += 5
    LearnedReward(spec, module, absorbing=True).save(path := tmp_path / "reward.zip")
    reward = LearnedReward.load(path)
    assert reward.inputs == ("next_obs",) and reward(next_obs=[[3], [9]]).tolist() == [-4, -16]

    single, vector = LearnedRewardWrapper(Counter(), path), VecLearnedReward(vec(Counter, 1), reward)
    single.reset()
    vector.reset()
    for expected in (-16, -9 - 2):  # The second step terminates.
        assert single.step([0])[1] == vector.step(np.zeros((1, 1)))[1][0] == expected
    env = prepare_retraining(Counter, path).get_env()
    env.reset()
    env.step(np.zeros((env.num_envs, 1)))
    assert (env.get_original_reward() == -16).all()

    monkeypatch.setattr(NearGoal, "__module__", "elsewhere")
    with pytest.raises(ValueError, match="NearGoal, and files hold no code"):
        LearnedReward.load(path)
