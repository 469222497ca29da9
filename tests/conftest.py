import os
from pathlib import Path

import pytest
import torch as th
from hypothesis import settings
from stable_baselines3.common.utils import set_random_seed

th.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded_global_generators():
    """Otherwise a test's draws depend on which tests its worker happened to run before."""
    set_random_seed(0)


@pytest.fixture
def expert_data():
    """The folder of real expert data, which is not part of the repository."""
    folder = os.environ.get("SB3_ADVERSARIAL_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SB3_ADVERSARIAL_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(autouse=True, scope="module")
def brief_reward_fits(request):
    """Every ``train`` fits a reward. Only the modules that say FITS_REWARDS look at how good it is."""
    with pytest.MonkeyPatch.context() as patch:
        if not getattr(request.module, "FITS_REWARDS", False):
            patch.setattr("sb3_adversarial.rewards.fitting.fit._MOST_STEPS", 6)
            patch.setattr("sb3_adversarial.rewards.fitting.sources._MOST_PLAY", 64)
        yield
