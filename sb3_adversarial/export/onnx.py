"""Policies and rewards as ONNX files, which run without torch or SB3."""

import copy
import io
import json
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import nn

from sb3_adversarial.core.archive import PathLike, atomic_write
from sb3_adversarial.core.coordinates import Coordinates
from sb3_adversarial.core.extras import import_extra
from sb3_adversarial.core.observations import Nested, Obs, leaves, map_obs, n_rows, rows_equal, stack, take
from sb3_adversarial.core.spaces import has_images
from sb3_adversarial.core.vec_envs import env_attribute
from sb3_adversarial.core.version import __version__
from sb3_adversarial.data.demonstrations import Demonstrations, DemonstrationSource, episodes_of
from sb3_adversarial.data.episodes import NAMED_COLUMNS
from sb3_adversarial.data.names import vector_parts
from sb3_adversarial.export.reward import RawReward
from sb3_adversarial.rewards.learned import LearnedReward
from sb3_adversarial.sb3.chunked import ChunkedIQL
from sb3_adversarial.sb3.raw_policy import RawChunks, RawPolicy
from sb3_adversarial.sb3.real_observations import real_observations

_FORMAT = 1
_OPSET = 17
# They differ, so that the check fails if the trace has recorded its batch size or its input as a constant.
_TRACED_ROWS = 3
_CHECKED_ROWS = 16
# Far above rounding, even for random inputs hundreds of deviations out, and far below the error of a wrong graph.
_TOLERANCE = 1e-3


@dataclass
class _Function:
    """What a file is to compute. ``module`` and ``reference`` take ``inputs`` by name, as tensors and as arrays.

    :param real: Real observations, as arguments for ``reference``. Empty if there are none.
    :param defaults: The values of inputs that a caller may leave out.
    :param may_tie: Whether it chooses among proposals, so that rounding can tip the choice in a rare row.
    """

    name: str
    module: nn.Module
    reference: Callable[..., list[np.ndarray]]
    inputs: Mapping[str, spaces.Space]
    outputs: Mapping[str, spaces.Space]
    metadata: dict[str, object]
    device: th.device
    real: dict[str, Nested]
    defaults: dict[str, np.ndarray] = field(default_factory=dict)
    may_tie: bool = False


def export_onnx(
    source: BaseAlgorithm | LearnedReward, path: PathLike, demonstrations: DemonstrationSource | None = None
) -> str:
    """Write a policy or a reward as one ONNX file for batches of raw values, and return its inputs and outputs as text.

    It is written only once onnxruntime has given the same answers as ``source``, on real and on random observations.
    A model with no episodes under way, such as one just loaded, plays up to 64 steps of its environment for that.

    :param source: An SB3 model, which brings its VecNormalize along, or a ``LearnedReward``.
    :param demonstrations: Their names for the numbers of an observation and of an action go into the metadata.
    """
    names = {} if demonstrations is None else _names(Demonstrations.load(demonstrations))
    if isinstance(source, LearnedReward):
        return _write(_reward(source), path, names)
    if not isinstance(source, BaseAlgorithm):
        raise ValueError(f"export_onnx takes an SB3 model or a LearnedReward, not {source!r:.200}.")
    was_training = source.policy.training
    try:
        return _write(_policy(source), path, names)
    finally:
        source.policy.set_training_mode(was_training)


def _names(demonstrations: Demonstrations) -> dict[str, object]:
    """Those of a Dict are listed by input, because its parts may come in another order there."""
    episodes = episodes_of(demonstrations)
    names: dict[str, object] = {key: found for key in NAMED_COLUMNS.values() if (found := getattr(episodes, key))}
    if episodes.observation_names and isinstance(episodes.observations, dict):
        remaining = iter(episodes.observation_names)
        parts = vector_parts(take(episodes.observations, slice(1)))
        names["observation_names"] = {f"obs.{key}": list(islice(remaining, part.size)) for key, part in parts.items()}
    return names


def _policy(model: BaseAlgorithm) -> _Function:
    policy = RawChunks(model) if isinstance(model, ChunkedIQL) else RawPolicy(model)
    env = model.get_env()
    inputs = {"obs": policy.observation_space, **policy.other_inputs}
    outputs = {"action": policy.action_space}
    outputs |= {"next_state": inputs["state"]} if "state" in inputs else {}
    labels = getattr(None if env is None else env_attribute(env, "context_code"), "labels", None)
    metadata: dict[str, object] = {} if labels is None else {"contexts": labels}
    function = _Function("policy", policy, policy.predict, inputs, outputs, metadata, model.device, real={})
    if isinstance(model, ChunkedIQL):
        metadata["chunk_length"] = model.policy.chunk_length
        function.defaults["episode_step"] = np.zeros(1, np.int64)
        function.may_tie = True
    if (real := real_observations(model)) is not None:
        function.real = {"obs": real.raw, "seen": real.seen}
        if policy.coordinates is not None and policy.coordinates.normalized_stacking and "episode_step" in inputs:
            function.real["episode_step"] = policy.coordinates.episode_steps(real.seen)
            if not _frames_may_be_zero(real.raw, policy.coordinates):
                function.defaults["episode_step"] = np.zeros(1, np.int64)
    return function


def _frames_may_be_zero(raw: Obs, coordinates: Coordinates) -> bool:
    """Whether some real frame has only whole numbers, as binary sensors give, in a space that allows all zeros."""
    assert coordinates.stacking is not None
    frames = coordinates.stacking.split(raw)[-1]
    space = coordinates.observation_space
    if has_images(space):
        return bool(rows_equal(frames, map_obs(np.zeros_like, frames)).any())
    allows_zero = all((part.low <= 0).all() and (part.high >= 0).all() for part in leaves(space).values())
    return allows_zero and bool(rows_equal(frames, map_obs(np.round, frames)).any())


def _reward(reward: LearnedReward) -> _Function:
    def reference(**given: Nested) -> list[np.ndarray]:
        return [reward(**given), reward.termination_reward(obs=given.get("obs"))][: len(outputs)]

    module = RawReward(reward)
    names = ["reward", "termination_reward"] if reward.model.reads_last_state else ["reward"]
    outputs = dict.fromkeys(names, spaces.Box(-np.inf, np.inf, ()))
    metadata: dict[str, object] = {"gamma": reward.gamma, "termination_reward": reward.termination_reward()}
    real: dict[str, Nested] = {}
    if reward.examples is not None:
        real = {"obs": reward.examples, "next_obs": map_obs(lambda part: np.roll(part, 1, axis=0), reward.examples)}
    return _Function("reward", module, reference, module.inputs, outputs, metadata, th.device("cpu"), real)


def _write(function: _Function, path: PathLike, names: Mapping[str, object]) -> str:
    onnx, runtime = (import_extra(module, "onnx", "Exporting") for module in ("onnx", "onnxruntime"))
    try:
        graph = onnx.load_from_string(_traced(function))
        for output, space in zip(graph.graph.output, function.outputs.values(), strict=True):
            kind = output.type.tensor_type.elem_type  # The exporter leaves some of an output's sizes unknown.
            output.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, ["batch", *map(int, space.shape or ())]))
        for name, value in function.defaults.items():
            graph.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
        graph.producer_name = "sb3_adversarial"
        graph.producer_version = __version__
        graph.model_version = _FORMAT
        metadata = {**function.metadata, **names}
        onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in metadata.items()})
        content = graph.SerializeToString()
        settings = runtime.SessionOptions()
        settings.intra_op_num_threads = 1
        settings.log_severity_level = 3  # It warns of each input that has a default.
        session = runtime.InferenceSession(content, settings, providers=["CPUExecutionProvider"])
        _require_agreement(function, session, _samples(function, _CHECKED_ROWS))
        if function.real:
            _require_agreement(function, session, _samples(function, n_rows(function.real["obs"])) | function.real)
    except MemoryError:
        raise
    except Exception as error:  # The user's own code runs in here, and onnxruntime's errors have no common base.
        raise ValueError(
            f"This {function.name} cannot be exported ({type(error).__name__}: {str(error)[:300]}). Code of your own "
            "in it, such as a features function, must also work on torch tensors, with no NumPy call and no branch "
            "on their values. A list of columns does. A wrapper of your own that changes observations belongs "
            " inside VecNormalize."
        ) from error
    with atomic_write(path) as file:
        file.write(content)
    return f"{_described(session.get_inputs())} -> {_described(session.get_outputs())}"


def _described(values: list[Any]) -> str:
    return ", ".join(f"{value.name} {value.type[7:-1]}[{', '.join(map(str, value.shape))}]" for value in values)


def _flat(values: Mapping[str, Nested]) -> dict[str, Any]:
    """A Dict's parts are inputs of their own, named as in ``obs.camera``."""
    return {f"{name}.{key}" if key else name: part for name in values for key, part in leaves(values[name]).items()}


class _Positional(nn.Module):
    """The exporter passes a flat list of tensors."""

    def __init__(self, function: _Function):
        super().__init__()
        self.module = function.module
        self.inputs = function.inputs

    def forward(self, *tensors: th.Tensor) -> tuple[th.Tensor, ...]:
        parts = iter(tensors)
        return tuple(self.module(**{name: map_obs(lambda _: next(parts), x) for name, x in self.inputs.items()}))


def _traced(function: _Function) -> bytes:
    example = _flat(_samples(function, _TRACED_ROWS))
    file = io.BytesIO()
    with warnings.catch_warnings(), th.no_grad():
        # The tracer warns of every Python branch, even SB3's. The comparison afterwards shows whether one matters.
        warnings.simplefilter("ignore")
        th.onnx.export(
            _Positional(function).eval(),
            tuple(th.as_tensor(part, device=function.device) for part in example.values()),
            file,  # type: ignore[arg-type]
            input_names=list(example),
            output_names=list(function.outputs),
            dynamic_axes={name: {0: "batch"} for name in (*example, *function.outputs)},
            opset_version=_OPSET,
            dynamo=False,  # The newer exporter cannot follow torch.distributions' checks, and takes seconds.
        )
    return file.getvalue()


def _samples(function: _Function, count: int) -> dict[str, Nested]:
    rng = np.random.default_rng(count)

    def sample(space: spaces.Space) -> np.ndarray:
        if isinstance(space, spaces.Box) and np.dtype(space.dtype).kind == "f":
            # Bounds may be infinite, or as good as infinite, so only the part nearest to zero is drawn from.
            middle = np.clip(0.0, space.low, space.high)
            low = np.maximum(space.low, middle - 1)
            high = np.minimum(space.high, middle + 1)
            return rng.uniform(low, high, (count, *space.shape)).astype(space.dtype)
        space = copy.deepcopy(space)
        space.seed(int(rng.integers(2**31)))
        return stack([space.sample() for _ in range(count)])

    return {name: map_obs(sample, space) for name, space in function.inputs.items()}


def _require_agreement(function: _Function, session: Any, given: dict[str, Nested]) -> None:
    flat = _flat(given)
    dtypes = {name: space.dtype for name, space in _flat(function.inputs).items()}
    names = [value.name for value in (*session.get_inputs(), *session.get_overridable_initializers())]
    found = session.run(None, {name: np.ascontiguousarray(flat[name], dtypes[name]) for name in names})
    with np.errstate(all="ignore"):
        expected = function.reference(**given)
    for name, ours, theirs in zip(function.outputs, found, expected, strict=True):
        if ours.shape != theirs.shape or _differing_rows(ours, theirs) > function.may_tie:
            raise ValueError(f"onnxruntime and PyTorch disagree on {name}")


def _differing_rows(ours: np.ndarray, theirs: np.ndarray) -> int:
    is_close = np.isclose(ours, theirs, _TOLERANCE, _TOLERANCE, equal_nan=True)
    return int((~is_close.reshape(len(ours), -1).all(axis=1)).sum())
