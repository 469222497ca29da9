"""Starting processes that use this package."""

import multiprocessing
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Windows has no fork server.
    from multiprocessing.context import ForkServerContext, SpawnContext

MAIN_GUARD = 'A script must start its work under if __name__ == "__main__":, because each new process imports it.'


def process_context(*preloaded: str) -> "ForkServerContext | SpawnContext":
    """On Linux, the processes share one import of torch, which saves each of them seconds and most of its memory."""
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload(["sb3_adversarial", *preloaded])
    return multiprocessing.get_context("forkserver")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
