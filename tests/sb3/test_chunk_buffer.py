"""A chunk never spans an episode's end, a reset or the buffer's newest step."""

import numpy as np
from gymnasium import spaces

from sb3_adversarial.sb3.chunk_buffer import ChunkBuffer


def test_every_chunk_of_a_ring_that_has_wrapped():
    line = spaces.Box(-100, 100, (1,))
    buffer = ChunkBuffer(8, line, line, "cpu", n_steps=3, gamma=0.5)
    # 3 terminates and 21 times out. After 31, a new learn() resets the environment.
    for state in (0, 1, 2, 3, 20, 21, 30, 31, 40, 41):
        obs = np.array([[state]], np.float32)
        done = np.array([state in (3, 21)])
        buffer.add(obs, obs + 1, obs, np.ones(1), done, [{"TimeLimit.truncated": state == 21}])
    found = {tuple(row) for row in np.hstack([column.flatten(1) for column in buffer.sample(200)]).tolist()}
    # The state, three actions, the next state, whether it terminated, the reward and the discount.
    assert found == {
        (2, 2, 3, 3, 4, 1, 1.5, 0.25),
        (3, 3, 3, 3, 4, 1, 1, 0.5),
        *((state, state, state + 1, state + 1, state + 2, 0, 1.5, 0.25) for state in (20, 30, 40)),
        *((state, state, state, state, state + 1, 0, 1, 0.5) for state in (21, 31, 41)),
    }
