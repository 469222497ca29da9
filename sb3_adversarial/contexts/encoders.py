"""From demonstrations to the context of each episode."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import torch as th

from sb3_adversarial.contexts.belief import Belief, Factors, fit_factors
from sb3_adversarial.contexts.grouping import group
from sb3_adversarial.contexts.mixture import Cloner, Mixture
from sb3_adversarial.contexts.steps import ReaderData, StepReader, each_episode, thinned
from sb3_adversarial.core import options
from sb3_adversarial.core.archive import PathLike, naming_damage, read_archive, write_archive
from sb3_adversarial.core.observations import spread_rows
from sb3_adversarial.core.tensors import Arrays, arrays_to_tensors, own_torch_random, tensors_to_arrays
from sb3_adversarial.core.transitions import Transitions
from sb3_adversarial.data.demonstrations import Demonstrations, DemonstrationSource

_GROUPED_EPISODES = 200
_GROUPED_STEPS = 5_000
_POOLED_EPISODES = 2_000
_POOLED_STEPS = 20_000


class EncoderFile(TypedDict, total=False):
    """With labels: ``mixture`` and ``steps_read``. With vectors: ``factors`` and ``context_size``."""

    reader: ReaderData
    mixture: Arrays
    steps_read: int
    factors: Arrays
    context_size: int


class ContextEncoder(ABC):
    """Infers the context of an episode from its steps. Get one from ``infer_contexts`` or ``ContextEncoder.load``."""

    #: The number of behaviours, or ``None`` if contexts are continuous.
    n_contexts: int | None = None

    def __init__(self, reader: StepReader):
        self.reader = reader

    def predict(self, demonstrations: DemonstrationSource) -> np.ndarray:
        """A context for each episode: a number from 0, the commonest behaviour first; or a vector."""
        return np.array([self._context(steps) for steps in each_episode(Demonstrations.load(demonstrations))])

    def label(self, demonstrations: DemonstrationSource) -> Demonstrations:
        """The demonstrations with those contexts, in place of any that they had."""
        loaded = Demonstrations.load(demonstrations)
        return loaded.with_contexts(self.predict(loaded))

    def belief(self, evidence: DemonstrationSource | Transitions | None = None, prior: Belief | None = None) -> Belief:
        """What is known of a continuous context. ``ContextWrapper.set_context`` takes it.

        :param evidence: Demonstrations, or ``Transitions`` in any number and order, all of one context.
        :param prior: An earlier belief, to which the evidence is added. By default N(0, 1).
        """
        raise ValueError("Only continuous contexts have a belief. Use predict, or infer_contexts(..., context_size=2).")

    def save(self, path: PathLike) -> None:
        """Write one versioned file, which holds no code."""
        write_archive(path, "encoder", {"reader": self.reader.to_data(), **self._to_data()})

    @staticmethod
    def load(path: PathLike) -> "ContextEncoder":
        content: EncoderFile = read_archive(path, "encoder")
        with naming_damage(path, KeyError, TypeError, RuntimeError):
            reader = StepReader.from_data(content["reader"])
            if "mixture" in content:
                return DiscreteEncoder(reader, Mixture(**content["mixture"]), content["steps_read"])
            with th.random.fork_rng(devices=[]):
                factors = Factors(content["factors"]["network.0.weight"].shape[1], content["context_size"])
            factors.load_state_dict(arrays_to_tensors(content["factors"]))
        return ContinuousEncoder(reader, factors)

    @abstractmethod
    def _context(self, steps: Transitions) -> int | np.ndarray: ...

    @abstractmethod
    def _to_data(self) -> EncoderFile: ...


class DiscreteEncoder(ContextEncoder):
    def __init__(self, reader: StepReader, mixture: Mixture, steps_read: int):
        super().__init__(reader)
        self._mixture = mixture
        self._steps_read = steps_read
        self.n_contexts = len(mixture.weights)

    def _context(self, steps: Transitions) -> int:
        return self._mixture.likeliest(self.reader(thinned(steps, self._steps_read)))

    def _to_data(self) -> EncoderFile:
        return {"mixture": vars(self._mixture), "steps_read": self._steps_read}

    def __repr__(self) -> str:
        return f"<ContextEncoder of {self.n_contexts} behaviour{'s' * (self.n_contexts != 1)}>"


class ContinuousEncoder(ContextEncoder):
    def __init__(self, reader: StepReader, factors: Factors):
        super().__init__(reader)
        self.factors = factors

    @th.no_grad()
    def belief(self, evidence: DemonstrationSource | Transitions | None = None, prior: Belief | None = None) -> Belief:
        size = self.factors.context_size
        belief = prior or Belief(np.zeros(size, np.float32), np.ones(size, np.float32))
        if evidence is None:
            return belief
        for steps in [evidence] if isinstance(evidence, Transitions) else each_episode(Demonstrations.load(evidence)):
            if len(steps):
                columns = np.hstack(self.reader(steps)), belief.mean, belief.std**-2
                mean, precision = self.factors(*(th.tensor(column, dtype=th.float32) for column in columns))
                belief = Belief(mean.numpy(), precision.rsqrt().numpy())
        return belief

    def _context(self, steps: Transitions) -> np.ndarray:
        return self.belief(steps).mean

    def _to_data(self) -> EncoderFile:
        return {"factors": tensors_to_arrays(self.factors.state_dict()), "context_size": self.factors.context_size}

    def __repr__(self) -> str:
        return f"<ContextEncoder of vectors of {self.factors.context_size} numbers>"


def infer_contexts(
    demonstrations: DemonstrationSource,
    n_contexts: int | None = None,
    seed: int | None = None,
    *,
    context_size: int | None = None,
) -> ContextEncoder:
    """Find the behaviours in unlabelled demonstrations. It needs no environment, and no actions.

    :param demonstrations: A ``Demonstrations``, or anything that ``Demonstrations.load`` takes.
    :param n_contexts: How many behaviours there are. By default it chooses, from 1 to 8.
    :param context_size: Makes the contexts continuous: vectors of so many numbers, for a goal that may be anywhere.
    """
    if n_contexts is not None and context_size is not None:
        raise ValueError("Give n_contexts for separate behaviours or context_size for a continuum of them, not both.")
    n_contexts = None if n_contexts is None else options.integer("n_contexts", n_contexts, 1)
    context_size = None if context_size is None else options.integer("context_size", context_size, 1)
    loaded = Demonstrations.load(demonstrations)
    rng = np.random.default_rng(seed)
    if loaded.n_episodes < (least := n_contexts or (2 if context_size else 1)):
        raise ValueError(f"That takes at least {least} episodes, and the demonstrations have {loaded.n_episodes}.")
    if context_size is None:
        return _fit_discrete(loaded, n_contexts, rng)
    episodes = pooled_episodes(loaded, _some_episodes(loaded, _POOLED_EPISODES, rng))
    reader = StepReader.fit(episodes)
    with own_torch_random(rng, th.device("cpu")):
        return ContinuousEncoder(reader, fit_factors([*map(reader, episodes)], context_size, rng))


def pooled_episodes(demonstrations: Demonstrations, chosen: Sequence[int]) -> list[Transitions]:
    """Long ones are cut down to steps from all over them."""
    most = max(_POOLED_STEPS // len(chosen), 32)
    return [
        steps if len(steps) <= most else steps.take(spread_rows(len(steps), most))
        for steps in each_episode(demonstrations, chosen)
    ]


def _fit_discrete(demonstrations: Demonstrations, count: int | None, rng: np.random.Generator) -> DiscreteEncoder:
    chosen = _some_episodes(demonstrations, max(_GROUPED_EPISODES, count or 0), rng)
    steps_read = int(np.clip(_GROUPED_STEPS // len(chosen), 40, 200))
    episodes = [thinned(steps, steps_read) for steps in each_episode(demonstrations, chosen)]
    reader = StepReader.fit(episodes)
    cloner = Cloner([*map(reader, episodes)], rng)
    return DiscreteEncoder(reader, cloner.fit(group(cloner, count)), steps_read)


def _some_episodes(demonstrations: Demonstrations, most: int, rng: np.random.Generator) -> list[int]:
    return sorted(rng.permutation(demonstrations.n_episodes)[:most].tolist())
