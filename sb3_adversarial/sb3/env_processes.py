"""An environment a process, for slow simulators."""

import multiprocessing.util
import random
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.process import BaseProcess

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.vec_env import SubprocVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_adversarial.core.processes import MAIN_GUARD, process_context


def _make_in_own_process(make_one: Callable[[], gym.Env], rank: int, seed: int | None) -> gym.Env:
    # A terminal or a cluster signals every process, and the trainer needs this one until it has saved.
    for name in ("SIGINT", "SIGTERM", "SIGBREAK", "SIGUSR2"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: None)
    # Forked processes would all draw the same numbers, and spawned ones would not repeat.
    own_seed = int(np.random.SeedSequence(seed, spawn_key=[rank]).generate_state(1)[0])
    for set_seed in (random.seed, np.random.seed, th.manual_seed):
        set_seed(own_seed)
    th.set_num_threads(1)
    try:
        return make_one()
    except Exception as error:
        sys.exit(f"In an environment's process: {type(error).__name__}: {error}" if rank == 0 else 1)


def _kill(processes: Sequence[BaseProcess]) -> None:
    for process in processes:
        process.kill()


@contextmanager
def _naming_death() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError) as error:
        raise ChildProcessError(
            "An environment failed, or its process was killed. A run keeps its checkpoints, and --resume goes on."
        ) from error


class EnvProcesses(SubprocVecEnv):
    """SB3's, but it outlives Ctrl-C, seeds each process's global generators, and says what went wrong."""

    def __init__(self, env_fns: Sequence[Callable[[], gym.Env]], seed: int | None):
        makers = [partial(_make_in_own_process, make_one, rank, seed) for rank, make_one in enumerate(env_fns)]
        try:
            super().__init__([*makers], process_context().get_start_method())
            self.has_attr("spec")  # SB3 waits only for the first.
        except (EOFError, ConnectionError):
            _kill(self.processes)
            env_fns[0]().close()  # Most causes show here too, as the error that they are.
            raise ValueError(
                f"The environment cannot be made in {len(env_fns)} other processes. Name your own as 'module:ID', "
                f"try fewer with --n-envs, or leave out --vec-env subproc. {MAIN_GUARD}"
            ) from None
        finally:
            # At exit, Python would send them SIGTERM and wait for ever.
            multiprocessing.util.Finalize(self, _kill, [getattr(self, "processes", [])], exitpriority=0)

    def reset(self) -> VecEnvObs:
        with _naming_death():
            return super().reset()

    def step_async(self, actions: np.ndarray) -> None:
        with _naming_death():
            super().step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        with _naming_death():
            return super().step_wait()

    def close(self) -> None:
        """Also after a failure, when SB3's would wait for answers that never come."""
        for remote in self.remotes:
            with suppress(OSError):
                remote.send(("close", None))
        for process in self.processes:
            process.join(0 if self.waiting else None)
        _kill(self.processes)
        self.closed = True
