"""Compares the CPU time of ways to learn. The peer's runs use this module too."""

import gc
import time


def alternate(prepare, variants, repeats):
    """The seconds of each run of "plain" and of each variant. ``prepare(variant)`` returns the call to time.

    They take turns, in an order that is reversed each time, so that a drift in the machine's speed reaches all alike.
    """
    order = list({"plain": None, **variants}.items())
    seconds = {name: [] for name, _ in order}
    for _ in range(repeats + 1):
        for name, variant in order:
            learn = prepare(variant)
            gc.collect()
            start = time.process_time()
            learn()
            seconds[name].append(round(time.process_time() - start, 4))
        order.reverse()
    return {name: values[1:] for name, values in seconds.items()}  # The first turn pays for lazy imports.
