"""Behaviour cloning of an SB3 model's own policy, as a warm start."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from torch.nn import functional as F
from tqdm import tqdm

from sb3_adversarial.core import options
from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.observations import leaves
from sb3_adversarial.core.tensors import own_torch_random
from sb3_adversarial.data.demonstrations import Demonstrations, expert_data
from sb3_adversarial.data.expert import ExpertData
from sb3_adversarial.learners import learner_class
from sb3_adversarial.learners.density import PolicyDensity, has_density, is_recurrent, require_valid_masks

_ROWS_PER_PASS = 2048
_ENOUGH_EPISODES_TO_HOLD_OUT = 10
# As if from this many steps. Otherwise the first rollouts would move the statistics, and the cloned policy with them.
_STATISTICS_WEIGHT = 1e7


def behavior_clone(
    model: Any,
    demonstrations: Any,
    *,
    epochs: int = 100,
    batch_size: int = 256,
    learning_rate: float = 3e-3,
    validation_fraction: float = 0.1,
    patience: int = 10,
    seed: int | None = None,
    progress_bar: bool = False,
) -> dict[str, list[float]]:
    """Fit ``model.policy`` to the demonstrations' actions, and keep the epoch with the lowest validation loss.

    A VecNormalize that is still training first takes its observation statistics from the demonstrations.

    :param demonstrations: A ``Demonstrations``, or anything that ``Demonstrations.load`` takes.
    :param epochs: The most passes over the data.
    :param validation_fraction: The share held out; with 0, every epoch runs and the last is kept.
    :param patience: Stop after this many epochs without a better validation loss.
    :param seed: The model's by default.
    :return: "train_loss" and "validation_loss" for each epoch.
    """
    epochs, batch_size = options.integer("epochs", epochs, 1), options.integer("batch_size", batch_size, 1)
    learning_rate, patience = (
        options.number("learning_rate", learning_rate, 0),
        options.integer("patience", patience, 1),
    )
    validation_fraction = options.number("validation_fraction", validation_fraction, 0, 0.9)
    expert, coordinates = _expert_for(model, demonstrations)
    policy, rng = model.policy, np.random.default_rng(model.seed if seed is None else seed)
    training, validation = _split(expert, rng, validation_fraction, is_recurrent(policy))
    _adopt_statistics(model, expert, coordinates)
    loss_of = _loss_function(model, expert, coordinates)
    optimizer = th.optim.Adam(policy.parameters(), learning_rate)
    history: dict[str, list[float]] = {"train_loss": [], "validation_loss": []}
    bar = tqdm(desc="Cloning", total=epochs, unit="epoch", disable=not progress_bar)
    was_training, best, best_epoch = policy.training, _copy_weights(policy), 0
    try:
        with own_torch_random(rng, model.device), _quick_batch_statistics(policy):
            for epoch in range(epochs):
                optimizer.param_groups[0]["lr"] = learning_rate * (1 - epoch / epochs)
                policy.set_training_mode(True)
                batches = _batches(expert, training, rng, batch_size, is_recurrent(policy))
                history["train_loss"].append(
                    float(np.mean([_step(policy, optimizer, loss_of(rows)) for rows in batches]))
                )
                policy.set_training_mode(False)
                if len(validation):
                    history["validation_loss"].append(_mean_loss(loss_of, validation))
                if not len(validation) or np.argmin(history["validation_loss"]) == epoch:
                    best, best_epoch = _copy_weights(policy), epoch
                bar.set_postfix({name: values[-1] for name, values in history.items() if values}, refresh=False)
                bar.update()
                if epoch - best_epoch >= patience:
                    break
    finally:
        bar.close()
        policy.load_state_dict(best)
        policy.zero_grad()
        policy.set_training_mode(was_training)
    for online, target in (
        ("actor", "actor_target"),
        ("q_net", "q_net_target"),
        ("quantile_net", "quantile_net_target"),
    ):
        if hasattr(policy, target):
            getattr(policy, target).load_state_dict(getattr(policy, online).state_dict())
    return history


def _expert_for(model: Any, demonstrations: Any) -> tuple[ExpertData, Coordinates]:
    learner_class(model)
    if (env := model.get_env()) is None:
        raise ValueError("Cloning needs the model's environment, to see how it is wrapped. Call model.set_env first.")
    expert = expert_data(Demonstrations.load(demonstrations), env)
    if expert.episodes.actions is None:
        raise ValueError("Cloning needs actions, and these demonstrations have none. Use GAIL or AMP without it.")
    if is_recurrent(model.policy):
        expert.episodes.require_marked("Cloning a recurrent policy")
    expert.warn()
    return expert, Coordinates(env)


def _split(
    expert: ExpertData, rng: np.random.Generator, fraction: float, recurrent: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Whole episodes where there are enough of them, since neighbouring steps are much alike."""
    rows = expert.usable_rows(needs_next_obs=False, needs_terminal_obs=False)
    episodes = expert.episode_ids[rows]
    by_episode = len(np.unique(episodes)) >= (2 if recurrent else _ENOUGH_EPISODES_TO_HOLD_OUT)
    units = episodes if by_episode else rows
    distinct = rng.permutation(np.unique(units))
    held_out = np.isin(units, distinct[: min(math.ceil(fraction * len(distinct)), len(distinct) - 1)])
    return rows[~held_out], rows[held_out]


def _batches(
    expert: ExpertData, rows: np.ndarray, rng: np.random.Generator, size: int, recurrent: bool
) -> list[np.ndarray]:
    # A recurrent policy replays whole episodes, so its batches keep them together.
    keys = rng.random(expert.episode_ids[-1] + 1)[expert.episode_ids[rows]] if recurrent else rng.random(len(rows))
    return np.array_split(rows[np.argsort(keys, kind="stable")], max(len(rows) // size, 1))


def _adopt_statistics(model: Any, expert: ExpertData, coordinates: Coordinates) -> None:
    normalizer = coordinates.normalizer
    if normalizer is None or not normalizer.training:
        return
    statistics = {key: RunningMeanStd(shape=old.mean.shape) for key, old in leaves(normalizer.obs_rms).items()}
    rows = np.arange(expert.episodes.n_steps)
    for part in np.array_split(rows, math.ceil(len(rows) / _ROWS_PER_PASS)):
        frames = leaves(coordinates.normalizer_input(expert.take(part).obs))
        for key, running in statistics.items():
            running.update(frames[key].astype(float))
    for running in statistics.values():
        running.count = max(running.count, _STATISTICS_WEIGHT)
    normalizer.obs_rms = statistics.get("", statistics)
    # It was normalised by the old statistics; SB3 resets the environment when there is none.
    model._last_obs = None


@contextmanager
def _quick_batch_statistics(policy: Any) -> Iterator[None]:
    """CrossQ's batch norm averages over a hundred steps, and would lag behind so short a fit."""
    momenta = {layer: layer.momentum for layer in policy.modules() if getattr(layer, "momentum", None)}
    try:
        for layer, momentum in momenta.items():
            layer.momentum = max(momentum, 0.2)
        yield
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum


def _loss_function(model: Any, expert: ExpertData, coordinates: Coordinates) -> Callable[[np.ndarray], th.Tensor]:
    policy = model.policy
    density = PolicyDensity(policy, coordinates, expert.episodes.action_masks is not None)
    if density.use_masks:
        require_valid_masks(expert.episodes, model.action_space)

    def loss(rows: np.ndarray) -> th.Tensor:
        if is_recurrent(policy):
            return -density.replayed_log_prob(expert, rows).mean()
        batch = expert.take(rows)
        if has_density(policy):
            return -density.log_prob(batch).mean()
        obs = density.tensors(batch.obs)
        if isinstance(model.action_space, spaces.Box):
            targets = policy.scale_action(batch.actions).clip(-1, 1).reshape(len(rows), -1)
            return F.mse_loss(policy.actor(obs), th.tensor(targets, dtype=th.float32, device=model.device))
        values = policy.q_net(obs) if hasattr(policy, "q_net") else policy.quantile_net(obs).mean(dim=1)
        return F.cross_entropy(values, th.tensor(batch.actions, device=model.device))

    return loss


def _step(policy: Any, optimizer: th.optim.Optimizer, loss: th.Tensor) -> float:
    if not math.isfinite(value := loss.item()):
        raise FloatingPointError(
            "The cloning loss is not finite; the best weights so far are kept. Lower learning_rate."
        )
    optimizer.zero_grad()
    loss.backward()
    th.nn.utils.clip_grad_norm_(policy.parameters(), 10.0)
    optimizer.step()
    return value


@th.no_grad()
def _mean_loss(loss_of: Callable[[np.ndarray], th.Tensor], rows: np.ndarray) -> float:
    parts = np.array_split(rows, math.ceil(len(rows) / _ROWS_PER_PASS))
    return sum(loss_of(part).item() * len(part) for part in parts) / len(rows)


def _copy_weights(policy: th.nn.Module) -> dict[str, th.Tensor]:
    return {name: tensor.clone() for name, tensor in policy.state_dict().items()}
