"""Three known episodes, for tests that write them in some format and read them back."""

import numpy as np

LENGTHS = (4, 2, 4)
#: The second episode terminates; the others time out.
TERMINATED = (False, True, False)
_rng = np.random.default_rng(0)
OBS = [_rng.normal(size=(length + 1, 3)).round(3) for length in LENGTHS]
ACTIONS = [_rng.uniform(-1, 1, (length, 2)).round(3) for length in LENGTHS]
REWARDS = [np.arange(length) + 0.5 for length in LENGTHS]

LAST = np.concatenate([np.arange(length) == length - 1 for length in LENGTHS])
IDS = np.repeat(np.arange(3), LENGTHS)
FLAT = {
    "observations": np.concatenate([obs[:-1] for obs in OBS]),
    "actions": np.concatenate(ACTIONS),
    "rewards": np.concatenate(REWARDS),
    "next_observations": np.concatenate([obs[1:] for obs in OBS]),
    "terminals": LAST & (IDS == 1),
    "timeouts": LAST & (IDS != 1),
}


def assert_is_the_sample(demonstrations, final=True, rewards=True):
    """:param final: Whether the format keeps each episode's final observation."""
    rows, steps = np.ones(10, bool) if final else ~LAST, demonstrations.transitions()
    assert tuple(demonstrations.episode_lengths) == LENGTHS
    assert tuple(demonstrations._episodes.terminated) == TERMINATED
    np.testing.assert_allclose(steps.obs, FLAT["observations"][rows], atol=1e-6)
    np.testing.assert_allclose(steps.actions, FLAT["actions"][rows], atol=1e-6)
    np.testing.assert_allclose(steps.next_obs, FLAT["next_observations"][rows], atol=1e-6)
    np.testing.assert_array_equal(steps.terminated, FLAT["terminals"][rows])
    if rewards:
        np.testing.assert_allclose(demonstrations.returns, [8, 2, 8])
