"""Runs `imitation`, the library that we compare with, in a virtual environment of its own."""
