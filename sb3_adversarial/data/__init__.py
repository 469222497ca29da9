"""Transitions, demonstrations and files. Nothing here knows about training."""
