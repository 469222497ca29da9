"""Every algorithm, space and wrapper in the "Can I use?" table."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common import vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN

from sb3_adversarial import Demonstrations
from sb3_adversarial.adversarial import negatives
from sb3_adversarial.core.observations import leaves, map_obs, stack
from sb3_adversarial.discriminators.trainer import DiscriminatorTrainer
from tests.tasks import (
    DISCRETE_ONLY,
    NO_DENSITY,
    OFF_POLICY,
    ON_POLICY,
    Hook,
    Match,
    Noise,
    random_demonstrations,
    tiny_callback,
    tiny_model,
    vec,
    weights,
)

pytestmark = pytest.mark.filterwarnings("ignore:The demonstrations' (actions|observations.* constant)")

IMAGE = spaces.Box(0, 255, (6, 5, 3), np.uint8)
OBSERVATIONS = {
    "matrix": spaces.Box(1, 5, (2, 3), np.float64),
    "uint8 vector": spaces.Box(0, 255, (4,), np.uint8),
    "discrete": spaces.Discrete(5),
    "multi-discrete": spaces.MultiDiscrete([2, 3]),
    "multi-binary": spaces.MultiBinary(3),
    "image": IMAGE,
    "channels-first image": spaces.Box(0, 255, (3, 6, 5), np.uint8),
    "dict": spaces.Dict({"camera": IMAGE, "joints": spaces.Box(1, 5, (2,)), "mode": spaces.Discrete(3)}),
}
ACTIONS = {
    "discrete": spaces.Discrete(3),
    "multi-discrete": spaces.MultiDiscrete([2, 3]),
    "multi-binary": spaces.MultiBinary(2),
    "matrix": spaces.Box(-1, 3, (2, 2)),
}
BOXES = spaces.Dict({"camera": IMAGE, "joints": spaces.Box(1, 5, (2,))})
WRAPPERS = {
    # Statistics of two or three samples would clip; clipping has a test of its own.
    "N": lambda env: vec_env.VecNormalize(
        env, clip_obs=1e3, norm_obs_keys=["joints"] if isinstance(env.observation_space, spaces.Dict) else None
    ),
    "S": partial(vec_env.VecFrameStack, n_stack=2),
    "T": vec_env.VecTransposeImage,
    "M": vec_env.VecMonitor,
}


def case(label, name, obs=None, action=None, wrappers="", **kwargs):
    action = action or (spaces.Discrete(3) if name in DISCRETE_ONLY else None)
    return pytest.param(name, obs, action, wrappers, kwargs, id=f"{name}-{label}")


CASES = [
    *(case("normalised", name, wrappers="N") for name in ON_POLICY + OFF_POLICY),
    *(case(f"{label} obs", name, space) for label, space in OBSERVATIONS.items() for name in ("PPO", "SAC")),
    *(case(f"{label} action", "PPO", action=space) for label, space in ACTIONS.items()),
    case("matrix action", "SAC", action=spaces.Box(-1, 3, (4,))),
    case("multi-discrete action", "MaskablePPO", action=ACTIONS["multi-discrete"]),
    case("dict obs", "RecurrentPPO", BOXES),
    case("gSDE", "PPO", use_sde=True),
    case("squashed", "PPO", use_sde=True, policy_kwargs={"squash_output": True}),
    case("gSDE", "SAC", use_sde=True),
    case("n-step", "SAC", wrappers="N", n_steps=3),
    # Innermost wrapper first.
    *(case(order, "PPO", wrappers=order) for order in ("S", "SN", "NS", "MNS", "NSM")),
    *(
        case(f"dict {order}", "PPO", BOXES, wrappers=order)
        for order in ("N", "S", "NST", "NTS", "SNT", "STN", "TNS", "TSN")
    ),
    *(case(f"image {order}", "PPO", IMAGE, wrappers=order) for order in ("S", "TS", "ST", "TN")),
    *(case(order, "SAC", wrappers=order) for order in ("S", "SN", "MSN")),
    *(case(f"dict {order}", "SAC", BOXES, wrappers=order) for order in ("S", "TN", "STN", "TSN")),
]
every_case = pytest.mark.parametrize(("name", "obs", "action", "wrappers", "kwargs"), CASES)


def build(name, obs, action, wrappers, kwargs, reward=1.0, subprocess=False, device="cpu"):
    make = partial(Noise, obs, action, reward)
    base = env = vec_env.SubprocVecEnv([make], "fork") if subprocess else vec(make, 1)
    for letter in wrappers:
        env = WRAPPERS[letter](env)
    return tiny_model(name, env, **kwargs, device=device), base


def callback_for(name, expert, **kwargs):
    kind = "GAIL" if name in NO_DENSITY else "AIRL"
    inputs = {"inputs": ["obs", "action", "next_obs"], "net_arch": [8]}
    return tiny_callback(
        kind, expert, discriminator_kwargs=inputs, train_freq=8 if name in OFF_POLICY else None, **kwargs
    )


def assert_both_sides_look_alike(name, *setup, **options):
    """Replays a run, with what its environment logged the first time as the demonstrations."""

    def run(expert):
        model, base = build(name, *setup, **options)
        callback = callback_for(name, expert, reward_weight=0, env_reward_weight=1)
        model.learn(24, callback=callback)
        log = base.get_attr("log")[0]
        base.close()
        return callback, log

    _, log = run(random_demonstrations(Noise(*setup[:2])))
    obs, actions, next_obs, terminals, timeouts = map(stack, zip(*log, strict=True))
    assert terminals.any() and timeouts.any()
    callback, _ = run(
        Demonstrations.from_arrays(obs, actions, next_observations=next_obs, terminals=terminals, timeouts=timeouts)
    )
    sides, policy = callback._run.sampler, callback._run.negatives.steps
    batches = [
        callback.discriminator.preprocessor.prepare(sides.read(side, np.arange(24), name not in NO_DENSITY))
        for side in (sides.expert, policy)
    ]
    for expert_column, policy_column in zip(*batches, strict=True):
        map_obs(partial(th.testing.assert_close, atol=2e-3, rtol=1e-3), expert_column, policy_column)
    assert batches[0].next_obs is not None
    return callback


@every_case
def test_identical_transitions_reach_the_discriminator_identically(name, obs, action, wrappers, kwargs):
    assert_both_sides_look_alike(name, obs, action, wrappers, kwargs)


@pytest.mark.filterwarnings("ignore:VecNormalize clipped")
@pytest.mark.parametrize(("name", "wrappers"), [("PPO", "N"), ("PPO", "NS"), ("PPO", "SN"), ("SAC", "SN")])
def test_so_they_do_from_subprocesses(name, wrappers):
    assert_both_sides_look_alike(name, None, None, wrappers, {}, subprocess=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@every_case
def test_the_environment_reward_does_not_leak(name, obs, action, wrappers, kwargs):
    def run(reward, reward_weight=1):
        expert = random_demonstrations(Noise(obs, action))
        model, _ = build(name, obs, action, wrappers, kwargs, reward)
        return weights(model.learn(24, callback=callback_for(name, expert, reward_weight=reward_weight)).policy)

    usual = run(1.0)
    assert th.equal(usual, run(-1e9 if "N" in wrappers else np.nan))
    assert not th.equal(usual, run(1.0, reward_weight=-1))


@pytest.mark.parametrize(
    ("obs", "wrappers"), [(None, "NS"), (None, "SN"), (BOXES, "NST"), (BOXES, "TNS"), (IMAGE, "TN")]
)
def test_raw_observations_convert_back_to_what_the_policy_saw(obs, wrappers):
    model, _ = build("PPO", obs, None, wrappers, {})
    model.learn(16)
    model.get_vec_normalize_env().training = False
    callback, checked = callback_for("PPO", random_demonstrations(Noise(obs))), []

    def check(hook):
        learner = callback._run.learner
        map_obs(np.testing.assert_allclose, learner.coordinates.to_policy(learner._raw_obs), hook.locals["new_obs"])
        checked.append(True)

    model.learn(16, callback=[callback, Hook(step=check)])
    assert len(checked) == 16


def test_a_terminal_observation_beyond_clip_obs_is_exact_in_process_and_announced_otherwise():
    def model(vec_class):
        return tiny_model("PPO", vec_env.VecNormalize(vec_class([Noise]), clip_obs=0.01))

    expert = random_demonstrations(Noise())
    (exact := model(vec_env.DummyVecEnv)).learn(8, callback=(callback := callback_for("PPO", expert)))
    logged = [step[2] for step in exact.get_env().get_attr("log")[0]]
    np.testing.assert_array_equal(callback._run.adversary.history.take(np.arange(8)).next_obs, logged)
    with pytest.warns(UserWarning, match="Raise clip_obs"):
        (clipped := model(partial(vec_env.SubprocVecEnv, start_method="fork"))).learn(8, callback_for("PPO", expert))
    clipped.get_env().close()


@pytest.mark.parametrize("demonstrations_first", [False, True])
@pytest.mark.parametrize("shape", [(36, 40, 3), (3, 36, 40)])
def test_images_get_a_cnn_and_stay_uint8_in_either_channel_order(shape, demonstrations_first):
    images = np.random.default_rng(0).integers(256, size=(9, 36, 40, 3), dtype=np.uint8)
    given = images.transpose(0, 3, 1, 2) if demonstrations_first else images
    expert = Demonstrations.from_arrays(given, np.ones((9, 2)), timeouts=np.zeros(9))
    callback = tiny_callback("GAIL", expert)
    tiny_model("PPO", vec(Noise, observation_space=spaces.Box(0, 255, shape, np.uint8))).learn(16, callback=callback)
    assert isinstance(callback.discriminator.obs_encoder.extractor, NatureCNN)
    held = callback._run.sampler.expert.episodes.observations
    assert np.shares_memory(held, expert._episodes.observations)
    assert held.dtype == callback._run.adversary.history.take(np.arange(2)).obs.dtype == np.uint8
    np.testing.assert_array_equal(callback.discriminator.obs_encoder.prepare(held), images.transpose(0, 3, 1, 2))


class Joints(BaseFeaturesExtractor):
    def __init__(self, observation_space, size):
        super().__init__(observation_space, size)
        self.layers = th.nn.Sequential(th.nn.Linear(2, size), th.nn.Dropout(0.5))

    def forward(self, obs):
        assert list(obs) == ["joints"]
        return self.layers(obs["joints"])


def test_a_users_extractor_sees_only_the_chosen_keys_and_draws_its_own_random_numbers():
    def run(with_callback):
        kwargs = {"obs_keys": ["joints"], "features_extractor_class": Joints, "features_extractor_kwargs": {"size": 5}}
        expert = random_demonstrations(Noise(BOXES))
        callback = tiny_callback("AIRL", expert, discriminator_kwargs=kwargs, reward_weight=0, env_reward_weight=1)
        return weights(
            tiny_model("PPO", vec(Noise, observation_space=BOXES)).learn(32, callback if with_callback else None).policy
        )

    assert th.equal(run(True), run(False))


def test_past_negatives_stay_within_their_bound(monkeypatch):
    monkeypatch.setattr(negatives, "MAX_HISTORY_BYTES", 6000)
    callback = tiny_callback("GAIL", random_demonstrations(Noise(IMAGE)))
    tiny_model("PPO", vec(Noise, observation_space=IMAGE)).learn(96, callback=callback)
    history = callback._run.adversary.history
    assert len(history) == 48
    assert sum(part.nbytes for column in history._columns.values() for part in leaves(column).values()) <= 6000


def test_the_table_in_the_docs_matches_these_tests():
    text = (Path(__file__).parents[2] / "docs/compatibility.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| ([\w, -]+) \| (yes|no) \| (yes|no) \|", text, re.MULTILINE)
    table = {name.replace("-", ""): cells for names, *cells in rows for name in names.split(", ")}
    expected = {name: ["no" if name in NO_DENSITY else "yes", "yes"] for name in ON_POLICY + OFF_POLICY}
    assert table == expected | {"ARS": ["no", "no"]}


@pytest.mark.skipif(not th.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize(
    ("name", "obs"), [("PPO", None), ("PPO", BOXES), ("RecurrentPPO", None), ("SAC", BOXES), ("TD3", None)]
)
def test_everything_follows_the_model_to_cuda(name, obs):
    callback = assert_both_sides_look_alike(name, obs, None, "", {}, device="cuda")
    assert all(tensor.is_cuda for tensor in callback.discriminator.state_dict().values())


@pytest.mark.skipif(not th.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("kind", ["AIRL", "GAIL"])
def test_a_gradient_step_on_images_never_waits_for_the_cuda_host(kind, monkeypatch):
    step, steps = DiscriminatorTrainer._step, []

    def strict(*arguments):
        th.cuda.set_sync_debug_mode("error")
        try:
            steps.append(step(*arguments))
        finally:
            th.cuda.set_sync_debug_mode("default")
        return steps[-1]

    monkeypatch.setattr(DiscriminatorTrainer, "_step", strict)
    model = tiny_model("PPO", vec(Match, form="image"), device="cuda")
    model.learn(32, tiny_callback(kind, Match.demonstrations(form="image")))
    assert len(steps) == 4
