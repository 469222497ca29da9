"""Measures resident memory. Linux only."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch as th

MIB = 2**20


def in_new_process(function, *arguments):
    """In a used one, memory that earlier jobs freed would hide what this call takes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), th.set_num_threads, (1,)) as pool:
        return pool.submit(function, *arguments).result()


def resident_bytes(peak=False):
    """``ru_maxrss`` would not do for the peak: a child inherits its parent's."""
    field = "VmHWM" if peak else "VmRSS"
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024
