"""Behaviours that nobody labelled."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from benchmarks.context_runs import holding_the_cart, matching, separate_behaviours
from sb3_adversarial import ContextEncoder, ContextWrapper, Demonstrations, TrainEncoderCallback, infer_contexts
from sb3_adversarial.cli.main import main
from sb3_adversarial.contexts import belief
from sb3_adversarial.contexts.evidence import _mean_log_likelihood
from sb3_adversarial.contexts.hinge import Prior, fit_hinge
from sb3_adversarial.envs.goal_maze import GoalMazeEnv
from tests.tasks import Line, Match, tiny_callback, tiny_model, vec, weights


def walks(plans, seed=0, discrete=False):
    """For each (start, goal), 15 noisy steps on a plane."""
    rng, episodes = np.random.default_rng(seed), []
    for start, goal in plans:
        obs, actions = [start + rng.uniform(-0.3, 0.3, 2)], []
        for _ in range(15):
            way = np.clip(goal - obs[-1], -1, 1) + 0.15 * rng.normal(size=2)
            actions.append((way > 0).astype(int) if discrete else way)
            obs.append(obs[-1] + 0.3 * (2 * actions[-1] - 1 if discrete else way))
        episodes.append({"observations": np.array(obs), "actions": np.array(actions)})
    return Demonstrations.load(episodes)


def from_the_middle(goals, **kwargs):
    return walks([((0, 0), goal) for goal in goals], **kwargs)


UP, DOWN, LEFT = (0, 3), (0, -3), (-3, 0)
RARE = [UP] * 18 + [LEFT] * 2


@pytest.mark.parametrize("kind", ["box", "discrete", "no actions"])
def test_the_count_is_chosen_and_the_commonest_comes_first(kind):
    goals, discrete = [LEFT] * 5 + [UP] * 7 + [DOWN] * 6, kind == "discrete"
    found, new = from_the_middle(goals, discrete=discrete), from_the_middle([DOWN, LEFT, UP], seed=1, discrete=discrete)
    encoder = infer_contexts(Demonstrations.load(found, actions=False) if kind == "no actions" else found, seed=0)
    assert encoder.n_contexts == 3 and encoder.label(found).contexts.tolist() == [2] * 5 + [0] * 7 + [1] * 6
    assert encoder.predict(new).tolist() == [1, 2, 0]


def test_two_starts_are_one_behaviour():
    assert infer_contexts(walks([((x, 0), UP) for x in (-3, 3)] * 8), seed=0).n_contexts == 1


@pytest.mark.parametrize("count", [None, 2])
def test_episodes_are_grouped_by_what_they_do_and_not_by_where_they_start(count):
    crossed = walks([((x, 0), (x, y)) for x in (-9, 9) for y in (-2, 2)] * 6)
    assert infer_contexts(crossed, count, seed=0).predict(crossed).tolist() == [0, 1] * 12


def test_a_given_count_finds_even_a_single_episode():
    found = from_the_middle([UP] * 9 + [DOWN])
    assert infer_contexts(found, 2, seed=0).predict(found).tolist() == [0] * 9 + [1]


@pytest.mark.parametrize("form", ["dict", "image"])
def test_behaviours_that_visit_the_same_states_and_their_file(form, tmp_path):
    env = Match(form=form)
    right, wrong = (Demonstrations.record(lambda _, f=flip: env.target ^ f, env, 5, seed=flip) for flip in (0, 1))
    infer_contexts([right, wrong], seed=0).save(tmp_path / "encoder.zip")
    encoder = ContextEncoder.load(tmp_path / "encoder.zip")
    assert encoder.n_contexts == 2 and encoder.predict([wrong, right]).tolist() == [1] * 5 + [0] * 5
    labelled = encoder.label([right, wrong])
    model = tiny_model("PPO", ContextWrapper(env, labelled.contexts))
    model.learn(8, callback := tiny_callback("GAIL", labelled))
    assert callback.reward.observation_space["context"].shape == (2,)


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_goals_whose_routes_part_only_beyond_the_wall(seed):
    result = separate_behaviours(SimpleNamespace(seed=seed), "maze", [10] * 4, steps=0, episodes=0)
    assert (result["found"], result["grouped"]) == (4, 1)


def cart_episodes(place, gains, episodes):
    return holding_the_cart(place, gains).record(episodes, 10 * episodes, False)


def test_one_controller_is_one_behaviour_although_it_settles_into_different_cycles():
    assert infer_contexts(cart_episodes(0, [0.1, 0.3, 3, 1], 20), seed=0).n_contexts == 1


@pytest.mark.parametrize("gains", [[0.5, 1, 10, 2], [0.1, 0.3, 3, 1]], ids=["firm", "gentle"])
def test_controllers_that_hold_the_cart_in_three_places_are_three_behaviours(gains, tmp_path):
    mix = [cart_episodes(place, gains, episodes) for place, episodes in ((-1, 20), (0, 8), (1, 4))]
    infer_contexts(mix, seed=0).save(tmp_path / "encoder.zip")
    assert ContextEncoder.load(tmp_path / "encoder.zip").predict(mix).tolist() == [0] * 20 + [1] * 8 + [2] * 4


def test_a_hinge_fit_counts_no_error_beyond_a_limit():
    # Only the rows at ±1 fall short of their targets, so the weight minimises 2 (1 − w)² + w².
    features = np.array([[-5.0], [-1], [1], [5]])
    prior = Prior(np.eye(1), np.zeros(1))
    assert fit_hinge(features, np.sign(features[:, 0]), np.array([-1, 1]), prior, np.zeros(1)) == pytest.approx(2 / 3)


@pytest.mark.parametrize("seed", range(10))
def test_a_hinge_fit_separates_classes_that_can_be_separated(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(60, 20)) * rng.lognormal(size=(60, 1))
    targets = np.sign(features @ rng.normal(size=20))
    weights = fit_hinge(features, targets, np.array([-1, 1]), Prior(1e-3 * np.eye(20), np.zeros(20)), np.zeros(20))
    assert (targets * (features @ weights)).min() > 0.5


def test_a_real_expert_that_starts_to_either_side_is_one_behaviour(expert_data):
    assert infer_contexts(expert_data / "recorded/LunarLander-v3.npz", seed=0).n_contexts == 1


def test_a_real_expert_that_falls_in_some_episodes_is_one_behaviour(expert_data):
    expert = Demonstrations.load(expert_data / "recorded/Hopper-v5.npz").select(slice(40))
    assert [infer_contexts(expert, seed=seed).n_contexts for seed in range(6)] == [1] * 6


def test_two_unusual_episodes_of_a_real_expert_are_no_behaviour(expert_data):
    expert = Demonstrations.load(expert_data / "recorded/Acrobot-v1.npz")
    assert [infer_contexts(expert, seed=seed).n_contexts for seed in (2, 4)] == [1, 1]


@pytest.mark.parametrize(
    ("draw", "entropy"),
    [(lambda rng: rng.normal(size=20_000), 1.4189), (lambda rng: rng.standard_t(4, 20_000), 1.6818)],
    ids=["Gaussian", "Student"],
)
def test_a_clusters_likelihood_is_that_of_its_own_distribution(draw, entropy):
    values = 5 + 3 * draw(np.random.default_rng(0))
    assert _mean_log_likelihood(values) == pytest.approx(-entropy - np.log(3), abs=0.02)


def test_two_real_experts_at_one_task(expert_data):
    sac, tqc = (Demonstrations.load(expert_data / f"recorded/Hopper-v5{name}.npz") for name in ("", "-tqc"))
    both = [sac.select(slice(8)), tqc.select(slice(4))]
    assert infer_contexts(both, seed=0).predict(both).tolist() == [0] * 8 + [1] * 4


def test_inspect_shows_a_behaviour_of_one_episode_in_ten(tmp_path, capsys):
    from_the_middle(RARE).save(path := tmp_path / "expert.npz")
    assert main(["inspect", str(path)]) == 0
    text = capsys.readouterr().out
    assert "behaviours: 2\ncontext 0: 18 episodes" in text and "context 1: 2 episodes (18, 19), 15 steps" in text
    assert main(["inspect", str(path), "--contexts", "21"]) == 1 and "at least 21" in capsys.readouterr().err


def test_mistakes():
    found = from_the_middle([UP, DOWN])
    for kwargs, message in [({"n_contexts": 0}, "at least 1"), ({"n_contexts": 2, "context_size": 2}, "not both")]:
        with pytest.raises(ValueError, match=message):
            infer_contexts(found, **kwargs)
    with pytest.raises(ValueError, match="where episodes end"):
        infer_contexts(Demonstrations.from_arrays(np.eye(5), np.arange(5)))
    encoder = infer_contexts(found, 1)
    with pytest.raises(ValueError, match="actions=False"):
        encoder.predict(Demonstrations.load(found, actions=False))
    with pytest.raises(ValueError, match="same environment"):
        encoder.predict(Line.demonstrations())
    with pytest.raises(ValueError, match="context_size"):
        encoder.belief(found)
    with pytest.raises(ValueError, match="continuous"):
        TrainEncoderCallback(encoder, encoder.label(found))


def test_a_belief_is_the_product_of_its_factors_and_the_prior():
    factors = belief.Factors(2, 1)
    factors.network = th.nn.Identity()
    # Precisions 4 and 9, at means 1 and -2: with N(0, 1), the precision is 14, and the mean (4 - 18) / 14.
    mean, precision = factors(th.tensor([[1, np.log(np.expm1(2))], [-2, np.log(np.expm1(3))]]))
    assert (mean.item(), precision.item()) == pytest.approx((-1, 14))


def to_goals(goals, seed=0):
    rng = np.random.default_rng(seed)
    return Demonstrations.join(
        Demonstrations.record(
            lambda obs, g=goal: np.clip([g - obs[0] + 0.1 * rng.normal()], -1, 1), Line(), 1, seed + i
        )
        for i, goal in enumerate(goals)
    )


GOALS = np.linspace(-3, 3, 40)


@pytest.fixture(scope="module")
def continuous(tmp_path_factory):
    """An encoder's file, and the demonstrations that it has labelled."""
    encoder = infer_contexts(found := to_goals(GOALS), seed=0, context_size=1)
    encoder.save(path := tmp_path_factory.mktemp("encoder") / "encoder.zip")
    return path, encoder.label(found)


def test_one_demonstration_tells_an_unseen_goal(continuous):
    encoder, labelled, unseen = ContextEncoder.load(continuous[0]), continuous[1], [-2.4, -0.7, 1.1, 2.2]
    np.testing.assert_array_equal(encoder.predict(labelled), labelled.contexts)
    nearest = np.abs(encoder.predict(to_goals(unseen, seed=100)) - labelled.contexts.T).argmin(1)
    np.testing.assert_allclose(GOALS[nearest], unseen, atol=0.4)


def test_a_context_of_two_numbers_tells_both_axes_of_a_goal():
    """With these seeds, one number readily winds through the whole maze, and the other says nothing."""
    env, rng, goals = gym.make("sb3_adversarial/GoalMaze-v0"), np.random.default_rng(700_000), {}

    def act(_):
        goals[env.unwrapped.goal] = None
        return np.clip(env.unwrapped.expert_action() + 0.2 * rng.normal(size=2), -1, 1)

    found = Demonstrations.record(act, env, 100, seed=700_000)
    contexts = np.column_stack([infer_contexts(found, seed=6, context_size=2).predict(found), np.ones(100)])
    assert (np.sqrt(np.linalg.lstsq(contexts, list(goals), rcond=None)[1] / 100) < 0.1).all()


def test_a_belief_narrows_as_evidence_arrives_in_any_order(continuous):
    encoder, steps = ContextEncoder.load(continuous[0]), continuous[1].select(5).transitions()
    prior, late, whole = encoder.belief(), encoder.belief(steps.take(slice(7, None))), encoder.belief(steps)
    assert (prior.mean, prior.std) == (0, 1) and whole.std < late.std < 1
    in_two_parts = encoder.belief(steps.take(slice(7)), prior=late)
    np.testing.assert_allclose([in_two_parts.mean, in_two_parts.std], [whole.mean, whole.std], atol=1e-4)


def test_a_context_is_drawn_from_a_belief_at_each_reset_and_when_it_changes():
    env = ContextWrapper(Line(), [[0.0]])
    env.set_context(belief.Belief(np.array([5.0]), np.array([0.5])))
    drawn = [env.reset(seed=seed)[0][-1] for seed in range(200)]
    assert (np.mean(drawn), np.std(drawn)) == pytest.approx((5, 0.5), abs=0.1)
    assert env.step([0])[0][-1] == drawn[-1]
    env.set_context(belief.Belief(np.array([-3.0]), np.array([1e-3])))
    assert env.step([0])[0][-1] == pytest.approx(-3, abs=0.01)


def test_the_wrapper_hands_over_whole_episodes_only_when_asked():
    env = ContextWrapper(Line(), [[1.0], [2.0]])
    Demonstrations.record(lambda _: [1.0], env, 1)
    assert env.take_episodes() == []
    played = Demonstrations.record(lambda _: [0.5], env, 1, seed=0).transitions()
    ((steps, context),) = env.take_episodes(keep_recording=False)
    np.testing.assert_array_equal(
        np.hstack([steps.obs, steps.next_obs]), np.hstack([played.obs, played.next_obs])[:, [0, 1, 3, 4]]
    )
    assert context == played.obs[0, -1] and (steps.actions == 0.5).all()


def test_the_encoder_learns_to_read_the_policys_episodes(continuous):
    encoder, labelled = ContextEncoder.load(continuous[0]), continuous[1]
    model = tiny_model("PPO", vec(lambda: ContextWrapper(Line(), labelled.contexts), 16), n_steps=20, batch_size=320)
    rows = th.tensor(np.hstack(encoder.reader(Demonstrations.record(lambda _: [0.0], Line(), 1, 0).transitions())))
    contexts, before = th.tensor(labelled.contexts), weights(encoder.factors)
    # This policy ignores its context, so the encoder should become less sure of what its episodes mean.
    at_first = encoder.factors.surprise(rows.float(), contexts).item()
    model.learn(1600, [tiny_callback("AIRL", labelled), TrainEncoderCallback(encoder, labelled)])
    assert encoder.factors.surprise(rows.float(), contexts) < 0.8 * at_first
    assert not th.equal(before, weights(encoder.factors))
    with pytest.raises(ValueError, match="ContextWrapper"):
        tiny_model("PPO", Line()).learn(8, TrainEncoderCallback(encoder, labelled))


@pytest.mark.parametrize(("barrier", "open_side"), [("left", 1), ("right", -1)])
def test_the_goal_mazes_expert_goes_round_the_wall(barrier, open_side):
    env = gym.make("sb3_adversarial/GoalMaze-v0", barrier=barrier, goal=(-0.8 * open_side, 0.5))
    steps = Demonstrations.record(lambda _: env.unwrapped.expert_action(), env, 10, seed=0).transitions()
    crossings = steps.next_obs[(steps.obs[:, 1] < 0) & (steps.next_obs[:, 1] >= 0), 0]
    assert len(crossings) == 10 and (open_side * crossings > 0.2).all() and steps.rewards[49::50].min() > -0.01
    blocked = Demonstrations.record(lambda obs: [-open_side, float(open_side * obs[0] < 0)], env, 5, seed=0)
    assert blocked.transitions().next_obs[:, 1].max() < 0
    check_env(GoalMazeEnv(barrier), skip_render_check=True)
    assert env.action_space == spaces.Box(-1, 1, (2,))


def test_the_benchmark_gives_each_behaviour_a_label_of_its_own():
    truth = np.array([0, 0, 0, 1])
    assert matching(np.array([1, 1, 2, 0]), truth).tolist() == [1, 0]
    assert matching(np.zeros(4, int), truth).tolist() == [0, 1]
