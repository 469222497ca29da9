"""A set-up trains on the right thing, or stops with the cause."""

import copy
import re
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common import vec_env
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_adversarial import ContextWrapper, Demonstrations, VecLearnedReward
from tests.sb3.test_off_policy import Goals, batches_of, known
from tests.tasks import (
    DISCRETE_ONLY,
    NO_DENSITY,
    OFF_POLICY,
    ON_POLICY,
    Hook,
    Line,
    Match,
    Noise,
    random_demonstrations,
    tiny_callback,
    tiny_model,
    vec,
    weights,
)
from tests.third_party import Doubled, FinalAfterReset, InPlace, OneArray, Passing, Unlabelled, Walk, Without

EXPERT, WALKS = random_demonstrations(Noise()), random_demonstrations(Walk(), 8)
both_kinds = pytest.mark.parametrize("name", ["PPO", "SAC"])


def trained(name, env, expert, kind="AIRL", steps=32, **kwargs):
    model = tiny_model(name, env).learn(steps, callback := tiny_callback(kind, expert, **kwargs))
    return model, callback


def assert_stopped_before_an_update(message, model, callbacks):
    before = weights(model.policy)
    with pytest.raises(ValueError, match=message):
        model.learn(64, callbacks)
    assert th.equal(before, weights(model.policy))


@both_kinds
def test_unreported_time_outs_train_exactly_as_reported_ones(name):
    expected = weights(trained(name, vec(Walk), WALKS)[0].policy)
    with pytest.warns(UserWarning, match="episodes of 4 steps.*timed out"):
        assert th.equal(weights(trained(name, Unlabelled(vec(Walk)), WALKS)[0].policy), expected)


@pytest.mark.filterwarnings("ignore:The VecEnv does not set")
def test_a_second_learn_knows_how_long_its_first_episodes_have_run():
    model, callback = trained("PPO", Unlabelled(vec(Walk, length=5)), random_demonstrations(Walk(5)), steps=16)
    model.learn(16, callback, reset_num_timesteps=False)
    assert callback._run.negatives.termination_rate == 0


def test_a_time_limit_that_nothing_reveals_is_refused():
    quick_expert = random_demonstrations(Walk(2, terminates=True))
    model = tiny_model("PPO", Unlabelled(vec(Walk)))
    assert_stopped_before_an_update("exactly 4 steps.*TimeLimit.truncated", model, tiny_callback("GAIL", quick_expert))


def test_terminating_just_where_the_expert_times_out_draws_a_warning():
    with pytest.warns(UserWarning, match="after 4 steps.*ends='terminated'"):
        trained("PPO", vec(Walk, terminates=True), WALKS)


@pytest.mark.parametrize(("wrapper", "expert_length"), [(Unlabelled, 4), (Passing, 2)])
def test_a_task_may_always_terminate_at_one_length(wrapper, expert_length):
    expert = random_demonstrations(Walk(expert_length, terminates=True))
    _, callback = trained("PPO", wrapper(vec(Walk, terminates=True)), expert)
    assert callback._run.negatives.termination_rate == 0.25


@both_kinds
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Without(vec(Walk, length=3), "terminal_observation"), "without info"),
        (lambda: FinalAfterReset(vec(Walk, length=3)), "after the reset"),
        (lambda: VecNormalize(FinalAfterReset(vec(Walk, length=3))), "after the reset"),
        (lambda: vec_env.VecFrameStack(FinalAfterReset(vec(Walk, length=3)), 2), "after the reset"),
        (lambda: vec(lambda: InPlace(Walk(3))), "reset overwrote"),
        (lambda: vec(Walk, length=3, last=np.nan), "not finite"),
        (lambda: Doubled(VecNormalize(vec(Walk))), "outside VecNormalize"),
        (lambda: VecNormalize(VecNormalize(vec(Walk))), "twice"),
    ],
)
def test_observations_that_cannot_be_trusted_are_refused(name, make, message):
    assert_stopped_before_an_update(message, tiny_model(name, make()), tiny_callback("AIRL", WALKS))


@pytest.mark.filterwarnings("ignore:.*Ignore this if reset")
@pytest.mark.parametrize("make", [partial(Walk, stays=True), Match])
def test_a_last_observation_may_truly_equal_the_next_first(make):
    _, callback = trained("PPO", Passing(vec(make)), random_demonstrations(make(), 8), steps=128)
    assert callback.metrics["rounds"] == 8


def test_a_last_observation_that_nothing_reads_may_be_wrong():
    expert = random_demonstrations(Walk(terminates=True))
    expected = weights(trained("PPO", vec(Walk, terminates=True), expert, "GAIL")[0].policy)
    for env in (FinalAfterReset(vec(Walk, terminates=True)), vec(Walk, terminates=True, last=np.nan)):
        assert th.equal(weights(trained("PPO", env, expert, "GAIL")[0].policy), expected)


def test_a_learned_reward_is_as_careful_of_episode_ends():
    reward = trained("PPO", vec(Walk, terminates=True), random_demonstrations(Walk(2)), "AMP")[1].reward
    for wrapper, message in {Unlabelled: "TimeLimit.truncated", FinalAfterReset: "after the reset"}.items():
        with pytest.raises(ValueError, match=message):
            tiny_model("PPO", VecLearnedReward(wrapper(vec(Walk)), reward)).learn(64)


class ScalingBuffer(ReplayBuffer):
    def add(self, obs, next_obs, action, *rest):
        super().add(obs, next_obs, action / 2, *rest)


@pytest.mark.parametrize(
    ("make", "buffer_class", "message"),
    [
        (lambda: VecNormalize(VecNormalize(vec(Walk)), norm_obs=False), None, "twice"),
        (lambda: OneArray(vec(Walk)), None, "buffer's obs"),
        (lambda: vec(Walk), ScalingBuffer, "buffer's actions"),
    ],
)
def test_a_replay_buffer_must_hold_what_the_environment_saw(make, buffer_class, message):
    model = tiny_model("SAC", make(), replay_buffer_class=buffer_class)
    assert_stopped_before_an_update(message, model, tiny_callback("GAIL", WALKS))


def test_rl_zoos_parallel_training_is_refused():
    parallel = pytest.importorskip("rl_zoo3.callbacks").ParallelTrainCallback()
    callbacks = [tiny_callback("GAIL", EXPERT), parallel]
    assert_stopped_before_an_update("ParallelTrainCallback", tiny_model("SAC", vec(Noise)), callbacks)


def test_so_is_any_other_update_that_passes_the_learned_rewards_by():
    model = tiny_model("SAC", vec(Noise))
    buffer, train = model.replay_buffer, model.train

    def train_on_the_plain_buffer(**kwargs):
        model.replay_buffer = buffer
        train(**kwargs)

    model.train = train_on_the_plain_buffer
    with pytest.raises(ValueError, match="drawn no batch"):
        model.learn(32, tiny_callback("GAIL", EXPERT))
    extra_update = Hook(rollout_end=lambda hook: hook.model.train(1, 4))
    with pytest.raises(ValueError, match=r"besides learn\(\)"):
        tiny_model("SAC", vec(Noise)).learn(32, [extra_update, tiny_callback("GAIL", EXPERT)])


def test_a_later_callback_may_add_to_the_rewards_but_not_put_the_environments_back():
    model, kept = tiny_model("PPO", vec(Noise)), []
    keep = Hook(rollout_end=lambda _: kept.append(model.rollout_buffer.rewards.copy()))
    restore = Hook(rollout_end=lambda _: np.copyto(model.rollout_buffer.rewards, kept[-1]))
    assert_stopped_before_an_update("rewards back", model, [keep, tiny_callback("GAIL", EXPERT), restore])
    bonus = Hook(rollout_end=lambda _: model.rollout_buffer.advantages.__iadd__(1))
    with pytest.warns(UserWarning, match="exploration bonus"):
        model.learn(16, [tiny_callback("GAIL", EXPERT), bonus])


def test_gymnasiums_normalisation_draws_a_warning():
    with pytest.warns(UserWarning, match="NormalizeObservation"):
        trained("PPO", vec(lambda: gym.wrappers.NormalizeObservation(Walk())), WALKS, "GAIL")


def test_demonstrations_normalised_by_another_runs_statistics_draw_a_warning():
    def make():
        return gym.wrappers.TransformObservation(Line(), lambda obs: obs[:1] + 20, spaces.Box(-np.inf, np.inf, (1,)))

    steps = Demonstrations.record(lambda _: [0.5], make(), 8, seed=0).transitions()
    obs, next_obs = ((x - 22) / 2 for x in (steps.obs, steps.next_obs))
    expert = Demonstrations.from_arrays(obs, steps.actions, next_observations=next_obs)
    with pytest.warns(UserWarning, match="look normalised.*start far"):
        trained("PPO", vec(make), expert, "GAIL", 64)


@pytest.mark.parametrize(
    ("labels", "message"), [([["a", "b", "c"]], r"\['c'\], which no demo"), ([["a", "b"], ["b", "c"]], "differently")]
)
def test_contexts_that_the_expert_never_had_are_refused(labels, message):
    env = DummyVecEnv([lambda own=own: ContextWrapper(Walk(), own) for own in labels])
    expert = WALKS.with_contexts(["a", "b"] * 4)
    assert_stopped_before_an_update(message, tiny_model("PPO", env), tiny_callback("GAIL", expert))
    if len(labels) == 1:
        env.env_method("set_context", "a")
        assert trained("PPO", env, expert)[1].metrics["rounds"] == 4


@pytest.mark.parametrize(("name", "actor", "critic"), [("PPO", "action_net", "value_net"), ("SAC", "actor", "critic")])
def test_warm_up_holds_under_compile(name, actor, critic):
    model = tiny_model(name, vec(Noise))
    model.policy = th.compile(model.policy, backend="eager", disable=False)
    before = {part: weights(getattr(model.policy, part)) for part in (actor, critic)}
    with th.compiler.set_stance("force_eager"):
        model.learn(32, tiny_callback("GAIL", EXPERT, warmup_steps=32))
    assert [th.equal(weights(getattr(model.policy, part)), old) for part, old in before.items()] == [True, False]


@pytest.mark.filterwarnings("ignore:The demonstrations")
def test_expert_rows_displace_real_and_virtual_samples_alike():
    obs = {key: np.full((3, 1), 5000.0) for key in Goals().observation_space}
    expert = Demonstrations.from_arrays(obs, np.zeros((3, 1)), timeouts=np.zeros(3))
    model = tiny_model("SAC", vec(Goals), replay_buffer_class=HerReplayBuffer)
    for batch in batches_of(model, known(expert, expert_share=0.25), 24):
        assert (batch.observations["observation"] == 5000).reshape(4, 16).sum(1).tolist() == [4, 4, 4, 4]


@pytest.mark.parametrize(("name", "kwargs"), [("PPO", {}), ("SAC", {"warmup_steps": 8})])
def test_a_policy_whose_weights_are_not_in_torch_is_refused_where_they_are_needed(name, kwargs):
    model = tiny_model(name, vec(Noise))
    model.policy.parameters = lambda: iter(())
    assert_stopped_before_an_update("SBX", model, tiny_callback("GAIL", EXPERT, **kwargs))


@pytest.mark.parametrize("role", ["observation_space", "action_space"])
def test_a_discrete_space_that_does_not_start_at_zero_is_refused(role):
    make = partial(Noise, **{role: spaces.Discrete(3, start=-1)})
    callback = tiny_callback("GAIL", random_demonstrations(make()))
    assert_stopped_before_an_update("count from 0.*Transform", tiny_model("PPO", vec(make)), callback)


class NoFloat64(th.overrides.TorchFunctionMode):
    """As on Apple's MPS."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        assert getattr(result, "dtype", None) is not th.float64, function
        return result


def test_the_discriminator_never_makes_float64_tensors():
    make = partial(Noise, spaces.Box(1, 5, (3,), np.float64))
    model, callback = tiny_model("PPO", vec(make)), tiny_callback("AIRL", random_demonstrations(make()))
    model.learn(16, callback)
    sides, rows = callback._run.sampler, np.arange(8)
    steps = sides.read(sides.expert, rows, with_log_probs=True)
    with NoFloat64():
        callback._run.adversary.trainer.train(steps, steps, 1, 1e-3)
    assert steps.obs.dtype == np.float64


BOX, IMAGE = spaces.Box(1, 5, (3,), np.float64), spaces.Box(0, 255, (6, 5, 3), np.uint8)
WRAPPERS = {
    "normalize": lambda env: VecNormalize(env, clip_obs=1e3),
    "normalize rewards": partial(VecNormalize, norm_obs=False),
    "stack": partial(vec_env.VecFrameStack, n_stack=2),
    "monitor": vec_env.VecMonitor,
    "own": Passing,
    "unlabelled": Unlabelled,
    "no finals": partial(Without, key="terminal_observation"),
    "late finals": FinalAfterReset,
    "doubled": Doubled,
}
FOR_ANY_SPACE = ("normalize rewards", "monitor", "own", "no finals")
SPACES = {
    "box": (BOX, tuple(WRAPPERS)),
    "image": (IMAGE, (*FOR_ANY_SPACE, "stack")),
    "discrete": (spaces.Discrete(5), FOR_ANY_SPACE),
    "dict": (spaces.Dict({"a": BOX, "b": BOX}), (*FOR_ANY_SPACE, "normalize", "stack")),
}


@st.composite
def set_ups(draw):
    name = draw(st.sampled_from(ON_POLICY + OFF_POLICY))
    space, fitting = SPACES[draw(st.sampled_from(["box", "box", *SPACES]))]
    is_discrete = name in DISCRETE_ONLY or (name in ON_POLICY and draw(st.booleans()))
    kinds = ["GAIL", "AMP", "exported"] + ([] if name in NO_DENSITY else ["AIRL"])
    wrappers = draw(st.lists(st.sampled_from(fitting), max_size=3))
    return name, space, spaces.Discrete(3) if is_discrete else None, wrappers, draw(st.sampled_from(kinds))


class Scrambled(gym.RewardWrapper):
    def __init__(self, env, seed):
        super().__init__(env)
        self.rng = np.random.default_rng(seed)

    def reward(self, reward):
        return self.rng.normal(0, 10 ** self.rng.uniform(-2, 4))


@pytest.mark.filterwarnings("ignore")
def test_with_the_environments_reward_scrambled_the_policy_is_the_same_or_the_set_up_is_refused():
    outcomes = []

    @settings(max_examples=60, phases=[Phase.generate])
    @given(set_ups())
    def check(set_up):
        name, space, action_space, wrappers, kind = copy.deepcopy(set_up)
        expert = random_demonstrations(Noise(space, action_space))

        def wrapped(seed):
            env = vec(lambda: Scrambled(Noise(space, action_space), seed), 1)
            for wrapper in wrappers:
                env = WRAPPERS[wrapper](env)
            return env

        def policy(seed):
            env = wrapped(seed)
            callback = tiny_callback(kind.replace("exported", "GAIL"), expert, discriminator_kwargs={"net_arch": [4]})
            if kind == "exported":
                tiny_model(name, wrapped(0)).learn(8, callback)
                env, callback = VecLearnedReward(env, callback.reward), None
            return weights(tiny_model(name, env).learn(16, callback).policy)

        try:
            first = policy(1)
        except ValueError as error:
            assert re.search("VecEnv|VecNormalize|VecFrameStack|terminal_observation", str(error)), error
            assert set(wrappers) - {"monitor", "own"}
            outcomes.append("refused")
            return
        assert th.equal(first, policy(2))
        outcomes.append("trained")

    check()
    assert outcomes.count("trained") > 30 and "refused" in outcomes
