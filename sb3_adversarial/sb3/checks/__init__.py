"""Checks that a model and its environment behave as the callback assumes."""
