"""What the report suggests, for logs and evaluations that are made up."""

import numpy as np
import pytest

from sb3_adversarial import Demonstrations
from sb3_adversarial.evaluation.comparison import Gain
from sb3_adversarial.evaluation.intervals import Estimate
from sb3_adversarial.report.advice import advise, trend
from sb3_adversarial.runs.folder import RunFolder
from sb3_adversarial.runs.settings import RunSettings
from tests.evaluation.test_verdict import comparison_of, outcome

RISING = np.linspace(0, 50, 12)
FALLEN = np.array([0, 30, 60, 80, 80, 80, 70, 65, 60, 55, 50, 45.0])
LEVEL = 50 + np.arange(12) / 10
HALFWAY = comparison_of(outcome(50), outcome(100))


@pytest.fixture
def advice(tmp_path):
    def text(comparison=HALFWAY, curve=LEVEL, gaps=None, box=True, settings=None, **metrics):
        given = {"env": "Any-v0", "demos": "expert.npz", **(settings or {})}
        expert = Demonstrations.from_arrays(np.eye(3), np.arange(3))
        run = RunFolder.create(tmp_path, RunSettings.from_options(given), expert, None)
        run.files.clone.mkdir()
        run.files.cloned_model.touch()
        run.files.best_model.touch()
        logger = run.logs.new_logger()
        for step, value in enumerate(curve):
            row = {"time/total_timesteps": step + 1, "rollout/ep_rew_mean": value, "rollout/success_share": value / 100}
            row |= {f"discriminator/{name}": each for name, each in (metrics | {"distance": 1 - value / 100}).items()}
            for key, each in row.items():
                logger.record(key, each)
            logger.dump()
        logger.close()
        return " ".join(advise(run, comparison, gaps or {}, box))

    return text


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ({"curve": RISING}, "return is still improving"),
        ({"curve": FALLEN}, "best_model.zip came nearest"),
        ({}, "no trend beyond noise. Try --preset off-policy"),
        ({"box": False}, "--preset frugal"),
        ({"box": False, "settings": {"preset": "frugal"}}, "Try more demonstrations"),
        ({"curve": RISING[:3]}, "Too few episodes"),
        ({"expert_accuracy": 0.99, "policy_accuracy": 0.99}, "raise gradient_penalty"),
        ({"expert_accuracy": 0.5, "policy_accuracy": 0.5}, "Raise gradient_steps"),
        ({"gaps": {"obs[3]": 2.0}}, "differs most in obs[3]"),
        ({"curve": FALLEN, "settings": {"retrained_from": "first"}}, "flaw in the reward"),
        ({"curve": RISING, "comparison": comparison_of(outcome(distance=0.5), outcome())}, "distance is still"),
        ({"curve": 2 * RISING, "comparison": comparison_of(outcome(success=0.5), outcome())}, "success rate is still"),
        ({"comparison": comparison_of(outcome(95), outcome(100))}, "Deploy"),
    ],
)
def test_the_advice_follows_the_symptoms(advice, case, words):
    assert words in advice(**case)


def test_a_distance_alone_never_says_deploy(advice):
    text = advice(comparison_of(outcome(distance=0), outcome()))
    assert "evaluate --video" in text and "deploy" not in text.lower()


def test_a_policy_that_never_moved_is_called_the_clone_whatever_its_curve(advice):
    text = advice(curve=RISING, actor_speed=0.0, expert_accuracy=0.55, policy_accuracy=0.55)
    assert "still the clone" in text and "55%" in text and "protect_clone=false" in text and "longer" not in text


@pytest.mark.parametrize(("speed", "reason"), [(0.1, "warmup_steps"), (0.0, "protect_clone")])
def test_so_is_one_that_takes_the_clones_actions(advice, speed, reason):
    gain = Gain("return", Estimate(0, 0, 0), acts_as_clone=True)
    text = advice(comparison_of(outcome(50), outcome(100), gain=gain), RISING, actor_speed=speed)
    assert "still the clone" in text and reason in text and "improving" not in text


@pytest.mark.parametrize(("high", "is_named"), [(-1, True), (1, False)])
def test_the_clones_file_is_named_only_if_it_is_better_beyond_noise(advice, high, is_named):
    comparison = comparison_of(outcome(50), outcome(100), gain=Gain("return", Estimate(-20, -40 - high, high)))
    assert ("model.zip, or train again" in advice(comparison)) == is_named


def test_noise_is_seldom_called_a_trend():
    curves = np.random.default_rng(0).normal(size=(500, 40))
    assert np.mean([trend(curve, 0) == "level" for curve in curves]) > 0.95
    assert np.mean([trend(curve + np.arange(40) / 4, 0) == "better" for curve in curves]) > 0.95
