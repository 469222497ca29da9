"""Reads this process's resident memory. Linux only."""

import re
from pathlib import Path

MIB = 2**20


def resident_bytes(peak=False):
    """``ru_maxrss`` would not do for the peak: a child inherits its parent's."""
    field = "VmHWM" if peak else "VmRSS"
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024
