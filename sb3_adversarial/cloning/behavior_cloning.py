"""Behaviour cloning of an SB3 model's own policy, as a warm start."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from tqdm import tqdm

from sb3_adversarial.cloning.loss import NOISE_RANGE, CloningLoss
from sb3_adversarial.core import options
from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.errors import NotFiniteError
from sb3_adversarial.core.observations import spread_rows
from sb3_adversarial.core.quick_fit import QuickFit
from sb3_adversarial.core.tensors import own_torch_random
from sb3_adversarial.data.demonstrations import Demonstrations, DemonstrationSource, expert_data
from sb3_adversarial.data.expert import ExpertData
from sb3_adversarial.sb3.folding import standardized_inputs, standardized_outputs
from sb3_adversarial.sb3.learners import learner_class
from sb3_adversarial.sb3.normalization import adopt_statistics_for

_DEFAULT_EPOCHS = 20
_MOST_STEPS = 8000
_BRIEF_STEPS = 800
_BRIEF_LEARNING_RATE = 5e-3
_MOST_VALIDATION_ROWS = 2048
_ENOUGH_EPISODES_TO_HOLD_OUT = 10
_LOW_NOISE_RANGE = (0.01, NOISE_RANGE[0])


def behavior_clone(
    model: BaseAlgorithm,
    demonstrations: DemonstrationSource,
    *,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float = 1e-2,
    validation_fraction: float | None = None,
    patience: int | None = None,
    low_noise: bool = False,
    seed: int | None = None,
    progress_bar: bool = False,
) -> dict[str, list[float]]:
    """Fit ``model.policy`` to the demonstrations' actions, and give a continuous one noise to match its error.

    A VecNormalize that is still training first takes its observation statistics from the demonstrations. By default a
    tenth of the steps is held out to measure that error, and joins the rest for the last quarter of the fit.

    :param demonstrations: A ``Demonstrations``, or anything that ``Demonstrations.load`` takes.
    :param epochs: Passes over the data. By default 200 to 8,000 gradient steps a fit, counted as 20 epochs.
    :param batch_size: 256 by default, or 64 with images.
    :param validation_fraction: Hold this share out for good, stop early, and keep the epoch that did best on it.
    :param patience: The same, stopping after this many epochs without a better validation loss. Otherwise 10.
    :param low_noise: Leave a clone almost without noise if it is exact even on episodes that it has not seen. Its
        noise would otherwise be what tells it from the expert, and imitation would make it worse.
    :param seed: The model's by default.
    :return: "train_loss" and "validation_loss" for each epoch.
    """
    learning_rate = options.number("learning_rate", learning_rate, 0)
    stops_early = validation_fraction is not None or patience is not None
    fraction = options.number(
        "validation_fraction", 0.1 if validation_fraction is None else validation_fraction, 0, 0.9
    )
    patience = options.integer("patience", 10 if patience is None else patience, 1)
    low_noise = options.boolean("low_noise", low_noise)
    expert, loss = _prepare(model, demonstrations)
    size = loss.batch_size if batch_size is None else options.integer("batch_size", batch_size, 1)
    rng = np.random.default_rng(model.seed if seed is None else seed)
    policy = model.policy
    held_out = _held_out(expert, loss, rng, fraction, stops_early)
    # Unless it is anchored, an off-policy actor soon moves far from its clone, so a closer fit would be lost.
    may_fit_longer = epochs is None and not learner_class(model).off_policy
    if epochs is None:
        epochs = _DEFAULT_EPOCHS
        steps = _default_steps(len(loss.rows)) // _DEFAULT_EPOCHS
    else:
        epochs = options.integer("epochs", epochs, 1)
        steps = max((len(loss.rows) - held_out.sum()) // size, 1)
    fit = _Fit(loss, held_out, epochs, steps, size, learning_rate, patience if stops_early else None)
    # Muon fits an exact expert more closely, and overfits a noisy one. The held-out steps tell which this is.
    optimizers = (False, True) if loss.fits_means and not loss.has_images and held_out.any() else (False,)
    bar = tqdm(desc="Cloning", total=epochs * len(optimizers), unit="epoch", disable=not progress_bar)
    with own_torch_random(rng, model.device), _in_standard_units(model, loss, rng), _fitting(policy) as kept, bar:
        start = dict(kept)
        results: list[_Result] = []

        def keep_best(attempt: _Fit) -> _Result:
            policy.load_state_dict(start)
            results.append(attempt.run(policy, rng, bar))
            best = min(results, key=lambda result: result.held_out_loss)
            kept.update(best.weights)
            return best

        for with_muon in optimizers:
            best = keep_best(replace(fit, with_muon=with_muon))
        # An exact expert is then still underfitted, and a small error in the actions can be enough for a fall.
        longer = min(2 * len(loss.rows), _MOST_STEPS) // epochs
        if may_fit_longer and best.fit.with_muon and longer >= 2 * steps:
            bar.total = epochs * (len(optimizers) + 1)
            best = keep_best(replace(best.fit, steps=longer))
        if low_noise:
            policy.load_state_dict(kept)
            _lower_noise_if_exact(policy, expert, best.fit, start, rng)
            kept |= _copy_weights(policy)
    return best.history


def clone_briefly(model: BaseAlgorithm, loss: CloningLoss, rng: np.random.Generator, explores: bool) -> None:
    """For inferred actions. A policy that ``explores`` stays noisy, for the sake of the next inverse model."""
    with _in_standard_units(model, loss, rng), _fitting(model.policy) as kept:
        model.policy.set_training_mode(True)
        steps = min(_default_steps(len(loss.rows)), _BRIEF_STEPS)
        optimizer = None
        for step in range(steps):
            rows = loss.draw(rng, loss.batch_size)
            _backward(loss.smoothed_loss(rows, rng) if explores else loss.fit_loss(rows))
            optimizer = optimizer or QuickFit(model.policy, with_muon=False)
            optimizer.step(_BRIEF_LEARNING_RATE * (1 - step / steps))
        if loss.fits_means and not explores:
            loss.set_noise(loss.noise_for(loss.draw(rng, loss.batch_size)))
        kept |= _copy_weights(model.policy)


@dataclass
class _Fit:
    """One fit from the policy's present weights.

    :param held_out: A flag a step.
    :param patience: ``None`` runs every epoch, and the last quarter of them on the held-out steps too.
    """

    loss: CloningLoss
    held_out: np.ndarray
    epochs: int
    steps: int
    batch_size: int
    learning_rate: float
    patience: int | None
    with_muon: bool = False

    @cached_property
    def validation(self) -> np.ndarray:
        """The held-out steps that are scored."""
        rows = np.flatnonzero(self.held_out)
        is_whole = len(rows) <= _MOST_VALIDATION_ROWS or self.loss.is_recurrent
        return rows if is_whole else rows[spread_rows(len(rows), _MOST_VALIDATION_ROWS)]

    def run(self, policy: BasePolicy, rng: np.random.Generator, bar: tqdm) -> "_Result":
        history: dict[str, list[float]] = {"train_loss": [], "validation_loss": []}
        loss = self.loss
        optimizer = None
        least = math.inf
        kept = _copy_weights(policy)
        kept_epoch = 0
        for epoch in range(self.epochs):
            policy.set_training_mode(True)
            holds_out = self.patience is not None or epoch < 0.75 * self.epochs
            losses = []
            for step in range(epoch * self.steps, (epoch + 1) * self.steps):
                rows = loss.draw(rng, self.batch_size)
                while holds_out and not len(rows := rows[~self.held_out[rows]]):
                    rows = loss.draw(rng, self.batch_size)
                losses.append(_backward(loss.fit_loss(rows)))
                optimizer = optimizer or QuickFit(policy, self.with_muon)
                optimizer.step(self.learning_rate * (1 - step / (self.epochs * self.steps)))
            policy.set_training_mode(False)
            history["train_loss"].append(float(np.mean(losses)))
            if holds_out and loss.fits_means:
                measured = self.validation if len(self.validation) else loss.draw(rng, self.batch_size)
                loss.set_noise(loss.noise_for(measured))
            if len(self.validation):
                with th.no_grad():
                    history["validation_loss"].append(loss.fit_loss(self.validation).item())
                least = min(least, history["validation_loss"][-1]) if holds_out else least
            if self.patience is None or not len(self.validation) or np.argmin(history["validation_loss"]) == epoch:
                kept = _copy_weights(policy)
                kept_epoch = epoch
            bar.set_postfix({name: values[-1] for name, values in history.items() if values}, refresh=False)
            bar.update()
            if epoch - kept_epoch >= (self.patience or math.inf):
                break
        return _Result(self, least, history, kept)


@dataclass
class _Result:
    fit: _Fit
    #: The least on steps that the fit had not trained on.
    held_out_loss: float
    history: dict[str, list[float]]
    weights: dict[str, th.Tensor]


def _prepare(model: BaseAlgorithm, demonstrations: DemonstrationSource) -> tuple[ExpertData, CloningLoss]:
    learner_class(model)
    if (env := model.get_env()) is None:
        raise ValueError("Cloning needs the model's environment, to see how it is wrapped. Call model.set_env first.")
    expert = expert_data(Demonstrations.load(demonstrations), env)
    coordinates = Coordinates(env)
    loss = CloningLoss(model, expert, coordinates)
    expert.warn()
    if coordinates.normalizer is not None and coordinates.normalizer.training:
        adopt_statistics_for(model, coordinates, expert)
    return expert, loss


def _lower_noise_if_exact(
    policy: BasePolicy,
    expert: ExpertData,
    fit: _Fit,
    start: dict[str, th.Tensor],
    rng: np.random.Generator,
) -> None:
    """A clone can be exact between the steps of its own episodes, and still fail in a new one.

    So one that has earned the least noise is fitted again from ``start`` without some episodes, and measured on those.
    """
    loss = fit.loss
    n_episodes = len(np.unique(expert.episode_ids[loss.rows]))
    if not loss.fits_means or loss.actor.noise is None or n_episodes < _ENOUGH_EPISODES_TO_HOLD_OUT:
        return
    if not th.allclose(loss.actor.noise, NOISE_RANGE[0] * loss.unit):
        return
    clone = _copy_weights(policy)
    trial = replace(fit, held_out=_held_out(expert, loss, rng, 0.2, stops_early=True), patience=fit.epochs)
    policy.load_state_dict(start)
    trial.run(policy, rng, tqdm(disable=True))
    noise = loss.noise_for(trial.validation)
    policy.load_state_dict(clone)
    loss.set_noise(noise, _LOW_NOISE_RANGE)


def _default_steps(n_rows: int) -> int:
    return min(max(2 * n_rows, 200), max(2000, min(n_rows // 10, _MOST_STEPS)))


def _held_out(
    expert: ExpertData, loss: CloningLoss, rng: np.random.Generator, fraction: float, stops_early: bool
) -> np.ndarray:
    """A flag a step. For stopping, whole episodes where there are enough, since neighbouring steps are much alike."""
    episodes = expert.episode_ids[loss.rows]
    enough = 2 if loss.is_recurrent else _ENOUGH_EPISODES_TO_HOLD_OUT if stops_early else math.inf
    units = episodes if len(np.unique(episodes)) >= enough else loss.rows
    distinct = rng.permutation(np.unique(units))
    flags = np.zeros(len(expert.episode_ids), bool)
    flags[loss.rows] = np.isin(units, distinct[: min(math.ceil(fraction * len(distinct)), len(distinct) - 1)])
    return flags


@contextmanager
def _fitting(policy: Any) -> Iterator[dict[str, th.Tensor]]:
    """However the fit ends, the policy is left with the weights that are in the yielded dict by then."""
    was_training = policy.training
    best = _copy_weights(policy)
    # CrossQ's batch norm averages over a hundred steps, and would lag behind so short a fit.
    momenta = {layer: layer.momentum for layer in policy.modules() if getattr(layer, "momentum", None)}
    policy.zero_grad()
    try:
        for layer, momentum in momenta.items():
            layer.momentum = max(momentum, 0.2)
        yield best
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        policy.load_state_dict(best)
        policy.zero_grad()
        policy.set_training_mode(was_training)


@contextmanager
def _in_standard_units(model: BaseAlgorithm, loss: CloningLoss, rng: np.random.Generator) -> Iterator[None]:
    """Afterwards the policy's target networks take its new weights."""
    with ExitStack() as stack:
        stack.callback(loss.actor.sync_copies)
        if model.get_vec_normalize_env() is None and not loss.has_images:
            stack.enter_context(standardized_inputs(loss.actor, loss.observations(loss.draw(rng, 2048))))
        if (layer := loss.actor.output_layer) is not None:
            stack.enter_context(standardized_outputs(layer, loss.middle, loss.unit))
        yield


def _backward(loss: th.Tensor) -> float:
    if not math.isfinite(value := loss.item()):
        raise NotFiniteError("The cloning loss is not finite; the policy has not been harmed. Lower learning_rate.")
    loss.backward()
    return value


def _copy_weights(policy: th.nn.Module) -> dict[str, th.Tensor]:
    return {name: tensor.clone() for name, tensor in policy.state_dict().items()}
