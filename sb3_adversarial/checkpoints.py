"""A released import path."""

from sb3_adversarial.training.checkpoints import latest_checkpoint as latest_checkpoint
