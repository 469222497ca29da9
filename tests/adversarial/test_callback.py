"""Bad input, small input, and what the callback reports."""

import csv
import pickle

import numpy as np
import pytest
import torch as th
import yaml
from gymnasium import spaces
from stable_baselines3.common.callbacks import CallbackList, EvalCallback, EveryNTimesteps
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

from sb3_adversarial import GAIL, Demonstrations, TrainDiscriminatorCallback
from tests.tasks import (
    NO_DENSITY,
    Counter,
    Hook,
    Match,
    Noise,
    algorithm,
    random_demonstrations,
    tiny_callback,
    tiny_model,
    vec,
    weights,
)

EXPERT = random_demonstrations(Noise())
STATES = Demonstrations.load(EXPERT, actions=False)
UNMARKED = Demonstrations.from_arrays(EXPERT.transitions().obs, EXPERT.transitions().actions)


def assert_refused(message, make_callback, name="PPO", env=None, **model_kwargs):
    env = env or vec(Noise)
    model = tiny_model(name, env, **model_kwargs)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        model.learn(16, callback=make_callback())
    assert not env.envs[0].log


@pytest.mark.parametrize(
    ("message", "kind", "expert", "kwargs"),
    [
        ("Did you mean 'GAIL'", "gial", EXPERT, {}),
        ("Discriminator subclass", dict, EXPERT, {}),
        ("no such file", "GAIL", "missing.npz", {}),
        ("empty", "GAIL", [], {}),
        ("Cannot read demonstrations from a NoneType", "GAIL", None, {}),
        (r"shape \(1,\).*shape \(3,\)", "GAIL", random_demonstrations(Counter()), {}),
        ("actions have shape", "GAIL", Demonstrations.from_arrays(np.ones((4, 3)), np.ones((4, 5))), {}),
        ("NaN", "GAIL", {"obs": np.full((4, 3), np.nan), "acts": np.ones((4, 2))}, {}),
        ("Did you mean 'net_arch'", "GAIL", EXPERT, {"discriminator_kwargs": {"netarch": [8]}}),
        ("Unknown discriminator input", "GAIL", EXPERT, {"discriminator_kwargs": {"inputs": ["state"]}}),
        ("Unknown AIRL reward", "AIRL", EXPERT, {"discriminator_kwargs": {"reward": "log(D)"}}),
        ("net_arch must be a list", "GAIL", EXPERT, {"discriminator_kwargs": {"net_arch": 64}}),
        ("features must be", "GAIL", EXPERT, {"discriminator_kwargs": {"features": [7]}}),
        ("obs_keys takes", "GAIL", EXPERT, {"discriminator_kwargs": {"obs_keys": ["a"]}}),
        ("batch_size must be", "GAIL", EXPERT, {"batch_size": 0}),
        ("learning_rate must be", "GAIL", EXPERT, {"learning_rate": "fast"}),
        ("absorbing must be", "GAIL", EXPERT, {"absorbing": "no"}),
        ("file names", "GAIL", EXPERT, {"name": "../up"}),
        ("SB3's own", "GAIL", EXPERT, {"name": "train"}),
        ("needs a save_path", "GAIL", EXPERT, {"save_freq": 10}),
        ("can be written to", "GAIL", EXPERT, {"save_path": f"{__file__}/folder"}),
        ("off-policy", "GAIL", EXPERT, {"train_freq": 4}),
        ("off-policy learner", "GAIL", EXPERT, {"expert_share": 0.5}),
        ("cannot work without actions", "AIRL", STATES, {}),
        ("have no actions", "GAIL", STATES, {"discriminator_kwargs": {"inputs": ["action"]}}),
        ("where episodes end", "AIRL", UNMARKED, {}),
    ],
)
def test_bad_input_is_refused_before_the_first_step(message, kind, expert, kwargs):
    assert_refused(message, lambda: TrainDiscriminatorCallback(kind, expert, **kwargs))


@pytest.mark.parametrize(
    "nest",
    [
        lambda callback: EveryNTimesteps(8, callback),
        lambda callback: EveryNTimesteps(8, CallbackList([callback])),
        lambda callback: EvalCallback(VecMonitor(vec(Noise)), callback_after_eval=callback),
        lambda callback: EvalCallback(VecMonitor(vec(Noise)), callback_on_new_best=CallbackList([callback])),
    ],
)
@pytest.mark.filterwarnings("ignore:Training and eval env")
def test_nesting_in_an_event_callback_is_refused(nest):
    assert_refused("nested", lambda: nest(tiny_callback("GAIL", EXPERT)))


@pytest.mark.parametrize("name", NO_DENSITY)
def test_airl_without_a_density_says_to_use_gail(name):
    env = vec(Noise, action_space=spaces.Discrete(2) if "DQN" in name else None)
    assert_refused("Use GAIL", lambda: tiny_callback("AIRL", EXPERT), name, env)


def test_other_refusals():
    assert_refused("own name", lambda: [tiny_callback("GAIL", EXPERT), tiny_callback("AIRL", EXPERT)])
    assert_refused("gamma < 1", lambda: tiny_callback("GAIL", EXPERT), gamma=1)
    assert_refused("with actions", lambda: tiny_callback("GAIL", STATES, expert_share=0.5, infer_actions=False), "SAC")
    discrete = vec(Noise, action_space=spaces.Discrete(2))
    assert_refused("one network", lambda: tiny_callback("GAIL", STATES, warmup_steps=5), "DQN", discrete)
    with pytest.raises(ValueError, match="ARS is not supported"):
        algorithm("ARS")("LinearPolicy", Noise()).learn(16, callback=tiny_callback("GAIL", EXPERT))
    with pytest.raises(ValueError, match="FlattenObservation"):
        GAIL(spaces.Tuple([spaces.Discrete(2)]), spaces.Discrete(2), 0.9)
    with pytest.raises(RuntimeError, match=r"model\.learn"):
        tiny_callback("GAIL", EXPERT).reward  # noqa: B018


def test_a_trained_callback_refuses_another_task():
    tiny_model("PPO", vec(Counter)).learn(
        16, callback=(callback := tiny_callback("GAIL", random_demonstrations(Counter())))
    )
    assert_refused("Make a new one", lambda: callback)


@pytest.mark.parametrize("kind", ["airl", "Gail", "AMP"])
def test_ten_transitions_and_a_rollout_smaller_than_a_batch(kind):
    callback = TrainDiscriminatorCallback(kind, EXPERT.subsample(10))
    model = tiny_model("A2C", vec(Noise, 1), n_steps=1).learn(3, callback=callback)
    assert callback.metrics["rounds"] == 3 and weights(model.policy).isfinite().all()


def test_unmarked_demonstrations_work_where_no_next_observation_is_needed():
    with pytest.warns(UserWarning, match="mark the ends") as caught:
        tiny_model("PPO", vec(Noise)).learn(48, callback=tiny_callback("GAIL", UNMARKED))
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("name", "form", "given", "steps", "rate"),
    [
        ("PPO", "vector", {}, 10, 4e-3),
        ("PPO", "vector", {"gradient_steps": 20}, 20, 1e-3),
        ("PPO", "vector", {"learning_rate": 1e-3}, 30, 1e-3),
        ("PPO", "image", {}, 30, 1e-3),
        ("SAC", "vector", {}, 10, 1e-3),
    ],
)
def test_the_steps_and_rate_of_a_round(name, form, given, steps, rate, monkeypatch):
    rates = []
    monkeypatch.setattr(th.optim.AdamW, "step", lambda optimizer: rates.append(optimizer.param_groups[0]["lr"]))
    callback = TrainDiscriminatorCallback(
        "GAIL", Match.demonstrations(continuous=True, form=form), batch_size=4, **given
    )
    tiny_model(name, vec(Match, continuous=True, form=form)).learn(32, callback)
    assert rates == [rate] * steps * callback.metrics["rounds"]


def test_every_argument_can_come_from_yaml_and_an_unstarted_callback_pickles(tmp_path):
    EXPERT.save(tmp_path / "expert.npz")
    arguments = yaml.safe_load(f"""
        discriminator: sb3_adversarial.GAIL
        demonstrations: {tmp_path / "expert.npz"}
        discriminator_kwargs: {{activation_fn: nn.Tanh, gradient_penalty: 1e-1, features: numpy.square}}
        learning_rate: lin_3e-4
        reward_weight: [1, 2]
        warmup_steps: 1e1
    """)
    callback, rates = pickle.loads(pickle.dumps(TrainDiscriminatorCallback(**arguments))), []
    tiny_model("PPO", vec(Noise)).learn(
        48, [callback, Hook(rollout_end=lambda _: rates.append(callback.metrics["learning_rate"]))]
    )
    assert rates == pytest.approx([2e-4, 1e-4, 0]) and isinstance(callback.discriminator.network[1], th.nn.Tanh)


@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_a_non_finite_loss_stops_training_before_it_reaches_the_policy(name):
    class Diverging(GAIL):
        def loss(self, expert_output, policy_output):
            return super().loss(expert_output, policy_output) * np.nan

    model, callback = tiny_model(name, vec(Noise)), tiny_callback(Diverging, EXPERT)
    before = weights(model.policy)
    with pytest.raises(FloatingPointError, match="not finite"):
        model.learn(32, callback=callback)
    assert th.equal(before, weights(model.policy)) and weights(callback.discriminator).isfinite().all()


@pytest.mark.filterwarnings("ignore:Training and eval env")
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_logs_hold_our_metrics_and_the_true_return(name, order, tmp_path, capsys):
    accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    model = tiny_model(name, VecNormalize(VecMonitor(vec(Counter))))
    model.set_logger(configure(str(tmp_path), ["stdout", "csv", "tensorboard"]))
    prefix = "a_name_that_is_longer_than_sb3_will_print"
    evaluation = EvalCallback(VecNormalize(VecMonitor(vec(Counter, 1))), eval_freq=20, n_eval_episodes=2, verbose=0)
    callback, seen = tiny_callback("AIRL", random_demonstrations(Counter()), name=prefix), set()
    model.learn(
        80,
        callback=[
            *[callback, evaluation][::order],
            Hook(rollout_end=lambda hook: seen.update(hook.logger.name_to_value)),
        ],
    )
    model.logger.close()
    with (tmp_path / "progress.csv").open() as file:
        rows = list(csv.DictReader(file))
    keys = {f"{prefix}/{key}" for key in callback.metrics}
    assert {"loss", "expert_accuracy", "policy_accuracy", "policy_reward", "seconds"} <= callback.metrics.keys()
    assert keys <= seen and keys <= rows[0].keys()
    assert keys <= set(accumulator.EventAccumulator(str(tmp_path)).Reload().Tags()["scalars"])
    assert "expert_accuracy" in capsys.readouterr().out
    assert evaluation.last_mean_reward == 250
    assert all(200 <= float(row["rollout/ep_rew_mean"]) <= 300 for row in rows if row["rollout/ep_rew_mean"])


def test_saturation_draws_one_warning_with_advice():
    far_away = Demonstrations.from_arrays(np.full((9, 1), 9000.0), np.zeros((9, 1)), timeouts=np.zeros(9))
    with pytest.warns(UserWarning, match="saturated.*gradient_penalty") as caught:
        tiny_model("A2C", vec(Counter), n_steps=2).learn(200, callback=tiny_callback("GAIL", far_away))
    assert len(caught) == 1
