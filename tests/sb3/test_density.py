"""log π(a|s), as AIRL sees it."""

import itertools

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_adversarial import Demonstrations, Transitions
from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.sb3.density import PolicyDensity
from tests.tasks import Hook, Noise, random_demonstrations, tiny_callback, tiny_model, vec, weights

SQUASHED = {"use_sde": True, "policy_kwargs": {"squash_output": True, "log_std_init": -1}}
CONTINUOUS = [
    *((name, {}) for name in ("PPO", "A2C", "TRPO", "RecurrentPPO", "SAC", "TQC", "CrossQ")),
    ("PPO", {"use_sde": True}),
    ("PPO", SQUASHED),
    ("SAC", {"use_sde": True, "policy_kwargs": {"log_std_init": -1}}),
]


def log_probs(model, actions, masks=None):
    """Of each action as the first of an episode, all from one observation."""
    steps = Transitions(
        np.full((len(actions), 3), 1.5, np.float32), actions, None, np.zeros(len(actions), bool), None, masks
    )
    source = type("Source", (), {"episode_ids": np.arange(len(actions)), "take": staticmethod(steps.take)})
    return PolicyDensity(model.policy, Coordinates(model.get_env()), masks is not None)(
        source, np.arange(len(actions)), steps
    )


@pytest.mark.parametrize(("name", "kwargs"), CONTINUOUS)
def test_a_continuous_density_integrates_to_one_in_the_environments_units(name, kwargs):
    model = tiny_model(name, VecNormalize(vec(Noise, action_space=spaces.Box(-0.5, 3, (1,)))), **kwargs)
    edges = np.linspace(-0.5, 3, 801)
    total = np.exp(log_probs(model, (edges[1:, None] + edges[:-1, None]) / 2)).sum() * 3.5 / 800
    if not model.policy.squash_output:  # Clipping puts the tails on the bounds.
        total += np.exp(log_probs(model, edges[[0, -1], None])).sum()
    assert total == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("name", "kwargs"), CONTINUOUS)
def test_actions_on_and_beyond_the_bounds_stay_finite(name, kwargs):
    values = log_probs(tiny_model(name, vec(Noise), **kwargs), np.array([[-0.5, 2], [2, 2], [-0.6, 2.1]]))
    assert (values >= -30).all() and np.isfinite(values).all() and values[0] == values[2]


@pytest.mark.parametrize("name", ["PPO", "MaskablePPO", "RecurrentPPO"])
@pytest.mark.parametrize(
    ("space", "actions"),
    [
        (spaces.Discrete(3), range(3)),
        (spaces.MultiDiscrete([2, 3]), list(itertools.product(range(2), range(3)))),
        (spaces.MultiBinary(2), list(itertools.product(range(2), range(2)))),
    ],
)
def test_discrete_probabilities_sum_to_one(name, space, actions):
    values = log_probs(tiny_model(name, vec(Noise, action_space=space)), np.array(actions))
    assert values.shape == (len(actions),)
    assert np.exp(values).sum() == pytest.approx(1, abs=1e-5)


def test_masks_renormalise_the_allowed_actions():
    model = tiny_model("MaskablePPO", vec(Noise, action_space=spaces.Discrete(3)))
    probabilities = np.exp(log_probs(model, np.arange(3), np.array([[True, False, True]] * 3)))
    assert probabilities[1] < 1e-8 and probabilities.sum() == pytest.approx(1)


@pytest.mark.parametrize("with_masks", [False, True])
def test_maskable_ppo_uses_masks_on_both_sides_or_neither(with_masks):
    make = lambda: Noise(action_space=spaces.Discrete(3))  # noqa: E731
    steps = random_demonstrations(make()).transitions()
    expert = Demonstrations.from_arrays(
        steps.obs,
        steps.actions,
        next_observations=steps.next_obs,
        action_masks=steps.action_masks if with_masks else None,
    )
    tiny_model("MaskablePPO", vec(make)).learn(16, callback=(callback := tiny_callback("AIRL", expert)))
    assert callback._run.sampler._density.use_masks == with_masks


def test_an_expert_action_that_its_mask_forbids_is_refused():
    expert = Demonstrations.from_arrays(np.ones((3, 3)), [0, 1, 2], timeouts=[0, 0, 1], action_masks=[[1, 0, 1]] * 3)
    with pytest.raises(ValueError, match="row 1 is forbidden"):
        tiny_model("MaskablePPO", vec(Noise, action_space=spaces.Discrete(3))).learn(16, tiny_callback("AIRL", expert))


def test_replaying_episodes_reproduces_the_recurrent_policys_own_log_probs():
    make = lambda: Noise(action_space=spaces.Discrete(3))  # noqa: E731
    callback = tiny_callback("AIRL", random_demonstrations(make()))
    model = tiny_model("RecurrentPPO", vec(make), learning_rate=0)
    model.policy.action_net.weight.data *= 300
    own = []
    model.learn(
        48, [callback, Hook(rollout_end=lambda hook: own.append(hook.model.rollout_buffer.log_probs.flatten()))]
    )
    rows = np.random.default_rng(0).permutation(48)
    replayed = callback._run.sampler.read(callback._run.adversary.history, rows, True).log_probs
    np.testing.assert_allclose(replayed, np.concatenate(own)[rows], atol=1e-5)


def test_scoring_moves_no_batch_statistics_and_keeps_the_training_mode():
    model = tiny_model("CrossQ", vec(Noise))
    model.policy.set_training_mode(True)
    before = weights(model.policy)
    log_probs(model, np.ones((4, 2)))
    assert model.actor.training and th.equal(before, weights(model.policy))
