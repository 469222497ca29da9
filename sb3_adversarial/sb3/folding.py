"""Moves observation statistics into a policy's first layers, so that it acts on raw observations."""

import copy
import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn
from torch.nn import functional as F

from sb3_adversarial.core.archive import PathLike, atomic_write
from sb3_adversarial.core.coordinates import UNCLIPPED
from sb3_adversarial.core.observations import Obs, TensorObs, leaves, map_obs, stack
from sb3_adversarial.sb3.actor import Actor, evaluation_mode
from sb3_adversarial.sb3.normalization import usable_variance

_CHECKED_ROWS = 256
_SATURATED = 30.0
#: The largest change that folding may make to an output, in deviations of that output.
_TOLERANCE = 1e-2


@contextmanager
def standardized_inputs(actor: Actor, sample: TensorObs) -> Iterator[None]:
    """For a while the actor's first layer works in the units of ``sample``, where it learns sooner."""
    if not (layers := actor.input_layers()):
        yield
        return
    layer = layers[0]
    features = actor.features(sample).cpu().double()
    scale = th.tensor(
        np.sqrt(
            usable_variance(
                features.mean(dim=0).numpy(), features.var(dim=0, correction=0).numpy(), np.dtype(np.float32)
            )
        )
    )
    mean = features.mean(dim=0)
    # Weights that would saturate the layer were never trained on these inputs, and start better as they are.
    if F.linear(features, layer.weight.data.cpu().double(), layer.bias.data.cpu().double()).abs().mean() < _SATURATED:
        _fold(layer, -mean / scale, 1 / scale)
    shift = mean.float().to(layer.weight.device)
    factor = (1 / scale).float().to(layer.weight.device)
    hook = layer.register_forward_pre_hook(lambda _, inputs: (inputs[0] - shift) * factor)
    try:
        yield
    finally:
        hook.remove()
        _fold(layer, mean, scale)


@contextmanager
def standardized_outputs(layer: nn.Linear, middle: th.Tensor, unit: th.Tensor) -> Iterator[None]:
    """For a while the layer's outputs count ``unit`` from ``middle``, so that one learning rate suits any actions."""
    weight = layer.weight.data / unit[:, None]
    bias = (layer.bias.data - middle) / unit
    if weight.abs().sum(dim=1).max() + bias.abs().max() < _SATURATED * layer.in_features**0.5:  # As for the inputs.
        layer.weight.data.copy_(weight)
        layer.bias.data.copy_(bias)
    hook = layer.register_forward_hook(lambda _, __, output: th.addcmul(middle, output, unit))
    try:
        yield
    finally:
        hook.remove()
        layer.weight.data *= unit[:, None]
        layer.bias.data.mul_(unit).add_(middle)


def save_policy(model: BaseAlgorithm, path: PathLike) -> None:
    """Save a model that acts on raw observations by itself: ``PPO.load(path).predict(obs)``.

    Its VecNormalize is folded into its first layers. Where that would change its actions, this warns, and saves the
    VecNormalize in a folder of the file's name, as RL Zoo does.
    """
    path = Path(path).expanduser()
    path = path if path.suffix == ".zip" else path.with_name(f"{path.name}.zip")
    statistics = path.with_suffix("") / "vecnormalize.pkl"
    if not save_for_raw_observations(model, path, statistics):
        warnings.warn(
            f"This model's VecNormalize cannot be folded into its weights, so {path} acts rightly only behind "
            f"{statistics}. For one file that needs nothing else, use export_onnx.",
            stacklevel=2,
        )


def save_for_raw_observations(model: BaseAlgorithm, path: Path, statistics_path: Path) -> bool:
    """Save a model that needs no VecNormalize, if it then acts as the live one does.

    Otherwise the model is saved as it is, with its statistics at ``statistics_path``, and the result is False.
    """
    normalizer = model.get_vec_normalize_env()
    if normalizer is None or not normalizer.norm_obs:
        _save(model, path)
        return True
    with _folded(model, normalizer) as is_faithful:
        if is_faithful:
            _save(model, path, exclude=["_last_obs", "_last_original_obs"])
            statistics_path.unlink(missing_ok=True)  # Left by an earlier save, it would be applied a second time.
            return True
    with atomic_write(statistics_path) as file:
        pickle.dump(normalizer, file)
    _save(model, path)
    return False


def _save(model: BaseAlgorithm, path: Path, exclude: list[str] | None = None) -> None:
    with atomic_write(path) as file:
        model.save(cast(BufferedIOBase, file), exclude=exclude)


@contextmanager
def _folded(model: BaseAlgorithm, normalizer: VecNormalize) -> Iterator[bool]:
    """Yields whether the policy now gives for raw observations what it gave for normalised ones."""
    actor = Actor(model.policy)
    layers = actor.input_layers()
    if not layers or normalizer.clip_obs < UNCLIPPED or normalizer.observation_space != model.observation_space:
        yield False
        return
    raw = _typical_observations(model, normalizer)
    expected = _outputs(actor, normalizer.normalize_obs(raw))
    kept = copy.deepcopy(model.policy.state_dict())
    mean, scale = _flat_statistics(normalizer)
    try:
        for layer in layers:
            _fold(layer, mean, scale)
        errors = (_outputs(actor, raw) - expected).abs()
        yield bool((errors <= _TOLERANCE * expected.std(dim=0) + 1e-6 * expected.abs()).all())
    finally:
        model.policy.load_state_dict(kept)


def _typical_observations(model: Any, normalizer: VecNormalize) -> Obs:
    """Draws from the statistics, and the environments' present observations if they have begun."""
    space = copy.deepcopy(normalizer.observation_space)
    space.seed(0)
    rng = np.random.default_rng(0)
    parts = leaves(stack([space.sample() for _ in range(_CHECKED_ROWS)]))
    for key, running in leaves(normalizer.obs_rms).items():
        parts[key] = rng.normal(running.mean, np.sqrt(running.var), parts[key].shape).astype(parts[key].dtype)
    drawn = parts.get("", parts)
    if model._last_original_obs is None:
        return drawn
    return map_obs(lambda *both: np.concatenate(both), drawn, normalizer.get_original_obs())


@th.no_grad()
def _outputs(actor: Actor, obs: Obs) -> th.Tensor:
    """Continuous actions, or the probabilities of discrete ones."""
    with evaluation_mode(actor.policy):
        tensors = actor.policy.obs_to_tensor(obs)[0]
        return actor.mode(tensors) if actor.is_continuous else actor.probabilities(tensors)


def _flat_statistics(normalizer: VecNormalize) -> tuple[th.Tensor, th.Tensor]:
    means = []
    scales = []
    for key, part in leaves(normalizer.observation_space).items():
        running = leaves(normalizer.obs_rms).get(key)
        size = get_flattened_obs_dim(part)
        means.append(np.zeros(size) if running is None else running.mean.ravel())
        scales.append(np.ones(size) if running is None else np.sqrt(running.var + normalizer.epsilon).ravel())
    return th.tensor(np.concatenate(means)), th.tensor(np.concatenate(scales))


def _fold(layer: nn.Linear, mean: th.Tensor, scale: th.Tensor) -> None:
    """The layer then gives for ``x`` what it gave for ``(x − mean) / scale``."""
    weight = layer.weight.data[:, : len(mean)]  # A critic's further inputs are the action.
    exact = weight.cpu().double()  # Apple's MPS has no float64.
    layer.bias.data -= (exact @ (mean / scale)).float().to(weight.device)
    weight.copy_((exact / scale).float())
