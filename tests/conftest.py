import os
from pathlib import Path

import pytest
import torch as th
from hypothesis import settings

th.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def expert_data():
    """The folder of real expert data, which is not part of the repository."""
    folder = os.environ.get("SB3_ADVERSARIAL_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SB3_ADVERSARIAL_TEST_DATA is not set")
    return Path(folder)
