"""Fits a reward that can train a new policy."""
