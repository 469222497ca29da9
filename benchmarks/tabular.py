"""Section 7.1 of the AIRL paper: a random MDP, small enough to train the discriminator on exact occupancies."""

import numpy as np
import torch as th
from gymnasium import spaces
from torch.nn import functional as F

from sb3_adversarial import AIRL, Transitions

STATES, ACTIONS, GAMMA, START = 16, 4, 0.9, 1
TRUE_REWARD = np.zeros((STATES, ACTIONS))
TRUE_REWARD[0] = 1


def random_dynamics(rng, self_loop):
    """``P[s, a, s′]``. In state 0, the action ``self_loop`` stays there."""
    weights = np.exp(rng.random((STATES, ACTIONS, STATES)))
    np.put_along_axis(weights, rng.integers(STATES, size=(STATES, ACTIONS, 12)), 0, axis=2)
    weights[0, self_loop] = np.eye(STATES)[0]
    return weights / weights.sum(axis=2, keepdims=True)


def action_values(dynamics, reward, value_of):
    values = np.zeros((STATES, ACTIONS))
    for _ in range(120):
        values = reward + GAMMA * dynamics @ value_of(values, axis=1)
    return values


def soft_policy(dynamics, reward):
    values = action_values(dynamics, reward, np.logaddexp.reduce)
    return np.exp(values - np.logaddexp.reduce(values, axis=1, keepdims=True))


def greedy_policy(dynamics, reward):
    return np.eye(ACTIONS)[action_values(dynamics, reward, np.max).argmax(axis=1)]


def occupancy(dynamics, policy):
    """The discounted share of time spent in each ``(s, a)``."""
    moves = np.einsum("sa,sat->ts", policy, dynamics)
    return np.linalg.solve(np.eye(STATES) - GAMMA * moves, (1 - GAMMA) * np.eye(STATES)[START])[:, None] * policy


def transfer_score(dynamics, reward):
    """The true return of the policy that is optimal for ``reward``: 0 for a random policy, 1 for the best."""
    policies = greedy_policy(dynamics, reward), greedy_policy(dynamics, TRUE_REWARD), np.full_like(reward, 1 / ACTIONS)
    learned, best, random = ((occupancy(dynamics, policy) * TRUE_REWARD).sum() for policy in policies)
    return (learned - random) / (best - random)


def learn_and_transfer(run, inputs, rounds):
    rng = np.random.default_rng(run.seed)
    th.manual_seed(run.seed)
    dynamics, new_dynamics = random_dynamics(rng, self_loop=0), random_dynamics(rng, self_loop=1)
    state, action, next_state = np.indices(dynamics.shape).reshape(3, -1)
    # A table where a linear map of one-hot inputs is one; a state-action table needs a hidden layer.
    net_arch = [64] if "action" in inputs else []
    airl = AIRL(
        spaces.Discrete(STATES),
        spaces.Discrete(ACTIONS),
        GAMMA,
        inputs=inputs,
        net_arch=net_arch,
        potential_net_arch=[],
    )
    optimizer = th.optim.Adam(airl.parameters(), 0.01)
    every_step = airl.encode(Transitions(state, action, next_state, np.zeros(len(state), bool)))

    def weights(policy):
        return th.tensor((occupancy(dynamics, policy)[..., None] * dynamics).ravel())

    def table(function):
        return (function(every_step).detach().numpy().reshape(dynamics.shape) * dynamics).sum(axis=2)

    expert = weights(soft_policy(dynamics, TRUE_REWARD))
    for _ in range(rounds):
        # Soft value iteration adds the −log π of AIRL's reward itself.
        policy = soft_policy(dynamics, table(airl.shaped_reward))
        batch, learner = every_step._replace(log_prob=th.tensor(np.log(policy[state, action]))), weights(policy)
        for _ in range(5):
            logits = airl(batch)
            optimizer.zero_grad()
            (expert @ F.softplus(-logits) + learner @ F.softplus(logits)).backward()
            optimizer.step()
    reward = table(airl.exported_reward)
    return {
        "correlation": round(np.corrcoef(reward.ravel(), TRUE_REWARD.ravel())[0, 1], 4),
        "same_dynamics": round(transfer_score(dynamics, reward), 4),
        "transfer": round(transfer_score(new_dynamics, reward), 4),
        "reward": reward.round(3).tolist(),
    }
