"""Clones chunks of the demonstrations' actions into a ``ChunkedPolicy``."""

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs
from torch.nn import functional as F
from tqdm import tqdm

from sb3_adversarial.core.observations import Obs, leaves, map_obs
from sb3_adversarial.core.spaces import has_images, is_pixels
from sb3_adversarial.core.tensors import denormals_flushed, has_fused_adam, own_torch_random
from sb3_adversarial.data.expert import ExpertData
from sb3_adversarial.sb3.chunked import ChunkedIQL
from sb3_adversarial.sb3.chunked_policy import ChunkedPolicy, Positions

_STEPS = (3000, 30_000)
#: The flow's, and the features extractor's.
_LEARNING_RATES = (3e-3, 5e-4)
_ROWS_PER_STEP = 256
_INPUT_NOISE = 0.03
_SHIFT_SHARE = 0.04
#: An action is a target for a column if it is nearer to that than this share of its distance from its own mean.
_POSITION_SHARE = 0.5


def chunk_steps(expert: ExpertData, rows: np.ndarray, length: int) -> np.ndarray:
    """The ``length`` steps from each of ``rows`` on. An episode's last step is repeated."""
    last_steps = np.cumsum(expert.episodes.lengths)[expert.episode_ids[rows]] - 1
    return np.minimum(rows[:, None] + np.arange(length), last_steps[:, None])


def find_positions(obs: Obs, actions: np.ndarray, space: spaces.Space) -> Positions:
    """Under position control, an action is a target for one of the observation's columns, and stays near it."""
    parts = {key: leaves(obs)[key] for key, part in leaves(space).items() if not is_pixels(part)}
    parts = {key: part.reshape(len(part), -1) for key, part in parts.items() if part.dtype.kind == "f"}
    places = [(key, column) for key, part in parts.items() for column in range(part.shape[1])]
    if not places:
        return [None] * actions[0].size
    columns = np.concatenate(list(parts.values()), axis=1)
    positions = []
    for action in actions.reshape(len(actions), -1).T:
        gaps = np.abs(columns - action[:, None]).mean(axis=0)
        is_near = gaps.min() < _POSITION_SHARE * np.abs(action - action.mean()).mean()
        positions.append(places[gaps.argmin()] if is_near else None)
    return positions


def position_values(obs: Obs, positions: Positions, otherwise: np.ndarray) -> np.ndarray:
    """A column for each action: its position, or its entry of ``otherwise``."""
    parts = {key: part.reshape(len(part), -1) for key, part in leaves(obs).items()}
    columns = [parts[at[0]][:, at[1]] if at else other for at, other in zip(positions, otherwise, strict=True)]
    return np.stack(np.broadcast_arrays(np.empty(len(next(iter(parts.values())))), *columns)[1:], axis=1)


def random_shifts(images: th.Tensor) -> th.Tensor:
    """Moves each image by a few pixels, repeating its edges (Kostrikov et al., 2021). A stack moves as one."""
    if images.ndim == 5:  # Frames, rows, columns, colours.
        merged = images.permute(0, 1, 4, 2, 3)
        return random_shifts(merged.flatten(1, 2)).view(merged.shape).permute(0, 1, 3, 4, 2)
    height, width = images.shape[2:]
    reach = round(_SHIFT_SHARE * min(height, width))
    padded = F.pad(images, (reach,) * 4, mode="replicate")
    corners = th.randint(2 * reach + 1, (len(images), 2)).tolist()
    return th.stack([image[:, y : y + height, x : x + width] for image, (y, x) in zip(padded, corners, strict=True)])


class ChunkLoss:
    """The flow's loss on the expert's chunks. It serves the callback's cloning term as ``CloningLoss`` does."""

    unit = None

    def __init__(self, policy: ChunkedPolicy, expert: ExpertData):
        self._policy = policy
        self._expert = expert
        self.rows = expert.usable_rows(needs_next_obs=False, needs_terminal_obs=False)
        self.batch_size = 64 if has_images(policy.observation_space) else _ROWS_PER_STEP

    def draw(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return rng.choice(self.rows, size)

    def fit_loss(self, rows: np.ndarray) -> th.Tensor:
        obs, chunks = self._batch(rows)
        space = self._policy.observation_space
        shifted = map_obs(lambda part, subspace: random_shifts(part) if is_pixels(subspace) else part, obs, space)
        features = self._policy.features(shifted, _INPUT_NOISE)
        # Images are slow to encode, so each is used with several draws of noise.
        repeats = max(_ROWS_PER_STEP // len(rows), 1)
        return self._policy.actor.loss(features.repeat(repeats, 1), chunks.repeat(repeats, 1))

    def term(self, rows: np.ndarray) -> th.Tensor:
        with th.no_grad():
            obs, chunks = self._batch(rows)
            features = self._policy.features(obs)
        return self._policy.actor.loss(features, chunks)

    def _batch(self, rows: np.ndarray) -> tuple[PyTorchObs, th.Tensor]:
        policy = self._policy
        obs, _ = policy.obs_to_tensor(self._expert.take(rows).obs)
        actions = self._expert.episodes.actions[chunk_steps(self._expert, rows, policy.chunk_length)]
        actions = th.tensor(actions.reshape(len(rows), policy.chunk_length, -1), dtype=th.float32, device=policy.device)
        return obs, policy.encode(obs, actions)


def clone_chunks(model: ChunkedIQL, expert: ExpertData, progress_bar: bool) -> None:
    policy = model.policy
    loss = ChunkLoss(policy, expert)
    expert.warn()
    rng = np.random.default_rng(model.seed)
    steps = model.cloning_steps or int(np.clip(1.5 * len(loss.rows), *_STEPS))
    groups = [{"params": module.parameters()} for module in (policy.actor, policy.features_extractor)]
    optimizer = th.optim.AdamW(groups, weight_decay=0.05, fused=has_fused_adam(model.device))
    policy.set_training_mode(True)
    with own_torch_random(rng, model.device), denormals_flushed(), th.enable_grad():
        for step in tqdm(range(steps), desc="Cloning", unit="step", disable=not progress_bar, mininterval=0.5):
            for group, rate in zip(optimizer.param_groups, _LEARNING_RATES, strict=True):
                group["lr"] = rate * min((step + 1) / 50, 1 - step / steps)
            loss.fit_loss(loss.draw(rng, loss.batch_size)).backward()
            optimizer.step()
            optimizer.zero_grad()
    policy.set_training_mode(False)
