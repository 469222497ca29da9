"""Behaviour cloning, and its loss."""
