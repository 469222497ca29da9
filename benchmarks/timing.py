"""Compares the CPU time of ways to learn. The peer's runs use this module too."""

import gc
import multiprocessing
import os
import time
from multiprocessing.connection import wait


def alternate(prepare, variants, repeats):
    """The seconds of each run of "plain" and of each variant. ``prepare(variant)`` returns the call to time.

    The runs of a turn start together and share one core, so the scheduler alternates them every few milliseconds. A
    virtual machine's speed can swing from one second to the next by more than the callback costs; this way, a swing
    reaches all alike.
    """
    variants = {"plain": None, **variants}
    context = multiprocessing.get_context("fork")  # A closure cannot be sent to a spawned process.
    start_together, finished = context.Barrier(len(variants)), context.SimpleQueue()
    core = max(os.sched_getaffinity(0))

    def time_runs(name):
        os.sched_setaffinity(0, {core})
        seconds = []
        for _ in range(repeats + 1):
            learn = prepare(variants[name])
            gc.collect()
            start_together.wait()
            start = time.process_time()
            learn()
            seconds.append(round(time.process_time() - start, 4))
            start_together.wait()  # Preparing the next run must not slow the others.
        finished.put((name, seconds[1:]))  # The first turn pays for lazy imports.

    _run_all([context.Process(target=time_runs, args=(name,), name=name) for name in variants])
    seconds = dict(finished.get() for _ in variants)
    return {name: seconds[name] for name in variants}


def _run_all(processes):
    """Stop them all if one fails, because the others would wait for it for ever."""
    for process in processes:
        process.start()
    running = {process.sentinel: process for process in processes}
    while running:
        ended = running.pop(wait(running)[0])
        ended.join()
        if ended.exitcode:
            for process in running.values():
                process.kill()
                process.join()
            raise RuntimeError(f"The timed run {ended.name!r} ended with exit code {ended.exitcode}.")
