"""``prepare``, the cloning term, and the reward-free distance."""

import math
import shutil
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_adversarial import Demonstrations, TrainDiscriminatorCallback, behavior_clone, latest_checkpoint, prepare
from sb3_adversarial.core.whole_images import missing_pixels
from sb3_adversarial.evaluation.distance import SAMPLE_SIZE, StateDistance
from sb3_adversarial.presets.ppo import FAST
from sb3_adversarial.presets.prepare import set_up
from sb3_adversarial.sb3.folding import save_for_raw_observations
from tests.tasks import (
    DISCRETE_ONLY,
    Hook,
    Line,
    Match,
    Noise,
    Target,
    mean_return,
    quick_ppo,
    random_demonstrations,
    tiny_callback,
    tiny_model,
    vec,
    weights,
)

PRESETS = ["fast", "frugal"]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    ("kind", "task"),
    [
        ("AIRL", {"continuous": True}),
        ("GAIL", {"continuous": True, "form": "dict"}),
        ("AIRL", {}),
        (None, {"form": "image"}),
    ],
)
def test_a_preset_is_a_plain_model_that_has_cloned_without_a_step(preset, kind, task):
    made = []

    def make():
        made.append(Match(**task))
        return made[-1]

    expert = Match.demonstrations(**task).select(slice(5))
    model, callback = prepare(make, expert, preset=preset, discriminator=kind, seed=0)
    assert type(model).__module__.startswith("stable_baselines3") and type(callback) is TrainDiscriminatorCallback
    assert not any(hasattr(env, "time") for env in made)
    assert mean_return(model, Match(**task), 5) == pytest.approx(1)


@pytest.mark.parametrize("kind", ["AIRL", "GAIL"])
@pytest.mark.parametrize(("preset", "steps"), [("fast", 10_000), ("frugal", 4_500)])
def test_the_first_rounds_keep_the_clone(preset, steps, kind):
    model, callback = prepare(Line, Line.demonstrations(), preset=preset, discriminator=kind, seed=0)
    cloned = weights(model.policy)
    model.learn(steps, callback)
    assert not th.equal(cloned, weights(model.policy))
    assert mean_return(model, Line()) == pytest.approx(3, abs=0.4)


@pytest.mark.parametrize(
    ("task", "kwargs", "is_used"),
    [
        ({}, {}, True),
        ({"form": "dict"}, {"model_kwargs": {"gamma": 0.99}}, True),
        ({"continuous": False}, {}, False),
        ({"form": "image"}, {}, False),
        ({}, {"discriminator": "AIRL"}, False),
        ({}, {"model_kwargs": {"use_sde": True}}, False),
        ({}, {"model_kwargs": {"gamma": 1}, "callback_kwargs": {"absorbing": False}}, False),
        ({}, {"callback_kwargs": {"env_reward_weight": 1}}, False),
    ],
)
def test_the_value_gradient_is_used_where_it_can_work(task, kwargs, is_used):
    task = {"continuous": True} | task
    small = {"n_steps": 8, "batch_size": 8, "n_epochs": 1} | kwargs.get("model_kwargs", {})
    expert = Match.demonstrations(**task).select(0)
    model, callback, _ = set_up(
        FAST, Match(**task), expert, kwargs.get("discriminator"), 0, small, kwargs.get("callback_kwargs")
    )
    model.learn(8, callback)
    assert (callback._state.adversary.value_model is not None) == is_used


def habit_of_each_episode():
    """Each episode repeats one action, which says nothing about another episode's."""
    return Demonstrations.record(lambda obs: [np.sin(1000 * obs[1])], Target(direction=0), 10, seed=0)


@pytest.mark.parametrize(
    ("demonstrations", "callback_kwargs", "noise"),
    [
        (Target.demonstrations, {}, 0.01),
        (Target.demonstrations, {"env_reward_weight": 1}, 0.05),
        (lambda: Target.demonstrations().select(slice(9)), {}, 0.05),
        (habit_of_each_episode, {}, 0.05),
    ],
    ids=["exact", "a task reward needs exploration", "too few episodes to tell", "exact only on its own episodes"],
)
def test_only_a_clone_that_is_exact_on_unseen_episodes_is_almost_without_noise(demonstrations, callback_kwargs, noise):
    model, _ = prepare(Target, demonstrations(), seed=0, callback_kwargs=callback_kwargs)
    assert model.policy.log_std.exp().item() == pytest.approx(noise)


def test_without_actions_a_preset_learns_from_scratch():
    model, callback = prepare(Line, Demonstrations.load(Line.demonstrations(), actions=False), preset="frugal", seed=0)
    assert mean_return(model.learn(12_000, callback), Line()) == pytest.approx(3, abs=0.7)


def test_given_settings_replace_the_presets_one_by_one():
    env = VecNormalize(vec(Line))
    model, callback = prepare(
        env,
        Line.demonstrations().select(0),
        model_kwargs={"gamma": 0.5, "n_steps": 8, "batch_size": 16, "policy_kwargs": {"net_arch": [4]}},
        callback_kwargs={"name": "style", "discriminator_kwargs": {"net_arch": [3]}},
    )
    model.learn(16, callback)
    assert model.get_env() is env and (model.gamma, model.policy.net_arch, model.policy.activation_fn) == (
        0.5,
        [4],
        th.nn.ReLU,
    )
    assert (callback.name, callback.discriminator.net_arch) == (
        "style",
        [3],
    )


def test_a_task_reward_is_not_held_back_by_the_clone():
    kwargs = {"env_reward_weight": 1, "warmup_steps": 0}
    model, callback = prepare(Match(), Match.demonstrations().select(0), preset="frugal", callback_kwargs=kwargs)
    model.learn(512, callback)
    assert "actor_speed" not in callback.metrics and callback.metrics["cloning_weight"] == 0


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        (Line, {"preset": "fats"}, "Did you mean 'fast'"),
        (3, {}, "env must be an id"),
        ("CartPole-v1", {}, "observations have shape"),
    ],
)
def test_refusals(env, kwargs, message):
    with pytest.raises(ValueError, match=message):
        prepare(env, Line.demonstrations(), **kwargs)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    "space", [spaces.Box(10, 50, (3,)), spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(5, 6, (2, 2)))]
)
def test_fixed_statistics_fold_into_the_saved_model(preset, space, tmp_path):
    expert = random_demonstrations(Noise(space))
    model, _ = prepare(Noise(space), expert, preset=preset, seed=0)
    before, raw = weights(model.policy), expert.transitions().obs
    save_for_raw_observations(model, tmp_path / "model.zip", tmp_path / "statistics.pkl")
    expected = model.predict(model.get_vec_normalize_env().normalize_obs(raw), deterministic=True)[0]
    np.testing.assert_allclose(
        type(model).load(tmp_path / "model.zip").predict(raw, deterministic=True)[0], expected, atol=1e-3
    )
    assert th.equal(before, weights(model.policy)) and not (tmp_path / "statistics.pkl").exists()


@pytest.mark.parametrize("name", ["PPO", "A2C", "MaskablePPO", "RecurrentPPO", "SAC", "TD3", "CrossQ", "DQN"])
def test_the_cloning_term_alone_teaches_any_actor_and_leaves_nothing_attached(name):
    continuous = name not in DISCRETE_ONLY
    extra = {"train_freq": 1} if name in ("SAC", "TD3", "CrossQ", "DQN") else {}
    extra |= {"policy_delay": 1} if name in ("CrossQ", "TD3") else {}
    model = tiny_model(name, vec(Match, continuous=continuous), learning_rate=1e-2, **extra)
    opposite = Demonstrations.record(
        lambda obs: (
            -1.5 * obs * np.sign(model.predict(np.ones(1, "f"), deterministic=True)[0] + 1e-9)
            if continuous
            else int(obs[0] > 0)
        ),
        Match(continuous),
        5,
        seed=0,
    )
    callback = tiny_callback("GAIL", opposite, reward_weight=0, cloning_weight=100, gradient_steps=1)
    model.learn(200 if extra else 800, callback)
    steps = opposite.transitions()
    assert (np.sign(model.predict(steps.obs, deterministic=True)[0]) == np.sign(steps.actions)).all()
    assert not getattr(model.policy, "actor", model.policy).optimizer._optimizer_step_pre_hooks


@pytest.mark.parametrize(("is_good", "expected"), [(True, 2.0), (False, 0.2)])
def test_the_cloning_term_fades_where_the_discriminator_sees_through_the_policy(is_good, expected):
    model, expert = quick_ppo(vec(Match, 8), learning_rate=0), Match.demonstrations()
    opposite = Demonstrations.record(lambda obs: int(obs[0] < 0), Match(), 20, seed=0)
    behavior_clone(model, expert if is_good else opposite)
    model.learn(2000, callback := TrainDiscriminatorCallback("GAIL", expert, cloning_weight=2))
    assert callback.metrics["cloning_weight"] == pytest.approx(expected, rel=0.1)


def test_the_cloning_term_needs_actions():
    states = Demonstrations.load(Line.demonstrations(), actions=False)
    with pytest.raises(ValueError, match="needs actions"):
        tiny_model("PPO", vec(Line)).learn(8, tiny_callback("GAIL", states, cloning_weight=1, infer_actions=False))


def test_the_distance_is_in_the_experts_deviations_and_counts_terminations():
    expert = np.tile([[7.0], [13.0]], (SAMPLE_SIZE // 2, 1))
    distance = StateDistance(expert, spaces.Box(-99, 99, (1,)), termination_rate=0, horizon=10)
    assert distance(expert[::-1], 0) == 0
    assert distance(expert + 6, 0) == pytest.approx(2)
    assert distance(expert, 0.1) == pytest.approx(2 / math.e)


def test_the_nearest_model_is_kept_and_training_stops_near_enough(tmp_path):
    model, seen = quick_ppo(vec(Line, 8)), {}
    callback = TrainDiscriminatorCallback(
        "GAIL", Line.demonstrations(), stop_distance=0.3, best_model_path=tmp_path / "best.zip"
    )
    model.learn(
        30_000,
        [callback, Hook(rollout_end=lambda _: seen.update({callback.metrics["distance"]: weights(model.policy)}))],
    )
    assert model.num_timesteps < 20_000 and max([*seen][-3:]) < 0.3 < [*seen][-4]
    assert th.equal(weights(sb3.PPO.load(tmp_path / "best.zip", device="cpu").policy), seen[min(seen)])
    assert mean_return(model, gym.Wrapper(Line())) == pytest.approx(3, abs=0.8)


def test_a_copied_run_leaves_the_originals_nearest_model_alone(tmp_path):
    expert, old, new = Line.demonstrations(), tmp_path / "old", tmp_path / "new"
    quick_ppo(vec(Line, 8)).learn(256, tiny_callback("GAIL", expert, save_path=old, best_model_path=old / "best.zip"))
    before = (shutil.copytree(old, new) / "best.zip").read_bytes()
    behavior_clone(model := quick_ppo(vec(Line, 8), learning_rate=0), expert)
    model.learn(1024, TrainDiscriminatorCallback.load(latest_checkpoint(new) / "discriminator_callback.zip", expert))
    assert (old / "best.zip").read_bytes() == before != (new / "best.zip").read_bytes()


@pytest.mark.skipif(not th.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("kind", ["GAIL", "AIRL", "FAIRL", "PUGAIL", "VAIL", "Wasserstein"])
@pytest.mark.parametrize("form", ["vector", "image"])
def test_a_preset_on_cuda(kind, form, tmp_path):
    task, best = {"continuous": True, "form": form}, tmp_path / "best.zip"
    kwargs = {"model_kwargs": {"device": "cuda"}, "callback_kwargs": {"best_model_path": best}}
    model, callback = prepare(
        lambda: Match(**task), Match.demonstrations(**task), preset="frugal", discriminator=kind, seed=0, **kwargs
    )
    model.learn(4096, callback)
    assert callback.discriminator.absorbing_logit.is_cuda
    assert mean_return(sb3.PPO.load(best, device="cpu"), Match(**task), 5) == pytest.approx(1)


class Corner(Match):
    """The target shows only in the last pixel of an image."""

    def __init__(self, side):
        super().__init__()
        self.observation_space = spaces.Box(0, 255, (side, side + 1, 1), np.uint8)

    def observe(self):
        image = np.zeros(self.observation_space.shape, np.uint8)
        self.target = int(self.np_random.integers(2))
        image[-1, -1] = 255 * self.target
        return image


def test_a_preset_sees_the_edges_of_an_image_and_saves_no_reference_to_us(tmp_path):
    model, _ = prepare(Corner(9), Corner.demonstrations(side=9).select(slice(5)), seed=0)
    assert mean_return(model, Corner(9), 2) == pytest.approx(1)
    assert [missing_pixels(side) for side in (9, 36, 48, 64, 84, 96)] == [27, 0, 4, 4, 0, 4]
    model.save(tmp_path / "model.zip")
    program = "import sys; sys.modules['sb3_adversarial'] = None; from stable_baselines3 import PPO; "
    program += "model = PPO.load('model.zip'); model.predict(model.observation_space.sample())"
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", program], cwd=tmp_path, check=True)
