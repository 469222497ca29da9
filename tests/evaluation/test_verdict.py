"""The verdict, the gain over the clone, and how figures are printed."""

import re

import gymnasium as gym
import numpy as np
import pytest

from sb3_adversarial import Demonstrations
from sb3_adversarial.evaluation import summary
from sb3_adversarial.evaluation.comparison import Comparison
from sb3_adversarial.evaluation.intervals import Estimate
from sb3_adversarial.evaluation.scores import Outcome, Scorer
from sb3_adversarial.evaluation.trial import Trial
from sb3_adversarial.evaluation.verdict import judge, verdict_without_reward
from sb3_adversarial.sb3.models import make_env, vectorize
from tests.evaluation.test_evaluation import Walk, walker
from tests.tasks import Line


def outcome(mean_return=0.0, success=None, distance=np.nan):
    successes = None if success is None else np.arange(20) < round(20 * success)
    return Outcome(np.full(20, mean_return), np.ones(20), successes, distance, mean_return != 0)


def comparison_of(policy, expert, **kwargs):
    """Random play has a return of 0 and a distance of 1, and never succeeds."""
    random = outcome(success=None if policy.successes is None else 0, distance=1)
    return Comparison(Trial(), {"policy": policy, "expert": expert, "random": random}, **kwargs)


@pytest.mark.parametrize(
    ("policy", "expert", "value", "words"),
    [
        (outcome(success=0.45, distance=0.07), outcome(success=1), "short", "45% of episodes, and the expert in 100%"),
        (outcome(95, success=0.45), outcome(100, success=1), "short", "45%"),
        (outcome(50, success=1), outcome(100, success=1), "expert", "100%"),
        (outcome(success=0.45), outcome(success=0.5), "expert", "may be as low as 26%"),
        (outcome(success=0.8), outcome(success=1), "short", "may be as high as 92%"),
        (outcome(success=0.45, distance=0.07), outcome(), "short", "45%"),
        (outcome(95, success=0.45), outcome(100), "unknown", "not recorded"),
        (outcome(95, success=0), outcome(100, success=0), "expert", "score is 0.95"),
        (outcome(85), outcome(100), "short", "score is 0.85"),
        (outcome(distance=0), outcome(), "unknown", "1.00, by distance"),
        (outcome(distance=0.5), outcome(), "short", "0.50, by distance"),
        (outcome(5, distance=1), outcome(-1, distance=2), "unknown", "apart from random play"),
    ],
)
def test_success_decides_where_it_is_known_and_a_distance_never_says_expert(policy, expert, value, words):
    comparison = comparison_of(policy, expert)
    assert summary.to_data(comparison)["verdict"] == value and words in judge(comparison).text


@pytest.mark.parametrize(
    ("env", "expert", "policy", "value"),
    [
        (Walk(), walker, walker, "expert"),
        (Walk(), walker, lambda obs: [3.3 - obs[0]], "short"),
        (Line(), lambda obs: [3 - obs[0]], lambda obs: [3 - obs[0]], "unknown"),
        (Line(), lambda obs: [3 - obs[0]], lambda obs: [-obs[0]], "short"),
    ],
)
def test_the_verdict_with_the_reward_hidden(env, expert, policy, value):
    demonstrations = Demonstrations.record(expert, env, 10, seed=0)
    assert verdict_without_reward(demonstrations, Demonstrations.record(policy, env, 10, seed=1), env).value == value


def test_episodes_of_different_lengths_come_in_the_order_of_their_seeds():
    alone = [Demonstrations.record(lambda obs: int(obs[2] > 0), "CartPole-v1", 1, 5 + i).returns[0] for i in range(7)]
    played = Trial(7, 5).play(lambda obs: int(obs[2] > 0), make_env("CartPole-v1", {}, 4))
    assert played.returns.tolist() == alone and alone[:4] != sorted(alone[:4])


def gain_between(make_one, expert, policy, clone):
    env = vectorize(make_one, 3, 0)
    trial = Trial(10)
    demonstrations = Demonstrations.record(expert, env, 3, seed=0)
    played = {"policy": trial.play(policy, env), "clone": trial.play(clone, env), "random": trial.play_randomly(env)}
    return Comparison.of(trial, played, demonstrations, Scorer(demonstrations, env))


def test_pairing_shows_a_gain_that_is_small_beside_the_spread_of_episodes():
    comparison = gain_between(Line, lambda obs: [3 - obs[0]], lambda obs: [3 - obs[0]], lambda obs: [2.98 - obs[0]])
    assert comparison.table["policy"]["return"].low < comparison.table["clone"]["return"].mean
    gain = summary.to_data(comparison)["gain_over_clone"]
    assert [gain["mean"], *gain["interval"]] == pytest.approx([0.02] * 3, abs=1e-5)
    assert re.search("gain over the clone: 0.020+ in return, so it beats cloning$", summary.headline(comparison))


def unrewarded_line():
    return gym.wrappers.TransformReward(Line(), lambda _: 0.0)


@pytest.mark.parametrize(
    ("make_one", "policy", "clone", "words"),
    [
        (lambda: Walk(pay=0), lambda _: [0], walker, "-100% in success, so cloning alone does better"),
        (unrewarded_line, walker, lambda _: [0], "in distance, so it beats cloning"),
        (Line, lambda obs: obs[1:], lambda _: [0], "in return, too close to tell without more --episodes"),
        (lambda: Walk(pay=0), walker, lambda obs: [3.9 - obs[0]], "none, with the same success every time"),
        (Line, walker, walker, "it still acts as the clone does at every step"),
    ],
)
def test_the_gain_takes_the_best_measure_that_there_is(make_one, policy, clone, words):
    comparison = gain_between(make_one, walker, policy, clone)
    assert summary.headline(comparison).endswith(words)


@pytest.mark.parametrize(
    ("estimate", "text"),
    [
        ((0.812, 0.803, 0.821), "0.812 (0.803 to 0.821)"),
        ((0.04, 0.01, 0.07), "0.040 (0.010 to 0.070)"),
        ((-6.3, -7, -5.6), "-6.3 (-7.0 to -5.6)"),
        ((500, 499.99, 500.01), "500.0"),
        ((0, 0, 0), "0.0"),
    ],
)
def test_a_return_has_the_digits_that_its_interval_needs(estimate, text):
    assert Estimate(*estimate).text() == text
